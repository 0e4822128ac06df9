"""What counts as a deploy, and when one is blamed."""

import math
from contextlib import closing
from dataclasses import replace

import pytest

from triton_watchdog.accounting.server import RECYCLE_MARKER
from triton_watchdog.commands.analyze.replicas import PodSeries, merge_replicas
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import (
    Gpu,
    GpuSample,
    HostSample,
    IndexEntry,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
    Usage,
)
from triton_watchdog.core.units import GIB, HOUR, KIB, MIB
from triton_watchdog.core.verdicts import Event, SeriesReport
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.readers.prometheus.discovery import PodName
from triton_watchdog.storage.store import Store

CONFIG = {"backend": "python", "instance_group": [{"kind": "KIND_CPU", "count": 1}]}
RECYCLED = CONFIG | {
    "parameters": {RECYCLE_MARKER: {"string_value": "1"}},
    "version_policy": {"specific": {}},
}
LEAK = 64 * KIB


class Server:
    def __init__(self, store=None, **settings):
        self.time, self.stub, self.gpu = 1_790_000_000, 7, None
        self.pipeline = Pipeline(ServerSettings(**settings), interval=1, confirm_after=30, store=store)

    def close(self):
        self.pipeline.close()

    def serve(
        self,
        seconds=60,
        *,
        leaks=0,
        after=0,
        until=math.inf,
        version="1",
        files="a",
        config=CONFIG,
        triton="2.51.0",
        size=100,
    ):
        """One load of the model, which gets 10 requests a second, with pauses."""
        self.stub += 1
        start, served, kept = int(triton[2:4]), 0, 0
        for second in range(seconds):
            self.time += 1
            new = 10 * (second % 11 < 7) * (second > 0)
            served, kept = served + new, kept + new * leaks * (after <= second < until)
            stub = Process(
                self.stub, 0, "model/m", size * MIB + kept, "m", is_stub=True, start_ticks=self.stub
            )
            server = Process(1, 0, "tritonserver", 50 * MIB, start_ticks=start)
            host = HostSample(ServerProcess(1, 0, (), (), "explicit", True, start), (server, stub))
            stats, index = (
                {"m": ModelStats(served, 0, 0, versions=(version,))},
                (IndexEntry("m", version, "READY"),),
            )
            seen = Observation(self.time, host, self.gpu, TritonSample(triton, stats, index, {"m": config}))
            report = self.pipeline.evaluate(replace(seen, triton_answers=True, model_digests={"m": files}))
        return report


@pytest.fixture
def server():
    with closing(Server()) as server:
        yield server


def blamed(report):
    (leak,) = (one for one in report.findings if one.kind == "leak")
    return leak.deploy and (leak.deploy.change, leak.deploy.version, leak.deploy.previous_version)


@pytest.mark.parametrize(
    ("change", "deploy"),
    [
        ({"version": "2"}, ("version", "2", "1")),
        ({"files": "b"}, ("files", "1", "1")),
        ({"config": CONFIG | {"max_batch_size": 8}}, ("config", "1", "1")),
        ({"triton": "2.52.0"}, ("triton", "2.52.0", "2.51.0")),
        ({"config": RECYCLED}, None),
        ({}, None),
    ],
)
def test_what_a_deploy_is(server, change, deploy):
    server.serve()
    assert blamed(server.serve(leaks=LEAK, **change)) == deploy


def test_the_first_version_that_leaked_is_named(server):
    server.serve()
    server.serve(leaks=LEAK, version="2")
    assert blamed(server.serve(leaks=LEAK, version="3")) == ("version", "2", "1")


@pytest.mark.parametrize(("before", "after"), [({"seconds": 3}, 0), ({"leaks": LEAK}, 0), ({}, 200)])
def test_no_deploy_is_named_if_the_last_had_no_chance_or_leaked_too_or_the_leak_came_late(
    server, before, after
):
    server.serve(**before)
    assert blamed(server.serve(after + 70, leaks=LEAK, after=after, version="2")) is None


def test_the_baseline_outlives_the_watchdog_and_confirms_sooner(tmp_path):
    with closing(Store(tmp_path)) as store, closing(Server(store)) as server:
        server.serve()
        server.pipeline.save()
    with closing(Store(tmp_path)) as store, closing(Server(store)) as again:
        again.time, again.stub = server.time, server.stub
        assert blamed(again.serve(29, leaks=4 * LEAK, version="2")) == ("version", "2", "1")


@pytest.mark.parametrize(("seconds", "is_a_leak"), [(80, False), (270, True)])
def test_growth_like_the_last_versions_warm_up_is_no_leak_unless_it_goes_on(server, seconds, is_a_leak):
    assert "leak" not in [one.kind for one in server.serve(600, leaks=LEAK, until=90).findings]
    report = server.serve(seconds, leaks=LEAK, version="2")
    assert ("leak" in [one.kind for one in report.findings]) == is_a_leak


def test_a_much_larger_version_is_only_info(server):
    server.serve()
    (grew,) = (one for one in server.serve(size=300, version="2").findings if one.kind == "model_grew")
    assert grew.severity == "info" and "takes 300 MiB" in grew.summary and "It took 100 MiB" in grew.summary


def test_peaks_that_do_not_fit_are_a_warning():
    with closing(Server(memory_limit=400 * MIB)) as server:
        server.serve(5)
        server.pipeline._costs.state.host["m"] = replace(
            server.pipeline._costs.state.host["m"], peak_bytes=GIB
        )
        seen = server.pipeline.observation
        report = server.pipeline.evaluate(replace(seen, time=seen.time + 1))
    (finding,) = (one for one in report.findings if one.kind == "limit_too_small")
    assert finding.severity == "warning" and "peaks do not fit together" in finding.summary


def test_a_share_of_a_gpu_is_the_limit_of_tritons_processes():
    with closing(Server(gpu_memory_limit=10 * GIB)) as server:
        server.gpu = GpuSample(
            "580", (Gpu("GPU-a", "H100", 0, Usage(30 * GIB, 80 * GIB), {8: 4 * GIB, 99: 26 * GIB}),)
        )
        report = server.serve(3)
    limits = {one.name: one.limit_bytes for one in report.series if one.name.startswith("gpu/")}
    assert limits == {"gpu/GPU-a": 80 * GIB, "gpu/GPU-a/model/m": 10 * GIB}
    assert [(one.used_bytes, one.limit_bytes) for one in report.limits] == [(4 * GIB, 10 * GIB)]


@pytest.mark.parametrize(("first_ran", "named"), [(9, "7d9f8c6b5"), (1, None)])
def test_a_fleets_first_leaking_revision_is_named_if_the_one_before_ran_long_enough(first_ran, named):
    def pod(revision, start, end, *, leaks):
        name = PodName("", "prod", f"triton-{revision}-x2k4p")
        fields = {"verdict": "leak", "bytes_per_hour": GIB, "events": (Event((start + 2) * HOUR, "leak"),)}
        report = SeriesReport(str(name), last_seen=end * HOUR, **fields if leaks else {"verdict": "stable"})
        return PodSeries(name, "container/triton", report, 1800, first_seen=start * HOUR)

    pods = [
        pod("5c4b9d8f7", 9 - first_ran, 9, leaks=False),
        pod("7d9f8c6b5", 9, 15, leaks=True),
        pod("b6c7d9f44", 15, 20, leaks=True),
    ]
    (finding,), _ = merge_replicas(pods)
    assert (finding.deploy and finding.deploy.version) == named
    assert finding.remedy.startswith("Roll back to the pods whose `pod-template-hash` is 5c4b9d8f7") == bool(
        named
    )
