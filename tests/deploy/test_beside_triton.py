"""The real daemon beside a leaking Triton, watched and confined as the deployment files have it."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from tests.support.browser import Tab, chromium
from tests.support.daemon import Daemon, command
from tests.support.kubernetes import kustomize
from tests.support.models import leaking, plain
from tests.support.monitoring import DEPLOY, Monitoring, Programs
from tests.support.needs import ROOT
from tests.support.traffic import Load, Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import GIB

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("deployed")]

LEAK_SECONDS = 240
LIMIT = 2 * GIB
VARIABLES = {"$job": "triton-watchdog", "$__rate_interval": "1m"}

# Runs in a mount namespace of its own. The interpreter and the checkout may lie in root's home,
# so they are bound into a folder that anyone can read. Only the state folder stays writable.
CONFINE = """
set -e
mount -t tmpfs -o mode=755 stage "$STAGE"
cd "$STAGE"
mkdir python packages source state
mount --bind "$PYTHON" python
mount --bind "$PACKAGES" packages
mount --bind "$SOURCE" source
mount -t tmpfs state state
for path in / /tmp /var/tmp /dev/shm "$STAGE"; do
    if mountpoint -q "$path"; then mount -o remount,bind,ro "$path"; fi
done
export PYTHONHOME="$STAGE/python" LD_LIBRARY_PATH="$STAGE/python/lib"
export PYTHONPATH="$STAGE/source:$STAGE/packages"
exec setpriv --clear-groups --inh-caps=-all --bounding-set=-all --no-new-privs "$@"
"""


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    large = plain("unused", setup="self.weights = b'w' * 2**27")  # a small model is not worth unloading
    models = [plain("embed"), leaking("rank"), large]
    loads = {"embed": Load(rate=5, busy=5, pause=11), "rank": Load(rate=20, busy=9, pause=7)}
    with Triton(tmp_path_factory.mktemp("triton"), models, args=EXPLICIT) as triton, Traffic(triton, loads):
        yield triton


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, triton):
    flags = [
        "--memory-limit",
        str(LIMIT),
        "--unload-idle-after",
        "10s",
        "--allow-model",
        "unused",
        "--dry-run",
    ]
    with Daemon(tmp_path_factory.mktemp("daemon"), *flags, triton=triton) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def monitoring(tmp_path_factory, daemon):
    with Programs(tmp_path_factory.mktemp("monitoring")) as programs:
        yield Monitoring(programs, daemon.url)


def dashboard_queries(instance):
    for path in (ROOT / "grafana").glob("*.json"):
        dashboard = json.loads(path.read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        for variable in dashboard["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.+), \w+\)", variable["query"]):
                queries.append(match[1])
        for query in queries:
            yield re.sub(r"\$\w+", lambda name: (VARIABLES | {"$instance": instance})[name[0]], query)


def test_the_manifests_user_names_the_model_of_a_triton_run_by_root(tmp_path, triton, request):
    if os.getuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root and mount namespaces")
    request.getfixturevalue("monitoring")  # the other tests' daemon confirms its leak meanwhile
    pod = kustomize(DEPLOY / "kubernetes/example")["Deployment"]["spec"]["template"]["spec"]
    sidecar = pod["initContainers"][0]
    context = sidecar["securityContext"]
    assert context["capabilities"] == {"drop": ["ALL"]}
    assert context["readOnlyRootFilesystem"] and not context["allowPrivilegeEscalation"]

    with tempfile.TemporaryDirectory(dir="/tmp") as stage, Programs(tmp_path) as programs:
        address = programs.port().address
        environment = {variable["name"]: variable.get("value", str(LIMIT)) for variable in sidecar["env"]}
        environment |= {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "STAGE": stage,
            "PYTHON": sys.base_prefix,
            "PACKAGES": sysconfig.get_path("purelib"),
            "SOURCE": str(ROOT / "watchdog"),
            "TRITON_WATCHDOG_STATE_DIR": f"{stage}/state",
            "TRITON_WATCHDOG_PORT": "tcp://10.96.0.9:19277",  # as Kubernetes adds for a Service of that name
        }
        line = ["unshare", "--mount", "sh", "-c", CONFINE, "confine"]
        line += [f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"]
        line += [
            f"{stage}/python/bin/python{sysconfig.get_python_version()}",
            "-m",
            "triton_watchdog",
            "run",
        ]
        line += [*triton.flags, "--listen", address, "--interval", "1s", "--confirm-after", "30s"]
        child = programs.start("sidecar", line, f"http://{address}/healthz", environment)

        def report_with_the_leak():
            report = urllib3.request("GET", f"http://{address}/api/v1/status", timeout=60).json()
            return (
                any(one["kind"] == "leak" and one["suspect"] == "rank" for one in report["findings"])
                and report
            )

        report = wait_for(report_with_the_leak, LEAK_SECONDS, "the sidecar to name the model")
        status = Path(f"/proc/{child.pid}/status").read_text()

    assert re.search(r"Uid:\t65532\t65532", status) and re.search(r"CapEff:\t0+\n", status)
    assert Path(f"/proc/{triton.pid}").stat().st_uid == 0
    leak = next(one for one in report["findings"] if one["kind"] == "leak" and one["suspect"] == "rank")
    assert "host/model/rank" in leak["series"] and leak["seconds_to_limit"] > 0
    assert "state_degraded" not in {one["kind"] for one in report["findings"]}


def test_the_shipped_rule_fires_into_alertmanager(daemon, monitoring):
    def alert():
        wanted = {"alertname": "TritonMemoryLeak", "model": "rank", "severity": "critical"}.items()
        return next((one for one in monitoring.alerts() if wanted <= one["labels"].items()), None)

    annotations = wait_for(alert, LEAK_SECONDS, "the alert")["annotations"]
    assert (
        annotations["summary"]
        == f"Memory leak on {daemon.url.removeprefix('http://')}, caused by model rank."
    )
    assert annotations["description"].startswith("Memory runs out in about ")
    leaks = [one["labels"] for one in monitoring.alerts() if one["labels"].get("kind") == "leak"]
    assert not {"embed", "unused"} & {labels.get("model") for labels in leaks}


def test_every_dashboard_query_returns_data(daemon, monitoring):
    empty = set(dashboard_queries(daemon.url.removeprefix("http://")))
    assert len(empty) > 20

    def all_have_answered():
        empty.difference_update([query for query in empty if monitoring.query(query)])
        return not empty

    with suppress(AssertionError):  # the next line says which
        wait_for(all_have_answered, LEAK_SECONDS, "data")
    assert empty == set()


def test_the_page_shows_the_leak_and_its_csv_gives_the_same_verdict(tmp_path, daemon):
    daemon.finding("leak", timeout=LEAK_SECONDS, suspect="rank")
    with chromium() as browser:
        tab = Tab(browser)
        tab.page.goto(daemon.url)
        assert "rank" in tab.page.inner_text("#findings")
        card = tab.page.locator(".series", has=tab.page.get_by_role("heading", name="host/model/rank"))
        assert card.locator("path.memory").count() == 1
        link = card.get_by_text("Download CSV").get_attribute("href")
        assert tab.problems == []

    # The rows are averages, so a replay may need a few seconds more than the daemon did.
    def replays_as_a_leak():
        (tmp_path / "trace.csv").write_bytes(daemon.get(f"/{link}").data)
        result = command("analyze", "--json", "--confirm-after", "30s", tmp_path / "trace.csv")
        (series,) = json.loads(result.stdout)["series"]
        return (series["verdict"], series["suspect"]) == ("leak", "rank")

    wait_for(replays_as_a_leak, 120, "analyze to find the leak in the download", every=5)
