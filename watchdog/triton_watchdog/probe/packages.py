"""Which installed distribution a file belongs to. `importlib.metadata` would cost the stub several MiB."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Callable, Iterable, Tuple

Package = Tuple[str, str]  # its name and its version
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_standard(file: str) -> bool:
    return file.startswith("<") or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


class Packages:
    def __init__(self, rest: Callable[[], None]) -> None:
        self._rest = rest
        self._known: dict[str, Package | None] = {}
        self._in_namespace: set[str] = (
            set()
        )  # several distributions share their top folder, and call each other
        self._pins: dict[Package, set[str]] = {}  # what each requires at one exact version

    def of(self, file: str | None) -> Package | None:
        if file and file not in self._known:
            self._known[file] = None
            with suppress(OSError):
                self._known[file] = self._find(os.path.normpath(file))
        return self._known[file] if file else None

    def behind(self, called: str | None, libraries: Iterable[str]) -> Package | None:
        """For an allocation under the Python file that a line `called`, with these libraries, innermost first.

        That is the outermost extension, unless it is a part of the called package, as pydantic-core is of pydantic.
        Nearly every extension calls NumPy, which therefore comes last.
        """
        caller, native = self.of(called), list(filter(None, map(self.of, libraries)))
        others = [one for one in native if one[0] != "numpy"]
        if others and not (caller and _key(others[-1][0]) in self._pins[caller]):
            return others[-1]
        return None if called in self._in_namespace else caller or next(iter(native), None)

    def _find(self, file: str) -> Package | None:
        folder = file
        while folder != (folder := os.path.dirname(folder)):
            if installed := [name for name in os.listdir(folder) if name.endswith(".dist-info")]:
                entry = os.path.relpath(file, folder) + ","
                top = os.path.join(folder, entry.partition(os.sep)[0])
                if os.path.isdir(top) and not os.path.exists(f"{top}/__init__.py"):
                    self._in_namespace.add(file)
                # Most are named for their top folder, which spares reading the others' lists.
                installed.sort(key=lambda name: _key(entry)[:4] not in _key(name))
                owners = (name for name in installed if self._lists(os.path.join(folder, name), entry))
                return next((self._read(os.path.join(folder, name)) for name in owners), None)
        return None

    def _lists(self, metadata: str, entry: str) -> bool:
        with suppress(OSError), open(f"{metadata}/RECORD", encoding="utf-8", errors="replace") as record:
            for line in record:
                self._rest()
                if line.startswith(entry):
                    return True
        return False

    def _read(self, metadata: str) -> Package | None:
        with open(f"{metadata}/METADATA", encoding="utf-8", errors="replace") as file:
            headers = file.read(1 << 18).partition("\n\n")[0]
        fields = dict(re.findall(r"^(Name|Version): (\S{1,100})", headers, re.MULTILINE))
        if len(fields) < 2:
            return None
        package = fields["Name"], fields["Version"]
        self._pins[package] = set(
            map(_key, re.findall(r"^Requires-Dist: ([\w.-]+)[ (]*==", headers, re.MULTILINE))
        )
        return package


def _key(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
