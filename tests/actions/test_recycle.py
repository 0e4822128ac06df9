"""Each trap of the rolling reload, on a real Triton."""

import os
import shutil
import signal
from contextlib import closing

import psutil
import pytest

from tests.actions.bench import GULP, PATIENCE, Bench, heavy, held_back, leak
from tests.actions.witnesses import Gate, Readiness, private_bytes
from tests.support.models import Model, ensemble, leaking, plain, streaming
from tests.support.sleep import served_config
from tests.support.traffic import Traffic, sender_for
from tests.support.triton import EXPLICIT, LEAKY_TRITON, Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

RANK = leaking("rank", GULP)


@pytest.mark.parametrize("version", ["2.51.0", LEAKY_TRITON])
def test_a_recycle_keeps_the_served_versions_and_config(tmp_path, version):
    model = leaking("rank", GULP, instances=2, max_batch_size=4, config="dynamic_batching {}")
    with Triton(tmp_path, [model, ensemble("chain", "rank")], version, EXPLICIT) as triton:
        config, stubs = served_config(triton, "rank"), triton.stub_pids("rank")
        with Bench(tmp_path, triton, recycle_on_leak=True) as bench, Readiness(triton) as readiness:
            bench.spring_leak("rank")
            record = bench.ended("rank")
        after = served_config(triton, "rank")
        assert (record.outcome, set(readiness.statuses)) == ("done", {200})
        assert record.host_bytes_freed == pytest.approx(2 * GULP, rel=0.1)
        assert len(triton.stub_pids("rank")) == 2 and not set(stubs) & set(triton.stub_pids("rank"))
        assert after["version_policy"] == {"specific": {"versions": [1]}}
        assert {**after, "parameters": {}, "version_policy": config["version_policy"]} == config

        # The pin must not get in the way of the operator's next deployment.
        model.write(triton.repository, version=2)
        triton.load("rank")
        assert "specific" not in served_config(triton, "rank")["version_policy"]
        triton.infer("chain")


def edit_code(folder):
    path = folder / "1" / "model.py"
    before = path.stat()
    path.write_text(path.read_text().replace("np.ones", "np.eye "))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` and `rsync -t` do


CHANGES = {
    "edited": edit_code,
    "new_version": lambda folder: shutil.copytree(folder / "1", folder / "2"),
    "empty_version": lambda folder: (folder / "2").mkdir(),
    "new_config": lambda folder: (folder / "config.pbtxt").write_text(RANK.config_text() + "# next\n"),
    "new_ensemble": lambda folder: (folder.parent / "chain" / "2").mkdir(),
}


@pytest.mark.parametrize(
    "seen",
    [pytest.param(True, marks=pytest.mark.slow), False],
    ids=["changed while watched", "changed before"],
)
def test_a_recycle_never_deploys(tmp_path, seen):
    def change():
        for name, make in CHANGES.items():
            make(triton.repository / name)

    models = [*(leaking(name, GULP) for name in [*CHANGES, "untouched"]), ensemble("chain", "new_ensemble")]
    with Triton(tmp_path, models, args=EXPLICIT) as triton, Gate(triton) as gate:
        if not seen:
            change()
        with Bench(
            tmp_path, triton, recycle_on_leak=True, allow_unverified_files=True, **gate.settings
        ) as bench:
            if seen:
                change()
            for name in [*CHANGES, "untouched"]:
                bench.spring_leak(name)
            records = {name: bench.ended(name) for name in CHANGES}
            assert bench.ended("untouched").outcome == "done"
            assert "Load `edited` yourself" in bench.finding("action_refused", models=("edited",)).remedy
            assert len(bench.report.actions) == len(CHANGES) + 1, "each refusal is recorded once"
    assert {record.outcome for record in records.values()} == {"refused"}
    assert "edited/1/model.py" in records["edited"].detail
    assert gate.calls == [("load", "untouched")]


def test_files_that_the_operator_has_loaded_are_the_new_baseline(tmp_path):
    with (
        Triton(tmp_path, [RANK], args=EXPLICIT) as triton,
        Bench(tmp_path, triton, recycle_on_leak=True) as bench,
    ):
        old = triton.stub_pids("rank")
        RANK.write(triton.repository, version=2)
        triton.load("rank")
        wait_for(lambda: old[0] not in triton.stub_pids("rank"), PATIENCE, "the old stub to end")
        bench.spring_leak("rank")
        assert bench.ended("rank").outcome == "done"
        assert served_config(triton, "rank")["version_policy"] == {"specific": {"versions": [2]}}


def test_unreadable_files_need_an_opt_in(tmp_path):
    settings = {"recycle_on_leak": True, "model_repository": tmp_path / "not mounted"}
    with Triton(tmp_path, [RANK], args=EXPLICIT) as triton:
        with Bench(tmp_path, triton, **settings) as bench:
            bench.spring_leak("rank")
            assert "cannot be checked" in bench.ended("rank").detail
            assert "--allow-unverified-files" in bench.finding("actions_unavailable").remedy
        with Bench(tmp_path, triton, allow_unverified_files=True, **settings) as bench:
            bench.spring_leak("rank")
            assert bench.ended("rank", 2).outcome == "done"


def test_without_room_for_two_copies_only_an_opt_in_unloads_first(tmp_path):
    with (
        Triton(
            tmp_path,
            [heavy("rank", 200 * MIB, on_request=RANK.on_request), ensemble("chain", "rank")],
            args=EXPLICIT,
        ) as triton,
        Gate(triton) as gate,
    ):
        settings = {"recycle_on_leak": True, "memory_limit": 450 * MIB, **gate.settings}
        with Bench(tmp_path, triton, **settings) as bench:
            bench.spring_leak("rank")
            assert "a second copy needs about" in bench.ended("rank").detail
        assert gate.calls == []
        with Bench(tmp_path, triton, allow_downtime=True, **settings) as bench:
            bench.given = [leak("rank")]
            assert bench.ended("rank", 2).outcome == "done"
            assert [finding.kind for finding in bench.actor.findings()] == ["action_done"]
        assert gate.calls == [("unload", "rank"), ("load", "rank")]
        triton.infer("chain")


def test_a_load_that_fails_leaves_the_old_copy_serving_and_is_tried_only_twice(tmp_path):
    broken = tmp_path / "broken"
    model = Model("rank", RANK.on_request, setup=f"assert not os.path.exists({str(broken)!r}), 'no licence'")
    with Triton(tmp_path, [model], args=EXPLICIT) as triton, Gate(triton) as gate:
        broken.touch()
        with Bench(tmp_path, triton, recycle_on_leak=True, action_cooldown=0.1, **gate.settings) as bench:
            bench.spring_leak("rank")
            record = bench.ended("rank", 2)
            bench.pass_cycles(16)
            assert bench.finding("action_failed").severity == "warning"
        assert record.outcome == "failed" and "no licence" in record.detail
        assert len(gate.calls) == 2
        triton.infer("rank")


def test_an_open_stream_is_named_and_ends_the_attempts_until_it_closes(tmp_path):
    settings = {"recycle_on_leak": True, "action_cooldown": 0.1}
    with (
        Triton(tmp_path, [RANK], args=EXPLICIT) as triton,
        Gate(triton) as gate,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("triton_watchdog.actions.execution.DRAIN_SECONDS", 3)
        with Bench(tmp_path, triton, **settings, **gate.settings) as bench:
            with closing(sender_for(triton, "rank", grpc=True)) as stream:
                assert stream.send() is None
                [old] = triton.stub_pids("rank")
                bench.spring_leak("rank")
                record = bench.ended("rank")
                assert record.outcome == "ineffective" and f"old stub (PID {old})" in record.detail
                bench.spring_leak("rank")
                bench.pass_cycles(12)
                assert len(gate.calls) == 1
            patch.undo()
            wait_for(lambda: old not in triton.stub_pids("rank"), PATIENCE, "the old stub to end")
            bench.spring_leak("rank")
            assert bench.ended("rank", 2).outcome == "done"


def test_a_leak_in_the_server_process_gets_one_recycle_and_then_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("triton_watchdog.actions.triggers.LEAST_LEAKED", 2 * MIB)  # it leaks slowly
    with (
        Triton(tmp_path, [streaming("stream", 100)], LEAKY_TRITON, EXPLICIT) as triton,
        Bench(tmp_path, triton, recycle_on_leak=True, action_cooldown=0.1, confirm_after=1) as bench,
    ):
        start = private_bytes(triton.pid)
        with Traffic(triton, {"stream": 100}):
            wait_for(lambda: private_bytes(triton.pid) > start + 4 * MIB, 2 * PATIENCE, "the real leak")
        assert bench.report.restart_due is None
        bench.given = [leak("stream", "host/tritonserver", seconds_to_limit=0.1)]
        record = bench.ended("stream")
        assert record.outcome == "ineffective" and record.detail.startswith(
            "the leak is in the server process"
        )
        wait_for(lambda: bench.report.restart_due, PATIENCE, "a restart to be due")
        assert len(bench.report.actions) == 1
        triton.kill()
        wait_for(lambda: bench.report.restart_due is None, PATIENCE, "the advice to end with the process")


# Triton 26.01 and later reap a dead stub. With SIGCHLD ignored, the kernel does that for ours.
@pytest.mark.parametrize("wrapper", [(), ("env", "--ignore-signal=CHLD")], ids=["zombie", "reaped"])
def test_a_dead_stub_is_replaced(tmp_path, wrapper):
    with Triton(tmp_path, [plain("embed")], args=EXPLICIT, wrapper=wrapper) as triton:
        with Bench(tmp_path, triton, recycle_on_leak=True) as bench:
            (stub,) = triton.stub_pids("embed")
            os.kill(stub, signal.SIGKILL)
            wait_for(lambda: bench.account.dead_stubs("embed"), PATIENCE, "the death to be seen")
            assert psutil.pid_exists(stub) == (not wrapper)
            bench.given = [Finding("dead", "instance_died", "critical", "", "", models=("embed",))]
            assert bench.ended("embed").outcome == "done"
        triton.infer("embed")


def test_without_explicit_control_it_says_so_and_calls_nothing(tmp_path):
    with Triton(tmp_path, [RANK]) as triton, Gate(triton) as gate:
        with Bench(tmp_path, triton, recycle_on_leak=True, unload_idle_after=0.5, **gate.settings) as bench:
            bench.spring_leak("rank")
            bench.pass_cycles(12)
            assert "--model-control-mode=explicit" in bench.finding("actions_unavailable").remedy
            assert len(bench.actor.findings()) == 1
        assert gate.calls == []


def test_nothing_is_done_that_could_not_be_finished_after_a_crash(tmp_path):
    (tmp_path / "state").write_text("a file where the folder should be")
    with Triton(tmp_path, [RANK], args=EXPLICIT) as triton, Gate(triton) as gate:
        with Bench(tmp_path, triton, recycle_on_leak=True, **gate.settings) as bench:
            bench.spring_leak("rank")
            assert "--state-dir" in bench.finding("action_refused").remedy
        assert gate.calls == []


@pytest.mark.parametrize("version", ["2.51.0", LEAKY_TRITON])
def test_a_slow_load_stalls_no_client_and_is_reported_at_its_deadline(tmp_path, version):
    hold = tmp_path / "hold"
    with Triton(
        tmp_path, [held_back("rank", hold, on_request=RANK.on_request), plain("embed")], version, EXPLICIT
    ) as triton:
        clients = [sender_for(triton, "embed") for _ in range(24)]
        assert not any(client.send() for client in clients)
        hold.touch()
        with Bench(tmp_path, triton, recycle_on_leak=True, action_timeout=2, action_cooldown=0.1) as bench:
            bench.spring_leak("rank")
            first, second = bench.ended("rank"), bench.ended("rank", 2)
        assert first.detail == "Triton did not answer within 2 s. The model is still served"
        assert second.time - first.time >= 4, "nothing is started beside a load that may still be running"
        assert len(triton.stub_pids("rank")) == 2, "the load is still under way"
        assert not any(client.send() for client in clients)
        hold.unlink()
        wait_for(lambda: served_config(triton, "rank")["parameters"], PATIENCE, "the load to end")
        triton.infer("rank")


def test_another_server_s_grpc_port_is_never_used(tmp_path):
    with (
        Triton(tmp_path / "a", [RANK], args=EXPLICIT) as ours,
        Triton(tmp_path / "b", [RANK], args=EXPLICIT) as other,
    ):
        stubs = other.stub_pids("rank")
        with Bench(tmp_path, ours, recycle_on_leak=True, triton_grpc_address=other.grpc_address) as bench:
            bench.spring_leak("rank")
            assert bench.ended("rank").outcome == "done"
        assert other.stub_pids("rank") == stubs
