"""State files of every released format open whole. Never record a fixture again: add one for a new format.

Format 1 is from a daemon beside Triton 2.51.0, killed in the middle of its second recycle of `arena`.
`rank` leaked 64 KiB a request. The webhook had taken both alerts, and Slack neither.
"""

import json
import re
import shutil
from contextlib import closing

import pytest

from tests.support.daemon import Daemon
from tests.support.needs import ROOT
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for
from triton_watchdog.accounting.costs import CostState
from triton_watchdog.accounting.loads import Load
from triton_watchdog.actions.journal import Journal
from triton_watchdog.actions.safety.proofs import Proof
from triton_watchdog.actions.sleep.sleepers import SleepHistory
from triton_watchdog.alerts.outbox import Stored
from triton_watchdog.core.findings import Incident
from triton_watchdog.core.report import DaemonReport, Silence
from triton_watchdog.core.units import KIB
from triton_watchdog.pipeline.cycle import PipelineState
from triton_watchdog.pipeline.tracker import SeriesTracker
from triton_watchdog.record.chart_data import ChartData
from triton_watchdog.record.snapshot import Setup
from triton_watchdog.storage.codec import decode, encode
from triton_watchdog.storage.database import FORMAT, Database
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FIXTURES / "state-format-1", tmp_path / "state")


def test_every_format_has_a_fixture():
    formats = sorted(int(path.name.rpartition("-")[2]) for path in FIXTURES.glob("state-format-*"))
    assert formats == list(range(1, FORMAT + 1))


def test_format_1_gives_its_history_and_verdicts(state):
    with closing(Store(state)) as store:
        tracker = SeriesTracker(30, store)
        assert store.problem is None
    reports = {report.name: report for report in tracker.reports()}
    rank, trace = reports["host/model/rank"], tracker.trace("host/model/rank")
    assert {"host/tritonserver", "host/model/embed", "host/model/arena"} <= reports.keys()
    assert (rank.verdict, rank.driver, rank.suspect) == ("leak", "requests", "rank")
    assert rank.bytes_per_request == pytest.approx(64 * KIB, rel=0.01)
    assert len(trace.time) == rank.samples == 37
    assert (trace.memory_bytes[-1], trace.requests["rank"][-1]) == (rank.memory_bytes, 286)


def test_a_daemon_on_format_1_keeps_the_leak_and_sends_only_what_was_waiting(state, tmp_path):
    with (
        Receiver() as slack,
        Receiver() as hook,
        Daemon(tmp_path, "--slack-webhook-url", slack.url, "--webhook-url", hook.url) as daemon,
    ):
        assert daemon.finding("leak", 30)["since"] == pytest.approx(1798187054.257, abs=0.001)
        assert not daemon.findings("state_degraded")
        wait_for(lambda: len(slack.texts()) >= 2, 60, "the two messages that were waiting")
    assert "Recycled `arena`" in slack.texts()[0] and "Leak in model `rank`" in slack.texts()[1]
    assert "firing" not in [event["event"] for event in hook.events("leak")]


def as_a_later_release_would(value):
    """A new field in every record, and a finding of a new kind before each list's first."""
    if isinstance(value, list):
        items = [as_a_later_release_would(item) for item in value]
        text = json.dumps(items[:1])
        unknown = re.sub(r'"kind": "\w+"', '"kind": "from_the_future"', text)
        return items if unknown == text else json.loads(unknown) + items
    if isinstance(value, dict):
        is_record = {"kind", "verdict", "finding", "explainer", "queue", "clock", "job"} & value.keys()
        added = {"added_later": {"any": ["thing"]}} if is_record else {}
        return {key: as_a_later_release_would(item) for key, item in value.items()} | added
    return value


def test_state_from_a_later_release_loses_only_what_is_unknown(state):
    kinds = {"watcher": PipelineState, "alerts/slack": Stored, "alerts/webhook": Stored}

    def opened():
        with closing(Store(state)) as store:
            values = [Slot(store, key, kind).load() for key, kind in kinds.items()]
            return values, SeriesTracker(30, store).reports(), store.problem

    before = opened()
    with closing(Database(state / "state.db")) as database:
        entries = [
            (section, key, 0, json.dumps(as_a_later_release_would(json.loads(body))).encode())
            for section, bodies in zip(("facts", "history"), database.contents(), strict=True)
            for key, body in bodies.items()
            if not key.startswith("row/")
        ]
        database.write(entries, [])
    assert sum(b"from_the_future" in body for *_, body in entries) >= len(kinds)
    assert all(before[0]) and opened() == before


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(FIXTURES / "state-release-0.1", tmp_path / "state")


# Release 0.1 kept second copies of what each sample says, of the costs, and of the loads' floors.
COPIES = {"actions/loads": {"oldest_stub", "server_floor", "host_cost", "gpu_cost"}, "costs": {"stubs"}}


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(*path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


def test_every_value_that_release_0_1_stored_is_read(released):
    readers = {
        "watcher": [PipelineState],
        "costs": [CostState],
        "actions/ledger": [Journal],
        "actions/loads": [dict[str, Load], dict[str, Proof]],
        "actions/sleep": [dict[str, SleepHistory]],
        "alerts/": [Stored],
        "incidents/": [Incident],
        "charts/": [ChartData],
        "snapshot/report": [DaemonReport],
        "snapshot/setup": [Setup],
    }
    with closing(Store(released)) as store:
        keys = store.keys("")
        assert store.problem is None and len(keys) == 14
        for key in keys:
            (kinds,) = (kinds for prefix, kinds in readers.items() if key.startswith(prefix))
            read = [leaves(json.loads(encode(Slot(store, key, kind).load(), kind))) for kind in kinds]
            unread = leaves(json.loads(store.read(key))).difference(*read)
            assert not [leaf for leaf in unread if COPIES.get(key, set()).isdisjoint(leaf[:2])], key


def test_a_daemon_on_release_0_1_goes_on_where_it_stopped(released, tmp_path):
    with (
        Receiver() as slack,
        Receiver() as hook,
        Daemon(tmp_path, "--slack-webhook-url", slack.url, "--webhook-url", hook.url) as daemon,
    ):
        leak, status = daemon.finding("leak", 30), daemon.status()
        wait_for(
            lambda: any("Leak in model `rank`" in text for text in slack.texts()), 60, "the waiting alert"
        )
        assert daemon.series("host/model/rank")["bytes_per_request"] == pytest.approx(64 * KIB, rel=0.05)
    assert leak["since"] == pytest.approx(1798684273.953, abs=0.001)
    assert [(one["action"], one["model"], one["outcome"]) for one in status["actions"]] == [
        ("sleep", "rare", "done")
    ]
    assert "action_done" in [one["kind"] for one in status["incidents"]]
    assert "firing" not in [event["event"] for event in hook.events("leak")]
    assert [decode(Silence, path.read_bytes()).model for path in released.glob("silence-*")] == ["embed"]
