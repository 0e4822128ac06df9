"""Packs what the check needs for a machine with no network, and unpacks it there. Unpacking needs no pip."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHONS = ("3.11", "3.12")
# What the daemon does not import while it only watches. NumPy comes apart, in the release that Triton's models need.
LEFT_OUT = re.compile(
    "aio|attrs|brotli|certifi|cffi|frozenlist|gevent|greenlet|grpcio|idna|multidict|numpy|propcache|pycparser"
    "|python-rapidjson|scipy|yarl|zope"
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


def pack(folder, triton=None):
    from triton_watchdog.commands.demo.wheels import NUMPY_WHEELS, TRITON_WHEELS, fetch

    folder, cache = Path(folder), Path(folder, "triton-watchdog")
    cache.mkdir(parents=True, exist_ok=True)
    pins = re.findall(r"^\S+==\S+", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    platforms = [f"--platform=manylinux{one}_x86_64" for one in ("2010", "2014", "_2_28")]
    for python in PYTHONS:
        wanted = (pin for pin in pins if not LEFT_OUT.match(pin))
        pip("download", "--dest", folder, "--python-version", python, *platforms, *wanted)
        fetch(NUMPY_WHEELS[python], cache)
    pip("wheel", "--wheel-dir", folder, ROOT)  # for its metadata; the code that runs is the checkout's
    if triton:
        fetch(TRITON_WHEELS["2.51.0"], cache)
    print(f"Packed {sum(one.stat().st_size for one in folder.rglob('*.whl')) / 2**20:.0f} MiB into {folder}.")


def unpack(folder, target):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python not in PYTHONS:
        sys.exit(f"gpu-check: the pack is for Python {' and '.join(PYTHONS)}, not {python}. Set PYTHON.")
    cache = Path(target, "cache/triton-watchdog")
    cache.mkdir(parents=True)
    for wheel in Path(folder).rglob("*.whl"):
        (cache / wheel.name).symlink_to(wheel.resolve())
        with zipfile.ZipFile(wheel) as archive:
            tags = archive.read(
                next(one for one in archive.namelist() if one.endswith("-info/WHEEL"))
            ).decode()
            fits = re.search(rf"Tag: (py3-|cp\d+-abi3|cp{python.replace('.', '')}-)", tags)
            if fits and "pytriton" not in wheel.name:
                archive.extractall(target)


if __name__ == "__main__":
    {"pack": pack, "unpack": unpack}[sys.argv[1]](*sys.argv[2:])
