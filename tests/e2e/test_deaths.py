"""Triton dying, and a stub dying under a Triton that stays healthy."""

import os
import shutil
import signal
import uuid
from contextlib import closing
from pathlib import Path

import pytest
import urllib3

from tests.support.daemon import Daemon, own_events
from tests.support.models import Model, leaking, plain
from tests.support.native import NativeModel, preloading
from tests.support.receiver import Receiver
from tests.support.traffic import Load, Traffic
from tests.support.triton import Triton, require_triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.demo.install import Installation
from triton_watchdog.core.units import GIB, MIB

pytestmark = pytest.mark.e2e

TRAFFIC = {"rank": Load(rate=10, busy=6, pause=3), "embed": 3}


class Container:
    """A real memory cgroup below the one that the tests run in."""

    def __init__(self):
        paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        is_v1 = "memory" in paths
        parent = f"/sys/fs/cgroup/memory{paths['memory']}" if is_v1 else f"/sys/fs/cgroup{paths.get('', '/')}"
        self.folder = Path(parent, f"watchdog-test-{uuid.uuid4().hex}")
        self._limit = self.folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")
        self._usage = self.folder / ("memory.usage_in_bytes" if is_v1 else "memory.current")
        self.wrapper = ["sh", "-c", f'echo $$ > {self.folder}/cgroup.procs && exec "$@"', "-"]

    def limit(self, size):
        self._limit.write_text(str(int(size)))

    def leave_room(self, size):
        self.limit(int(self._usage.read_text()) + size)


@pytest.fixture
def container():
    container = Container()
    try:
        container.folder.mkdir()
        container.limit(GIB)
    except OSError as error:
        if container.folder.exists():
            container.folder.rmdir()
        pytest.skip(f"cannot make a memory cgroup: {error.strerror}")
    yield container
    wait_for(lambda: not (container.folder / "cgroup.procs").read_text(), what="the cgroup to empty")
    container.folder.rmdir()


def test_an_oom_kill_is_confirmed_and_names_what_was_growing(tmp_path, container):
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        pytest.skip("with swap, reaching the limit kills nothing")
    with (
        Triton(tmp_path, [leaking("rank", 512 * 1024), plain("embed")], wrapper=container.wrapper) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
    ):
        with Traffic(triton, TRAFFIC):
            leak = daemon.finding("leak", suspect="rank")
            assert leak["severity"] == "critical"
            assert "the 1 GiB container limit" in leak["summary"]
            assert len(daemon.findings("leak")) == 1
            Path(f"/proc/{triton.pid}/oom_score_adj").write_text("1000")
            container.leave_room(8 * MIB)
            death = daemon.finding("server_died", 120)
        assert death["severity"] == "critical"
        assert "OOM kill (confirmed)" in death["summary"]
        assert "`rank` (host memory) by" in death["summary"]
        assert death["models"] == ["rank"]
        daemon.cycles(5)
        assert {one["id"] for one in daemon.alerts()} == {leak["id"], death["id"]}


def test_the_daemon_starts_first_and_a_kill_from_outside_is_not_called_an_oom_kill(tmp_path, container):
    triton = Triton(tmp_path, [plain("embed")], wrapper=container.wrapper)
    with Daemon(tmp_path, triton=triton) as daemon:
        daemon.cycles(4)
        assert daemon.source("triton")["state"] == "missing"
        with triton:
            daemon.until(lambda: daemon.series("host/container") and daemon.status()["models"], what="Triton")
            daemon.cycles(3)
            assert daemon.alerts() == []
            triton.kill()
            death = daemon.finding("server_died", 30)
            assert "unknown" in death["summary"]
            assert "Nothing was seen growing" in death["summary"]
            daemon.cycles(5)
            assert [one["id"] for one in daemon.alerts()] == [death["id"]]

            triton.start()
            daemon.until(lambda: "is back" in daemon.findings("server_died")[0]["summary"], what="its return")
            assert daemon.source("triton")["state"] == "ok"


def test_a_dead_stub_is_critical_and_its_leak_is_not_resolved(tmp_path):
    with (
        Triton(tmp_path, [leaking("rank", 256 * 1024), plain("embed", instances=2)]) as triton,
        Receiver() as receiver,
        Daemon(tmp_path, "--webhook-url", receiver.url, triton=triton) as daemon,
    ):
        with Traffic(triton, TRAFFIC):
            leak = daemon.finding("leak", suspect="rank")
        assert not daemon.findings("instance_died")
        os.kill(triton.stub_pids("rank")[0], signal.SIGKILL)

        dead = daemon.finding("instance_died", 30)
        assert (dead["severity"], dead["models"]) == ("critical", ["rank"])
        assert urllib3.request("GET", f"{triton.url}/v2/health/ready").status == 200

        daemon.kill()
        daemon.start()  # a watchdog that never saw this stub alive must still know
        daemon.cycles(35)
        assert {one["id"] for one in daemon.alerts()} == {leak["id"], dead["id"]}
        assert "resolved" not in [event["event"] for event in own_events(receiver)]
        # A kill between sending a message and recording that sends the same message again.
        assert len({event["message_id"] for event in receiver.events("instance_died")}) == 1


def test_a_jump_to_the_limit_is_a_warning(tmp_path, container):
    takes = Model("large", on_request=f"self.kept = self.kept or [np.ones({600 * MIB}, np.uint8)]")
    with (
        Triton(tmp_path, [takes, plain("embed")], wrapper=container.wrapper) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
    ):
        daemon.cycles(35)
        triton.infer("large")
        daemon.cycles(2)
        container.limit(daemon.series("host/container")["memory_bytes"] // 0.97)
        assert "jumped from" in daemon.finding("running_out", 30, severity="warning")["summary"]
        assert not daemon.findings("thrashing")


@pytest.mark.slow
def test_a_server_that_thrashes_at_its_limit_is_told_so(tmp_path, container):
    # A copy that is not in the page cache, so that the pages of its code are the container's to lose.
    root = Path(shutil.copytree(require_triton().root, tmp_path / "triton", symlinks=True))
    os.sync()
    for path in (one for one in root.rglob("*") if one.is_file() and not one.is_symlink()):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with closing(Triton(tmp_path, [leaking("rank", 16 * 1024)], wrapper=container.wrapper)) as triton:
        triton._installation = Installation(root)
        triton.start()
        with Daemon(tmp_path, triton=triton) as daemon, Traffic(triton, {"rank": 10}):
            daemon.cycles(3)
            container.limit(daemon.series("host/container")["memory_bytes"] + 12 * MIB)
            finding = daemon.finding("thrashing", 120, severity="critical")
            triton.kill()
    assert "pages a second back from disk" in finding["summary"]


def test_after_an_oom_kill_by_one_request_the_death_names_the_function(tmp_path, container):
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        pytest.skip("with swap, reaching the limit kills nothing")
    model = NativeModel("greedy", "memset(malloc(2000 << 20), 1, 2000 << 20);")
    with (
        Triton(tmp_path, [model], env=preloading(tmp_path / "heaps"), wrapper=container.wrapper) as triton,
        Daemon(tmp_path, "--probe-dir", tmp_path / "heaps", triton=triton) as daemon,
    ):
        daemon.cycles(2)
        with pytest.raises(AssertionError):
            triton.infer("greedy")
        death = daemon.finding("server_died", 120)
    assert "2 GiB of the heap of tritonserver" in death["summary"]
    assert death["allocated_by"][0] == {"library": "libtriton_greedy.so", "function": "Instance::Infer"}
