"""Each shipped file, checked by the program that reads it."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.support.monitoring import DEPLOY, documented_yaml, output_of
from tests.support.monitoring_reports import FixedView, full_report, serving
from tests.support.needs import ROOT, program
from tests.web.test_access import ALL, OPEN, served
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.commands.sidecar import sidecar
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import flag_name
from triton_watchdog.config.load import KNOWN_KEYS, variable_name
from triton_watchdog.config.variables import FOLDER_VARIABLE
from triton_watchdog.core.kinds import KINDS
from triton_watchdog.core.units import parse_size
from triton_watchdog.web import metrics

UNIT = DEPLOY / "systemd/triton-watchdog.service"
RULES = DEPLOY / "prometheus/rules.yaml"
DASHBOARDS = sorted((ROOT / "grafana").glob("*.json"))
MANUAL = [ROOT / "docs" / name for name in ("api.md", "deploy.md", "sources.md", "runbook.md")]


def compose(*overrides, part="services"):
    files = [f"--file={DEPLOY / 'compose' / name}" for name in ("compose.yaml", *overrides)]
    environment = {"PATH": os.environ["PATH"], "MODELS": str(ROOT)}
    return json.loads(output_of("docker-compose", *files, "config", "--format=json", env=environment))[part]


def found_in(paths, pattern):
    found = {word for path in paths if path.is_file() for word in re.findall(pattern, path.read_text())}
    assert found
    return found


def test_the_rules_fire_as_meant():
    assert "SUCCESS" in output_of("promtool", "test", "rules", Path(__file__).with_name("rules.test.yaml"))
    assert "SUCCESS" in output_of("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_each_rule_and_kind_has_a_runbook_section():
    headings = found_in([ROOT / "docs/runbook.md"], r"(?m)^#+ (.+)$")
    rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    assert {*KINDS, *(rule["alert"] for rule in rules)} <= headings
    for rule in rules:
        assert rule["annotations"]["runbook"].partition("#")[2] in (
            rule["alert"].lower(),
            "{{ $labels.kind }}",
        )


def test_only_metrics_that_exist_are_used():
    exported = {metrics.PREFIX + one.name for group in metrics.GROUPS for one in group.definitions}
    assert found_in([RULES, *DASHBOARDS, *MANUAL], r"\btriton_watchdog_\w+") <= exported


def test_only_settings_that_exist_are_used():
    """The daemon ignores an unknown variable, so nothing else would catch a typo."""
    variables = found_in([*DEPLOY.rglob("*"), *MANUAL], r"TRITON_WATCHDOG_\w+")
    others = {FOLDER_VARIABLE, *(option.envvar for option in sidecar.params)}
    assert variables - others <= set(map(variable_name, Settings.model_fields))


def test_the_manual_names_only_flags_that_exist():
    others = {
        "--enable-kserve-frontends",
        "--exit-on-error",
        "--exit-timeout-secs",
        "--model-namespacing",
        "--http-restricted-api",
        "--load-model",
        "--model-control-mode",
        "--log",
        "--json",
    }
    assert found_in(MANUAL, r"`(--[a-z-]+)") - others <= set(map(flag_name, KNOWN_KEYS))


def test_the_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "grafana/build.py", tmp_path], check=True)
    built = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert built == {path.name: path.read_text() for path in DASHBOARDS}, "run python grafana/build.py"


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_each_panel_is_described_and_follows_the_variables(path):
    dashboard = json.loads(path.read_text())
    assert [one["name"] for one in dashboard["templating"]["list"]] == ["datasource", "job", "instance"]
    for panel in dashboard["panels"]:
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
        for selector in re.findall(r"\{.*?\}", " ".join(target["expr"] for target in panel["targets"])):
            assert "$job" in selector and "$instance" in selector


def test_in_compose_the_watchdog_does_not_depend_on_tritons_container():
    services = compose()
    triton, watchdog = services["triton"], services["triton-watchdog"]
    assert set(services) == {"triton", "triton-watchdog", "prometheus", "alertmanager", "grafana"}
    assert watchdog["pid"] == "host"
    assert not {"depends_on", "ipc", "network_mode"} & {*watchdog, *triton}
    assert parse_size(watchdog["environment"]["TRITON_WATCHDOG_MEMORY_LIMIT"]) == int(triton["mem_limit"])


def test_compose_mounts_files_that_exist_and_publishes_only_to_loopback():
    for service in compose().values():
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


def test_in_compose_triton_and_the_watchdog_share_the_probes_folder():
    services = [compose()[name] for name in ("triton", "triton-watchdog")]
    for service in services:
        volumes = {mount["target"]: mount["source"] for mount in service["volumes"]}
        assert volumes[service["environment"]["TRITON_WATCHDOG_PROBE_DIR"]] == "probe"
    # The sockets get the folder's group, which must be the image's.
    (group,) = re.findall(r"^USER \d+:(\d+)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    options = compose(part="volumes")["probe"]["driver_opts"]["o"]
    assert {f"gid={group}", "mode=3777"} <= set(options.split(","))


def test_in_compose_the_heap_sampler_is_written_where_triton_preloads_it():
    services = compose("heap.yaml")
    triton, writer = services["triton"], services["heap-sampler"]
    folder = str(Path(triton["environment"]["LD_PRELOAD"]).parent)
    (source,) = (mount["source"] for mount in triton["volumes"] if mount["target"] == folder)
    assert [(mount["source"], mount["target"]) for mount in writer["volumes"]] == [
        (source, writer["command"][1])
    ]
    assert triton["depends_on"]["heap-sampler"]["condition"] == "service_completed_successfully"


def test_in_compose_the_published_port_gives_the_page():
    names = compose()["triton-watchdog"]["environment"]["TRITON_WATCHDOG_EXPOSE_PAGE"]
    assert served("172.18.0.1", "localhost:19277", names) == ALL
    assert served("172.18.0.1", "rebound.example:19277", names) == OPEN


def test_compose_can_do_without_a_gpu():
    assert '"devices"' in json.dumps(compose())
    assert '"devices"' not in json.dumps(compose("no-gpu.yaml"))


def test_systemd_accepts_the_unit_and_rates_it_well():
    assert output_of("systemd-analyze", "verify", UNIT) == ""
    output_of("systemd-analyze", "security", "--offline=true", "--threshold=30", UNIT)


def test_the_documented_probe_restarts_triton_only_when_it_is_dead_or_due():
    command = yaml.safe_load(documented_yaml("Restarting Triton"))["livenessProbe"]["exec"]["command"]
    program("curl")

    def passes(triton, watchdog):
        script = command[-1].replace("http://127.0.0.1:8000/v2/health/live", f"{triton}/healthz")
        script = re.sub(
            r"--max-time \d+", "--max-time 60", script.replace("http://127.0.0.1:19277", watchdog)
        )
        return subprocess.run([*command[:-1], script], env={"PATH": os.environ["PATH"]}).returncode == 0

    due = FixedView(replace(full_report(), restart_due="A leak in the server process."))
    with serving(FixedView(full_report())) as well, serving(due) as asking, closing(Port()) as port:
        down = f"http://{port.address}"
        assert passes(triton=well, watchdog=well)
        assert passes(triton=well, watchdog=down)
        assert not passes(triton=well, watchdog=asking)
        assert not passes(triton=down, watchdog=well)
