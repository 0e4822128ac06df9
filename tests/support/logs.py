"""Small logs, built row by row, and a way to read them."""

from datetime import UTC, datetime
from pathlib import Path

from triton_watchdog.config.analyze import Hints
from triton_watchdog.readers.files import read_log
from triton_watchdog.readers.source import plain_text

USER_LOGS = Path(__file__).parents[1] / "fixtures" / "user-logs"
MIB, GIB = 2**20, 2**30
START = 1714175400  # 2024-04-26 23:50 UTC, so that the rows cross midnight
ROWS = 20
TIMES = [START + 60 * row for row in range(ROWS)]


def log(header, *row_formats):
    """Each format is a function of the row's number and its time, and gives one line for each sample."""
    moments = [datetime.fromtimestamp(time, UTC).replace(tzinfo=None) for time in TIMES]
    lines = [write(row, moment) for row, moment in enumerate(moments) for write in row_formats]
    return "\n".join([header, *lines] if header else lines) + "\n"


def read(content, **hints):
    raw = content if isinstance(content, bytes) else content.encode()
    return read_log(plain_text(raw), "log", Hints(**hints))


def only(content, **hints):
    (trace,) = read(content, **hints).traces
    return trace


def last_values(content, **hints):
    """Each series' last size in MiB, by name. Every series must have all its rows."""
    traces = read(content, **hints).traces
    assert [len(trace.time) for trace in traces] == [ROWS] * len(traces)
    return {trace.name.removeprefix("log: "): round(trace.memory_bytes[-1] / MIB, 2) for trace in traces}
