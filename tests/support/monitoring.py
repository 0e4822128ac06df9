"""The shipped deployment files, and the real programs that read them."""

import os
import re
import subprocess
from contextlib import ExitStack, closing

import urllib3
import yaml

from tests.support.needs import ROOT, program
from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port

DEPLOY = ROOT / "deploy"
START_SECONDS = 180


def output_of(name, *arguments, **options):
    """What the program prints. It must succeed, and warn of nothing."""
    result = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


def documented_yaml(heading):
    """The first YAML block under this heading of docs/deploy.md."""
    section = (ROOT / "docs/deploy.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1]


class Programs(ExitStack):
    """Servers on loopback ports, with their logs in `folder`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def port(self):
        return self.enter_context(closing(Port()))

    def start(self, name, command, ready_url, environment=os.environ, client=urllib3):
        log = self.folder / f"{name}.log"
        child = Child.logged(list(map(str, command)), environment, log)
        self.callback(child.stop, grace=0)

        def is_ready():
            assert child.running, log.read_text()[-3000:]
            try:
                return client.request("GET", ready_url, timeout=10, retries=False).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        wait_for(is_ready, START_SECONDS, f"{name} to start")
        return child


def start_alertmanager(programs, address, config):
    command = [
        program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={config}",
        f"--storage.path={programs.folder / 'alertmanager'}",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]
    return programs.start("alertmanager", command, f"http://{address}/-/ready")


class Monitoring:
    """Prometheus and Alertmanager on the shipped configuration. Only addresses and intervals change."""

    def __init__(self, programs, watchdog_url):
        folder, prometheus, alertmanager = programs.folder, programs.port().address, programs.port().address
        self._prometheus, self._alertmanager = f"http://{prometheus}", f"http://{alertmanager}"
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
        targets = [{"targets": [watchdog_url.removeprefix("http://")]}]
        config["scrape_configs"] = [config["scrape_configs"][0] | {"static_configs": targets}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        start_alertmanager(programs, alertmanager, DEPLOY / "compose/alertmanager.yml")
        command = [
            program("prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={prometheus}",
        ]
        programs.start("prometheus", command, f"{self._prometheus}/-/ready")

    def query(self, expression):
        fields = {"query": expression}
        reply = urllib3.request("GET", f"{self._prometheus}/api/v1/query", fields=fields, timeout=60).json()
        assert reply["status"] == "success", f"{expression}: {reply}"
        return reply["data"]["result"]

    def alerts(self):
        return urllib3.request("GET", f"{self._alertmanager}/api/v2/alerts", timeout=60).json()
