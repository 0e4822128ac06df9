import pytest

from tests.explain.server import leak
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Frame
from triton_watchdog.core.observation import HostSample, Observation, ServerProcess
from triton_watchdog.core.units import GIB, KIB
from triton_watchdog.explain.check import ServerState
from triton_watchdog.explain.checks import server_deaths
from triton_watchdog.explain.server_life import ServerLife
from triton_watchdog.storage.codec import decode, encode


def look(
    life, time, pid, cgroup=None, machine=0, fullness=0.5, shared=False, series=(), killed=None, **flags
):
    server = pid and ServerProcess(pid, 0, (), (), "none", True, pid)
    host = HostSample(
        server, container_oom_kills=cgroup, machine_oom_kills=machine, container_is_shared=shared
    )
    seen, limit = Observation(time, host, triton_answers=bool(pid)), Limit("limit", fullness * GIB, GIB)
    life.update(seen, series, limit, 1800, killed or {}, **flags)
    return server_deaths.check(None, ServerState(10, 1800, life))


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ({"cgroup": 0}, {"cgroup": 1, "machine": 1}, "(confirmed)"),
        ({"cgroup": 0, "shared": True}, {"cgroup": 1, "machine": 1}, "likely"),
        ({"cgroup": 0}, {"machine": 1}, "likely"),  # the cgroup went with the container
        ({"fullness": 0.97}, {}, "likely"),
        ({"cgroup": 0}, {"cgroup": 0, "machine": 1}, "unknown"),  # the kernel killed something else
        ({}, {}, "unknown"),
    ],
)
def test_how_sure_an_oom_kill_is(before, after, verdict):
    life = ServerLife()
    assert look(life, 0, 10, **before) == []
    (finding,) = look(life, 10, None, **after)
    assert verdict in finding.summary
    assert finding.severity == ("warning" if verdict == "unknown" else "critical")


def test_a_death_survives_a_restart_of_the_watchdog_and_fades_once_triton_is_back():
    life = ServerLife()
    look(life, 0, 10)
    (death,) = look(life, 10, None)
    life = decode(ServerLife, encode(life))
    assert [one.id for one in look(life, 9000, None)] == [death.id]
    assert [one.id for one in look(life, 9010, 11)] == [death.id]
    assert look(life, 9010 + 1801, 11) == []


@pytest.mark.parametrize(("kills", "words"), [(0, "/triton/livez asked"), (1, "likely an OOM kill")])
def test_a_restart_that_was_asked_for_is_no_oom_kill_unless_the_kernel_counted_one(kills, words):
    life = ServerLife()
    look(life, 0, 100, fullness=0.95)
    (finding,) = look(life, 10, 200, machine=kills, was_asked=True)
    assert words in finding.summary and "Start Triton" not in finding.remedy


@pytest.mark.parametrize(("held", "is_named"), [(513 * KIB, False), (0.4 * GIB, True)])
def test_a_death_names_the_heap_only_if_the_memory_was_there(held, is_named):
    life = ServerLife()
    look(life, 0, 10, fullness=0.98)
    heap = Diagnosis(
        "native", allocated_by=(Frame("lib.so", "Keep"),), allocated_bytes=held, allocated_share=1
    )
    (death,) = look(life, 10, None, killed={"tritonserver": heap})
    assert ("`Keep`" in death.summary, bool(death.allocated_by)) == (is_named, is_named)


def test_a_death_gives_the_rate_from_before_thrashing_stalled_it():
    life = ServerLife()
    look(life, 0, 10, series=[leak("host/model/a", 4)])
    look(life, 300, 10, series=[leak("host/model/a", 2)], is_thrashing=True)
    (death,) = look(life, 310, None)
    assert "by 4 GiB/h" in death.summary
