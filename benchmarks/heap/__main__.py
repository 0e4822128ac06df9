"""usage: python -m benchmarks.heap [leaks|cost|endurance]...

`leaks` needs rustc, and zlib, SQLite, Expat and OpenSSL. `cost` needs a quiet machine.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.heap import cost, endurance, leaks

PARTS = {"leaks": leaks.measure, "cost": cost.measure, "endurance": endurance.measure}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder))
