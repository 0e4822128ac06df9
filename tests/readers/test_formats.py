"""Each program's log, as that program writes it."""

import json

import numpy as np
import pytest

from tests.support.logs import GIB, MIB, ROWS, TIMES, last_values, log, only, read
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Trace
from triton_watchdog.readers.trace_csv import write_trace

SMI = "%Y/%m/%d %H:%M:%S"


def test_a_written_trace_reads_back_the_same():
    time = np.array(TIMES) + 0.25
    counts = np.arange(ROWS, dtype=float)
    with_gap = np.where(counts == 3, np.nan, counts)
    models = {'a, "b"': counts * 7, "Mixed Case{x}": with_gap, "memory_total": counts}
    written = Trace("log", time, counts + 5, counts + 99, counts // 10, with_gap, models, {"x": counts // 5})
    trace = only(write_trace(written))
    for name in ("time", "memory_bytes", "limit_bytes", "process_start", "pending", "requests", "loads"):
        np.testing.assert_equal(getattr(trace, name), getattr(written, name))


@pytest.mark.parametrize("unit", [" MiB", ""])
def test_nvidia_smi_with_two_gpus_and_repeated_headers(unit):
    header = "timestamp, index, name, utilization.memory [%], memory.total [MiB], memory.used [MiB]"
    text = log(
        header,
        lambda i, t: f"{t:{SMI}}.101, 0, Tesla T4, {i} %, 15360{unit}, {100 + i}{unit}",
        lambda i, t: f"{t:{SMI}}.108, 1, Tesla T4, [N/A], 8192{unit}, {900 + i}{unit}\n{header}",
    )
    assert last_values(text) == {"GPU 0": 119, "GPU 1": 919}
    assert [trace.limit_bytes[-1] for trace in read(text).traces] == [15 * GIB, 8 * GIB]
    assert read(text).notes == []


def test_gpus_that_no_column_names_are_told_apart_by_their_order():
    text = log(
        "timestamp, memory.used [MiB], memory.free [MiB]",
        lambda i, t: f"{t:{SMI}}.101, {100 + i} MiB, {924 - i} MiB",
        lambda i, t: f"{t:{SMI}}.108, 900 MiB, 124 MiB",
    )
    assert last_values(text) == {"position 0": 119, "position 1": 900}
    assert set(read(text).traces[0].limit_bytes) == {GIB}


def test_nvidia_smi_without_header():
    rows = [lambda i, t, g=g: f"{t:{SMI}}.10{g}, {g}, 4 %, 15360 MiB, {100 * g + i} MiB" for g in (0, 1)]
    assert last_values(log("", *rows)) == {"GPU 0": 19, "GPU 1": 119}


def test_nvidia_smi_without_header_or_units_needs_only_the_column():
    text = log("", *[lambda i, t, g=g: f"{t:{SMI}}.10{g}, {g}, 4, {100 * g + i}, 15360" for g in (0, 1)])
    with pytest.raises(UserError, match=r"pass --column .* 4 \(starts at 0\), 5"):
        read(text)
    assert last_values(text, column=("4",)) == {"GPU 0": 19, "GPU 1": 119}


def test_used_and_free_without_a_header_are_not_guessed():
    text = log("", lambda i, t: f"{t:{SMI}}.101, {2 + i} MiB, {900 - i} MiB")
    with pytest.raises(UserError, match="--column"):
        read(text)
    assert last_values(text, column=("2",)) == {"log": 21}


@pytest.mark.parametrize("header", ["timestamp, pid, process_name, used_gpu_memory [MiB]", ""])
def test_compute_apps_keep_one_series_across_a_restart(header):
    text = log(
        header,
        lambda i, t: f"{t:{SMI}}.101, {7 if i < 10 else 99}, /opt/tritonserver, {100 + i} MiB",
        lambda i, t: f"{t:{SMI}}.101, 31, python, 500 MiB",
        lambda i, t: f"{t:{SMI}}.102, 32, python, 600 MiB",
    )
    assert last_values(text) == {"/opt/tritonserver": 119, "python pid 31": 500, "python pid 32": 600}
    assert np.flatnonzero(np.diff(read(text).traces[0].process_start)).tolist() == [9]


def test_a_log_without_times_takes_a_step():
    text = log("index, memory.used [MiB]", lambda i, t: f"0, {i} MiB", lambda i, t: "1, 70 MiB")
    with pytest.raises(UserError, match=r"no time column.*--step"):
        read(text)
    assert last_values(text, step=5) == {"GPU 0": 19, "GPU 1": 70}
    assert read(text, step=5).traces[1].time[-1] == 95


def test_a_single_column_without_times():
    assert last_values(log("memory.used [MiB]", lambda i, t: f"{i} MiB"), step=1) == {"log": 19}


def test_gpus_without_times_or_names():
    text = log("memory.used [MiB]", lambda i, t: f"{i} MiB", lambda i, t: "7000 MiB")
    assert last_values(text, step=1) == {"position 0": 19, "position 1": 7000}


@pytest.mark.parametrize(
    ("names", "units", "stamp", "first"),
    [
        ("#Date       Time", "#YYYYMMDD   HH:MM:SS", "%Y%m%d   %H:%M:%S", TIMES[0]),
        ("#Time", "#HH:MM:SS", "%H:%M:%S", 85800),
    ],
)
def test_dmon(names, units, stamp, first):
    header = f"{names}  gpu  sm  mem  jpg    fb  bar1\n{units}  Idx   %    %    %    MB    MB"
    text = log(
        header,
        lambda i, t: f" {t:{stamp}}    0  90   14    -   {200 + i}     2",
        lambda i, t: f" {t:{stamp}}    1  90   14    -   200     2" + (f"\n{header}" if i == 8 else ""),
    )
    assert last_values(text) == {"GPU 0": 219, "GPU 1": 200}
    assert read(text).traces[0].time.tolist() == [first + 60 * row for row in range(ROWS)]
    assert read(text).notes == []


@pytest.mark.parametrize(
    "hints", [{}, {"unit": MIB, "step": 1}, {"column": ("mem",), "step": 1, "unit": MIB}]
)
def test_dmon_without_fb_is_refused(hints):
    text = log("# gpu  pwr  sm  mem\n# Idx    W   %    %", lambda i, t: f"    0   45  98   {i}")
    with pytest.raises(UserError, match="percentage"):
        read(text, **hints)


def test_pmon():
    header = "#Time   gpu   pid  type  fb  command\n#HH:MM:SS  Idx  #  C/G  MB  name"
    text = log(
        header,
        lambda i, t: f" {t:%T}  0  41  C  {200 + i}  tritonserver",
        lambda i, t: f" {t:%T}  0  42  G  9  Xorg",
    )
    assert last_values(text) == {"tritonserver": 219, "Xorg": 9}


GRAFANA = {
    "formatted": log('"Time","triton-0","cpu-1"', lambda i, t: f"{t},{1 + i / 76:.2f} GiB,{i + 1} MiB"),
    "raw": log('"Time","triton-0","cpu-1"', lambda i, t: f"{TIMES[i]}000,{(1261 + i) * MIB},{(i + 1) * MIB}"),
    "rows": "sep=;\n"
    + log("Series;Time;Value", lambda i, t: f'"triton-0";"{t:%FT%T}+00:00";{(1261 + i) * MIB}')
    + log("", lambda i, t: f'"cpu-1";"{t:%FT%T}+00:00";{(i + 1) * MIB}'),
    "frames": log('"Time","triton-0"', lambda i, t: f"{t},{1261 + i} MiB")
    + "\n"
    + log('"Time","cpu-1"', lambda i, t: f"{t},{i + 1} MiB"),
    "labels": log(
        '"Time","{__name__=""container_memory_rss"", pod=""triton-0""}","container_memory_rss{pod=""cpu-1""}"',
        lambda i, t: f"{t},{(1261 + i) * MIB},{(i + 1) * MIB}",
    ),
    "table": log(
        '"Time","pod","Value #A"',
        lambda i, t: f"{t},triton-0,{1261 + i} MiB",
        lambda i, t: f"{t},cpu-1,{i + 1} MiB",
    ),
}
GRAFANA["excel"] = "sep=,\r\n" + GRAFANA["formatted"]
GRAFANA["utf-16"] = GRAFANA["formatted"].replace(",", "\t").encode("utf-16")


@pytest.mark.parametrize("shape", GRAFANA)
def test_grafana(shape):
    assert last_values(GRAFANA[shape]) == {"triton-0": 1280, "cpu-1": 20}
    assert read(GRAFANA[shape]).traces[1].time.tolist() == TIMES


def test_grafana_changes_unit_within_a_column_and_leaves_gaps():
    trace = only(
        '"Time","a"\n2024-01-01 00:00,999 MB\n2024-01-01 00:01,undefined\n2024-01-01 00:02,1.01 GB\n'
    )
    assert trace.memory_bytes.tolist() == [999e6, 1.01e9]


def test_a_kubernetes_panel_gives_the_limit():
    trace = only(log("Time,triton,requests,limits", lambda i, t: f"{t},1 GiB,2 GiB,4 GiB"))
    assert (trace.memory_bytes[-1], trace.limit_bytes[-1]) == (GIB, 4 * GIB)


def result(name, values, **labels):
    points = [[time, str(value)] for time, value in zip(TIMES, values, strict=False)]
    return {"metric": {"__name__": name, **labels}, "values": points}


def reply(*results, **extra):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": results}, **extra})


def test_range_json_joins_each_pod_with_its_limit_and_requests():
    rising = range(ROWS)
    text = reply(
        result("DCGM_FI_DEV_FB_USED", rising, pod="a", job="dcgm"),
        result("DCGM_FI_DEV_FB_USED", [7] * ROWS, pod="b", job="dcgm"),
        result("DCGM_FI_DEV_FB_FREE", [1024 - used for used in rising], pod="a", job="dcgm"),
        result("nv_inference_request_success", rising, pod="a", job="triton", model="m", version="1"),
        result("nv_inference_request_success", rising, pod="a", job="triton", model="m", version="2"),
        warnings=["a store is down"],
    )
    assert last_values(text) == {"a": 19, "b": 7}
    a, b = read(text).traces
    assert (set(a.limit_bytes), a.requests["m"][-1]) == ({GIB}, 38)
    assert (b.limit_bytes, b.requests) == (None, {})
    assert "a store is down" in read(text).notes[-1]


def test_range_json_in_pages():
    whole = result("process_resident_memory_bytes", range(1, ROWS + 1))
    pages = [reply({**whole, "values": whole["values"][start : start + 12]}) for start in (0, 10)]
    assert only("\n".join(pages)).memory_bytes.tolist() == list(range(1, ROWS + 1))


def test_psrecord():
    header = "# Elapsed time   CPU (%)     Real (MB)   Virtual (MB)  Read count  Write count   Read bytes "
    plain = log(
        header, lambda i, t: f"{i:12.3f} {9:12.3f} {36.75 + i:12.3f} {575:12.3f} {1:12} {2:12} {3:12}"
    )
    as_csv = log("elapsed_time,nproc,cpu,mem_real,mem_virtual", lambda i, t: f"{i}.0,1,9.0,{36.75 + i},575.0")
    assert last_values(plain) == last_values(as_csv) == {"log": 55.75}
    assert last_values(plain, column=("virtual",)) == {"log": 575}


def test_mprof_with_children():
    text = log(
        "CMDLINE python a.py --sizes 1,2",
        lambda i, t: f"MEM {100 + i}.500000 {TIMES[i]}.1000",
        lambda i, t: f"CHLD 41 {i + 1}.000000 {TIMES[i]}.2000\nFUNC f 1.0 {TIMES[i]} 2.0 {TIMES[i]}",
    )
    assert last_values(text + "MEM 120.5 17141") == {"parent": 119.5, "child 41": 20}


def test_pidstat_stamps_its_header():
    header = (
        "Linux 5.15 (h) \t04/26/2024 \t(8 CPU)\n\n11:49:00 PM   UID   PID     VSZ     RSS   %MEM  Command"
    )
    text = log(
        header, lambda i, t: f"{t:%I:%M:%S %p}  1000  77  9000000  {1024 * (i + 1)}  1.2  tritonserver"
    )
    assert last_values(text) == last_values(text, unit=1024, column=("RSS",)) == {"tritonserver": 20}


def test_a_legend_that_is_a_promql_expression():
    header = 'Time,"sum(container_memory_rss_bytes{id!=""""}) by (pod)"'
    assert last_values(log(header, lambda i, t: f"{t},{(i + 1) * MIB}")) == {"log": 20}


def test_compute_apps_with_only_a_pid_and_no_header():
    text = log("", *[lambda i, t, n=n: f"{t:{SMI}}.100, {4000 + n}, {i + 1 + n} MiB" for n in (0, 1)])
    assert last_values(text) == {"pid 4000": 20, "pid 4001": 21}


def test_docker_stats():
    trace = only(log("time,NAME,MEM USAGE / LIMIT,MEM %", lambda i, t: f"{t},triton,{i + 1}MiB / 2GiB,1.5%"))
    assert (trace.memory_bytes[-1], trace.limit_bytes[-1]) == (20 * MIB, 2 * GIB)
