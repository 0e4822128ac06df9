"""`probe`: write the files that let the watchdog name the line or the native function that leaks."""

from pathlib import Path

import click

from triton_watchdog.config.load import variable_name
from triton_watchdog.heap.table import LIBRARY
from triton_watchdog.probing.install import share_sockets, write_probe


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.option(
    "--sockets",
    metavar="DIR",
    type=Path,
    help="Also make this folder for the sockets, so that this user's group may ask a Triton of another user.",
)
def probe(folder: Path, sockets: Path | None) -> int:
    """Write the probe, which names the line that leaks in a Python model, and the heap sampler into DIR.

    If DIR is the site-packages folder of the models' Python, every model loads the probe. If it is the
    folder of a model.py, add `import triton_watchdog_probe` to that file.
    """
    if sockets:
        share_sockets(sockets)
    for path in write_probe(folder):
        click.echo(f"Wrote {path}")
    if folder.resolve().name not in ("site-packages", "dist-packages"):
        click.echo(
            "Python reads a .pth file only in site-packages. Mount or copy both files there, or put the .py "
            "file beside model.py and add `import triton_watchdog_probe` to model.py."
        )
    click.echo(
        f"Then start Triton and the watchdog with {variable_name('probe_dir')} set to a folder that they share."
    )
    if (sampler := folder.resolve() / LIBRARY).exists():
        click.echo(
            f"To also name the native function that leaks, add {sampler} to the front of Triton's LD_PRELOAD."
        )
    return 0
