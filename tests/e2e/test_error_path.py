"""A model that keeps memory only when a request fails."""

import pytest

from tests.support.daemon import Daemon, command
from tests.support.models import Model
from tests.support.traffic import Traffic
from tests.support.triton import Triton

pytestmark = pytest.mark.e2e

FAILS_IN_BURSTS = """
if time.time() % 11 < 4:
    self.kept.append(b"x" * 256 * 1024)
    raise ValueError("the dependency is down")
"""


def test_the_leak_is_sized_by_failures_in_the_daemon_and_in_its_trace(tmp_path):
    with (
        Triton(tmp_path, [Model("decode", FAILS_IN_BURSTS)]) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
        Traffic(triton, {"decode": 10}),
    ):
        finding = daemon.finding("leak", suspect="decode", driver="failures")
        assert "KiB per failed request" in finding["summary"]
        assert daemon.series("host/model/decode")["bytes_per_failure"] == pytest.approx(256 * 1024, rel=0.15)
        trace = daemon.get("/api/v1/trace?series=host/model/decode").data.decode()
    replayed = command("analyze", "-", input=trace).stdout
    assert "failures" in replayed and "Its rows alone give" not in replayed
