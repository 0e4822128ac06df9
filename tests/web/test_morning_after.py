"""What is read after the event, in a real browser: incidents, bundles, logs and soak reports."""

import json
import re
import shutil
import subprocess
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.commands.analyze.test_shared_limits import FIRST_RELEASE
from tests.commands.analyze.test_user_logs import run
from tests.commands.soak.test_gate import recorded
from tests.commands.test_status import shown as status_of
from tests.support.analyze import analyze
from tests.support.daemon import COMMAND
from tests.support.monitoring_reports import NOW, serving
from tests.support.needs import ROOT
from tests.support.read_only import read_only
from tests.support.soak import soak_of
from tests.web.simulated import STEP, small_server
from tests.web.test_on_call import COUNTDOWN, card, opened
from triton_watchdog.core.dates import date
from triton_watchdog.core.report import Silence
from triton_watchdog.core.units import DAY, GIB, HOUR, KIB, format_size
from triton_watchdog.readers.trace_csv import write_trace

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("browser")]

TAGGER = "host/model/tagger"


@pytest.fixture
def leaked(tmp_path):
    """A day of it. `peak` is what the leaking model holds by then."""
    with (
        closing(small_server(state_dir=tmp_path / "state").run(DAY)) as server,
        serving(server) as server.url,
    ):
        server.peak = next(one.memory_bytes for one in server.report().series if one.name == TAGGER)
        yield server


def on_record(server, kind):
    (incident,) = (one for one in server.report().incidents if one.kind == kind)
    return incident, server.incident_trace(incident.id, incident.until)


def incident(page, kind):
    return page.locator(".incident", has=page.locator(f".verdict:text-is('{kind}')"))


def bundled(tmp_path, wrapper=()):
    line = [*wrapper, *COMMAND, "bundle", tmp_path / "b.zip", "--state-dir", tmp_path / "state"]
    subprocess.run(line, check=True, capture_output=True)
    return tmp_path / "b.zip"


def as_page(log, *flags):
    done = analyze(log, *flags, "--html", log.with_suffix(".html"))
    return done, log.with_suffix(".html").as_uri()


def test_an_incident_keeps_the_figures_and_the_chart_of_its_worst(tabs, leaked):
    leaked.kill().run(STEP).start().run(2 * STEP)
    assert any(one.kind == "leak" for one in leaked.report().findings)  # the new process inherits it
    first = [on_record(leaked, kind)[1] for kind in ("leak", "server_died")]
    leaked.models["tagger"].leak = 0
    leaked.run(2 * DAY)
    assert not any(one.kind == "leak" for one in leaked.report().findings)
    for kind, before in zip(("leak", "server_died"), first, strict=True):
        _, chart = on_record(leaked, kind)
        assert write_trace(chart) == write_trace(before) and chart.memory_bytes[-1] == leaked.peak
    for tab in opened(tabs, f"{leaked.url}/?show=incidents"):
        assert f"It holds {format_size(leaked.peak)}" in incident(tab.page, "leak").inner_text()
        assert f"/h, to {format_size(leaked.peak)}" in incident(tab.page, "server died").inner_text()


def test_an_incident_leads_on_and_its_limit_label_stands_clear(tabs, leaked):
    leaked.kill().start().run(STEP)
    for tab in opened(tabs, f"{leaked.url}/?show=incidents"):
        leak = incident(tab.page, "leak")
        text = leak.locator("ul").bounding_box()
        assert leak.locator("text.limit").bounding_box()["y"] >= text["y"] + text["height"]
        for link, found in (
            ("tagger", "#model-table.one:has-text('tagger')"),
            ("Whole series", f".wide h3[title='{TAGGER}']"),
            ("Runbook", "h3#leak:target"),
        ):
            leak.get_by_role("link", name=link).click()
            tab.page.wait_for_selector(found)
            tab.page.go_back()


@pytest.mark.parametrize("is_back", [True, False], ids=["back", "still down"])
def test_a_death_that_nobody_watched_is_dated_between_two_times_and_shows_the_climb(tabs, leaked, is_back):
    last_seen = leaked.report().time
    leaked.lose_power(9 * HOUR).is_up = is_back
    words = f"between {date(last_seen).removesuffix(' UTC')} and {date(leaked.run(STEP).report().time)}"
    death, chart = on_record(leaked, "server_died")
    assert (death.since, death.until) == (last_seen, last_seen + 9 * HOUR + STEP)
    assert (chart.time[-1], chart.memory_bytes[-1]) == (last_seen, leaked.peak)
    assert chart.memory_bytes[0] < leaked.peak / 4 and len(chart.time) > 50
    assert words in " ".join(status_of(leaked.report()).split())
    for tab in opened(tabs, leaked.url):
        assert f"It died {words}" in tab.page.inner_text("#findings")
        assert words in incident(tab.page, "server died").locator("p").first.inner_text()
        assert is_back or words in tab.page.inner_text("#detail")
    if is_back:  # an open incident is saved rarely, but has the last figures all the same
        assert on_record(leaked, "leak")[0].memory_bytes == leaked.peak


def test_a_bundle_of_a_read_only_folder_tells_the_story_of_the_page(tabs, leaked, tmp_path):
    leaked.models["tagger"].leak = 0
    leaked.silences = (Silence("embed", NOW + 9 * DAY, NOW, "long expired by now"),)
    leaked.kill().start().run(2 * DAY).save().close()
    bundle = bundled(tmp_path, read_only(tmp_path / "state"))
    done, url = as_page(bundle)
    assert done.returncode == 1 and "No findings" not in done.stdout
    assert f"It holds {format_size(leaked.peak)}" in done.stdout and "OOM kill" in done.stdout
    parts = ".summary, .incident li, #model-table tbody tr, #silences dt"
    for tab in tabs:
        tab.page.goto(leaked.url)
        live = sorted(" ".join(text.split()) for text in tab.page.locator(parts).all_text_contents())
        tab.page.goto(url)
        assert sorted(" ".join(text.split()) for text in tab.page.locator(parts).all_text_contents()) == live
        assert tab.page.inner_text("h1.critical") == "On record: Triton died and is back"
        assert incident(tab.page, "leak").locator("svg.chart").is_visible()
        links = tab.page.locator("a[href^='#']").evaluate_all("links => links.map(link => link.hash)")
        assert links and all(tab.page.locator(f"[id='{link[1:]}']").count() == 1 for link in links)
    told = json.loads(analyze(bundle, "--json").stdout)
    assert told["incidents"] == leaked.report().to_json()["incidents"]
    assert "OOM kill" in " ".join(run(bundle, ["--limit", "64GiB"]).notes)


def test_a_bundle_with_a_report_that_cannot_be_read_is_judged_by_its_traces(leaked, tmp_path):
    leaked.save()
    with zipfile.ZipFile(bundled(tmp_path)) as whole, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in whole.namelist():
            bad.writestr(name, b"[" if name == "report.json" else whole.read(name))
    assert [one.suspect for one in run(tmp_path / "bad.zip").findings] == ["tagger"]


@pytest.mark.parametrize(("as_a_recycle", "how"), [(True, "recycled"), (False, "reloaded")])
def test_a_reload_is_told_as_one_and_never_as_a_crash(tabs, tmp_path, as_a_recycle, how):
    with closing(small_server(limit=3.6 * GIB, state_dir=tmp_path / "state").run(DAY)) as server:
        when, peak = date(server.report().time), server.trace(TAGGER).memory_bytes[-1]
        assert peak > 0.9 * server.limit
        server.models["tagger"].reload(as_a_recycle=as_a_recycle)
        (tmp_path / "t.csv").write_text(write_trace(server.run(4 * STEP).save().trace(TAGGER)))
    summary = run(tmp_path / "t.csv").findings[0].summary
    assert summary.startswith(f"t.csv leaked until it was {how} at {when[:-4]}: it held {format_size(peak)}")
    if as_a_recycle:
        done, url = as_page(bundled(tmp_path))
        assert f"recycled at {when}" in done.stdout and "crashed" not in done.stdout
        for tab in opened(tabs, url):
            assert f"recycled at {when}" in tab.page.inner_text("#model-table")


@pytest.mark.parametrize(
    ("recording", "flags", "tone", "words"),
    [
        ({}, [], "ok", "PASS: No leak."),
        (
            {"growth": lambda count: 300 * count},
            ["--max-bytes-per-request", "200"],
            "critical",
            "FAIL: host/",
        ),
        (
            {"growth": lambda count: 64 * KIB * count},
            [],
            "critical",
            "FAIL: Leak in model m (host memory): 64",
        ),
        ({"failing": 1}, [], "warning", "INCONCLUSIVE: All 1,800 requests"),
    ],
)
def test_a_soak_report_leads_with_its_outcome(tabs, tmp_path, recording, flags, tone, words):
    soak_of(recorded(**recording), *flags, "--html", tmp_path / "soak.html")
    for tab in opened(tabs, (tmp_path / "soak.html").as_uri()):
        assert tab.page.inner_text(f"h1.{tone}").startswith(words) and tab.page.title().startswith(words)
        assert "No leak found" not in tab.page.inner_text("main")


def stamp(minute):
    return f"{datetime.fromtimestamp(NOW + 60 * minute, UTC):%Y-%m-%d %H:%M:%S}"


def test_the_headline_of_a_log_with_several_gpus_names_the_one_that_leaks(tabs, tmp_path):
    rows = (f"{stamp(at)}, {gpu}, {4000 + 9 * at * gpu} MiB\n" for at in range(240) for gpu in (0, 1))
    (tmp_path / "smi.csv").write_text("timestamp, index, memory.used [MiB]\n" + "".join(rows))
    for tab in opened(tabs, as_page(tmp_path / "smi.csv")[1]):
        assert tab.page.inner_text("h1") == "Leak in smi.csv: GPU 1"


def ps_log(others):
    """Triton leaks for three hours, and the loop runs for three more."""
    for at in range(361):
        yield f"{stamp(at)}\n    PID   RSS COMMAND\n"
        yield f"     11 {(4651 + 10 * at) * 1024} tritonserver\n" * (at <= 180)
        yield "     12 900000 nginx\n" * others


def table_log():
    yield "time,rss_mib\n"
    yield from (f"{stamp(at)},{4651 + 10 * at if at <= 180 else ''}\n" for at in range(361))


@pytest.mark.parametrize(
    "lines", [lambda: ps_log(1), lambda: ps_log(0), table_log], ids=["ps", "alone", "table"]
)
def test_a_process_that_vanishes_before_its_log_ends_is_gone(tabs, tmp_path, lines):
    (tmp_path / "mem.log").write_text("".join(lines()))
    report = run(tmp_path / "mem.log", ["--limit", "16GiB"])
    (finding,), series = report.findings, report.series[0]
    assert (series.gone, series.seconds_to_limit, finding.seconds_to_limit) == (True, None, None)
    done, url = as_page(tmp_path / "mem.log", "--limit", "16GiB")
    assert done.returncode == 1 and re.search(r" gone +leak \(last known\)", done.stdout)
    for tab in opened(tabs, url):
        text = tab.page.inner_text("#findings")
        assert f"leaked until it ended at {stamp(180)[:-3]}: it held 6.3 GiB" in text
        assert "It is gone: the log goes on for 3 h without it." in text
        assert "holds" not in text and not COUNTDOWN.search(text)
        assert "Gone before the log ends" in card(tab.page, series.name).inner_text()
        assert tab.page.locator("path.forecast").count() == 0


def test_what_the_first_release_stored_opens_whole(tabs, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/state-release-0.1", tmp_path / "state")
    for bundle in (bundled(tmp_path), Path(shutil.copy(FIRST_RELEASE, tmp_path))):
        with zipfile.ZipFile(bundle) as archive:
            saved = json.loads(archive.read("report.json"))
        summaries = {one["summary"].replace("`", "") for one in (*saved["findings"], *saved["incidents"])}
        for tab in opened(tabs, as_page(bundle)[1]):
            assert set(tab.page.locator(".summary").all_text_contents()) == summaries != set()
