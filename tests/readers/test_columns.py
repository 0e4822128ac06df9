"""Which columns are memory, whose it is, and in what unit."""

import pytest

from tests.support.logs import GIB, MIB, TIMES, last_values, log, only, read
from triton_watchdog.core.errors import UserError


def constant(header, cells):
    return log(f"time,{header}", lambda i, t: f"{t},{cells}")


def test_only_memory_in_use_is_judged_and_each_gets_its_own_total():
    header = "mem_percent,gpu_mem_used_mb,gpu_mem_total_mb,ram_used_gb,ram_total_gb,swap_used_mb,disk_used_gb"
    result = read(constant(header, "40,100,1024,2,8,5,77"))
    found = {trace.name: (trace.memory_bytes[0], trace.limit_bytes[0]) for trace in result.traces}
    assert found == {"log: gpu_mem_used_mb": (100 * MIB, GIB), "log: ram_used_gb": (2 * GIB, 8 * GIB)}
    assert "not 'swap_used_mb'" in result.notes[0]


@pytest.mark.parametrize(
    "header", ["memory_percent", "%MEM", "mem_util", "memory.free [MiB]", "cpu", "mem_clock_mhz"]
)
def test_what_is_not_memory_in_use_is_refused(header):
    with pytest.raises(UserError, match="no size of memory"):
        read(constant(header, 40), unit=MIB)


def test_percent_cells_are_refused_even_when_asked_for():
    with pytest.raises(UserError, match="no size"):
        read(constant("memory", "40 %"), column=("memory",), unit=MIB)


def test_a_unit_is_assumed_only_for_numbers_that_must_be_bytes():
    assert only(constant("memory", 300 * MIB)).memory_bytes[0] == 300 * MIB
    with pytest.raises(UserError, match="--unit"):
        read(constant("rss", 1963032))
    assert only(constant("rss", 1963032), unit=1024).memory_bytes[0] == 1963032 * 1024


def test_the_unit_also_applies_to_a_limit_that_states_none():
    assert only(constant("memory,limit", "100,1024"), unit=MIB).limit_bytes[0] == GIB


def test_the_users_limit_wins():
    assert only(constant("memory_bytes,limit_bytes", "100,200"), limit=GIB).limit_bytes[0] == GIB


@pytest.mark.parametrize("limit", [0, 9223372036854771712, "max"])
def test_an_unlimited_container_has_no_limit(limit):
    assert only(constant("memory_bytes,limit_bytes", f"100,{limit}")).limit_bytes is None


def test_unnamed_columns_are_asked_about():
    text = constant("left,right", "100,200")
    with pytest.raises(UserError, match=r"--column .*'left'.*'right'"):
        read(text)
    assert last_values(text, unit=MIB) == {"left": 100, "right": 200}
    assert last_values(text, unit=MIB, column=("RIGHT",)) == last_values(text, unit=MIB, column=("3",))
    with pytest.raises(UserError, match=r"'middle' matches none.*'left'"):
        read(text, column=("middle",))


def test_a_column_left_out_for_its_name_is_mentioned():
    result = read(constant("api,rate-limiter", f"{GIB},{GIB}"))
    assert "not 'rate-limiter'" in " ".join(result.notes)


def test_a_table_of_metrics_in_rows():
    text = log(
        "timestamp,host,metric,value,unit",
        lambda i, t: f"{t},a,memory_used,{i + 1},MiB",
        lambda i, t: f"{t},b,memory_used,{i + 50},MiB",
        lambda i, t: f"{t},a,cpu,{i},%",
        lambda i, t: f"{t},a,memory_total,1,GiB",
    )
    assert last_values(text) == {"a": 20, "b": 69}
    assert read(text).traces[0].limit_bytes[0] == GIB


def test_a_state_or_a_utilisation_does_not_split_a_series():
    text = log(
        "time,phase,pstate,gpu,rss_mb",
        lambda i, t: f"{t},{'warm' if i < 9 else 'run'},P{i // 4 % 2 * 8},{i * i % 7 * 10},{100 + i}",
    )
    assert last_values(text) == {"log": 119}


def test_a_column_of_any_name_splits_series_that_share_their_times():
    text = log("time,was,rss_mb", lambda i, t: f"{t},x,{100 + i}", lambda i, t: f"{t},y,{101 + i}")
    assert last_values(text) == {"x": 119, "y": 120}


def test_series_that_nothing_tells_apart_are_refused():
    text = log("time,rss_mb", lambda i, t: "\n".join(f"{t},{100 + 900 * n}" for n in range(2 + i % 3)))
    with pytest.raises(UserError, match="no column tells them apart"):
        read(text)


def test_a_process_that_exited_does_not_hold_zero():
    text = log("time,pid,memory_mb", lambda i, t: f"{t},7,{0 if i == 19 else 100}")
    assert only(text).time.tolist() == TIMES[:-1]


def test_the_time_of_the_row_is_not_another_time():
    text = log("process_start,cpu_time,memory_bytes,Time", lambda i, t: f"{TIMES[0] - 99},{i},5,{TIMES[i]}")
    assert only(text).time.tolist() == TIMES
    assert only(text, time_column="cpu_time").time[-1] == 19


def test_a_total_that_is_asked_for_is_not_its_own_limit():
    assert only(constant("total_memory_mb", 100), column=("total_memory_mb",)).limit_bytes is None


def test_a_steady_first_column_without_a_header_is_the_time_only_if_the_user_says_so():
    text = log("", lambda i, t: f"{10 * i},{GIB + i}")
    with pytest.raises(UserError, match=r"analyze FILE .*--time-column 1"):
        read(text)
    result = read(text, time_column="1", unit=1)
    assert (result.traces[0].time[-1], result.traces[0].memory_bytes[-1]) == (190, GIB + 19)
    assert "for seconds" in result.notes[0]


def test_requests_that_name_no_model_are_mentioned():
    assert "`requests:<model>`" in read(constant("memory_mb,requests", "1,2")).notes[0]
