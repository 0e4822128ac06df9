"""The probe in real stubs. benchmarks/probe has many more kinds of leak, on real libraries."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.probe import cases, cost
from benchmarks.probe.accuracy import Outcome
from tests.support.daemon import Daemon
from tests.support.models import Model
from tests.support.probe import ProbedTriton
from tests.support.receiver import Receiver
from tests.support.traffic import Traffic
from tests.support.triton import EXPLICIT, LEAKY_TRITON
from tests.support.waiting import wait_for
from triton_watchdog.probing.install import share_sockets

pytestmark = pytest.mark.e2e

CASES = {case.model.name: case for case in (*cases.LEAKS, *cases.WITHOUT_HOLDER, *cases.HEALTHY)}
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
# It may read anything, since Python may lie in root's home, but has no right to write: a socket needs that.
OTHER_USER = ["setpriv", "--reuid=65532", "--regid=65532", "--clear-groups"]
OTHER_USER += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def test_the_alert_names_the_line_and_a_bounded_cache_pages_no_one(tmp_path):
    """As root, Triton gets a PID namespace of its own and the watchdog another user, as in containers."""
    is_apart = not os.getuid() and not subprocess.run([*OWN_PIDS, *OTHER_USER, "true"]).returncode
    cache = "import functools\n@functools.lru_cache(maxsize=4000)\ndef embed(key):\n    return b'x' * 64 * 1024 + key"
    models = [
        Model(
            "tagger", "features = np.ones(16_384)\nself.seen.append(features)", "self.seen = []", instances=2
        ),
        Model("embedder", "embed(os.urandom(8))", module=cache),
    ]
    if is_apart:
        share_sockets(tmp_path / "sockets")
        os.chown(tmp_path / "sockets", 65532, 65532)
    (tmp_path / "state").mkdir()
    (tmp_path / "state").chmod(0o777)
    with (
        ProbedTriton(tmp_path, models, wrapper=OWN_PIDS * is_apart) as triton,
        Receiver() as slack,
        Daemon(
            tmp_path,
            *("--probe-dir", triton.probe_dir, "--slack-webhook-url", slack.url, "--memory-limit", "8GiB"),
            triton=triton,
            wrapper=OTHER_USER * is_apart,
        ) as daemon,
        Traffic(triton, {"tagger": 20, "embedder": 20}) as traffic,
    ):
        leak = daemon.finding("leak", holder="self.seen")
        filling = daemon.finding("leak", holder="embed")
        wait_for(lambda: "self.seen.append(features)" in str(slack.requests), what=lambda: slack.requests)
    source = (triton.repository / "tagger/1/model.py").read_text().split("\n")
    number = source.index("        self.seen.append(features)") + 1
    assert leak["line"] == {"file": "1/model.py", "number": number, "text": "self.seen.append(features)"}
    assert f"`self.seen` (a list) grows by one item per request, at `1/model.py:{number}`" in leak["summary"]
    assert filling["severity"] == "info" and "4,000" in filling["summary"]
    assert "embedder" not in str(slack.requests)
    assert not traffic.failed, traffic.last_error


def test_arrays_can_be_resized_in_place_during_diagnoses(tmp_path):
    """NumPy refuses while anything else refers to the array."""

    def line(triton, name):
        return next((holder.line for holder in triton.ask(name, 0.5).holders), None)

    # Only tracing finds the line of an alias. It must stop for the method, and need not for NumPy's function.
    code = "keep = self.kept.append\nkeep(np.resize(np.ones(5), 500))\nenlarge(np.ones(64))"
    models = [
        cost.RESIZING,
        Model("helper", code, module="def enlarge(x):\n    y = x.copy()\n    y.resize(128)"),
        Model(
            "alias",
            "self.kept.append(np.ones(50))\ny = np.ones(64)\ngrow(y, 128)",
            module="grow = np.ndarray.resize",
        ),
        Model(
            "by_name", "self.kept.append(np.ones(50))\ny = np.ones(64)\ngetattr(type(y), 'resize')(y, 128)"
        ),
    ]
    with (
        ProbedTriton(tmp_path, models) as triton,
        Traffic(triton, dict.fromkeys(triton.models, 50)) as traffic,
    ):
        lines = {wait_for(partial(line, triton, name)).text for name in [*triton.models] * 2}
    assert not traffic.failed, traffic.last_error
    assert lines == {
        "self.kept.append(np.ones(500))",
        "self.kept.append(np.ones(50))",
        "keep(np.resize(np.ones(5), 500))",
    }


def test_kinds_of_leak_on_the_old_triton_and_an_unload_during_a_diagnosis(tmp_path):
    chosen = [CASES[name] for name in ("decoupled", "async", "pool-worker", "malloc", "last-input")]
    with ProbedTriton(tmp_path, [case.model for case in chosen], LEAKY_TRITON, EXPLICIT) as triton:
        for case in chosen:
            name = case.model.name
            with Traffic(triton, {name: 50}) as traffic:
                wait_for(lambda name=name, traffic=traffic: traffic.succeeded[name] > 50)
                outcome = Outcome(case, triton.diagnose(name, 3), traffic.failed[name])
            assert outcome.is_right, outcome
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(triton.ask, "async", 600)
            wait_for(asking.running)
            triton.infer("async")
            triton.unload("async")
            wait_for(lambda: not triton.stub_pids("async"), what="the stub to end")
            assert "ended before the probe answered" in str(asking.exception(60))
        triton.infer("malloc")
