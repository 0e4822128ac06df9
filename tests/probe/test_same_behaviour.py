"""A model must not be able to tell that it is being diagnosed. Each one here counts what it notices."""

import sys

import pytest

from tests.support.bare_stub import VERSIONS, BareStub, python
from tests.support.native import SAMPLER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.e2e

# The line that leaks does not name the holder, so only tracing can find it.
LINE = "keep(bytes(1000))"
MODEL = f"""
import collections, signal, sys, threading, time, weakref

noticed = collections.Counter()

class Thing:
    def __init__(self):
        self.rows = [0]

class Timeout(RuntimeError):
    pass

def notice(what, is_wrong):
    if is_wrong:
        noticed[what] += 1

def counts(model):
    return [sys.getrefcount(one) for one in (model.thing, model.thing.rows, model.table["a"], model.kept[0])]

def check_references(model):
    notice("reference counts", counts(model) != model.counts)
    for place in (vars(model), model.table):
        old = weakref.ref(place["replaced"])
        place["replaced"] = Thing()
        notice("freed late", old() is not None)

def check_locals():
    thing = Thing()
    gone = weakref.ref(thing)
    notice("count of a local", sys.getrefcount(thing) != 2)
    snapshot = locals()
    later = 1
    notice("locals() refreshed", "later" in snapshot)
    snapshot.clear()
    del thing
    notice("local freed late", gone() is not None)

class TritonPythonModel:
    def initialize(self, args):
        self.thing, self.replaced, self.kept = Thing(), Thing(), [[0]]
        self.table = dict(a=[0], replaced=Thing(), others=[Thing() for _ in range(300)])
        self.counts = counts(self)
        SETUP

    def execute(self, requests):
        keep = self.kept.append
        {LINE}
        ON_REQUEST
"""
# With so short an interval, the probe loses the GIL between any two of its steps.
WORKER = """
        def work():
            while True:
                check_references(self)
                time.sleep(0.0001)
        sys.setswitchinterval(1e-6)
        threading.Thread(target=work, daemon=True).start()
"""
TIMER = """
        def interrupt(*_):
            raise Timeout
        signal.signal(signal.SIGALRM, interrupt)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0005)
            for _ in range(100):
                counts(self)
            for _ in range(1000):  # a signal that comes just before a sleep does not cut it short
                time.sleep(0.001)
            notice("lost timeout", True)
        except Timeout:
            pass
"""


def diagnosed(tmp_path, version, setup="", on_request=""):
    """What the model noticed in two diagnoses."""
    code = MODEL.replace("SETUP", setup).replace("ON_REQUEST", on_request)
    with BareStub(tmp_path, code, python(version)) as stub:
        for _ in range(2):
            lines = wait_for(lambda: [one.line.text for one in stub.ask(0.2).holders if one.line])
            assert lines[0] == LINE
        noticed = stub.evaluate("dict(noticed)")
    assert stub.errors.read_text() == ""
    return noticed


@pytest.mark.parametrize("version", VERSIONS)
def test_a_traced_request_keeps_its_locals_and_reference_counts(tmp_path, version):
    assert diagnosed(tmp_path, version, on_request="check_locals(); check_references(self)") == "{}"


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.13"])
def test_a_thread_that_interrupts_the_census_finds_no_reference_of_the_probes(tmp_path, version):
    assert diagnosed(tmp_path, version, setup=WORKER) == "{}"


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.13"])
def test_a_timeout_that_strikes_inside_the_tracer_reaches_the_model(tmp_path, version):
    assert diagnosed(tmp_path, version, on_request=TIMER) == "{}"


def test_a_model_may_pause_tracing_and_resume_it(tmp_path):
    pause = "tracer = sys.gettrace(); sys.settrace(None); sys.settrace(tracer); counts(self); check_locals()"
    assert diagnosed(tmp_path, "3.11", on_request=pause) == "{}"


def test_the_instance_is_freed_when_the_stub_lets_go_of_it(tmp_path):
    code = MODEL.replace("SETUP", "").replace("ON_REQUEST", "")
    with BareStub(tmp_path, code) as stub, stub.send(b"diagnose 600\n"):
        stub.until("TritonPythonModel.execute.__code__.co_filename != __file__")
        stub.evaluate(
            "globals().update(old=weakref.ref(model), model=TritonPythonModel()) or model.initialize(0)"
        )
        assert stub.evaluate("old()") == "None"


def test_a_kept_autograd_graph_is_found_without_keeping_any_of_it(tmp_path):
    pytest.importorskip("torch")
    code = """
    import torch, weakref

    late = []

    class TritonPythonModel:
        def initialize(self, args):
            self.weight, self.total, self.mark = torch.ones(8, requires_grad=True), torch.zeros(()), None

        def execute(self, requests):
            self.total = self.total + self.weight.sum()
            self.last = self.weight * 2
            late.extend([1] if self.mark and self.mark() else [])
            saved = torch.ones(8)
            self.last, self.mark = (self.last * saved).sum(), weakref.ref(saved)
    """
    with BareStub(tmp_path, code, packages=sys.path) as stub:
        assert [(one.name, one.type) for one in stub.ask().holders] == [("self.total", "autograd graph")]
        assert stub.evaluate("late") == "[]"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "noticing",
    [{"on_request": "check_locals(); check_references(self)"}, {"setup": WORKER}, {"on_request": TIMER}],
    ids=["locals", "thread", "timeout"],
)
def test_tracking_allocations_is_not_noticed_either(tmp_path, version, noticing):
    code = MODEL.replace("SETUP", noticing.get("setup", "")).replace(
        "ON_REQUEST", noticing.get("on_request", "")
    )
    with BareStub(tmp_path, code, python(version), env={"LD_PRELOAD": str(SAMPLER)}) as stub:
        assert stub.ask(30, leaks=4000).sites[0].line.text == LINE
        assert stub.evaluate("dict(noticed)") == "{}"
    assert stub.errors.read_text() == ""
