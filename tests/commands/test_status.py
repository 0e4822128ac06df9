import json
import re
from dataclasses import replace

from click.testing import CliRunner

from tests.support.monitoring_reports import NOW, FixedView, eventful_report, serving
from tests.support.needs import ROOT
from triton_watchdog.commands.status import status
from triton_watchdog.core.report import DaemonReport


def shown(report, *flags):
    with serving(FixedView(report)) as url:
        result = CliRunner().invoke(
            status, ["--listen", url.removeprefix("http://"), *flags], catch_exceptions=False
        )
    return re.sub(" +", " ", result.stdout)


def test_it_shows_costs_sleep_resources_incidents_and_silences():
    screen = shown(eventful_report())
    for words in (
        "CRITICAL (silenced) Leak in tritonserver",
        "INFO (last known) Retention",
        "stream python leak +2 GiB/h host 1 GiB 6 GiB 4 GiB measured",
        "GPU 2 GiB 3 GiB 0 B estimated",
        "stream: 2 instances, each with 512 MiB of host memory and 1 GiB of GPU memory after loading",
        "kept by `self.seen`, at `1/model.py:41`",
        "rare (asleep) onnxruntime",
        "rare: saves 900 MiB of host memory and 1 GiB of GPU memory, wakes in about 2.5 s",
        "Triton needs 9 GiB of host memory and 5 GiB of GPU memory.",
        "2026-05-27 20:26 UTC Triton died and is back.",
        "2026-05-25 20:26 UTC, for 2 days Leak in `stream`.",
        "Silenced: stream, until 2026-06-04 20:26 UTC: fixing stream",
        "Nearest to its limit of open files: model/stream, 595 of 1,024",
    ):
        assert words in " ".join(screen.split())


def test_while_triton_is_down_it_says_so_first_and_nothing_counts_down():
    screen = shown(replace(eventful_report(), findings=(), time=NOW + 5, triton_down_since=NOW + 5))
    assert screen.splitlines()[1].startswith("Triton is down since 2026-05-28 20:26 UTC")
    assert "host/tritonserver 6 GiB leak (last known) requests stream 10 KiB - -" in screen
    assert "/h" not in screen


def test_a_name_cannot_send_escape_codes_to_the_terminal():
    screen = shown(eventful_report("a\x1b[2J[bold]"))
    assert "\x1b" not in screen and r"a\x1b[2J[bold]" in screen


def test_it_reads_the_json_of_an_older_daemon(monkeypatch):
    old = json.loads((ROOT / "tests/fixtures/status-from-0.1.json").read_text())
    assert "incidents" not in old
    monkeypatch.setattr(DaemonReport, "to_json", lambda _: old)
    screen = shown(eventful_report())
    assert "Leak in tritonserver" in screen and "stream - leak +2 GiB/h - - - - -" in screen
    assert json.loads(shown(eventful_report(), "--json")) == old
