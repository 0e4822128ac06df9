"""Models that set off real, reported leaks in released libraries. The line that leaks ends with `# LEAK`."""

import fcntl
import subprocess
import sys
import tomllib
from dataclasses import dataclass

from platformdirs import user_cache_path

from tests.support.models import Model
from tests.support.needs import ROOT

MARK = "# LEAK"


@dataclass(frozen=True)
class Bug:
    name: str
    package: str
    leaking: str
    fixed: str
    report: str
    bytes_per_request: int
    module: str
    setup: str
    on_request: str
    also: tuple[str, ...] = ()

    def model(self, version):
        path = f"import sys\nsys.path.insert(0, {str(self._installed(version))!r})\n"
        return Model(self.name, self.on_request, self.setup, module=path + self.module)

    def _installed(self, version):
        folder = user_cache_path("triton-watchdog") / "library-bugs" / f"{self.package}-{version}"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                staged = folder.with_name(f"{folder.name}.new")
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:"]
                # These would bring large packages that their models do not use.
                only = ["--no-deps"] if self.package.startswith(("opencv", "tokenizers")) else []
                subprocess.run(
                    [*pip, *only, "--target", staged, f"{self.package}=={version}", *self.also],
                    check=True,
                    capture_output=True,
                )
                staged.rename(folder)
        return folder


def bugs(file):
    return [Bug(**one) for one in tomllib.loads((ROOT / "benchmarks/library_bugs" / file).read_text())["bug"]]
