"""docs/install.md. The other two guides are followed in test_deploys.py."""

import shlex
import shutil
import sysconfig
import venv
from contextlib import closing

import pytest
import yaml

from tests.support.daemon import command
from tests.support.guides import Guide
from tests.support.kubernetes import kubernetes_api
from tests.support.models import plain
from tests.support.needs import ROOT, program
from tests.support.receiver import Receiver
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port


def new_environment(folder):
    """Its folder of programs. It borrows our dependencies, which saves fetching them."""
    venv.create(folder, with_pip=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.e2e
@pytest.mark.timeout(900)
def test_the_guide_works_as_written(tmp_path):
    program("helm")
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    with (
        Triton(tmp_path, [plain("one")]) as triton,
        closing(Port()) as port,
        Guide(
            "install.md", tmp_path, **triton.settings, listen=port.address, state_dir=tmp_path / "state"
        ) as guide,
    ):
        guide.env["PATH"] = f"{new_environment(tmp_path / 'venv')}:{guide.env['PATH']}"
        guide.run("pip install", ROOT)
        assert (tmp_path / "venv/bin/triton-watchdog").exists()
        guide.run("triton-watchdog doctor")
        daemon = Child.logged(shlex.split(guide.take("triton-watchdog run")[0]), guide.env, tmp_path / "log")
        try:
            wait_for(lambda: "Host memory" in command("status", "--listen", port.address).stdout, 120)
            guide.run("triton-watchdog status")
        finally:
            daemon.stop(5)
        with kubernetes_api(tmp_path) as api:
            (tmp_path / "kubeconfig").write_text(yaml.safe_dump(api.kubeconfig("127.0.0.1")))
            for start in ("helm dependency", "helm install"):
                guide.run(start, KUBECONFIG=str(tmp_path / "kubeconfig"))
            assert api.request("GET", "apis/apps/v1/namespaces/default/deployments/triton").status == 200
        with Receiver() as slack:
            guide.run("triton-watchdog doctor", TRITON_WATCHDOG_SLACK_WEBHOOK_URL=slack.url)
            assert len(slack.requests) == 1
