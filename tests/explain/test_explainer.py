"""Findings over time: when Triton dies, a model goes away or sleeps, or a check fails."""

import pytest

from tests.explain.server import ONNX, PYTHON, STAND_IN, Server, growing, leak
from triton_watchdog.core.observation import IndexEntry, Process
from triton_watchdog.core.verdicts import Event
from triton_watchdog.explain import explainer
from triton_watchdog.explain.checks import all_checks, memory

FAST = leak("host/model/a", 5, "a")


def stub(model, zombie=False):
    return Process(9, 0, f"model/{model}", None if zombie else 1, model, zombie, is_stub=True)


@pytest.mark.parametrize("remaining", [[FAST], []], ids=["series stays", "series is gone"])
def test_triton_is_down_comes_first_and_the_leak_is_last_known(remaining):
    server = Server()
    (before,) = server.explain(FAST)
    server.is_up = False
    for _ in range(2):
        down, after = server.explain(*remaining)
        assert down.summary.startswith("Triton is down.")
        assert (down.severity, down.last_known, server.explainer.down_since) == ("warning", False, 120)
        assert (after.id, after.severity, after.last_known, after.seconds_to_limit) == (
            before.id,
            "critical",
            True,
            None,
        )
        assert (
            after.summary
            == "Leak in model `a` (host memory): 5 GiB/h, with requests. This is from before Triton went down."
        )
    server.is_up = True
    current, death = server.explain(FAST)
    assert (current, "is back" in death.summary, server.explainer.down_since) == (before, True, None)


@pytest.mark.parametrize(("configs", "word"), [({}, "unloaded"), ({"a": STAND_IN}, "asleep")])
def test_a_model_that_is_not_running_says_so_and_stops_counting_down(configs, word):
    server = Server()
    (before,) = server.explain(FAST)
    server.configs = configs
    (after,) = server.explain(FAST)
    assert (after.id, after.severity, after.last_known, after.seconds_to_limit) == (
        before.id,
        "warning",
        True,
        None,
    )
    assert after.summary.endswith(f"The model is {word} now, so it is not growing.")
    assert "recycle" not in after.remedy
    assert Server(configs).explain(growing("host/model/a", 30)) == []


def test_the_order_of_the_checks_changes_nothing(monkeypatch):
    def found():
        stub = Process(9, 0, "model/b", None, "b", zombie=True, is_stub=True)
        server = Server(pending={"a": 1, "b": 1}, processes=(stub,))
        server.explain()
        server.pending = {"a": 900, "b": 900}
        during = leak(
            "host/model/a", 30, "a", events=(Event(1900, "leak"),), recent_bytes_per_hour=30 * 2**30
        )
        return sorted(
            server.explain(during, leak("host/model/other", 1, "other"), after=1800), key=lambda one: one.id
        )

    usual = found()
    assert {(one.kind, one.models) for one in usual if one.severity != "info"} == {
        ("model_stalled", ("a",)),
        ("running_out", ("a",)),
        ("leak", ("other",)),
        ("instance_died", ("b",)),
    }
    monkeypatch.setattr(explainer, "all_checks", lambda: all_checks()[::-1])
    assert found() == usual


def test_a_failed_load_lasts_through_another_attempt():
    server = Server(index=[IndexEntry("new", "1", "UNAVAILABLE", "Internal: boom")])
    failure = server.explain()
    server.index = [IndexEntry("new", "1", "LOADING")]
    assert server.explain() == failure != []
    server.index = [IndexEntry("new", "1", "READY")]
    assert server.explain() == []


def test_a_reload_loop_still_counts_down_while_its_model_is_unloaded():
    (finding,) = Server({}).explain(leak("host/tritonserver", 5, "a", "reloads"))
    assert (finding.last_known, finding.severity) == (False, "critical")


@pytest.mark.parametrize("config", [ONNX, PYTHON | {"instance_group": [{"count": 3}]}])
def test_a_stand_in_is_not_taken_for_the_model(config):
    awake = (stub("a"),) * 3 * (config["backend"] == "python")
    server = Server({"a": config})
    for served, server.processes in ((config, awake), (STAND_IN, (stub("a"),)), (config, awake)):
        server.configs = {"a": served}
        assert [server.explain() for _ in range(3)] == [[], [], []]
        assert server.explainer.facts.configs == {"a": config}


def test_a_stand_in_that_died_is_reported_with_the_way_to_wake_its_model():
    server = Server({"a": STAND_IN}, processes=(stub("a", zombie=True),))
    server.explain()
    (finding,) = server.explain()
    assert (finding.kind, "/v2/repository/models/a/load" in finding.remedy) == ("instance_died", True)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_check_that_fails_keeps_its_findings_and_the_others_still_run(monkeypatch, restarts):
    server = Server()
    (before,) = server.explain(FAST)
    if restarts:
        server = Server(state=server.explainer.state)
    server.index = [IndexEntry("new", "1", "UNAVAILABLE", "Internal: boom")]
    with monkeypatch.context() as patch:
        patch.setattr(memory, "for_verdict", lambda subject: 1 / 0)
        for _ in range(3):
            found = {one.kind: one for one in server.explain(FAST, after=3600)}
            assert (found.keys(), found["leak"]) == ({"leak", "load_failed", "watchdog_error"}, before)
    assert "the memory check" in found["watchdog_error"].summary
    assert found["watchdog_error"].evidence == ("ZeroDivisionError: division by zero",)
    assert [one.kind for one in server.explain()] == ["load_failed"]
