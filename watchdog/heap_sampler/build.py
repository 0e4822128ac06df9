"""Builds the heap sampler into the package, with Zig's C compiler. Hatchling runs this for each wheel."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent
LIBRARY = "watchdog/triton_watchdog/heap/{machine}/libtriton_watchdog_heap.so"
# A preloaded library that needs a newer glibc would stop every program from starting.
TARGETS = {"x86_64": "x86_64-linux-gnu.2.17", "aarch64": "aarch64-linux-gnu.2.17"}
FLAGS = (
    "-std=gnu2x",
    "-O2",
    "-s",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-builtin",
    "-Wall",
    "-Wextra",
    "-Werror",
)


class BuildHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not find_spec("ziglang"):  # on a platform where Triton does not run
            return
        for machine, target in TARGETS.items():
            library = Path(self.root, LIBRARY.format(machine=machine))
            library.parent.mkdir(exist_ok=True)
            compiler = [sys.executable, "-m", "ziglang", "cc", "-target", target, *FLAGS]
            linked = [
                "-lunwind",
                "-lm",
                f"-Wl,--version-script={SOURCES / 'exports.map'}",
                "-Wl,-z,now,-z,nodelete",
            ]
            subprocess.run([*compiler, *sorted(SOURCES.glob("*.c")), *linked, "-o", library], check=True)
            build_data["artifacts"].append(LIBRARY.format(machine=machine))
