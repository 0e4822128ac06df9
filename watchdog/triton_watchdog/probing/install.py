"""Bundles the probe into one file, and writes it where a model's Python finds it."""

import os
import platform
from importlib.resources import files
from pathlib import Path

from triton_watchdog.core.errors import UserError
from triton_watchdog.heap.table import LIBRARY, SUFFIX

# In order of import.
MODULES = (
    "kinds",
    "places",
    "model",
    "census",
    "weighing",
    "lines",
    "memory",
    "packages",
    "diagnosis",
    "tracker",
    "calls",
    "survivors",
)


def write_probe(folder: Path) -> list[Path]:
    """The heap sampler comes last, where there is one for this machine."""
    source = {one.name: one.read_text() for one in files("triton_watchdog.probe").iterdir() if one.is_file()}
    bundled = "".join(f"{name!r}: r'''{source[f'{name}.py']}''',\n" for name in MODULES)
    # The module comes first, so that a stub that starts meanwhile never finds the .pth file alone.
    texts = {
        "triton_watchdog_probe.py": source["__init__.py"].replace("= {}", f"= {{\n{bundled}}}", 1),
        "triton_watchdog_probe.pth": source["triton_watchdog_probe.pth"],
    }
    contents = {name: text.encode() for name, text in texts.items()}
    if (sampler := files("triton_watchdog.heap") / platform.machine() / LIBRARY).is_file():
        contents[LIBRARY] = sampler.read_bytes()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            staged = folder / f".{name}.{os.getpid()}.new"
            try:
                staged.write_bytes(content)
                staged.chmod(0o644)  # Triton may run as another user
                staged.replace(folder / name)
            finally:
                staged.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write the probe in {folder}: {error.strerror}") from None
    return [folder / name for name in contents]


def share_sockets(folder: Path) -> None:
    """Makes a folder in which a Triton of any user can put sockets, which only its group can then ask."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not all(one.is_socket() or one.suffix == SUFFIX for one in folder.iterdir()):
            raise UserError(f"{folder} holds other files; name a new folder for the probe's sockets")
        folder.chmod(0o3777)
    except OSError as error:
        raise UserError(f"cannot make {folder} for the probe's sockets: {error.strerror}") from None
