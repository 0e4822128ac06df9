"""A queue that grows while nothing completes, and the memory that it holds."""

import numpy as np
import pytest

from tests.explain.server import Server, leak, series
from triton_watchdog.core.observation import Engine
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.verdicts import Event
from triton_watchdog.explain.memory import memory_findings
from triton_watchdog.explain.stalls import trace_stalls

TIME = np.arange(0, 7200, 20.0)
HUNG = np.maximum(TIME - 6000, 0)
STOPS = np.minimum(TIME, 6000)


def stalls(pending, **requests):
    return trace_stalls(Trace("log", TIME, TIME, pending=pending, requests=requests), 1800)


def test_a_trace_that_ends_in_a_stall_names_the_model_that_was_busy():
    (stall,) = stalls(HUNG, seg=STOPS, idle=np.minimum(TIME, 100))
    assert (stall.kind, stall.suspect, stall.since) == ("model_stalled", "seg", 6000)
    assert "no request has completed for 20 min" in stall.summary
    backlog = series("log", "backlog", recent_bytes_per_hour=1e10, recent_seconds_to_limit=600)
    found = memory_findings([backlog], stalls=[stall])
    assert [(one.kind, one.remedy) for one in found] == [
        ("model_stalled", stall.remedy),
        ("running_out", stall.remedy),
    ]


@pytest.mark.parametrize(
    ("pending", "requests"),
    [
        (HUNG, TIME),
        (0 * TIME, STOPS),
        (HUNG, np.where(TIME < 6000, TIME, np.nan)),
        (np.maximum(TIME - 7000, 0), STOPS),
        (None, STOPS),
    ],
    ids=["overloaded", "idle", "counts unknown", "too short", "no queue"],
)
def test_what_is_not_a_stall(pending, requests):
    assert stalls(pending, seg=requests) == []


@pytest.mark.parametrize(
    ("tokens", "waiting", "kinds"), [(0, 3, ["model_stalled"]), (500, 3, []), (0, 0, [])]
)
def test_an_llm_engine_is_stalled_when_it_makes_no_progress_whatever_triton_counts(tokens, waiting, kinds):
    server = Server(pending={"a": 3}, engines={"a": Engine(1000, waiting)})
    server.explain()
    server.requests, server.engines = (
        40,
        {"a": Engine(1000 + tokens, waiting)},
    )
    assert [one.kind for one in server.explain(after=600)] == kinds


def test_a_stall_is_timed_across_a_step_of_the_clock():
    server = Server(pending={"a": 1}, time=1e6)
    server.explain()
    server.time, server.clock_steps = server.time - 86400, -86400
    server.pending = {"a": 900}
    assert [one.kind for one in server.explain(after=600)] == ["model_stalled"]


def test_memory_that_a_stall_holds_is_not_a_leak_but_an_older_leak_stays():
    server = Server(pending={"a": 1})
    server.explain()
    server.pending = {"a": 900}
    during = leak("host/model/a", 30, "a", events=(Event(1900, "leak"),), recent_bytes_per_hour=30 * 2**30)
    assert {one.kind for one in server.explain(during, after=1800)} == {"model_stalled", "running_out"}
    assert {one.kind for one in server.explain(leak("host/model/a", 1, "a"), after=600)} == {
        "model_stalled",
        "leak",
    }
