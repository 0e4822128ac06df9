"""The watchdog beside an operator and beside another watchdog, on a real Triton."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from tests.actions.bench import GULP, PATIENCE, Bench, heavy, held_back, leak
from tests.actions.witnesses import Gate
from tests.support.models import ensemble, leaking, plain
from tests.support.sleep import load_with, served_config
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.accounting.account import Account
from triton_watchdog.actions import loop
from triton_watchdog.actions.control import Control
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

KEEPS = leaking("any", GULP).on_request


def test_what_the_operator_does_during_a_recycle_stands(tmp_path):
    hold = tmp_path / "hold"
    models = [held_back("unloaded", hold, on_request=KEEPS), ensemble("chain", "unloaded")]
    models += [leaking(name, GULP) for name in ("removed", "overridden", "next")]
    with (
        ThreadPoolExecutor() as operator,
        Triton(tmp_path, models, args=EXPLICIT) as triton,
        Gate(triton) as gate,
        Bench(tmp_path, triton, recycle_on_leak=True, **gate.settings) as bench,
    ):
        hold.touch()
        bench.spring_leak("unloaded")
        wait_for(lambda: len(triton.stub_pids("unloaded")) == 2, PATIENCE, "the new copy to start")
        unload = operator.submit(triton.unload, "unloaded")
        hold.unlink()
        unload.result(PATIENCE)
        assert bench.ended("unloaded").outcome != "failed"

        gate.after["load"] = lambda: (triton.unload("removed"), shutil.rmtree(triton.repository / "removed"))
        bench.spring_leak("removed")
        assert bench.ended("removed").detail == "someone else unloaded it meanwhile"

        theirs = served_config(triton, "overridden") | {"parameters": {"mode": {"string_value": "fast"}}}
        gate.after["load"] = lambda: load_with(triton, "overridden", theirs)
        bench.spring_leak("overridden")
        assert bench.ended("overridden").detail == "someone else loaded it meanwhile"

        bench.spring_leak("next")
        assert bench.ended("next").outcome == "done"
        assert {finding.severity for finding in bench.actor.findings()} == {"info"}
        assert gate.calls == [("load", name) for name in ("unloaded", "removed", "overridden", "next")]
        assert [name for name, state in triton.index().items() if state == "READY"] == ["next", "overridden"]
        assert served_config(triton, "overridden")["parameters"] == theirs["parameters"]


def test_only_what_the_watchdog_took_down_is_restored_and_other_actions_go_on_meanwhile(tmp_path):
    broken = tmp_path / "broken"
    models = [
        heavy("rank", MIB, f"assert not os.path.exists({str(broken)!r}), 'no licence'", on_request=KEEPS),
        *(ensemble(name, "rank") for name in ("kept", "retired")),
        *(leaking(name, GULP) for name in ("edited", "removed")),
    ]
    settings = {"recycle_on_leak": True, "allow_downtime": True, "memory_limit": MIB}
    with (
        Triton(tmp_path, models, args=EXPLICIT) as triton,
        Gate(triton) as gate,
        Bench(tmp_path, triton, **settings, **gate.settings) as bench,
    ):
        gate.after["unload"] = lambda: (broken.touch(), triton.unload("retired"))
        bench.spring_leak("rank")
        assert "no licence" in bench.finding("action_failed", severity="critical").summary

        gate.after["unload"] = lambda: shutil.rmtree(triton.repository / "removed")
        bench.spring_leak("removed")
        assert "its folder was removed" in bench.ended("removed").detail

        gate.after["unload"] = lambda: plain("edited", instances=2).write(triton.repository)
        bench.spring_leak("edited")
        assert "has deployed them" in bench.ended("edited").detail
        assert len(triton.stub_pids("edited")) == 2

        broken.unlink()
        wait_for(
            lambda: all(one.severity != "critical" for one in bench.actor.findings()), PATIENCE, "its end"
        )
        assert triton.index() == {
            "rank": "READY",
            "kept": "READY",
            "retired": "UNAVAILABLE",
            "edited": "READY",
        }


def test_two_watchdogs_recycle_once_and_no_other_model_is_in_the_way(tmp_path):
    models = [leaking("rank", GULP), leaking("llama3:8b", GULP), plain("unreadable")]
    with Triton(tmp_path, models, args=EXPLICIT) as triton, Gate(triton) as gate:
        gate.refused = "/v2/models/unreadable/config"
        settings = {"recycle_on_leak": True, **gate.settings}
        with (
            Bench(tmp_path / "a", triton, **settings) as one,
            Bench(tmp_path / "b", triton, **settings) as other,
        ):

            def records():
                return [record for bench in (one, other) for record in bench.report.actions]

            request = {"inputs": [{"name": "IN", "shape": [1, 1], "datatype": "FP32", "data": [1]}]}
            for name in ("rank", "llama3:8b") * 2:
                assert triton.post(f"/v2/models/{name}/infer", request).status == 200
                one.pass_cycles(4)
            one.given = other.given = [leak(name, seconds_to_limit=0.01) for name in ("rank", "llama3:8b")]
            wait_for(
                lambda: sum(record.outcome == "done" for record in records()) >= 2, PATIENCE, "both recycles"
            )
            other.pass_cycles(12)
            assert sorted(record.model for record in records()) == ["llama3:8b", "rank"]
            assert [record.host_bytes_freed for record in records()] == pytest.approx([2 * GULP] * 2, rel=0.1)
        assert len(gate.calls) == 2


def test_its_own_load_that_ends_just_as_it_resumes_is_not_taken_for_someone_elses(tmp_path, monkeypatch):
    hold = tmp_path / "hold"
    settings = {"recycle_on_leak": True, "allow_downtime": True, "memory_limit": MIB}
    with Triton(tmp_path, [held_back("rank", hold, on_request=KEEPS)], args=EXPLICIT) as triton:
        (old_stub,), served = triton.stub_pids("rank"), Control.served
        with Bench(tmp_path, triton, **settings) as bench:
            hold.touch()
            bench.spring_leak("rank")
            wait_for(lambda: set(triton.stub_pids("rank")) - {old_stub}, PATIENCE, "the load to begin")
            shutil.copytree(tmp_path / "state", tmp_path / "resumed/state")  # as a kill would leave it

            def once_it_has_loaded(control, model):
                hold.unlink(missing_ok=True)
                wait_for(lambda: triton.index()[model] == "READY", PATIENCE, "the load to end")
                return served(control, model)

            # A look that straddles the end of a load shows the model as neither loading nor served.
            monkeypatch.setattr(Account, "in_transition", lambda *_: False)
            monkeypatch.setattr(Control, "served", once_it_has_loaded)
            monkeypatch.setattr(loop, "exclusive", lambda *_: nullcontext())  # a kill would free the lock
            with Bench(tmp_path / "resumed", triton, **settings) as resumed:
                assert resumed.ended("rank").outcome == "done"
