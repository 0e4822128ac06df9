"""When a model sleeps again, and whether the sleepers have room to wake, with time passed in."""

from dataclasses import replace

from tests.actions.views import account, seen, watched
from triton_watchdog.actions.sleep import stand_in
from triton_watchdog.actions.sleep.sleepers import Note, Sleepers
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import ModelStats
from triton_watchdog.core.report import ModelStatus
from triton_watchdog.core.units import DAY, GIB, HOUR, MINUTE
from triton_watchdog.storage.store import Store

SETTINGS = Settings(allow_model=["*"], sleep_idle_after="1h")


def asleep(time, host=GIB, **needs):
    """These models have slept since `time`, in a container of 16 GiB."""
    one = seen(time, host=host)
    notes = {name: Note(time, "python", {"host": need}, {"host": need}, 2.5) for name, need in needs.items()}
    configs = {
        name: stand_in.load_request({"name": name}, [1], note.text(), (), {})[0]
        for name, note in notes.items()
    }
    triton = replace(one.triton, stats=dict.fromkeys(needs, ModelStats(0, 0, 0)), configs=configs)
    return watched(replace(one, triton=triton))


def test_a_model_that_keeps_waking_is_left_awake_for_longer_also_by_the_next_watchdog():
    store, waits = Store(None), []
    for start, lasted in enumerate((MINUTE, MINUTE, HOUR, DAY)):
        sleepers = Sleepers(SETTINGS, store)
        sleepers.update(asleep(start * DAY, m=GIB))
        sleepers.update(account(start * DAY + lasted))
        waits.append(sleepers.idle_time_needed("m") / HOUR)
    assert waits == [2, 4, 8, 1]


def test_without_room_to_wake_it_warns_and_lets_others_sleep_sooner():
    def outlook(**sizes):
        sleepers, now = Sleepers(SETTINGS, Store(None)), asleep(0, **sizes)
        sleepers.update(now)
        return [(one.kind, one.models) for one in sleepers.findings(now)], sleepers.idle_time_needed("other")

    assert outlook(host=GIB, m=4 * GIB, n=2 * GIB) == ([], HOUR)
    assert outlook(host=11 * GIB, m=3 * GIB, n=3 * GIB) == ([("sleep_at_risk", ("m", "n"))], HOUR)
    assert outlook(host=13 * GIB, m=4 * GIB, n=GIB) == ([("sleep_at_risk", ("m",))], HOUR / 4)


def test_a_watchdog_with_no_state_knows_who_sleeps():
    [model] = Sleepers(Settings(), Store(None)).describe([ModelStatus("m")], asleep(5, m=GIB))
    assert (model.sleep.since, model.sleep.wake_seconds, model.backend) == (5, 2.5, "python")
    assert model.sleep.host_bytes_saved == GIB - stand_in.COST_BYTES
