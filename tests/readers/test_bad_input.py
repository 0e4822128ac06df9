"""Whatever the input, a reader gives sound traces or a one-line reason."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import TIMES, log, read
from triton_watchdog.commands.analyze.files import read_file
from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.readers import source

# Garbage from earlier tests, such as an open socket, may be collected during these.
pytestmark = pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"time,memory_bytes\n", "no rows"),
        (b"time,memory_bytes\n1,\n2,\n", "has no values"),
        (b"PK\x03\x04rest", "save it as CSV"),
        (bytes(range(1, 200)), "not a text file"),
        ("time;rss_mb\n1;1\u00a0234\n2;1\u00a0235\n".encode("cp1252"), "not UTF-8"),
        (b"# HELP a b\nnv_gpu_memory_used_bytes 1\n", "one sample.*curl"),
        (b"# HELP a b\na 1\n", "metrics pages, it holds no size"),
        (b'{"status":"error","error":"bad query"}', "bad query"),
        (b'{"data":{"result":[{"metric":{},"value":[1,"2"]}]}}', "instant query"),
        (b'{"data":{"result":[]}}', "no Prometheus range results"),
        (b'{"data":{"result":[', "not valid JSON"),
        (b"[" * 50_000, "nested too deeply"),
        (b'time,rss_mb\n1,"2\n' + b"3,4\n" * 50, "line 2 opens a quote"),
        (b"time,rss_mb\n1,2,5\n2,3,5\n3,4,5\n", "line 2 has 3 cells where 2"),
        (b"time,rss_mb\n" + b"1.71418E+09,5\n" * 9, "rounded its times"),
        (b"time,rss_mb\n1,2\n2,x1\n3,x2\n", "'x1' in line 3 is not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_reason_is_named(content, reason):
    with pytest.raises(UserError, match=reason):
        read(content)


def test_limits(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(source.MAX_BYTES + 1)
    with pytest.raises(UserError, match="huge: it is larger than 128 MiB"):
        read_file(str(tmp_path / "huge"), "huge", Hints())
    with pytest.raises(UserError, match="more than 2,000,000 lines"):
        read("1,2\n" * 2_000_001)
    with pytest.raises(UserError, match="more than 2,000 series"):
        read("time,pod,rss_mb\n" + "".join(f"{time},p{pod},1\n" for time in (1, 2, 3) for pod in range(2001)))
    with pytest.raises(UserError, match="more than 5,000 columns"):
        read("1," * 5001 + "1\n")


@pytest.mark.parametrize(("end", "limit", "reason"), [(None, 1000, "the limit"), (-12, 9999, "cut short")])
def test_gzip_that_is_too_large_or_damaged(tmp_path, end, limit, reason):
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"1,2\n" * 1000)[:end])
    with pytest.raises(UserError, match=reason):
        source.read_bytes(str(tmp_path / "log.gz"), limit)


def check_sound(content, **hints):
    try:
        traces = read(content, **hints).traces
    except UserError:
        return
    assert len({trace.name for trace in traces}) == len(traces) > 0
    for trace in traces:
        assert len(trace.time) and np.isfinite(trace.time).all() and (np.diff(trace.time) > 0).all()
        assert (trace.memory_bytes >= 0).all() and np.isfinite(trace.memory_bytes).all()
        beside = (trace.limit_bytes, trace.pending, trace.process_start, *trace.requests.values())
        assert all(len(values) == len(trace.time) for values in beside if values is not None)


HEADINGS = ["time", "date", "memory_bytes", "rss", "pid", "index", "name", "value", "metric", "unit", "limit"]
HEADINGS += ["requests:m", "pending", "", "#", "a{b=c}", "elapsed_ms", "gpu", "free"]
CELLS = [
    "",
    "0",
    "1",
    "2",
    "-1",
    "1e999",
    "1e300",
    "1714175400",
    "4096000",
    "1,5",
    "1.234",
    "5 MiB",
    "9 %",
    "²",
]
CELLS += [
    "23:59:59",
    "0:01",
    "2024-01-01",
    "99/99/9999",
    "01/02/03 4:05",
    "20240101",
    "x",
    '"',
    "N/A",
    "0001-01-01 00:00",
]
CELLS += ["1MiB / 2MiB", "2024/01/01 00:00:00.000", "20240101000000", "45000.5", "5m", "python", "٣"]
SAMPLES = [
    log("time,memory_bytes,requests:m", lambda i, t: f"{TIMES[i]},{i},{i}"),
    log("", *[lambda i, t, g=g: f"{t:%Y/%m/%d %T}.10{g}, {g}, {i} MiB, 99 MiB" for g in (0, 1)]),
    log("#Time gpu fb\n#HH:MM:SS Idx MB", lambda i, t: f"{t:%T} {i % 2} {i}"),
    log("CMDLINE x", lambda i, t: f"MEM {i}.0 {TIMES[i]}.0\nCHLD 1 2.0 {TIMES[i]}.0"),
    json.dumps([{"metric": {"__name__": "rss_bytes"}, "values": [[time, "5"] for time in TIMES]}]),
]
hints = st.fixed_dictionaries(
    {},
    optional={
        "unit": st.just(1024.0),
        "step": st.just(1.0),
        "column": st.just(("2",)),
        "time_column": st.just("1"),
    },
)


@st.composite
def tables(draw):
    width = draw(st.integers(1, 5))
    pools = [draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3)) for _ in range(width)]
    header = draw(st.lists(st.tuples(*[st.sampled_from(HEADINGS)] * width), max_size=2))
    rows = draw(st.lists(st.tuples(*map(st.sampled_from, pools)), min_size=1, max_size=12))
    separator = draw(st.sampled_from([",", ";", "\t", " "]))
    return "\n".join(separator.join(row) for row in header + rows)


@st.composite
def damaged_logs(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 4))):
        place = draw(st.integers(0, len(text)))
        new = draw(st.sampled_from([*CELLS, "\n", ",", " ", "null", "[]"]) | st.text(max_size=3))
        text = text[:place] + new + text[place + draw(st.sampled_from([0, 1, 5, 40, 9999])) :]
    return text


@seeded
@given(tables(), hints)
def test_no_table_crashes_a_reader(text, hints):
    check_sound(text, **hints)


@seeded
@given(damaged_logs() | st.binary(max_size=200), hints)
def test_no_damage_crashes_a_reader(content, hints):
    check_sound(content, **hints)
