"""Other versions and flags of the tools that cannot run here, and what loops add to any tool's output."""

import json
import shlex

import numpy as np
import pytest

from tests.support.logs import GIB, MIB, ROWS, TIMES, USER_LOGS, last_values, log, only, read
from triton_watchdog.core.errors import UserError


def looped(write):
    return log("", lambda i, t: f"{t:%a %b %e %T UTC %Y}\n{write(i)}")


def screen(i):
    return f"""\
+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 580.126.09             Driver Version: 580.126.09     CUDA Version: 13.0     |
|   0  NVIDIA A100-SXM4-40GB          On  |   00000000:10:1C.0 Off |                   On |
| N/A   40C    P0             43W /  400W |                  N/A   |     N/A      Default |
|                                         |                        |              Enabled |
|   1  NVIDIA RTX PRO 6000 Blac...    Off |   00000000:81:00.0 Off |                  Off |
|100%   26C    P8             35W /  600W |   {900 + i}MiB /  97887MiB |      0%      Default |
| MIG devices:                                                                            |
|  0    2   0   0  |             {140 + i}MiB / 20096MiB    | 56      0 |  4   0    2    0    0 |
|                  |               3MiB / 12211MiB    |           |                       |
| Processes:                                                                              |
|    0    2    0      4120      C   ...onserver/bin/tritonserver       {100 + i}MiB |
|    1   N/A  N/A     1999    C+G   /usr/lib/xorg/Xorg                   4MiB |"""


def old_screen(i):
    return f"""\
| NVIDIA-SMI 418.67       Driver Version: 418.67       CUDA Version: 10.1     |
|   0  Tesla T4            Off  | 00000000:00:04.0 Off |                    0 |
| N/A   66C    P0    30W /  70W |    {200 + i}MiB / 15079MiB |      0%      Default |
|    0      2212      C   python3                                      {190 + i}MiB |"""


DOCKER = "CONTAINER ID   NAME   CPU %   MEM USAGE / LIMIT   MEM %   NET I/O   BLOCK I/O   PIDS\n"
LOOPS = {
    "nvidia-smi with MIG": (
        screen,
        {"GPU 1": 919, "GPU 0 MIG 0": 159, "tritonserver on GPU 0": 119, "Xorg on GPU 1": 4},
    ),
    "nvidia-smi 418": (old_screen, {"GPU 0": 219, "python3": 209}),
    "nvidia-smi through grep": (
        lambda i: "\n".join(
            f"| N/A  66C  P0  30W / 70W |  {n + i}MiB / 15079MiB |  0%  Default |" for n in (1, 500)
        ),
        {"GPU 0": 20, "GPU 1": 519},
    ),
    "nvidia-smi -q": (
        lambda i: (
            f"GPU 00000000:03:00.0\n FB Memory Usage\n  Total : 9000 MiB\n  Reserved : 7 MiB\n  Used : {i} MiB\n"
            " BAR1 Memory Usage\n  Total : 256 MiB\n  Used : 2 MiB"
        ),
        {"GPU 0": 19},
    ),
    "a query of nvidia-smi": (
        lambda i: f"index, memory.used [MiB]\n0, {i} MiB\n1, 70 MiB",
        {"GPU 0": 19, "GPU 1": 70},
    ),
    "a file of the cgroup": (lambda i: (1500 + i) * MIB, {"log": 1519}),
    "gpustat -a": (
        lambda i: (
            f"[0] A10 | 80°C,  16 %,  ?? % (E:  88 %  D:  67 %),  125 / 250 W |  {i:4} / 12287 MB | me:py/48(4M)\n"
            " └─ 48 (  85%,  257MB): py\n[1] A10 | 36°C,   0 % |  9000 / 12189 MB"
        ),
        {"GPU 0": 19, "GPU 1": 9000},
    ),
    "tegrastats without times": (
        lambda i: f"RAM {2000 + i}/3964MB (lfb 4x4MB) SWAP 0/1982MB (cached 0MB) IRAM 0/252kB(lfb 252kB)",
        {"RAM": 2019},
    ),
    "dcgmi": (
        lambda i: (
            f"#Entity  GPUTL  FBTTL  FBUSD  DRAMA\nID\nGPU 0  10  1000  {800 + i}  N/A\nGPU-I 3  N/A  500  7  N/A"
        ),
        {"GPU 0": 819, "GPU-I 3": 7},
    ),
    "dcgmi 1": (lambda i: f"# GPU  FBFRE  FBUSD\n   Id\n    0  900  {i}", {"GPU 0": 19}),
    "docker with two containers": (
        lambda i: (
            f"\x1b[2J\x1b[H{DOCKER}7c1e90ab34d2  a  1.00%  {i}.5MiB / 2GiB  4.88%  {i}MB / 4MB  1GB / 0B  7\n"
            "0123456789ab  b_1  1.00%  1GiB / 2GiB  4.88%  1MB / 4MB  1GB / 0B  7\n"
            "aaaaaaaaaaaa  stopped  0.00%  0B / 0B  0.00%  0B / 0B  0B / 0B  0"
        ),
        {"a": 19.5, "b_1": 1024},
    ),
    "docker with a format": (lambda i: f"web: {i}MB / 1MB {i + 1}MiB / 2GiB", {"web": 20}),
    "docker with commas": (lambda i: f"web,1.5%,{i + 1}MiB / 2GiB", {"web": 20}),
    "docker with tabs": (lambda i: f"NAME\tMEM USAGE / LIMIT\nweb\t{i + 1}MiB / 2GiB", {"web": 20}),
    "docker as JSON": (
        lambda i: json.dumps({"BlockIO": f"{i}GB / 0B", "MemUsage": f"{i + 1}MiB / 2GiB", "Name": "web"}),
        {"web": 20},
    ),
    "podman": (
        lambda i: (
            "ID  NAME  CPU %  MEM USAGE / LIMIT  MEM %  NET IO  BLOCK IO  PIDS  CPU TIME  AVG CPU %\n"
            f"a9f807ffaacd  web  1.00%  {i + 1}MB / 16.7GB  0.02%  1kB / 2kB  0B / 0B  2  1.5s  0.10%"
        ),
        {"web": 19.07},
    ),
    "kubectl with containers": (
        lambda i: (
            f"NAMESPACE POD NAME CPU(cores) MEMORY(bytes)\nml triton-0 server 900m {i}Mi\nml triton-0 side 0m 1Gi"
        ),
        {"ml/triton-0/server": 19, "ml/triton-0/side": 1024},
    ),
    "kubectl nodes without a header": (lambda i: f"node-1   198m   9%   {i}Mi   40%", {"node-1": 19}),
    "top with decimal commas": (
        lambda i: f" 311 svc  rt   0   21,4g {100 + i},5m 210440 S  285,0   4,1   1234:56 tritonserver",
        {"tritonserver": 119.5},
    ),
    "top with threads": (
        lambda i: (
            "top - 09:00:00 up 4 days\nThreads: 2 total\n"
            + "\n".join(f"{pid} me 20 0 2140m {500 + i}m 21m S 3.0 4.1 0:20.00 t{pid}" for pid in (10, 9))
        ),
        {"t9": 519},
    ),
    "files from /proc": (
        lambda i: (
            f"Name:\tserver\nPid:\t7\nVmRSS:\t {1024 * (i + 1)} kB\nRssAnon:\t 4 kB\n"
            f"MemTotal:  102400 kB\nMemFree: 4 kB\nMemAvailable:  {1024 * (99 - i)} kB"
        ),
        {"server": 20, "Mem used": 20},
    ),
    "BusyBox's top": (
        lambda i: (
            f"Mem: {1024 * (i + 3)}K used, 900K free, 5K shrd, 1024K buff, 2048K cached\n"
            "PID PPID USER STAT VSZ %VSZ CPU %CPU COMMAND\n1 0 root S 69896 0.2 1 0.0 server"
        ),
        {"Mem used": 19},
    ),
    "top's summary alone": (
        lambda i: f"KiB Mem : 13186180+total,  4000 free, {1024 * i} used,  150 buff/cache",
        {"Mem used": 19},
    ),
    "free before procps 3.3.10": (
        lambda i: f"total used free shared buffers cached\nMem: 64000 {9000 + i} {55000 - i} 0 1000 7000",
        {"Mem used": 1019},
    ),
    "ps beside the grep for it": (
        lambda i: (
            f"me 7 1.0 6.1 190000 {1024 * (i + 1)} ? Sl Mar16 1:00 /opt/bin/tritonserver --a\n"
            f"me {900 + i} 0.0 0.0 6000 720 pts/0 S+ 09:00 0:00 grep --color=auto triton"
        ),
        {"tritonserver": 20},
    ),
    "a process's own metrics": (
        lambda i: (
            f"# TYPE up gauge\nprocess_resident_memory_bytes {(100 + i) * MIB:e}\ngo_memstats_heap_bytes 5"
        ),
        {"process": 119},
    ),
}


@pytest.mark.parametrize("kind", LOOPS)
def test_a_tool_between_date_lines(kind):
    write, expected = LOOPS[kind]
    assert last_values(looped(write)) == expected
    assert read(looped(write)).traces[0].time.tolist() == TIMES


ROW = "triton-0   900m   {}Mi"


@pytest.mark.parametrize(
    "write",
    [
        "{t:%FT%T}+00:00\n{row}",
        "--- {t:%a %d %b %Y %I:%M:%S %p} UTC ---\n{row}",
        "Timestamp: {t:%F %T}\n{row}",
        "Sample {i} at {t:%F %T}\n{row}",
        "{unix}\n{row}",
        "{unix}.000000000 {row}",
        "[{t:%F %T}] {row}",
        "{t:%F_%H-%M-%S}, {row}",
        "{t:%Y%m%d %T} | {row}",
        "{row}  {t:%F %T}",
        "Every 2.0s: kubectl top pod   box: {t:%a %b %e %T %Y}\n\n{row}",
        "me@box:~$ date; kubectl top pod\n{t:%c}\n{row}\nerror: metrics not available yet",
    ],
)
def test_ways_to_add_the_time(write):
    trace = only(log("", lambda i, t: write.format(i=i, t=t, unix=TIMES[i], row=ROW.format(i))))
    assert (trace.name, trace.time.tolist(), trace.memory_bytes[-1]) == ("log: triton-0", TIMES, 19 * MIB)


@pytest.mark.parametrize(
    "stamp", ["%T", "%I:%M:%S %p", "Fr %d. Mär %T CET %Y", "%Y年 %m月 %d日 星期五 %T CST"]
)
def test_a_time_of_day_goes_on_past_midnight(stamp):
    time = only(log("", lambda i, t: f"{t:{stamp}}\n{ROW.format(i)}")).time
    assert set(np.diff(time)) == {60} and len(time) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        looped(ROW.format),
        log("time,rss_mb", lambda i, t: f"{t},{i + 1}"),
        log("t,rss_mb", lambda i, t: f"{7 * i},{i + 1}"),
        log("", lambda i, t: f"MEM {i + 1}.0 {TIMES[i]}.0"),
    ],
    ids=["tool", "dates", "seconds", "mprof"],
)
def test_step_wins_over_any_times(text):
    assert only(text, step=5).time.tolist() == list(range(0, 5 * ROWS, 5))


def test_a_restart_is_one_series_and_processes_side_by_side_are_two():
    text = looped(
        lambda i: f"PID RSS COMMAND\n{5 + i // 10} 1024 server\n20 2048 worker\n21 3072 worker\n2 0 kthreadd"
    )
    assert last_values(text) == {"server": 1, "worker pid 20": 2, "worker pid 21": 3}
    assert np.flatnonzero(np.diff(read(text).traces[0].process_start)).tolist() == [9]
    assert last_values(text, column=("worker",)) == {"worker pid 20": 2, "worker pid 21": 3}


def test_of_a_whole_machine_every_process_is_read():
    result = read(looped(lambda i: "PID RSS COMMAND\n" + "\n".join(f"{n} {n} p{n}" for n in range(1, 100))))
    assert [trace.name for trace in result.traces] == [f"log: p{n}" for n in range(1, 100)]


def test_a_process_on_a_gpu_has_the_gpus_room_left():
    gpu, process = read(looped(old_screen)).traces
    assert process.part_of == gpu.name
    assert process.limit_bytes[-1] - process.memory_bytes[-1] == (15079 - 219) * MIB


def test_tegrastats_writes_the_month_first():
    text = "".join(f"04-05-2024 10:0{minute}:00 RAM 5/9MB (lfb 1x4MB)\n" for minute in range(3))
    assert only(text).time[0] == 1712311200


def test_free_asks_for_its_unit_where_two_would_fit():
    text = looped(lambda i: f"Mem: 2000000 {i} 100 0 900 1000")
    with pytest.raises(UserError, match="--unit KiB"):
        read(text)
    assert only(text, unit=1024).memory_bytes[-1] == 19 * 1024


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("INFO Memory usage: {n}.00 MB", {"log": 119}),
        ("INFO step {n} RSS {n}MB cpu 93% took 12 ms", {"log": 119}),
        ('model.py:40] "rss={n} MiB"', {"log": 119}),
        ("INFO\u00a0rss={n}\u00a0MiB", {"log": 119}),
        ("mem_mb={n} batch=8 mem_percent=3", {"log": 119}),
        ("Memory used after request: {n} MiB", {"after request": 119}),
        ("GPU 0 memory: {n}MiB, GPU 1 memory: 1,024 MiB", {"GPU 0 memory": 119, "GPU 1 memory": 1024}),
        ("cuda memory allocated={n}MB reserved=900MB", {"log": 119}),
        ("{{'rss': {bytes}, 'step': 3}}", {"log": 119}),
        ("worker-1 rss={n}M\n{t} worker-2 rss=7M", {"worker 1": 119, "worker 2": 7}),
        ("box app[7]: rss={n}M\n{t} box app[8]: rss=7M", {"pid 7": 119, "pid 8": 7}),
    ],
)
def test_an_applications_lines(line, expected):
    text = log("", lambda i, t: f"{t},000 " + line.format(n=100 + i, bytes=(100 + i) * MIB, t=t))
    assert last_values(text) == expected


def test_an_applications_limit():
    assert only(log("", lambda i, t: f"{t} heap 1.{i}/16 GB")).limit_bytes[-1] == 16 * GIB


def test_json_lines_that_are_nested_and_mixed_with_other_events():
    text = log(
        "starting",
        lambda i, t: json.dumps(
            {"time": TIMES[i] * 1000, "pod": "a", "memory": {"rss": (i + 9) * MIB, "vms": GIB}}
        ),
        lambda i, t: json.dumps({"time": TIMES[i] * 1000 + 5, "msg": "done", "level": None}),
    )
    assert last_values(text) == {"a": 28} and only(text).time.tolist() == TIMES


def test_a_json_list_and_a_broken_line():
    records = [{"ts": time, "rss_mb": 5} for time in TIMES]
    assert only(json.dumps(records, indent=1)).time.tolist() == TIMES
    assert "1 line of invalid JSON" in read("\n".join(map(json.dumps, records)) + '\n{"ts": 1,}\n').notes[1]


def test_a_table_with_a_column_of_messages_is_still_a_table():
    assert last_values(log("time,rss_mb,msg", lambda i, t: f"{t},{100 + i},memory ok: 5 MB")) == {"log": 119}


def test_tritons_own_log_is_sent_to_doctor():
    with pytest.raises(UserError, match="triton-watchdog doctor --log"):
        read((USER_LOGS / "serving-oom-a.log").read_text())


def test_a_pattern_reads_anything_else():
    text = log("", lambda i, t: f"<{TIMES[i]}> a holds 1,{100 + i} units; b holds 5 units")
    pattern = r"<(?P<time>\d+)>.* (?P<series>b|a) holds (?P<memory>[\d,]+) units;"
    assert last_values(text, pattern=pattern, unit=MIB) == {"a": 1119}
    every = r"(?P<series>\w) holds (?P<memory>[\d,]+)"
    assert last_values(text, pattern=every, unit=MIB, step=1) == {"a": 1119, "b": 5}
    with pytest.raises(UserError, match="--pattern finds no size"):
        read(text, pattern=r"rss=(?P<memory>\d+)")


def test_a_pattern_takes_the_times_of_a_loop_and_a_unit_and_a_limit():
    trace = only(
        looped(lambda i: f"pool {i} of 64 G"), pattern=r"(?P<memory>\d+) of (?P<limit>\d+) (?P<unit>\w)"
    )
    assert (trace.time.tolist(), trace.memory_bytes[-1], trace.limit_bytes[-1]) == (TIMES, 19 * GIB, 64 * GIB)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (log("time,left,right", lambda i, t: f"{t},7,{100 + i}"), "--column right --unit MiB"),
        (log("time,swap_mb,cache_mb", lambda i, t: f"{t},7,{100 + i}"), "--column cache_mb"),
        (log("time,traffic", lambda i, t: f"{t},{3_000_000_001 + i}"), "--unit B"),
        (log("name,rss_mb,cputime", lambda i, t: f"a,5,0:{i:02}:00"), "--step 10s"),
        ("time,rss_mb\n01/02/2024 10:00,5\n01/02/2024 10:01,6\n", "--date-order mdy"),
        (log("", lambda i, t: f"{t} the pool has {i}MiB" + " more" * (i % 5)), "--pattern"),
    ],
    ids=lambda value: value[:12],
)
def test_what_has_no_evidence_is_refused_with_its_first_rows_and_a_command(text, flags):
    with pytest.raises(UserError) as refusal:
        read(text)
    message, _, command = str(refusal.value).partition("triton-watchdog analyze FILE ")
    assert shlex.split(command)[: len(flags.split())] == flags.split()
    assert "It read line" in message or flags == "--pattern"
