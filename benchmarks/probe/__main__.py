"""Measures the probe, and prints a Markdown table. Exits with 1 if a figure misses its target."""

import subprocess
import sys
import zlib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import click
from platformdirs import user_cache_path

from triton_watchdog.commands.demo.wheels import TRITON_WHEELS
from triton_watchdog.core.units import KIB, MIB, format_size

from . import accuracy, cases, cost, pretrained

FIGURES = ("leaks", "kinds", "healthy", "failures", "dormant", "million")
# The figure, its target, what was measured, and whether the target holds.
Row = tuple[str, str, str, bool]


@click.command()
@click.argument("figures", nargs=-1, type=click.Choice(FIGURES))
@click.option(
    "--triton", "versions", multiple=True, type=click.Choice(list(TRITON_WHEELS)), help="Default: both."
)
@click.option("--models", default="*", metavar="GLOB", help="Ask only these models.")
@click.option("--diagnoses", default=1000, help="How many to make under traffic.")
def main(figures: tuple[str, ...], versions: tuple[str, ...], models: str, diagnoses: int) -> None:
    """Without FIGURES it measures all. `dormant` and `million` need a quiet machine."""
    rows = []
    for version in versions or TRITON_WHEELS:
        for figure in figures or FIGURES:
            rows += [(version, *row) for row in _measure(figure, version, models, diagnoses)]
    click.echo("| Triton | Figure | Target | Measured | Holds |\n|---|---|---|---|---|")
    for *cells, holds in rows:
        click.echo(f"| {' | '.join(map(str, cells))} | {'yes' if holds else 'NO'} |")
    sys.exit(not all(row[-1] for row in rows))


def _measure(figure: str, version: str, models: str, diagnoses: int) -> Iterator[Row]:
    if figure == "leaks":
        right, asked = _count_right(cases.LEAKS + pretrained.LEAKS, version, models)
        yield "Holder and line right", "90%", f"{right} of {asked}", right >= 0.9 * asked
    elif figure == "kinds":
        right, asked = _count_right(cases.WITHOUT_HOLDER + pretrained.WITHOUT_HOLDER, version, models)
        yield "Kind of memory right, where there is no holder", "all", f"{right} of {asked}", right == asked
    elif figure == "healthy":
        right, asked = _count_right(cases.HEALTHY + pretrained.HEALTHY, version, models)
        yield "Healthy models blamed", "none", f"{asked - right} of {asked}", right == asked
    elif figure == "failures":
        failed, sent, named = cost.failed_requests(version, diagnoses)
        measured = f"{failed} of {sent:,}; {named:,} diagnoses named a line"
        yield f"Failed requests in {diagnoses:,} diagnoses", "none", measured, not failed and named > 0
    elif figure == "dormant":
        size, work = cost.dormant(version)
        measured = f"{format_size(size)}, {work} wake-ups or calls in 200 requests"
        yield "Dormant", "under 200 KiB, no work per request", measured, size < 200 * KIB and not work
    else:
        for shape, setup in cost.MILLION_OBJECTS.items():
            size, worst, is_found = cost.with_a_million_objects(version, setup, _libraries())
            measured = f"{format_size(size)}, {1000 * worst:.0f} ms{'' if is_found else ', leak not found'}"
            holds = size < 16 * MIB and worst < 0.1 and is_found
            yield (
                f"A million objects in {shape}",
                "under 16 MiB, 100 ms on the worst request",
                measured,
                holds,
            )


def _count_right(all_cases: tuple[cases.Case, ...], version: str, models: str) -> tuple[int, int]:
    chosen, right = [case for case in all_cases if fnmatch(case.model.name, models)], 0
    for outcome in accuracy.diagnose(chosen, version, _libraries()):
        found, mark = outcome.diagnosis, "right" if outcome.is_right else "WRONG"
        details = [found.cause, found.holder, found.line and found.line.text, found.problem]
        details += [found.bytes_per_request and f"{format_size(found.bytes_per_request)} per request"]
        details += [outcome.failed_requests and f"{outcome.failed_requests} requests failed"]
        click.echo(
            f"{mark} {outcome.case.model.name}: {'; '.join(map(str, filter(None, details)))}", err=True
        )
        right += outcome.is_right
    return right, len(chosen)


def _libraries() -> Path:
    """Installs them once, apart from the watchdog's own packages."""
    libraries = (*cases.LIBRARIES, *pretrained.LIBRARIES)
    checksum = zlib.crc32(repr((sys.version_info[:2], libraries)).encode())
    folder = user_cache_path("triton-watchdog") / f"probe-benchmark-{checksum:08x}"
    if not folder.exists():
        staged = folder.with_name(f"{folder.name}.new")
        pip = [sys.executable, "-m", "pip", "install", "--upgrade", "--target", str(staged)]
        subprocess.run([*pip, *libraries], check=True)
        staged.rename(folder)
    return folder


if __name__ == "__main__":
    main()
