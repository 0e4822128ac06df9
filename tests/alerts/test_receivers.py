"""Each receiver gets its own headers and its own waiting messages, and nobody else's."""

import json
from dataclasses import replace

import pytest

from tests.alerts.examples import LEAK, report
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for
from triton_watchdog.alerts.notifier import Notifier, send_test_alert
from triton_watchdog.alerts.sinks import configured_sinks
from triton_watchdog.config.daemon import DoctorSettings, Settings
from triton_watchdog.config.load import load
from triton_watchdog.core.errors import UserError
from triton_watchdog.storage.store import Store

A, B = "https://a.example/hooks/one", "https://b.example/two"


@pytest.mark.parametrize("service", ["webhook", "alertmanager"])
def test_a_header_goes_only_where_it_is_addressed(tmp_path, service):
    with Receiver() as one, Receiver() as two:
        (tmp_path / "key").write_text("X-Two: 2\n")
        (tmp_path / "lines").write_text(f"http://{one.address} X-One: 1\n* X-All: a b\n")
        headers = [f"@{tmp_path}/lines", f"{two.url} @{tmp_path}/key"]
        send_test_alert(
            DoctorSettings(**{f"{service}_url": [one.url, two.url], f"{service}_header": headers})
        )
    got = [{k: v for k, v in sink.requests[0].headers.items() if k.startswith("X-")} for sink in (one, two)]
    assert got == [{"X-One": "1", "X-All": "a b"}, {"X-Two": "2", "X-All": "a b"}]


def test_a_url_is_matched_by_whole_parts():
    others = ["https://a.example.org/hooks", "https://a.example:8443/hooks", "https://a.example/hooks2"]
    urls = [A, "https://me:pw@A.example/hooks?x", *others, "http://a.example/hooks"]
    sinks = configured_sinks(Settings(webhook_url=urls, webhook_header=["https://a.example/hooks/ Key: 1"]))
    assert [sink.url for sink in sinks if sink.headers] == urls[:2]


@pytest.mark.parametrize(
    ("header", "reason"),
    [("Key: 1", "say which gets it"), ("https://c.example Key: 1", "no --webhook-url starts")],
)
def test_a_header_with_no_clear_receiver_is_refused(header, reason):
    with pytest.raises(UserError, match=reason):
        load(Settings, {"webhook_url": [A, B], "webhook_header": [header]})


def queued(store, *urls, finding=None):
    """Starts a daemon's sinks, which send nothing, and gives the length of each one's queue."""
    notifier = Notifier(Settings(webhook_url=urls), store)
    if finding:
        notifier.update(report([replace(LEAK, id=finding, kind="load_failed")]), 0)
    return [status.queued for status in notifier.statuses()]


def with_two_for_the_first_and_one_for_the_second(first, second):
    store = Store(None)
    queued(store, first, finding="early")
    assert queued(store, first, second, finding="late") == [2, 1]
    return store


def test_a_queue_follows_its_receiver():
    store = with_two_for_the_first_and_one_for_the_second(A, B)
    assert queued(store, B, A) == [1, 2]
    assert queued(store, "https://new.example", B, A) == [0, 1, 2]
    assert queued(store, A) == [2]
    assert queued(store, B) == [0]


def test_a_new_password_is_the_same_receiver_but_another_user_is_not():
    store = with_two_for_the_first_and_one_for_the_second("https://me:1@a.example", "https://you:1@a.example")
    assert queued(store, "https://you:2@a.example", "https://me:2@a.example") == [1, 2]


def test_queues_stored_without_a_receiver_go_by_position_once():
    with Receiver() as first, Receiver() as second:
        store = with_two_for_the_first_and_one_for_the_second(first.url, second.url)
        for key in store.keys("alerts/"):
            stored = json.loads(store.read(key))
            del stored["receiver"]
            store.write(key, json.dumps(stored).encode())
        assert queued(store, first.url, second.url) == [2, 1]
        notifier = Notifier(Settings(webhook_url=[second.url, first.url]), store)
        notifier.start()
        wait_for(lambda: not any(status.queued for status in notifier.statuses()), 60, "empty queues")
        notifier.stop(5)
    got = [[event["finding"]["id"] for event in sink.events()] for sink in (first, second)]
    assert got == [["early", "late"], ["late"]]
