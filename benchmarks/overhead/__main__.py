"""Measures the figures, and prints them as a Markdown table. Exits with 1 if one misses its target."""

import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import click

from tests.support.receiver import Receiver
from triton_watchdog.core import logs
from triton_watchdog.core.units import MIB, format_duration, format_size, parse_duration

from . import live, month
from .meter import INTERVAL, Cost, measure
from .past import TICK

FIGURES = ("exporter", "rss-small", "cpu", "rss", "rss-limits", "growth", "scaling", "throughput")


@dataclass(frozen=True)
class Row:
    figure: str
    target: str
    measured: str
    holds: bool


@click.command()
@click.argument("figures", nargs=-1, type=click.Choice(FIGURES))
@click.option(
    "--seconds",
    type=click.IntRange(INTERVAL),
    default=TICK,
    help=f"How long to measure CPU: a multiple of {TICK}.",
)
@click.option(
    "--step", type=parse_duration, default="15m", help="The time between the simulated month's samples."
)
def main(figures: tuple[str, ...], seconds: int, step: float) -> None:
    """What the watchdog costs. Without FIGURES it measures all, in about 20 minutes. Keep the machine quiet."""
    wanted = set(figures or FIGURES)
    if wanted & {"exporter", "rss-small"} and not shutil.which(live.EXPORTER):
        raise click.ClickException(f"{live.EXPORTER} is not installed: Debian has a package of that name")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does
    logs.configure("error")
    start, rows = time.monotonic(), {}
    with ExitStack() as stack:
        # The month needs no quiet, so it runs beside the large server.
        if "growth" in wanted:
            webhook = stack.enter_context(Receiver())
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            simulation = pool.submit(month.simulate, step, webhook.url)
        if wanted & {"cpu", "rss", "scaling"}:
            rows.update(_large_server(wanted, seconds))
        if "growth" in wanted:
            _say("the simulated month")
            rows["growth"] = _growth(simulation.result(), step)
    if wanted & {"exporter", "rss-small"}:
        rows.update(_beside_exporter(seconds))
    if "rss-limits" in wanted:
        _say("the documented limits")
        with live.watched(models=8, gpus=8, at_limits=True) as server:
            figure = "Own RSS with 8 GPUs, 1,000 models, 1,200 series and a full history"
            rows["rss-limits"] = _rss(figure, server.cost(seconds), 256)
    if "throughput" in wanted:
        rows["throughput"] = _throughput()
    shown = [rows[figure] for figure in FIGURES if figure in wanted]
    click.echo("| Figure | Target | Measured | Holds |\n|---|---|---|---|")
    for row in shown:
        click.echo(f"| {row.figure} | {row.target} | {row.measured} | {'yes' if row.holds else '**no**'} |")
    click.echo(f"\n{os.cpu_count()} CPUs, {format_duration(time.monotonic() - start)}.", err=True)
    sys.exit(not all(row.holds for row in shown))


def _large_server(wanted: set[str], seconds: int) -> Iterator[tuple[str, Row]]:
    _say("8 GPUs and 100 models")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(live.watched(models, gpus=8))
            for models in (100, 10)[: 1 + ("scaling" in wanted)]
        ]
        for server in servers:
            stack.enter_context(server.light_traffic())
        large, *small = measure(
            {pid: url for server in servers for pid, url in server.program.items()}, seconds
        )
    share = large.cpu_per_cycle / INTERVAL
    yield (
        "cpu",
        Row(
            "CPU with 8 GPUs, 100 models and a full history",
            "≤ 2% of one core",
            f"{share:.2%}",
            share <= 0.02,
        ),
    )
    yield "rss", _rss("Own RSS with 8 GPUs, 100 models and a full history", large, 110)
    for tenth in small:
        ratio = large.cpu_per_cycle / tenth.cpu_per_cycle
        measured = f"{ratio:.1f} times: {_ms(tenth.cpu_per_cycle)} a cycle for 10, {_ms(large.cpu_per_cycle)} for 100"
        yield "scaling", Row("Ten times the models", "≤ 12 times the CPU", measured, ratio <= 12)


def _beside_exporter(seconds: int) -> Iterator[tuple[str, Row]]:
    _say("12 models at --interval 1s")
    with live.watched(models=12, interval=1, has_history=False) as server:
        ours, theirs = live.beside_exporter(server, seconds)
    ratio = ours.cpu_per_cycle / theirs.cpu_per_cycle
    figure = "CPU beside 12 models, with a sample and a scrape each second"
    measured = f"{ratio:.3f}: {_ms(ours.cpu_per_cycle)} against {_ms(theirs.cpu_per_cycle)}"
    yield "exporter", Row(figure, "≤ 0.08 of process-exporter's", measured, ratio <= 0.08)
    yield "rss-small", _rss("Own RSS in the same run", ours, 75)


def _throughput() -> Row:
    _say("throughput")
    with live.watched(models=24) as server:
        pairs = live.throughput_pairs(server)
    changes = sorted(on / off - 1 for on, off in pairs)
    median, rate = statistics.median(changes), statistics.median(off for _, off in pairs)
    figure = "Triton's throughput with the watchdog on, median of five alternating pairs"
    measured = f"{median:+.1%} of {rate:,.0f} requests/s (pairs from {changes[0]:+.1%} to {changes[-1]:+.1%})"
    return Row(figure, "within 3%", measured, median >= -0.03)


def _rss(figure: str, cost: Cost, target_mib: int) -> Row:
    measured = f"{format_size(cost.rss)}, at its peak {format_size(cost.peak_rss)}"
    return Row(figure, f"≤ {target_mib} MiB", measured, cost.peak_rss <= target_mib * MIB)


def _growth(result: month.Month, step: float) -> Row:
    growth = result.rss_at_end - result.rss_when_full
    figure = "Own growth over 30 simulated days with model churn, once history is full"
    detail = f"{result.models} models replaced, {result.cycles:,} cycles of {format_duration(step)}"
    return Row(figure, "≤ 5 MiB", f"{growth / MIB:.1f} MiB ({detail})", growth <= 5 * MIB)


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms"


def _say(subject: str) -> None:
    click.echo(f"Measuring {subject}.", err=True)


if __name__ == "__main__":
    main()
