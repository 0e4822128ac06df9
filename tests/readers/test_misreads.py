"""Logs that are easy to read wrongly give the right values, or a reason to stop."""

import json
import random
import shlex
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.readers.test_tools import looped, old_screen
from tests.support.logs import GIB, MIB, ROWS, TIMES, last_values, log, only, read
from triton_watchdog.core.errors import UserError


def two_writers(line):
    return log(
        "",
        lambda i, t: line.format(t=t, name="a", size=2000 + i, n=i),
        lambda i, t: line.format(t=t, name="b", size=9000, n=i),
    )


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("[pod/{name}/server] {t:%FT%TZ} rss={size} MiB", "{}/server"),
        ("[pod/{name}/server] {t:%T} rss={size} MiB", "{}/server"),
        ("{name}-1  | {t} rss={size} MiB", "{}-1"),
        ('{name}-1  | {{"time": "{t}", "rss_mb": {size}}}', "{}-1"),
        ("{name}-1  | {t:%c}\n{name}-1  | Mem: 64000 {size} 100 0 900 1000", "{}-1 Mem used"),
        ("{t} model={name} request=r{n}{name} rss={size} MiB", "{}"),
        ('{t} rss={size} MiB tenant="{name}" n={n}', "{}"),
        ("{t} INFO [{name}] Memory usage: {size} MB", "{}"),
        ("{t:%b %e %T} node-{name} serve[412]: rss={size} MiB", "node-{}"),
        ("triton-{name} server {t} rss={size} MiB", "triton-{}"),
    ],
)
def test_writers_are_told_apart(line, name):
    assert last_values(two_writers(line)) == {name.format("a"): 2019, name.format("b"): 9000}


@pytest.mark.parametrize("line", ["[pod/{name}] {t} rss={size} MiB", "model={name} {t} rss={size} MiB"])
def test_the_logs_of_writers_may_follow_each_other(line):
    assert last_values("".join(sorted(two_writers(line).splitlines(keepends=True)))) == {"a": 2019, "b": 9000}


def test_writers_of_nearly_one_size_that_only_a_number_names():
    text = two_writers("{t} [{name}] rss={size} MiB").replace("[a]", "[71]").replace("[b]", "[72]")
    assert last_values(text.replace("=9000", "=2050")) == {"71": 2019, "72": 2050}


def test_one_process_that_names_the_model_of_each_request_is_one_series():
    text = log("", lambda i, t: f"{t} model={'ab'[i % 2]} rss={2000 + 9 * i * (i % 3 > 0)} MiB")
    assert last_values(text) == {"log": 2171}


@pytest.mark.parametrize("line", ["{t} rss={size} MiB", "{t} the pool has {size} MiB"])
def test_levels_that_nothing_tells_apart_stop_it_unless_the_user_insists(line):
    text = two_writers(line).replace(":00 rss=9", ":20 rss=9")
    hints = {} if "rss" in line else {"pattern": r"has (?P<memory>\d+ MiB)"}
    with pytest.raises(UserError, match=r"jumps between levels, from 2 GiB to 8.8 GiB.*--column '\*'$"):
        read(text, **hints)
    assert "jumps between levels" in " ".join(read(text, column=("*",), **hints).notes)


@pytest.mark.parametrize("size", [lambda: random.choice((2000, 9000)), lambda: random.uniform(2000, 9000)])
def test_bursts_and_noise_are_one_series(size):
    random.seed(1)
    text = "time,rss_mb\n" + "".join(f"{TIMES[0] + 10 * i},{size()}\n" for i in range(500))
    assert len(only(text).time) == 500


LONG_TABLE = "time,rss_mb\n" + "".join(f"{TIMES[0] + 60 * i},{100 + i}\n" for i in range(300))


@pytest.mark.parametrize(
    "other",
    [
        old_screen(0) + "\n",
        looped(old_screen),
        "model a: memory 5 MB\nmodel b: memory 6 MB\nmodel c: memory 7 MB\n",
        "Mem: 64000 9000 100 0 900 1000\n",
        log("timestamp,index,memory.used [MiB]", lambda i, t: f"{t},0,5"),
    ],
    ids=["a screen", "screens", "a preamble", "free", "another table"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_lines_of_another_shape_do_not_hide_the_log(other, order):
    longest = max(read("".join([other, LONG_TABLE][::order])).traces, key=lambda trace: len(trace.time))
    assert (len(longest.time), longest.memory_bytes[-1]) == (300, 399 * MIB)


@pytest.mark.parametrize("start", [log("", lambda i, t: f"{t} rss=5 MiB"), LONG_TABLE])
def test_a_log_that_is_mostly_skipped_stops_it(start):
    with pytest.raises(UserError, match=r"split the file"):
        read(start + "".join(f"now at {i} megs\n" for i in range(400)))


def test_a_long_start_and_the_errors_after_a_crash_do_not():
    start = "I0426 23:00:00.000000 1 server.cc:1] loading 1\n" * 100
    errors = "2024-04-27 01:00:00 ERROR request 7 failed after 20 ms\n" * 500
    assert last_values(start + log("", lambda i, t: f"{t} rss={i + 1} MiB") + errors) == {"log": 20}


@pytest.mark.parametrize(("heading", "finer"), [("Timestamp [ms]", 1), ("time_us", 1000), ("time_s", 1000)])
def test_unix_time_wins_over_the_unit_of_its_heading(heading, finer):
    assert only(log(f"{heading},rss_mb", lambda i, t: f"{TIMES[i] * finer},5")).time.tolist() == TIMES


def test_a_long_uptime_is_not_unix_time():
    assert np.ptp(only(log("uptime_ms,rss_mb", lambda i, t: f"{TIMES[0] + 1000 * i},5")).time) == 19


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (lambda i, t: f"{t},{2 * GIB + i}", "more than a machine has"),
        (lambda i, t: f"{i / 3600:f},{i + 1}", "grows by"),
    ],
)
def test_an_absurd_size_or_pace_stops_it(row, reason):
    with pytest.raises(UserError, match=reason):
        read(log("time,rss_mb", row))


@pytest.mark.parametrize("start", ["2022-12-31 23:50", "2023-02-28 23:50", "2024-02-29 23:50"])
@pytest.mark.parametrize("line", ["{:%b %e %T} box app[7]: rss={} MiB", "{:%d %b %T},{} MiB"])
@pytest.mark.parametrize("order", [1, -1])
def test_dates_without_a_year_stay_in_order_and_in_the_past(start, line, order):
    moments = [datetime.fromisoformat(start) + timedelta(minutes=i) for i in range(ROWS)]
    trace = only("".join([line.format(t, i + 1) + "\n" for i, t in enumerate(moments)][::order]))
    assert (set(np.diff(trace.time)), trace.memory_bytes[-1]) == ({60}, 20 * MIB)
    assert f"{datetime.fromtimestamp(trace.time[0], UTC):%m-%d %H:%M}" == start[5:]
    assert 0 < time.time() + 86400 - trace.time[-1] < 5 * 366 * 86400


@pytest.mark.parametrize(
    "line",
    [
        "{t} Available memory: {free} MB",
        "{t} INFO free device memory {free} MiB",
        "{t} GPU memory: {free} MiB free",
        "{t} memory: {free} MiB available, all is well",
        "{t} memory left={free}M",
        "{t} Available: {free} MB",
        "{t} {free} MiB free",
        "time,freemem_mb\n{t},{free}",
        "time,MemFree (MB),MemAvailable (MB)\n{t},7,{free}",
        "time,可用内存(MB)\n{t},{free}",
    ],
)
def test_what_is_free_is_not_in_use(line):
    text = log("", lambda i, t: line.format(t=t, free=1000 - i))
    with pytest.raises(UserError, match=r"is what is free.*--limit 1GiB"):
        read(text)
    assert only(text, limit=GIB).memory_bytes[-1] == (1024 - 981) * MIB


@pytest.mark.parametrize(
    "line",
    [
        "{t} Available memory: 981/1024 MB",
        "{t} free memory=981 MB total memory=1024 MB",
        "{t} Available memory: 7 MB, rss=43 MB",
        "{t} rss=43 MB free=7 MB",
        "{t} GPU memory: 1 GB total, 43 MB used, 7 MB free",
        "time,free_mb,mem_percent,triton_mb\n{t},7,5,43",
        "{t} freed memory: 7 MB, memory: 43 MB",
        "{t} memory: 43 MB of 1024 MB total",
    ],
)
def test_what_is_free_beside_a_total_or_the_use(line):
    assert only(log("", lambda i, t: line.format(t=t))).memory_bytes[-1] == 43 * MIB


@pytest.mark.parametrize(
    ("line", "hints"),
    [
        ("time,memory_mb\n{t},1200", {}),
        ("time,memory\n{t},1200 MB", {}),
        ("time,memory,unit\n{t},1200,MB", {}),
        ("time,memory\n{t},1200", {"unit": "MB"}),
        ("{t} memory: 1200 MB", {}),
        ('{{"time": "{t}", "memory": "1200 MB"}}', {}),
        ("{t} has 1200 MB", {"pattern": r"has (?P<memory>.*)"}),
    ],
)
def test_mb_means_the_same_wherever_it_stands(line, hints):
    assert last_values(log("", lambda i, t: line.format(t=t)), **hints) == {"log": 1200}


@pytest.mark.parametrize(
    "line",
    [
        "time,memory_utilization\n{t},0.25",
        "time,mem_util,cpu_util\n{t},25,90",
        "time,%MEM\n{t},25.0",
        "time,memory\n{t},25 %",
        "{t} Memory usage: 25%",
    ],
)
def test_a_share_is_of_the_limit(line):
    text = log("", lambda i, t: line.format(t=t))
    with pytest.raises(UserError, match="say of what, with --limit"):
        read(text)
    assert last_values(text, limit=GIB) == {"log": 256}


@pytest.mark.parametrize("heading", ["utilization.memory [%]", "DCGM_FI_DEV_MEM_COPY_UTIL", "swap_percent"])
def test_other_shares_are_not(heading):
    with pytest.raises(UserError, match="no size of memory"):
        read(log(f"time,{heading}", lambda i, t: f"{t},25"), limit=GIB)


@pytest.mark.parametrize("marks", [";\t", ",\t", "\t;", "\t|\t", " ; ", "||"])
@pytest.mark.parametrize("stamp", ['"{t}"', "{unix}"])
def test_a_separator_of_two_marks(marks, stamp):
    text = log(
        "time,Memory size [MB],Memory usage [MB]",
        lambda i, t: f"{stamp.format(t=t, unix=TIMES[i])},1024,{i}.5",
    )
    trace = only(text.replace(",", marks))
    assert (trace.time.tolist(), trace.memory_bytes[-1], trace.limit_bytes[-1]) == (TIMES, 19.5 * MIB, GIB)


@pytest.mark.parametrize(
    "rule", ["## RAM {t:%T} ##", "=== sample {i} at {t:%F %T} ===", "Checked at {t:%T}", "-- mem {unix} --"]
)
@pytest.mark.parametrize("rows", ["Mem: 64000 {i} 100 0 900 1000", "memory.used [MiB]\n{i} MiB"])
def test_a_time_among_labels_and_rules(rule, rows):
    trace = only(log("", lambda i, t: f"{rule}\n{rows}".format(i=i, t=t, unix=TIMES[i])))
    assert (np.diff(trace.time).tolist(), trace.memory_bytes[-1]) == ([60] * 19, 19 * MIB)


@pytest.mark.parametrize(
    "header", ["time,cpu,time,rss_mb", "Time,cpu,Time.1,rss_mb", "cpu_time,cpu,rss_time,rss_mb"]
)
@pytest.mark.parametrize("rows", [3, 19, 20])
def test_each_metric_has_its_own_time_column(header, rows):
    trace = only(log(header, lambda i, t: f"{f'{TIMES[0] + i},1' if i < rows else ','},{TIMES[i]},{i + 1}"))
    assert trace.time.tolist() == TIMES


def test_a_duration_is_not_the_time_of_the_next_column():
    assert only(log("time,pod,gpu_time,gpu_mem_mb", lambda i, t: f"{t},a,{i % 3},5")).time.tolist() == TIMES


def test_long_rows_of_pairs_are_read_to_their_end_by_the_proposed_command():
    pairs = ",".join(json.dumps(str([TIMES[0] + 60 * i, str(GIB + i * MIB)])) for i in range(999))
    text = f"pod,samples\na,{pairs}\nb,{pairs}\n"
    with pytest.raises(UserError) as refusal:
        read(text)
    _, pattern = shlex.split(str(refusal.value).partition("analyze FILE ")[2])
    found = {trace.name: trace.memory_bytes[-1] for trace in read(text, pattern=pattern).traces}
    assert found == {"log: a": GIB + 998 * MIB, "log: b": GIB + 998 * MIB}
