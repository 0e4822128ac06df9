"""Memory that sits at its limit is told only if it jumped there, or the server thrashes."""

from contextlib import closing

import pytest

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import HostSample, Observation, Process, ServerProcess
from triton_watchdog.core.report import SourceStatus
from triton_watchdog.core.units import MIB
from triton_watchdog.pipeline.cycle import Pipeline

SERVER = ServerProcess(7, 0, (), (), "none", True, 7)


def paged(levels, faults_per_second=0, sources=()):
    """The ids of the last sample's alerts. Levels are in thousandths of the limit, one for each second."""
    with closing(Pipeline(ServerSettings(memory_limit=1000 * MIB), interval=1, confirm_after=30)) as pipeline:
        pipeline._sources.statuses = lambda: tuple(sources)
        for second, level in enumerate(levels):
            process = Process(7, 0, "tritonserver", level * MIB, start_ticks=7)
            host = HostSample(SERVER, (process,), major_faults=faults_per_second * second)
            report = pipeline.evaluate(Observation(1_790_000_000 + second, host, triton_answers=True))
    return [one.id for one in report.findings if one.severity != "info"]


@pytest.mark.parametrize(
    ("levels", "ids"),
    [
        pytest.param([400] * 40 + [960] * 100, ["running_out:jump"], id="stays"),
        pytest.param([400] * 40 + [960] * 10 + [400], [], id="falls again"),
        pytest.param([400] * 10 + [960] * 100, [], id="at the start"),
        pytest.param([400] * 40 + [900] * 10, [], id="leaves room"),
    ],
)
def test_a_jump(levels, ids):
    assert paged(levels) == ids


@pytest.mark.parametrize(
    ("level", "faults", "ids"), [(980, 500, ["thrashing"]), (980, 2, []), (500, 500, [])]
)
def test_thrashing_takes_both_a_full_limit_and_major_faults(level, faults, ids):
    assert paged([level] * 5, faults) == ids


@pytest.mark.parametrize(("faults", "ids"), [(500, ["thrashing"]), (0, ["blind_source:triton"])])
def test_a_triton_that_is_silent_because_it_thrashes_pages_once(faults, ids):
    assert paged([980] * 10, faults, sources=[SourceStatus("triton", "hung", "No answer.")]) == ids
