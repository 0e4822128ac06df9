"""When the watchdog asks, and what it makes of answers. The probes are sockets that the test answers on."""

import json
import os
import queue
import socket
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pytest

from tests.support.waiting import wait_for
from triton_watchdog.accounting.account import Account
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import HostSample, ModelStats, Observation, Process, TritonSample, Usage
from triton_watchdog.core.units import GIB, MIB
from triton_watchdog.core.verdicts import Event, SeriesReport
from triton_watchdog.probing.prober import Prober
from triton_watchdog.probing.sockets import ProbeError, ask, models_without_probe, socket_path
from triton_watchdog.storage.store import Store

CONFIRM_AFTER = 1800
NO_SUCH_PID = 2**22 + 1


def stub(model, number, memory_bytes=MIB):
    return Process(
        NO_SUCH_PID + number, 0, f"model/{model}", memory_bytes, model, is_stub=True, start_ticks=number
    )


def answer(name=None, requests=10, **more):
    readings = [{"requests": n * requests, "resident": 0, "blocks": 0} for n in range(7)]
    holder = {"name": name, "type": "list", "items": 9, "host_gained": MIB, "host_held": 9 * MIB, **more}
    return (
        json.dumps({"protocol": 1, "readings": readings, "holders": [holder] * bool(name)}).encode() + b"\n"
    )


class Probes:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.stubs, self.asked = folder, stack, [], queue.SimpleQueue()
        self.prober, self.time, self.container, self.requests = Prober(folder, CONFIRM_AFTER), 0, None, None
        self._account = Account(Observation(0))

    def add(self, process):
        listener, folder = (
            self._stack.enter_context(socket.socket(socket.AF_UNIX)),
            os.open(self.folder, os.O_PATH),
        )
        listener.bind(f"/proc/self/fd/{folder}/{socket_path(self.folder, process).name}")
        os.close(folder)
        socket_path(self.folder, process).chmod(0o600)
        listener.listen()
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        self.stubs.append(process)

        def accept():
            with suppress(OSError):
                while True:
                    self.asked.put((process, listener.accept()[0]))

        threading.Thread(target=accept, daemon=True).start()
        return process

    def update(self, after=0, driver=None, left=None, **verdicts):
        """Whether a question is now under way."""
        self.time += after
        self._series = [
            SeriesReport(
                f"host/model/{name}",
                verdict=one,
                driver=driver,
                seconds_to_limit=left,
                events=(Event(0, one),),
            )
            for name, one in verdicts.items()
        ]
        self._update()
        return any(thread.name == "probe" for thread in threading.enumerate())

    def reply(self, content):
        """Answers the question under way. Returns who was asked, and for how many seconds."""
        process, connection = self.asked.get(timeout=60)
        with connection, suppress(BrokenPipeError):
            seconds = float(connection.recv(64).split()[1])
            asking = [thread for thread in threading.enumerate() if thread.name == "probe"]
            connection.sendall(content)
        for thread in asking:
            thread.join(60)
        return process, seconds

    def diagnosis(self, model):
        self._update()
        return self.prober.diagnoses.get(f"host/model/{model}")

    def _update(self):
        stats = self.requests and {"a": ModelStats(self.requests, 0, 0)}
        host = HostSample(None, tuple(self.stubs), container=self.container)
        self._account = self._account.after(Observation(self.time, host, triton=TritonSample(None, stats)))
        self.prober.update(self._account, self._series)


@pytest.fixture
def probes(tmp_path):
    with ExitStack() as stack:
        probes = Probes(tmp_path, stack)
        yield probes
        probes.prober.close()
    wait_for(lambda: not any(thread.name == "probe" for thread in threading.enumerate()), every=0.05)


def test_one_growing_stub_is_asked_at_a_time_and_sampling_never_waits(probes):
    _, large, other, _ = map(probes.add, (stub("a", 1), stub("a", 2, GIB), stub("b", 3), stub("c", 4)))
    assert not probes.update(a="stable", b="warming_up", c="backlog")
    for _ in range(3):
        assert probes.update(10, b="growing", a="leak", c="stable")
    assert probes.reply(answer("self.seen")) == (large, 120)
    assert probes.diagnosis("a").holder == "self.seen"
    assert probes.reply(answer("ROWS"))[0] == other
    assert not probes.update(10, b="growing", a="leak", c="stable")


def test_what_grew_during_warm_up_is_asked_about_again_once_it_is_a_leak(probes):
    probes.add(stub("a", 1))
    probes.update(a="growing")
    probes.reply(answer("self.warm"))
    assert probes.update(10, a="leak")
    probes.reply(answer("self.seen"))
    assert probes.update(CONFIRM_AFTER, a="leak")
    probes.reply(answer())
    assert probes.diagnosis("a").holder == "self.seen"
    assert not probes.update(CONFIRM_AFTER, a="leak")


@pytest.mark.parametrize("ending", ["answer", "failure", "too long", "limit near"])
def test_the_alert_of_a_new_leak_waits_for_the_probe_but_not_for_long(probes, ending):
    def severities():
        leaks = [Finding(name, "leak", "critical", "", "", series=(f"host/model/{name}",)) for name in "ab"]
        return [one.severity for one in probes.prober.hold_back(leaks)]

    probes.add(stub("a", 1))
    probes.update(10, a="leak", b="leak")
    assert severities() == ["info", "critical"]
    if ending in ("answer", "failure"):
        probes.reply(answer("self.seen") if ending == "answer" else b"")
    probes.update(
        CONFIRM_AFTER / 3 if ending == "too long" else 10,
        left=300 if ending == "limit near" else None,
        a="leak",
    )
    assert severities() == ["critical", "critical"]


def test_after_a_miss_another_instance_is_watched_for_longer(probes):
    first, second = probes.add(stub("a", 1, GIB)), probes.add(stub("a", 2))
    probes.update(a="leak")
    assert probes.reply(answer()) == (first, 120)
    assert not probes.update(10, a="leak")
    assert probes.update(CONFIRM_AFTER / 3, a="leak")
    assert probes.reply(answer()) == (second, 240)


@pytest.mark.parametrize("ending", ["filled", "not seen growing", "probe failed"])
def test_a_cache_does_not_excuse_later_growth(probes, ending):
    probes.add(stub("a", 1))
    probes.update(a="leak")
    probes.reply(answer("embed", bound=100))
    assert probes.diagnosis("a").cause == "cache"
    if ending == "filled":
        probes.update(10, a="stable")
    else:
        assert probes.update(CONFIRM_AFTER / 3, a="leak")
        probes.reply(answer() if ending == "not seen growing" else b"")
    assert getattr(probes.diagnosis("a"), "cause", "unknown") == "unknown"


def test_a_diagnosis_outlives_the_watchdog_and_the_stub_but_not_a_reload(probes, tmp_path):
    old = probes.add(stub("a", 1))
    with closing(Store(tmp_path / "state")) as store:
        probes.prober = Prober(tmp_path, CONFIRM_AFTER, store)
        probes.update(a="leak")
        probes.reply(
            answer("embed", bound=100, line={"file": "1/model.py", "number": 3, "text": "embed(key)"})
        )
        known = probes.diagnosis("a")
    with closing(Store(tmp_path / "state")) as store:
        probes.prober, probes.stubs = Prober(tmp_path, CONFIRM_AFTER, store), []
        assert probes.diagnosis("a") == known and known.line.number == 3
        probes.stubs = [replace(old, start_ticks=99)]
        assert probes.diagnosis("a") is None


def test_it_is_not_asked_while_idle_or_when_the_container_is_nearly_full(probes):
    probes.add(stub("a", 1))
    probes.requests = 5
    probes.update(a="stable")
    assert not probes.update(10, "requests", a="leak")
    probes.requests, probes.container = 6, Usage(GIB - MIB, GIB)
    assert not probes.update(10, "requests", a="leak")
    probes.requests, probes.container = 7, Usage(GIB // 2, GIB)
    assert probes.update(10, "requests", a="leak")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "ended before the probe answered"),
        (b"\xff\n", "cannot be read"),
        (b"x" * MIB, "too long"),
        (answer("x" * 201), "cannot be read"),
        (answer("x", host_held=float("nan")), "cannot be read"),
        (answer("x").replace(b'"protocol": 1', b'"protocol": 2'), "another version"),
        (b'{"protocol": 1}\n', "another version"),
        (b'{"protocol": 1, "error": "KeyError at line 7"}\n', "The probe failed: KeyError at line 7."),
    ],
    ids=range(8),
)
def test_a_bad_answer_is_reported(probes, content, words):
    probes.add(stub("a", 1))
    probes.update(a="leak")
    probes.reply(content)
    found = probes.diagnosis("a")
    assert found.cause == "unknown" and words in found.problem


def test_the_probe_of_release_0_1_is_not_asked_and_the_finding_says_how_to_upgrade(probes, tmp_path):
    """It opened its socket to every user, and its diagnosis could fail requests."""
    old = probes.add(stub("a", 1))
    socket_path(tmp_path, old).chmod(0o666)
    probes.update(a="leak")
    assert "`triton-watchdog probe`" in wait_for(lambda: probes.diagnosis("a"), every=0.05).problem
    assert probes.asked.empty()
    assert models_without_probe(tmp_path, HostSample(None, (old,))) == ("a",)


def test_a_model_without_the_probe_is_named(probes, tmp_path):
    host = HostSample(None, (probes.add(stub("a", 1)), stub("b", 2)))
    assert models_without_probe(tmp_path, host) == ("b",)
    assert models_without_probe(None, host) == ("a", "b")
    with pytest.raises(ProbeError, match="has not loaded the probe"):
        ask(tmp_path, stub("b", 2), 1)
