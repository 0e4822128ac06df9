"""When to act, with time passed in."""

import random
from dataclasses import replace

import pytest

from tests.actions.bench import leak
from tests.actions.views import GPU, account, seen, watched
from triton_watchdog.actions import preflight, results
from triton_watchdog.actions.catalog import proposals_for
from triton_watchdog.actions.job import Job, Proposal, Refusal, Result, Served
from triton_watchdog.actions.journal import Journal
from triton_watchdog.actions.restart import RestartAdvice
from triton_watchdog.actions.safety import room
from triton_watchdog.actions.safety.pacing import Pacing
from triton_watchdog.actions.safety.proofs import Proofs
from triton_watchdog.actions.sleep.sleepers import Sleepers
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.config.daemon import DoctorSettings, Settings
from triton_watchdog.config.load import load
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import IndexEntry
from triton_watchdog.core.report import Cost
from triton_watchdog.core.units import DAY, GIB, HOUR, MIB, MINUTE
from triton_watchdog.storage.store import Store

SETTINGS = Settings(allow_model=["m"], recycle_on_leak=True, recycle_idle_after="1h")
LEAK = Proposal("m", "leak", "", "host/model/m", seconds_left=5 * HOUR)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(5)


def situation(now, *findings, settings=SETTINGS):
    return Situation(settings, now, Proofs(Store(None)), Sleepers(settings, Store(None)), findings)


def proposals(views, *findings, settings=SETTINGS, **costs):
    return proposals_for(situation(watched(*views, **costs), *findings, settings=settings))


@pytest.mark.parametrize(
    ("interruption", "idle"),
    [({}, 40), ({"requests": 2}, 10), ({"queued": 1}, 10), ({"queued": None}, 20), ({"requests": None}, 20)],
)
def test_only_time_in_which_it_was_seen_quiet_counts_as_idle(interruption, idle):
    views = [seen(0), seen(10), seen(20, **interruption), seen(30), seen(40)]
    assert watched(*views).idle_for("m") == idle


@pytest.mark.parametrize("look", [{"requests": 2}, {"queued": 1}, {"queued": None}, {"requests": None}])
def test_it_is_not_idle_unless_the_latest_look_agrees(look):
    assert watched(seen(0), seen(DAY), seen(DAY + 1, **look)).idle_for("m") == 0


def test_a_large_model_is_recycled_before_the_room_for_its_second_copy_is_gone():
    warning = leak("m", seconds_to_limit=30 * HOUR, severity="warning")
    assert proposals([seen(host=GIB), seen(host=7 * GIB)], warning) == []
    [proposal] = proposals([seen(host=6 * GIB), seen(host=7 * GIB)], warning)
    assert proposal.seconds_left == pytest.approx(5 * HOUR)  # 1.5 of the 9 GiB that are free


def test_a_leak_finding_alone_recycles_nothing():
    grown = [seen(), seen(host=2 * GIB)]
    assert len(proposals(grown, leak("m"))) == 1
    assert proposals([seen(), seen()], leak("m")) == [], "it has not grown since it was loaded"
    assert proposals(grown, replace(leak("m"), suspect=None)) == [], "it is only a candidate"
    assert proposals(grown, leak("m", "host/process/client")) == []


def test_a_model_inside_the_server_is_recycled_on_the_detector_s_word():
    onnx = {"backend": "onnxruntime", "gpu": 4 * GIB}
    views = [seen(requests=0, backend="onnxruntime", gpu=GIB), seen(1, **onnx), seen(2 * HOUR, **onnx)]
    retention = Finding("r", "retention", "info", "", "", series=(f"{GPU}/tritonserver",), models=("m",))
    assert proposals(views) == [], "the server's growth may be another model's"
    assert [proposal.trigger for proposal in proposals(views, retention)] == ["retention"]


@pytest.mark.parametrize(
    ("level", "charged", "count"),
    [(3 * GIB, 0, 1), (3 * GIB, 4 * MIB, 1), (3 * GIB, 2 * GIB, 1), (GIB, GIB, 1), (GIB, 4 * MIB, 0)],
)
def test_a_leak_inside_the_server_is_recycled_however_little_is_charged_to_its_suspect(level, charged, count):
    views = [seen(backend="onnxruntime", gpu=size) for size in (GIB, level)]
    cost = Cost(0, None, charged, "estimated")
    assert len(proposals(views, leak("m", f"{GPU}/tritonserver"), gpu_cost=cost)) == count


def beside_another_onnx_model(one):
    triton = one.triton
    stats, configs = (
        {**triton.stats, "other": triton.stats["m"]},
        {**triton.configs, "other": triton.configs["m"]},
    )
    return replace(one, triton=replace(triton, stats=stats, configs=configs))


@pytest.mark.parametrize(
    ("costs", "series"),
    [
        ({"host_cost": Cost(100 * MIB, None, GIB, "measured")}, ["host/tritonserver"]),
        ({"gpu_cost": Cost(GIB, None, 2 * GIB, "measured")}, [f"{GPU}/tritonserver"]),
        ({"host_cost": Cost(GIB, None, 2 * MIB, "measured"), "gpu_cost": Cost(GIB, None, 0, "measured")}, []),
        ({}, []),
    ],
)
def test_of_the_models_inside_the_server_only_the_one_that_retains_is_recycled(costs, series):
    views = [
        beside_another_onnx_model(seen(time, backend="onnxruntime", host=3 * GIB, gpu=4 * GIB))
        for time in (0, DAY)
    ]
    either = Finding("r", "retention", "info", "", "", series=("host/tritonserver",), models=("m", "other"))
    assert [one.series for one in proposals(views, either, **costs)] == series


def test_a_model_inside_the_server_needs_room_for_its_size_after_loading():
    now = seen(backend="tensorrtllm", gpu=14 * GIB)
    for basis, need in (("measured", 1.25 * GIB), ("estimated", 1.25 * 14 * GIB)):
        assert (
            room.second_copy(watched(now, gpu_cost=Cost(GIB, None, 9 * GIB, basis)), "m", None, busy=True)[
                GPU
            ]
            == need
        )


@pytest.mark.parametrize("flag", ["sleep_idle_after", "unload_idle_after"])
def test_only_a_model_that_frees_clearly_more_than_a_stand_in_is_freed(flag):
    def priorities(idle=2 * HOUR, costs=(), **model):
        settings = Settings(allow_model=["m"], **{flag: "1h"})
        return [
            one.priority
            for one in proposals([seen(0, **model), seen(idle, **model)], settings=settings, **dict(costs))
        ]

    assert priorities(host=50 * MIB) == []
    assert priorities(host=50 * MIB, gpu=GIB)
    assert priorities(backend="onnxruntime", costs={"host_cost": Cost(1024, None, 0, "estimated")}) == []
    assert priorities(host=GIB) < priorities(host=2 * GIB) < priorities(host=2 * GIB, idle=3 * HOUR)


def test_a_step_of_the_clock_makes_no_model_idle_and_no_server_old():
    ahead = watched(seen(0, started=-20), replace(seen(DAY, started=-20), clock_steps=DAY - 10))
    assert ahead.idle_for("m") == 10
    advice = RestartAdvice(30 * MINUTE)
    advice.update(ahead, [leak("m", "host/tritonserver", 1)], ())
    assert advice.reason is None


def test_times_stored_while_the_clock_was_ahead_hold_up_no_action():
    dead, journal = Proposal("m", "dead_stub", ""), after(Result("done"))
    journal.move_times(DAY)
    assert first_due(journal, dead) is None
    journal.limit_times(0, MINUTE)
    assert first_due(journal, dead) == 10 * MINUTE


def test_a_model_that_is_stuck_loading_holds_up_the_others_only_for_a_while():
    def with_a_load(time):
        one = seen(time)
        index = (*one.triton.index, IndexEntry("stuck", "1", "LOADING"))
        return replace(one, triton=replace(one.triton, index=index))

    loads = watched(with_a_load(0))
    assert loads.after(with_a_load(MINUTE)).loading(10 * MINUTE) == ["stuck"]
    assert loads.after(with_a_load(HOUR)).loading(10 * MINUTE) == []


@pytest.mark.parametrize(("others_requests", "freed"), [(1, {"host": GIB}), (0, {})])
def test_memory_that_another_models_reload_may_have_freed_is_not_claimed(others_requests, freed):
    before = beside_another_onnx_model(seen(backend="onnxruntime", host=2 * GIB))
    now = beside_another_onnx_model(seen(backend="onnxruntime", host=GIB, requests=others_requests))
    job = Job(
        Proposal("m", "manual", ""), 0, None, "tritonserver", {"host": 2 * GIB}, [], Served({}, [1]), {}
    )
    assert results.result(job, watched(before), watched(before, now)).freed == freed


def test_a_model_first_seen_after_it_served_is_tried_only_if_it_is_large():
    small = {"host": 100 * MIB}
    assert proposals([seen(0, **small), seen(2 * HOUR, **small)]) == []
    assert proposals([seen(0, requests=0), seen(1), seen(2 * HOUR)]) == []
    assert [proposal.trigger for proposal in proposals([seen(0), seen(2 * HOUR)])] == ["unknown_retention"]


@pytest.mark.parametrize(
    ("model", "fits"),
    [
        ({"gpu": 6 * GIB}, True),
        ({"gpu": 8 * GIB}, False),
        ({"gpu": 8 * GIB, "itemised": False}, False),
        ({"gpu": 14 * GIB, "backend": "onnxruntime"}, True),  # its files are small; the rest is other models
        ({"gpu": 14 * GIB, "backend": "tensorrtllm"}, False),
        ({"gpu": 0}, False),  # on a GPU that cannot be seen
    ],
)
def test_room_on_a_gpu(model, fits):
    now = account(**model)
    need = room.second_copy(now, "m", 200 * MIB, busy=True)
    try:
        room.check(now, "m", need)
    except Refusal:
        assert not fits
    else:
        assert fits


def test_a_model_that_loads_lazily_needs_room_for_its_working_size():
    now = watched(seen(requests=0, host=MIB), seen(host=8 * GIB), seen(host=9 * GIB))
    assert room.second_copy(now, "m", None, busy=True) == {"host": 10 * GIB}


def first_due(journal, proposal=LEAK, host=2 * GIB):
    pacing, known = Pacing(SETTINGS, journal), account()
    for now in range(0, 2 * HOUR, 30):
        later = known.after(seen(now, host=host))
        pacing.follow([proposal], later)
        if pacing.is_due(situation(later), proposal):
            return now
    return None


def after(result, proposal=LEAK, times=1):
    journal = Journal()
    for _ in range(times):
        journal.finish(
            Job(proposal, 0, account().server_id, "model/m", {}, [], Served({}, [1]), {}), result, 0
        )
    return journal


def test_replicas_spread_over_a_tenth_of_the_time_left():
    delays = [first_due(Journal()) for _ in range(50)]
    assert min(delays) < 5 * MINUTE and 25 * MINUTE < max(delays) <= 30 * MINUTE


def test_the_cool_down():
    dead = Proposal("m", "dead_stub", "")
    assert first_due(Journal(), dead) == 0
    assert first_due(after(Result("done")), dead) == 10 * MINUTE
    assert first_due(after(Result("dry_run")), dead) == 0


def test_a_fast_leak_may_use_half_of_the_room_before_the_next_recycle():
    journal = after(Result("done", spare={"host": 13.75 * GIB}))
    assert first_due(journal, host=7 * GIB) is None
    assert first_due(journal, host=9 * GIB) is not None


def test_idle_models_do_not_use_up_the_cap_of_leaks():
    idle = Proposal("other", "idle", "")
    journal = after(Result("done"), idle, times=24)
    pacing = Pacing(SETTINGS, journal)
    pacing.check_cap(LEAK)
    with pytest.raises(Refusal, match="daily cap of 24"):
        pacing.check_cap(idle)
    journal.forget(account(DAY))
    pacing.check_cap(idle)


def restart_due(advice, left, age=DAY, curable=(), series="host/tritonserver"):
    advice.update(account(started=-age), [leak("m", series, left)], curable)
    return advice.reason


def test_restarts_are_staggered_over_the_last_hour():
    def minutes_left():
        advice = RestartAdvice(30 * MINUTE)
        return next(left for left in range(300, 0, -1) if restart_due(advice, left * MINUTE))

    times = [minutes_left() for _ in range(50)]
    assert 15 <= min(times) < 25 and 50 < max(times) < 60


def test_a_restart_stays_due_until_it_happens_and_is_never_asked_of_a_young_process():
    advice = RestartAdvice(30 * MINUTE)
    assert restart_due(advice, MINUTE) and restart_due(advice, 2 * HOUR)
    assert not restart_due(advice, MINUTE, age=MINUTE)
    assert not restart_due(advice, 40 * MINUTE, age=35 * MINUTE)


def test_no_restart_for_what_a_recycle_cures_or_for_a_client():
    assert not restart_due(RestartAdvice(0), 1, curable={"m"})
    assert not restart_due(RestartAdvice(0), 1, series="host/process/client")


def test_doctor_hears_what_would_keep_actions_from_working(tmp_path):
    def fixes(observation, **settings):
        return " ".join(fix for _, fix in preflight.obstacles(DoctorSettings(**settings), observation))

    good = seen(repository=tmp_path)
    polling = replace(good, host=replace(good.host, server=replace(good.host.server, control_mode="poll")))
    assert fixes(good) == ""
    assert "--model-control-mode=explicit" in fixes(polling)
    assert "shareProcessNamespace" in fixes(replace(good, host=None))
    assert "23.09" in fixes(replace(good, metrics=None))
    assert "--model-repository" in fixes(seen(repository="s3://models"))
    odd = replace(good.triton, stats={**good.triton.stats, "my model": good.triton.stats["m"]})
    assert "proxy passes its name" in fixes(replace(good, triton=odd), allow_model=["*"])
    assert "Restart" in fixes(
        replace(good, host=replace(good.host, server=replace(good.host.server, launch="mpi")))
    )
    assert "--triton-grpc-address" in fixes(good, triton_url="http://proxy:9000")
    assert "spelling" in fixes(good, recycle_on_leak=True, allow_model=["n"])


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ({"recycle_on_leak": True}, "--recycle-on-leak needs --allow-model"),
        ({"unload_idle_after": "2h"}, "--unload-idle-after needs --allow-model"),
        ({"sleep_idle_after": "2h"}, "--sleep-idle-after needs --allow-model"),
        ({"unload_above": "80%"}, "--unload-above needs --unload-idle-after"),
        ({"unload_above": "0.8"}, "--unload-above: input should be greater than or equal to 1"),
    ],
)
def test_settings_that_cannot_work(flags, error):
    with pytest.raises(UserError, match=error):
        load(Settings, flags)
