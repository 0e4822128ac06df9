"""A leak that NVIDIA shipped: before 23.10 the server kept memory for each response of a decoupled model."""

from contextlib import contextmanager

import psutil
import pytest

from tests.support.daemon import Daemon, own_events
from tests.support.models import plain, streaming
from tests.support.native import preloading
from tests.support.receiver import Receiver
from tests.support.traffic import Load, Traffic
from tests.support.triton import LEAKY_TRITON, Triton
from tests.support.waiting import wait_for

pytestmark = pytest.mark.e2e

SERVER = "host/tritonserver"
MONITOR = "ModelInstanceState::DecoupledMessageQueueMonitor"  # the function that NVIDIA's fix edits
LOADS = {
    "stream": Load(rate=25, busy=9, pause=6),
    "embed": Load(rate=15, busy=7, pause=4, delay=2),
    "rank": Load(rate=8, busy=13, pause=10, delay=5),
}


@contextmanager
def watched_traffic(tmp_path, **options):
    flags = ["--memory-limit", "2Gi", "--probe-dir", tmp_path / "heaps"]
    with (
        Receiver() as webhook,
        Triton(tmp_path, [streaming("stream"), plain("embed"), plain("rank")], **options) as triton,
        Daemon(tmp_path, "--webhook-url", webhook.url, *flags, triton=triton) as daemon,
        Traffic(triton, LOADS) as traffic,
    ):
        yield triton, daemon, traffic, webhook
    assert not traffic.failed, traffic.last_error


def test_the_leak_of_23_07_is_found_named_and_sent(tmp_path):
    with watched_traffic(tmp_path, version=LEAKY_TRITON, env=preloading(tmp_path / "heaps")) as (
        triton,
        daemon,
        traffic,
        webhook,
    ):
        server = psutil.Process(triton.pid)
        wait_for(lambda: traffic.succeeded["stream"] >= 100, 120, "the first streams")
        bytes_before, requests_before = server.memory_info().rss, traffic.succeeded["stream"]

        daemon.finding("leak", timeout=240, suspect="stream")
        wait_for(lambda: daemon.series(SERVER)["suspect"] == "stream", 120, "the server's own verdict")
        daemon.until(lambda: MONITOR in str(daemon.findings("leak")[0]["allocated_by"]), what="its function")
        status, series = daemon.status(), daemon.series(SERVER)
        kept = (server.memory_info().rss - bytes_before) / (traffic.succeeded["stream"] - requests_before)
        wait_for(lambda: webhook.events("leak"), 60, "the alert")

    assert (series["verdict"], series["driver"]) == ("leak", "requests")
    assert kept == pytest.approx(10_400, rel=0.25), "the leak itself has changed"
    assert series["bytes_per_request"] == pytest.approx(kept, rel=0.25)

    (finding,) = (finding for finding in status["findings"] if finding["kind"] == "leak")
    assert finding["series"][0] == SERVER
    assert finding["models"] == ["stream"]
    assert finding["allocated_by"][0]["library"] == "libtriton_python.so"
    assert "(`libtriton_python.so`), and never freed." in finding["summary"]

    alert = webhook.events("leak")[0]["finding"]
    assert alert["suspect"] == "stream"
    assert "23.10" in alert["remedy"]


def test_the_same_traffic_on_24_10_raises_nothing(tmp_path):
    with watched_traffic(tmp_path) as (_, daemon, traffic, webhook):
        # More streams and more time than it takes to find the leak above.
        wait_for(lambda: traffic.succeeded["stream"] >= 1000, 300, "the streams")
        status, series, alerts = daemon.status(), daemon.series(SERVER), daemon.alerts()

    assert series["verdict"] not in ("warming_up", "leak")
    assert alerts == []
    assert "leak" not in [finding["kind"] for finding in status["findings"]]
    assert own_events(webhook) == []
