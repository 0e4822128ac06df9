"""Leaks under one limit have one time left, as in the daemon."""

import json
import zipfile

import numpy as np
import pytest

from tests.commands.analyze.test_user_logs import run
from tests.support.analyze import analyze
from tests.support.daemon import Daemon, command
from tests.support.models import leaking
from tests.support.needs import ROOT
from tests.support.prometheus import backfill, serving
from tests.support.traffic import Traffic
from tests.support.triton import Triton
from triton_watchdog.commands.analyze.analysis import timed
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import GIB, HOUR, KIB, MIB
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.readers.naming import whole_of

LEAKS = ["host/model/a", "host/model/b", "host/model/c"]
FIRST_RELEASE = ROOT / "tests/fixtures/bundle-of-three-leaks.zip"


def check_bundle(path):
    with zipfile.ZipFile(path) as archive:
        daemons = {one["name"]: one for one in json.loads(archive.read("report.json"))["series"]}
        files = {one["series"]: one["file"] for one in json.loads(archive.read("manifest.json"))["traces"]}
        trace = archive.read(files[LEAKS[0]])
    expected = daemons[LEAKS[0]]["seconds_to_limit"]

    def left(*arguments, **options):
        series = json.loads(analyze(*arguments, "--json", **options).stdout)["series"]
        return [one["seconds_to_limit"] for one in series if one["name"] in (*LEAKS, "stdin")]

    assert left(path) == pytest.approx([expected] * 3)
    assert left("-", stdin=trace) == pytest.approx([expected])
    from_rows_alone = left(path, "--confirm-after", "20s")
    assert from_rows_alone == pytest.approx([from_rows_alone[0]] * 3)
    assert from_rows_alone[0] == pytest.approx(expected, rel=0.4)  # each alone would take 3 times as long


@pytest.mark.e2e
def test_a_real_daemons_bundle(tmp_path):
    with (
        Triton(tmp_path, [leaking(name, 256 * KIB) for name in "abc"]) as triton,
        Daemon(tmp_path, "--memory-limit", "4GiB", triton=triton) as daemon,
        Traffic(triton, dict.fromkeys(triton.models, 4)),
    ):

        def has_every_leak():
            command("bundle", tmp_path / "b.zip", "--state-dir", daemon.state_dir).check_returncode()
            with zipfile.ZipFile(tmp_path / "b.zip") as archive:
                series = json.loads(archive.read("report.json"))["series"]
            return {one["name"] for one in series if one["verdict"] == "leak"} >= set(LEAKS)

        def names_every_leak():
            return {one["suspect"] for one in daemon.findings("leak")} >= set("abc")

        daemon.until(names_every_leak, 240, "every leak")
        daemon.until(has_every_leak, 120, "the leaks to be saved")
    check_bundle(tmp_path / "b.zip")


def test_a_bundle_from_the_first_release():
    check_bundle(FIRST_RELEASE)


def test_another_limit_replaces_the_daemons_time_left():
    series = run(FIRST_RELEASE, ["--limit", "64GiB"]).series
    leaks = [one for one in series if one.name in LEAKS]
    hours = 64 * GIB / sum(one.bytes_per_hour for one in leaks)
    assert [one.seconds_to_limit for one in leaks] == pytest.approx([hours * HOUR] * 3, rel=0.1)


END = 1_780_000_200
TIMES = np.arange(END - 6 * HOUR, END + 1, 60.0)


def pods():
    """Three models of 1 GiB leak 100 MiB an hour each, beside 2 GiB that is no process's."""
    stub = GIB + (TIMES - TIMES[0]) / HOUR * 100 * MIB
    for pod in ("cadvisor", "own-total", "no-total"):
        labels = {"namespace": "prod", "pod": pod}
        own = dict.fromkeys(LEAKS, stub) | {"gpu/G": 3 * stub + 2 * GIB}
        own |= {name.replace("host", "gpu/G"): stub for name in LEAKS}
        own |= {} if pod == "no-total" else {"host/container": 3 * stub + 2 * GIB}
        for series, memory in own.items():
            limit = 24 * GIB if series.startswith("gpu/") else 8 * GIB
            yield "triton_watchdog_memory_bytes", labels | {"series": series}, TIMES, memory
            yield "triton_watchdog_limit_bytes", labels | {"series": series}, TIMES, limit
    for container, memory, limit in (("sidecar", 80 * MIB, GIB), ("triton", 3 * stub + 2 * GIB, 8 * GIB)):
        labels = {"namespace": "prod", "pod": "cadvisor", "container": container}
        yield "container_memory_working_set_bytes", labels, TIMES, memory
        yield "container_spec_memory_limit_bytes", labels, TIMES, limit


@pytest.mark.e2e
def test_a_real_prometheus(tmp_path):
    backfill(tmp_path, pods())
    with serving(tmp_path) as url:
        done = analyze("--prometheus", url, "--until", END, "--since", "6h", "--concurrency", 1, "--json")
    series = json.loads(done.stdout)["series"]
    hours = {one["name"]: one["seconds_to_limit"] / HOUR for one in series if one["verdict"] == "leak"}
    assert len(hours) == 23
    for name, left in hours.items():
        free = (24 - 5 if "gpu/" in name else 8 - 3 if "no-total" in name else 8 - 5) * GIB - 1800 * MIB
        assert left == pytest.approx(free / (300 * MIB), rel=0.02), name


def hours_left(*series):
    """Each is (name, GiB held, GiB of its limit, samples), and leaks 1 GiB an hour."""
    traces = [
        Trace(name, np.arange(samples) * 10.0, np.full(samples, held * GIB), part_of=whole_of(name))
        for name, held, _, samples in series
    ]
    reports = [
        SeriesReport(name, samples, None, held * GIB, limit * GIB, "leak", bytes_per_hour=GIB)
        for name, held, limit, samples in series
    ]
    return [one.seconds_to_limit / HOUR for one in timed(traces, reports)]


def test_a_process_that_has_ended_takes_no_headroom():
    assert hours_left(("host/model/a", 2, 10, 99), ("host/model/b", 2, 10, 50)) == [8, 8]


@pytest.mark.parametrize("other", ["host/shm", "host/process/client", "gpu/G/model/a"])
def test_a_limit_that_is_merely_as_large_is_not_shared(other):
    assert hours_left(("host/model/a", 2, 10, 99), (other, 3, 10, 99)) == [8, 7]


def test_the_processes_on_nvidia_smis_screen_share_their_gpu(tmp_path):
    def screen(minute):
        held = 1000 + 10 * minute
        yield f"2026-01-01 {minute // 60:02}:{minute % 60:02}:00"
        yield "| NVIDIA-SMI 550.54    Driver Version: 550.54    CUDA Version: 12.4 |"
        yield "|   0  Tesla T4            On   | 00000000:00:04.0 Off |          0 |"
        yield f"| N/A   40C    P0    26W /  70W |  {2 * held}MiB / 15360MiB |  0%      Default |"
        yield f"|    0   N/A  N/A       11      C   tritonserver      {held}MiB |"
        yield f"|    0   N/A  N/A       12      C   python3           {held}MiB |"

    (tmp_path / "smi.log").write_text("".join(f"{line}\n" for i in range(181) for line in screen(i)))
    left = [one.seconds_to_limit for one in run(tmp_path / "smi.log").series]
    assert left == pytest.approx([(15360 - 5600) / 1200 * HOUR] * 3, rel=0.02)
