"""The probe's bundled file, in a Python that stands where Triton's stub would."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support.bare_stub import LEAK, VERSIONS, BareStub, python
from tests.support.daemon import command
from triton_watchdog.core.units import KIB, MIB
from triton_watchdog.probing.conclusion import conclude

pytestmark = pytest.mark.e2e

LONG_LOOP = "for _ in range(50_000): pass"
IS_RESTORED = "TritonPythonModel.execute.__code__.co_filename == __file__ and sys.gettrace() is None"

# Every way in which reading an object could run its author's code.
SPIES = """
import collections, functools, os, threading

calls = []

def spying(*names):
    def decorate(cls):
        for name in names:
            def spy(*arguments, name=name):
                calls.append(name)
                raise RuntimeError("s3cret")
            setattr(cls, name, property(spy) if name in ("__class__", "maxsize", "nbytes") else spy)
        return cls
    return decorate

READING = "__len__ __iter__ __reversed__ __getattribute__ __getattr__ __eq__ __hash__ __repr__ __bool__".split()
MORE = [*READING, "__sizeof__", "__getitem__", "__contains__", "values", "items", "maxsize", "nbytes"]

class Attributes(dict):
    pass

class Meta(type):
    pass

class Spy(metaclass=Meta):
    __class__ = __dict__ = property(lambda self: calls.append("property"))

class SpyList(list, metaclass=Meta):
    pass

class SpyDict(collections.OrderedDict, metaclass=Meta):
    pass

for one in (Spy, SpyList, SpyDict):
    spying(*MORE)(one)
spying(*READING, "__instancecheck__", "__subclasscheck__")(Meta)

@functools.lru_cache(maxsize=100_000)
def embed(key):
    return bytes(2000)

@functools.lru_cache(maxsize=None)
def look_up(key):
    return bytes(4000)

class TritonPythonModel:
    def initialize(self, args):
        self.spies = [Spy(), SpyList([Spy()]), SpyDict(), Spy]
        self.by_user = Attributes()
        self.by_user.__dict__ = self.by_user
        self.by_user["s3cret-user"] = SpyList()
        self.seen = {}

    def execute(self, requests):
        key = "s3cret" + os.urandom(4).hex()
        self.seen[key] = ("s3cret" * 3000 + key, Spy(), SpyList([1]), SpyDict())
        list.append(self.by_user["s3cret-user"], bytes(8000))
        look_up(key)
        embed(key)
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_it_ranks_holders_without_running_user_code_or_sending_user_data(tmp_path, version):
    with BareStub(tmp_path, SPIES, python(version)) as stub, stub.send(b"diagnose 1\n") as connection:
        answer = connection.makefile().readline()
        assert stub.evaluate("calls") == "[]"
        assert stub.evaluate(IS_RESTORED) == "True"
    holders = json.loads(answer)["holders"]
    assert [(one["name"], one.get("bound"), one["line"]["text"][:12]) for one in holders] == [
        ("self.seen", None, "self.seen[ke"),
        ("self.by_user[...]", None, "list.append("),
        ("look_up", None, "look_up(key)"),
        ("embed", 100_000, "embed(key)"),
    ]
    each = [one["host_gained"] / one["items_gained"] for one in holders]
    assert each == pytest.approx([18_000, 8000, 4000, 2000], rel=0.15)
    assert "s3cret" not in json.dumps([{**one, "line": None} for one in holders])
    assert stub.file.read_text().split("\n")[holders[2]["line"]["number"] - 1].strip() == "look_up(key)"
    assert stub.errors.read_text() == ""


def test_items_that_are_one_shared_object_weigh_nothing(tmp_path):
    code = LEAK.replace("bytes(1000)", "TABLE").replace("class T", "TABLE = bytes(10**7)\nclass T")
    with BareStub(tmp_path, code) as stub:
        reply = stub.ask()
    assert reply.holders[0].host_held < MIB
    assert conclude(reply, on_gpu=False).holder is None


def test_the_one_growing_member_of_a_mixed_dictionary_is_weighed(tmp_path):
    state = "{'words': dict.fromkeys(range(10**5)), 'table': bytes(10**7), 'rows': []}"
    code = LEAK.replace("= []", f"= {state}").replace("seen.append", "seen['rows'].append")
    with BareStub(tmp_path, code) as stub:
        (holder,) = stub.ask().holders
    assert (holder.name, holder.type) == ("self.seen[...]", "list")
    assert holder.host_held / holder.items == pytest.approx(1000, rel=0.1) and holder.items < 10**5


def test_diagnoses_leave_no_garbage_for_a_collector_that_may_never_run(tmp_path):
    code = f"import collections, gc\ngc.disable()\n{LEAK}".replace("= []", "= collections.deque()")
    count = "sys.getallocatedblocks() - len(model.seen)"
    with BareStub(tmp_path, code) as stub:
        stub.ask(0.2)
        before = int(stub.evaluate(count))
        for _ in range(3):
            assert stub.ask(0.2).holders
        assert int(stub.evaluate(count)) - before < 600


def test_many_paths_do_not_bring_a_full_garbage_collection_nearer(tmp_path):
    tree = """
import gc

class Node:
    __slots__ = "tags", "left", "right"

    def __init__(self, depth):
        self.tags, self.left, self.right = [depth], depth and Node(depth - 1), depth and Node(depth - 1)

TREE = Node(15)
"""
    young_collections = "gc.get_stats()[0]['collections']"  # about 120 of them lead to a full one
    with BareStub(tmp_path, tree + LEAK) as stub:
        before = int(stub.evaluate(young_collections))
        assert stub.ask().holders[0].name == "self.seen"
        assert int(stub.evaluate(young_collections)) - before < 20


def test_a_line_after_a_long_loop_is_named(tmp_path):
    code = LEAK.replace(
        "        self.seen.append(",
        f"        {LONG_LOOP}\n        self.seen.append(",
    )
    with BareStub(tmp_path, code) as stub:
        assert stub.ask().holders[0].line.text == "self.seen.append(bytes(1000))"


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_a_line_with_a_comprehension_is_named(tmp_path, version):
    line = "keep([bytes(50) for _ in range(20)])"
    code = LEAK.replace("self.seen.append(bytes(1000))", f"keep = self.seen.append\n        {line}")
    with BareStub(tmp_path, code, python(version)) as stub:
        assert stub.ask().holders[0].line.text == line


def test_a_kept_method_of_a_built_in_object_weighs_that_object(tmp_path):
    code = LEAK.replace("bytes(1000)", "bytearray(64 * 1024).clear")
    with BareStub(tmp_path, code) as stub:
        holder = stub.ask().holders[0]
    assert holder.host_gained / holder.items_gained == pytest.approx(64 * KIB, abs=KIB)


def test_a_holder_inside_an_extensions_object_is_followed_when_each_request_replaces_that(tmp_path):
    """As with a DataFrame. The new object has no `__dict__` yet, which moves its other parts."""
    code = """
    import itertools

    class Table(itertools.repeat):
        pass

    class TritonPythonModel:
        def initialize(self, args):
            self.log = Table(b"")

        def execute(self, requests):
            setattr(self, "log", Table(next(self.log) + bytes(1000)))
            self.log.name = 'log'
    """
    with BareStub(tmp_path, code) as stub:
        (holder,) = stub.ask().holders
    assert holder.name == "self.log" and holder.line.text.startswith("setattr(")


def test_a_holder_deep_in_nested_layers_is_found(tmp_path):
    code = """
    class Layer:
        def __init__(self, depth):
            self.hooks, self.layers = [], {"inner": Layer(depth - 1)} if depth else {}

    class TritonPythonModel:
        def initialize(self, args):
            self.net = Layer(10)

        def execute(self, requests):
            layer = self.net
            while layer.layers:
                layer = layer.layers["inner"]
            layer.hooks.append(bytes(1000))
    """
    with BareStub(tmp_path, code) as stub:
        assert stub.ask().holders[0].name == f"self.net{'.layers[...]' * 10}.hooks"


@pytest.mark.parametrize(("tensor", "weight"), [("torch.ones(64, 256)", 64 * KIB), ("TABLE", 0)])
def test_a_slice_weighs_the_tensor_that_it_alone_keeps_alive(tmp_path, tensor, weight):
    pytest.importorskip("torch")
    code = f"""
    import torch

    TABLE = torch.ones(64, 256)

    class TritonPythonModel:
        def initialize(self, args):
            self.seen = []

        def execute(self, requests):
            with torch.inference_mode():
                self.seen.append({tensor}[0])
    """
    with BareStub(tmp_path, code, packages=sys.path) as stub:
        holder = stub.ask().holders[0]
    assert holder.host_gained / holder.items_gained == pytest.approx(weight, abs=KIB / 2)


def test_an_exception_of_the_model_passes_through_and_a_debugger_keeps_its_place(tmp_path):
    code = """
    import sys

    def debugger(*_):
        return None

    class Base:
        def execute(self, requests):
            if requests:
                self.seen.append(bytes(1000))
                try:
                    self.execute([])
                except KeyError:
                    assert sys.gettrace() is debugger
                    return
            raise KeyError

    class TritonPythonModel(Base):
        def initialize(self, args):
            self.seen = []
            sys.settrace(debugger)
    """
    with BareStub(tmp_path, code) as stub:
        assert stub.ask().holders[0].name == "self.seen"
        assert (
            stub.evaluate("'execute' in vars(TritonPythonModel), sys.gettrace() is debugger")
            == "(False, True)"
        )


def test_it_answers_only_its_own_question_and_stops_when_the_watchdog_hangs_up(tmp_path):
    with BareStub(tmp_path, LEAK) as stub:
        for question in (b"print('hello')\n", b"diagnose nan\n", b"diagnose -1\n", b"\xff\n"):
            with stub.send(question) as connection:
                assert json.loads(connection.recv(1000))["error"] == "it does not know that question"
        with stub.send(b"diagnose 600\n"):
            stub.until(f"not ({IS_RESTORED})")
        stub.until(IS_RESTORED)
        assert stub.ask().holders[0].name == "self.seen"


def test_a_stub_ends_cleanly_during_a_diagnosis_and_a_fork_leaves_the_socket_alone(tmp_path):
    code = f"{LEAK}\nimport os\ndef fork():\n    return os.waitpid(os.fork() or sys.exit(), 0)[1]\n"
    with BareStub(tmp_path, code) as stub, stub.send(b"diagnose 600\n"):
        stub.until(f"not ({IS_RESTORED})")
        assert stub.evaluate("fork()") == "0"
        assert stub.socket.exists()
        stub.child.stdin.close()
        assert stub.child.wait(60) == 0
    assert list(stub.probe_dir.iterdir()) == []


def test_the_socket_of_a_killed_stub_is_removed_and_nothing_else(tmp_path):
    folder = tmp_path / "sockets"
    with BareStub(tmp_path / "a", LEAK, probe_dir=folder) as living:
        with BareStub(tmp_path / "b", LEAK, probe_dir=folder) as killed:
            (folder / "notes.sock").touch()
        assert killed.socket.exists()
        with BareStub(tmp_path / "c", LEAK, probe_dir=folder) as new:
            assert set(folder.iterdir()) == {living.socket, new.socket, folder / "notes.sock"}


@pytest.mark.parametrize(("folder", "message"), [("", ""), ("/dev/null/sockets", "the probe is off")])
def test_without_a_usable_folder_the_model_runs_with_no_probe(tmp_path, folder, message):
    with BareStub(tmp_path, LEAK, probe_dir=folder) as stub:
        assert stub.evaluate("len(sys._current_frames())") == "1"
    errors = stub.errors.read_text()
    assert message in errors and len(errors.splitlines()) == bool(message)


def test_the_command_writes_files_that_leave_other_programs_alone(tmp_path):
    site = tmp_path / "site-packages"
    for _ in range(2):
        assert command("probe", site).returncode == 0
    assert sorted(path.name for path in site.iterdir()) == [
        "libtriton_watchdog_heap.so",
        "triton_watchdog_probe.pth",
        "triton_watchdog_probe.py",
    ]
    code = f"import site, sys; site.addsitedir({str(site)!r}); print('triton_watchdog_probe' in sys.modules)"
    for env, is_loaded in (({}, "False"), ({"TRITON_WATCHDOG_PROBE_DIR": str(tmp_path / "sockets")}, "True")):
        assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == is_loaded
    assert not (tmp_path / "sockets").exists()
    refused = command("probe", site / "triton_watchdog_probe.py")
    assert refused.returncode == 2 and "cannot write the probe in" in refused.stderr


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_the_source_folder_works_unbundled_as_compose_mounts_it(tmp_path, version):
    # Python prefers a package to the module of the same name.
    shutil.copytree(files("triton_watchdog.probe"), tmp_path / "m/1/triton_watchdog_probe")
    with BareStub(tmp_path, LEAK, python(version)) as stub:
        assert stub.evaluate("triton_watchdog_probe.BUNDLED") == "{}"
        assert stub.ask().holders[0].line.text == "self.seen.append(bytes(1000))"


def test_a_running_model_keeps_its_probe_when_the_file_is_replaced(tmp_path):
    with BareStub(tmp_path, LEAK) as stub:
        stub.file.with_name("triton_watchdog_probe.py").write_text("raise SystemExit")
        assert stub.ask().holders[0].name == "self.seen"


@pytest.mark.gpu
def test_it_reports_pytorchs_gpu_memory_and_names_the_list_of_gpu_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    code = """
    import torch

    class TritonPythonModel:
        def initialize(self, args):
            self.seen, self.is_on = [], False

        def execute(self, requests):
            if self.is_on:
                self.seen.append(torch.ones(64 * 1024, device="cuda"))
    """
    with BareStub(tmp_path, code, packages=sys.path) as stub:
        assert stub.ask().readings[-1].gpu_allocated is None
        assert stub.evaluate("torch.cuda.is_initialized()") == "False"
        stub.evaluate("setattr(model, 'is_on', True)")
        stub.until("len(model.seen) > 10")
        reply = stub.ask(3)
        reserved = int(stub.evaluate("torch.cuda.memory_reserved()"))
    found = conclude(reply, on_gpu=True)
    assert (found.cause, found.holder) == ("holder", "self.seen")
    assert found.line.text.startswith("self.seen.append(")
    assert found.bytes_per_request == pytest.approx(256 * KIB, rel=0.2)
    first, last = reply.readings[0], reply.readings[-1]
    assert last.gpu_allocated - first.gpu_allocated == pytest.approx(found.requests * 256 * KIB, rel=0.05)
    assert 0 < found.gpu_allocated_bytes <= found.gpu_reserved_bytes <= reserved
