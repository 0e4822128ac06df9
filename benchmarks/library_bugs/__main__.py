"""Asks the probe about each bug on a real Triton, as the daemon does once the leak is confirmed.

A fixed release is asked in the same way, as though it leaked as much, which the daemon would never do.
"""

import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import click

from tests.support.library_bugs import MARK, bugs
from tests.support.native import SAMPLER
from tests.support.probe import ProbedTriton
from tests.support.traffic import Traffic

AT_ONCE, RATE, WARM_UP, WATCH_SECONDS = 6, 20, 6, 8


def diagnoses(chosen, release, env):
    for start in range(0, len(chosen), AT_ONCE):
        group = chosen[start : start + AT_ONCE]
        models = [bug.model(getattr(bug, release)) for bug in group]
        with (
            tempfile.TemporaryDirectory() as folder,
            ProbedTriton(Path(folder), models, env=env) as triton,
            Traffic(triton, {bug.name: RATE for bug in group}) as traffic,
            ThreadPoolExecutor(AT_ONCE) as pool,
        ):
            time.sleep(WARM_UP)
            found = list(
                pool.map(
                    lambda bug: triton.explain_leak(bug.name, WATCH_SECONDS, bug.bytes_per_request), group
                )
            )
        yield from ((bug, one, traffic.failed[bug.name]) for bug, one in zip(group, found, strict=True))


@click.command()
@click.argument("files", nargs=-1, type=click.Choice(["known.toml", "more.toml"]))
@click.option("--models", default="*", metavar="GLOB")
@click.option(
    "--release", "releases", multiple=True, type=click.Choice(["leaking", "fixed"]), help="Default: both."
)
@click.option("--no-preload", is_flag=True, help="Leave the heap sampler out of LD_PRELOAD.")
def main(files, models, releases, no_preload):
    chosen = [
        bug
        for file in files or ("known.toml", "more.toml")
        for bug in bugs(file)
        if fnmatch(bug.name, models)
    ]
    counts = Counter()
    for release in releases or ("leaking", "fixed"):
        for bug, found, failed in diagnoses(
            chosen, release, {} if no_preload else {"LD_PRELOAD": str(SAMPLER)}
        ):
            line, package = (found.line, found.package) if found.is_sure else (None, None)
            has_line, has_package = (
                bool(line and line.text.endswith(MARK)),
                bool(package and package.name.lower() == bug.package.lower()),
            )
            counts["failed requests"] += failed
            if release == "fixed":
                counts.update(
                    {"fixed releases": 1, "fixed releases blamed": bool(found.line or found.package)}
                )
            else:
                is_wrong = bool((line and not has_line) or (package and not has_package))
                counts.update(
                    {
                        "bugs": 1,
                        "line right": has_line,
                        "package right": has_package,
                        "wrong and sure": is_wrong,
                    }
                )
            details = (
                found.cause,
                "sure" if found.is_sure else "unsure",
                found.holder,
                found.package,
                found.line and found.line.text,
                found.problem,
            )
            click.echo(f"{bug.name} ({release}): {'; '.join(map(str, filter(None, details)))}")
    click.echo(", ".join(f"{what}: {int(count)}" for what, count in counts.items()))


if __name__ == "__main__":
    main()
