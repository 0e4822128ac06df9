"""docs/soak.md shows what the command prints. The slow test of two releases compares it with real runs."""

from dataclasses import replace

import pytest

from tests.commands.soak.test_gate import recorded
from tests.support.soak import lines_of_the_manual, soak_of, without_figures
from triton_watchdog.core.units import KIB


def streaming(leak):
    """The server keeps this much of each request to `stream`."""
    recording = recorded()
    for place, seen in enumerate(recording.observations):
        stats, server = seen.triton.stats["m"], seen.host.processes[0]
        server = replace(server, memory_bytes=server.memory_bytes + leak * stats.succeeded)
        host, triton = replace(seen.host, processes=(server,)), replace(seen.triton, stats={"stream": stats})
        recording.observations[place] = replace(seen, host=host, triton=triton)
    return recording


@pytest.mark.parametrize(("leak", "outcome"), [(8 * KIB, "FAIL"), (0, "PASS")])
def test_the_examples_are_how_a_run_ends(leak, outcome):
    lines = lines_of_the_manual(outcome)
    assert without_figures(soak_of(streaming(leak)))[-len(lines) :] == lines
