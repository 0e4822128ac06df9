"""A secret is planted in every setting that can hold one, and every output is searched for it."""

import base64
import re
import shlex
import zipfile
from contextlib import closing

import psutil
import pytest

from tests.actions.bench import heavy
from tests.support.answering import server
from tests.support.daemon import Daemon, command
from tests.support.models import plain
from tests.support.receiver import Receiver
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.demo.ports import Port

MARK = "s3cr3t"  # in each secret, and in the path of each Receiver
LOGIN = f"me:{MARK}-login"
HEADER = f"Authorization: Bearer {MARK}/header"


def leaks(outputs):
    """For each output that holds a secret, the text around it."""
    pattern = re.compile(f"{MARK}|{re.escape(base64.b64encode(LOGIN.encode()).decode())}")
    found = {name: pattern.search(text) for name, text in outputs.items()}
    return {name: one.string[max(one.start() - 80, 0) : one.end() + 20] for name, one in found.items() if one}


def printed(*arguments, **options):
    result = command(*arguments, **options)
    return result.stdout + result.stderr


def of_a_daemon(daemon, tmp_path):
    """Stops it."""
    outputs = {route: daemon.get(route).data.decode() for route in ("/", "/api/v1/status", "/metrics")}
    outputs["status"] = printed("status", "--listen", daemon.address)
    daemon.stop()
    assert command("bundle", tmp_path / "out.zip", "--state-dir", daemon.state_dir).returncode == 0
    with zipfile.ZipFile(tmp_path / "out.zip") as bundle:
        outputs |= {name: bundle.read(name).decode() for name in bundle.namelist()}
    outputs |= {
        path.name: path.read_text("latin-1") for path in daemon.state_dir.rglob("*") if path.is_file()
    }
    return outputs | {"log": daemon.log()}


def echo(fields, headers):
    return 401, {"error": f"refused {fields} with {headers}"}


@pytest.mark.e2e
def test_no_output_holds_a_secret_and_the_remedy_still_works(tmp_path):
    with (
        Triton(tmp_path, [plain("dying")], args=EXPLICIT) as triton,
        server(echo) as proxy,
        Receiver() as slack,
        Receiver() as hook,
        Receiver(default=(400, {}, f"{Receiver.SECRET} {HEADER}")) as alertmanager,
    ):
        watching = ["--triton-url", triton.url, "--triton-header", HEADER]
        watching += ["--triton-metrics-url", f"{proxy}/metrics?token={MARK}-query"]
        telling = ["--slack-webhook-url", slack.url, "--slack-min-severity", "info"]
        telling += ["--webhook-url", f"{hook.url}?key={MARK}", "--webhook-header", HEADER]
        telling += ["--alertmanager-url", alertmanager.url.replace("//", f"//{LOGIN}@")]
        telling += [
            "--alertmanager-header",
            f"X-Key: {MARK}",
            "--runbook-url",
            f"http://{LOGIN}@wiki/runbook",
        ]
        with Daemon(tmp_path, *watching, *telling, "--log-level", "debug") as daemon:
            psutil.Process(*triton.stub_pids("dying")).kill()
            remedy = daemon.finding("instance_died")["remedy"]
            for words in ("/metrics?", "triton-watchdog recycle"):
                wait_for(lambda words=words: words in "".join(slack.texts()), 60, f"Slack to hear {words}")
            wait_for(lambda: hook.events("instance_died") and alertmanager.requests, 60, "the other sinks")
            outputs = of_a_daemon(daemon, tmp_path)
        outputs["doctor"] = printed("doctor", *watching, *telling, "--send-test-alert")
        written = ["--html", tmp_path / "soak.html", "--markdown", tmp_path / "soak.md"]
        outputs["soak"] = printed("soak", *watching, *written, "--json", "--", "true")
        outputs |= {path.name: path.read_text() for path in written[1::2]}
        for name, sink in {"slack": slack, "webhook": hook, "alertmanager": alertmanager}.items():
            outputs[name] = "".join(request.body.decode() for request in sink.requests)
        assert leaks(outputs) == {}
        assert all("/metrics?[hidden]" in outputs[name] for name in ("/", "log", "doctor", "soak"))

        followed = command(*shlex.split(re.search("`triton-watchdog (recycle .*?)`", remedy)[1]))
        assert followed.returncode == 0, followed.stderr
        triton.infer("dying")


@pytest.mark.e2e
def test_a_config_line_that_does_not_parse_is_named_only_by_its_place(tmp_path):
    with Triton(tmp_path, [heavy("idle")], args=EXPLICIT) as triton, Receiver() as slack:
        with (triton.repository / "idle/config.pbtxt").open("a") as config:
            config.write(f'parameters {{ key: "hf" value: "{MARK}" }}\n')
        flags = ["--slack-webhook-url", slack.url, "--slack-min-severity", "info", "--allow-model", "idle"]
        flags += ["--sleep-idle-after", "2s", "--max-wake-time", "5m"]
        with Daemon(tmp_path, *flags, triton=triton) as daemon:
            daemon.finding("action_refused", 60)
            wait_for(lambda: "action refused" in "".join(slack.texts()), 60, "Slack to hear of it")
            triton.load("idle", check=False)
            daemon.cycles(15)
            outputs = of_a_daemon(daemon, tmp_path) | {"slack": "".join(slack.texts())}
        files = ["--model-repository", triton.repository, "--log", triton.log_path]
        outputs["doctor"] = printed("doctor", *triton.flags, *files, "--json")
        assert MARK in triton.log()
    assert leaks(outputs) == {}
    assert "protobuf text at line:column 7:" in outputs["doctor"]


def test_a_proxy_that_echoes_its_request_gives_nothing_away(tmp_path):
    with server(echo) as proxy:
        flags = ["--triton-url", proxy, "--triton-metrics-url", f"{proxy}?{MARK}", "--triton-header", HEADER]
        with Daemon(tmp_path, *flags) as daemon:
            daemon.until(lambda: "refused" in daemon.source("triton")["detail"])
            outputs = of_a_daemon(daemon, tmp_path)
        outputs["soak"] = printed("soak", *flags, "--wait-for-triton", "1s", "--", "true")
    assert "refused" in outputs["soak"] and "refused" in outputs["report.json"]
    assert leaks(outputs) == {}


@pytest.mark.parametrize(
    ("flags", "config", "reason"),
    [
        (["--triton-url", f"http://{LOGIN}@NOBODY"], "", "--triton-header"),
        (["--triton-url", f"http://NOBODY?token={MARK}"], "", "--triton-header"),
        (["--triton-metrics-url", f"http://{LOGIN}@NOBODY"], "", "--triton-header"),
        (["--triton-header", "Authorization:", "Bearer", MARK], "", "quote one that has spaces"),
        (["--triton-header", f"Bearer {MARK}"], "", "'Name: value'"),
        (["--slack-webhook-url", f"NOBODY/{MARK}"], "", "expected a URL"),
        (["--listen", f"http://{LOGIN}@NOBODY"], "", "is not an address"),
        ([], f"webhook_url = http://NOBODY/{MARK}", "is not valid TOML"),
        ([], f'webhook_header = {{ Key = "{MARK}" }}', "webhook_header in"),
    ],
)
def test_an_error_at_the_start_names_the_cause_and_not_the_value(tmp_path, flags, config, reason):
    with closing(Port()) as nobody:
        config, *flags = (text.replace("NOBODY", nobody.address) for text in (config, *flags))
        (tmp_path / "config.toml").write_text(config)
        safe = {"TRITON_WATCHDOG_TRITON_URL": nobody.address, "TRITON_WATCHDOG_STATE_DIR": str(tmp_path)}
        safe |= {
            "TRITON_WATCHDOG_TRITON_METRICS_URL": nobody.address,
            "TRITON_WATCHDOG_LISTEN": "127.0.0.1:0",
        }
        said = printed("run", "--config", tmp_path / "config.toml", *flags, env=safe)
    assert reason in said and MARK not in said
