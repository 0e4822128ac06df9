import pytest

from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.observation import HostSample, Observation, ServerProcess
from triton_watchdog.explain.check import ServerState
from triton_watchdog.explain.checks import server_deaths
from triton_watchdog.explain.server_life import ServerLife
from triton_watchdog.storage.codec import decode, encode


def look(life, time, pid, cgroup=None, machine=0, fullness=0.5, shared=False, **asked):
    server = pid and ServerProcess(pid, 0, (), (), "none", True, pid)
    host = HostSample(
        server, container_oom_kills=cgroup, machine_oom_kills=machine, container_is_shared=shared
    )
    life.update(
        Observation(time, host, triton_answers=bool(pid)), [], Limit("limit", fullness, 1), 1800, {}, **asked
    )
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
