"""What the person on call does, in a real browser at desktop and phone width, over days of history."""

import os
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.commands.test_status import shown as status_of
from tests.support.analyze import analyze
from tests.support.browser import PHONE, Tab
from tests.support.daemon import command
from tests.support.monitoring_reports import NOW, FixedView, full_report, serving
from tests.web.simulated import CONFIRM_AFTER, GPU, STEP, Model, SimulatedServer, busy_server, small_server
from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.alerts.silences import Silences
from triton_watchdog.alerts.sinks import slack
from triton_watchdog.commands.analyze.files import analyze_files
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.dates import date
from triton_watchdog.core.report import ModelStatus, Silence
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, GIB, HOUR, KIB, MIB
from triton_watchdog.pipeline.tracker import SERIES_EXPIRES
from triton_watchdog.readers.trace_csv import write_trace

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("browser")]

COUNTDOWN = re.compile(r"reaches the .* in about")
BY_SHARE = ["tagger", "embed", "detect", "caption", "bert", "asr"]


@pytest.fixture(scope="module")
def busy():
    """Two days of it, which no test changes."""
    with closing(busy_server().run(2 * DAY)) as server, serving(server) as server.url:
        yield server


@pytest.fixture
def small():
    with closing(small_server().run(DAY)) as server, serving(server) as server.url:
        yield server


def opened(tabs, url):
    for tab in tabs:
        tab.page.goto(url)
    return tabs


def model_names(page):
    return page.locator("#model-table tbody th a").all_inner_texts()


def row(page, model):
    return page.locator("tr", has=page.get_by_role("link", name=model, exact=True))


def card(page, series):
    return page.locator(".series", has=page.locator(f"h3[title='{series}']"))


def test_after_a_kill_it_says_so_first_and_keeps_the_charts(tabs, small):
    for tab in opened(tabs, small.url):
        assert COUNTDOWN.search(tab.page.locator(".finding").first.inner_text())
        tab.page.locator("#memory").scroll_into_view_if_needed()
    small.kill()
    for wait in (0, (SERIES_EXPIRES + 1) * CONFIRM_AFTER):
        small.run(wait)
        for tab in tabs:
            tab.refresh()
            page = tab.page
            assert page.inner_text("h1") == "Triton is down" and tab.on_screen(page.locator("h1"))
            death, leak = page.locator(".finding").all()[:2]
            assert "OOM kill" in death.inner_text() and death.locator(".remedy").is_visible()
            assert "LAST KNOWN" in leak.inner_text() and "last known" in row(page, "tagger").inner_text()
            assert not COUNTDOWN.search(page.text_content("#findings"))
            assert page.locator("path.forecast").count() == 0
            for series in ("host/model/tagger", "host/model/embed", f"gpu/{GPU}/model/vision"):
                assert "LAST KNOWN" in card(page, series).inner_text()
                assert card(page, series).locator("path.memory").count() == 1


def test_it_updates_by_itself_while_a_word_is_selected_and_the_word_stays_selected(tabs, small):
    for tab in opened(tabs, small.url):
        tab.page.locator(".finding .summary code").first.dblclick()
        tab.page.evaluate("delete document.hidden")
    small.kill()
    for tab in tabs:
        tab.page.wait_for_selector("h1:has-text('Triton is down')")
        assert tab.page.evaluate("getSelection().toString()") == "tagger"
        tab.page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")


def test_six_leaks_under_one_limit_come_by_share_with_one_time_left(tabs, busy):
    for tab in opened(tabs, busy.url):
        page = tab.page
        under_limit = page.locator(".finding", has_text="container limit")
        assert under_limit.locator(".summary code").all_inner_texts() == BY_SHARE
        assert len(re.findall("container limit in about", page.text_content("main"))) == 1
        assert "Together with 5 other leaks" in under_limit.first.inner_text()
        assert "tagger" in page.inner_text("h1") and tab.on_screen(under_limit.first.locator(".remedy"))
        assert model_names(page)[:7] == [*BY_SHARE, "vision"]


def test_an_unloaded_model_is_said_to_be_so(tabs):
    with closing(small_server(limit=5.5 * GIB).run(DAY)) as server, serving(server) as url:
        assert server.report().findings[0].severity == "critical"
        server.models["tagger"].is_loaded = False
        server.run(3 * STEP)
        for tab in opened(tabs, url):
            page = tab.page
            findings = page.text_content("#findings")
            assert "The model is unloaded" in findings and "last known" in page.inner_text("h1")
            assert not COUNTDOWN.search(findings) and "recycle" not in findings
            assert page.locator(".critical.finding").count() == 0
            assert "not loaded" in row(page, "tagger").inner_text()
            assert card(page, "host/model/tagger").locator("path.forecast").count() == 0


@pytest.mark.parametrize(
    ("control_mode", "remedy", "other"),
    [
        ("explicit", "triton-watchdog recycle tagger", "Restart Triton"),
        ("none", "Restart Triton", "recycle tagger"),
    ],
)
def test_near_the_limit_there_is_one_remedy_and_status_and_slack_give_the_same(
    tabs, control_mode, remedy, other
):
    server = small_server(limit=4.9 * GIB, control_mode=control_mode).run(20 * HOUR)
    with closing(server), serving(server) as url:
        for _ in range(50):
            if server.run(STEP).report().restart_due:
                break
        report = server.report()
        assert report.restart_due
        leak = report.findings[0]
        for tab in opened(tabs, url):
            assert tab.page.locator(".remedy:visible").all_inner_texts() == [leak.remedy.replace("`", "")]
            assert remedy in tab.page.inner_text("main") and other not in tab.page.inner_text("main")
    assert "".join(leak.remedy.split()) in "".join(status_of(report).split())
    assert leak.remedy in str(
        slack.render(Origin("triton-0", None), Message("firing", leak, report.time, NOW))
    )


def test_24_models_are_one_table_that_sorts_filters_and_leads_to_the_charts(tabs, busy):
    for tab in opened(tabs, busy.url):
        page = tab.page
        assert sorted(model_names(page)) == sorted(busy.models) and len(busy.models) == 24
        assert page.locator("#model-table").bounding_box()["height"] < 1.5 * page.viewport_size["height"]
        assert page.evaluate("document.body.scrollHeight") < 7 * page.viewport_size["height"]
        assert re.search(r"leak\s+\+[\d.]+ MiB/h GPU.*GPU 7.\d GiB", row(page, "vision").inner_text(), re.S)
        assert "ensemble" in row(page, "search").inner_text()

        page.click("th >> text=Peak")
        page.wait_for_selector("th[aria-sort=descending]:has-text('Peak')")
        assert model_names(page)[:2] == ["vision", "tagger"]
        page.click("th >> text=Peak")
        page.wait_for_selector("th[aria-sort=ascending]:has-text('Peak')")
        page.locator("#filter").press_sequentially("LEAK py")
        page.wait_for_function("() => document.querySelectorAll('#model-table tbody th').length == 7")
        assert model_names(page) == [*reversed(BY_SHARE), "vision"]
        assert page.evaluate("document.activeElement.value") == "LEAK py"

        row(page, "vision").get_by_role("link").click()
        page.wait_for_selector("#model-table.one")
        assert page.locator(".series:has(path.memory) h3").all_inner_texts() == [
            "gpu/GPU-5f3c9a1e…/model/vision",
            "host/model/vision",
        ]
        assert re.search(
            r"Retained.*GPU 1.\d GiB.*(measured|estimated)", page.inner_text("#model-table"), re.S
        )


def test_the_table_and_the_charts_need_no_script(browser, busy):
    page = Tab(browser, PHONE, java_script_enabled=False).page
    page.goto(f"{busy.url}/?sort=-name")
    page.fill("#filter", "onnx")
    page.press("#filter", "Enter")
    page.wait_for_url(re.compile("filter=onnx"))
    assert model_names(page) == ["yolo", "resnet"]
    assert page.inner_text("#freshness") == "Reload to update"
    page.click("#model-table >> text=yolo")
    card(page, "host/tritonserver").locator("path.memory").wait_for(state="attached")
    page.close()


def test_the_range_and_the_card_being_read_stay(tabs, small):
    def time_labels(page):
        return card(page, "host/model/embed").locator("text.x").all_text_contents()

    for tab in opened(tabs, small.url):
        page = tab.page
        assert "29 May" in time_labels(page)
        page.get_by_role("link", name="1h", exact=True).click()
        page.wait_for_selector("[aria-current]:has-text('1h')")
        card(page, "host/model/embed").get_by_text("Enlarge").click()
        page.wait_for_selector("text=← Overview")
        tab.refresh()
        assert page.inner_text("[aria-current]") == "1h"
        assert len(time_labels(page)) > 1 and all("19:20" <= one <= "20:30" for one in time_labels(page))
        page.click("text=← Overview")
        page.wait_for_selector("#models")
        assert page.inner_text("[aria-current]") == "1h"
        page.click("#contents >> text=Charts")
        card(page, "host/model/embed").evaluate("card => card.scrollIntoView({block: 'center'})")
        card(page, "host/model/embed").locator("h3").click()

    before = [card(tab.page, "host/model/embed").bounding_box()["y"] for tab in tabs]
    small.models["vision"].gpu_leak, small.models["vision"].busy_steps = 400 * MIB, 0
    small.run(DAY)
    for tab, top in zip(tabs, before, strict=True):
        tab.refresh()
        assert "vision" in tab.page.inner_text("#findings")  # a new finding and a wide chart, both above
        assert card(tab.page, "host/model/embed").bounding_box()["y"] == pytest.approx(top, abs=2)


def test_the_runbook_is_a_link_that_works_with_no_setting(tabs, busy):
    for tab in opened(tabs, busy.url):
        tab.page.locator(".finding").first.get_by_text("Runbook").click()
        tab.page.wait_for_url(f"{busy.url}/runbook#leak")
        assert tab.on_screen(tab.page.locator("h3#leak"))
        assert all(request.startswith(busy.url) for request in tab.requests)


def test_every_download_analyzes_to_the_daemons_verdict(tabs, busy, tmp_path):
    verdicts = {one.name: (one.verdict, one.suspect) for one in busy.report().series}
    assert {verdict for verdict, _ in verdicts.values()} == {"leak", "stable"}
    found = {}
    for number, tab in enumerate(
        tabs, 1
    ):  # one page of the list at each width; a short range must not matter
        tab.page.goto(f"{busy.url}/?show=charts&last=1h&page={number}")
        for link in tab.page.get_by_text("Download CSV").all():
            name = link.evaluate("link => link.closest('article').querySelector('h3').title")
            (tmp_path / "trace.csv").write_bytes(
                tab.page.request.get(link.evaluate("link => link.href")).body()
            )
            (one,) = analyze_files(
                [str(tmp_path / "trace.csv")], AnalyzeSettings(), keep_traces=False
            ).report.series
            found[name] = one.verdict, one.suspect
    assert found == verdicts


def test_a_log_that_leaks_and_then_crashes_has_both_in_its_headline(tabs, tmp_path):
    memory = np.concatenate([np.linspace(10 * GIB, 15.9 * GIB, 576), np.full(200, 10 * GIB)]).round()
    trace = Trace("", NOW + 300.0 * np.arange(len(memory)), memory, np.full(len(memory), 16 * GIB))
    (tmp_path / "gpu.csv").write_text(write_trace(trace))
    assert analyze(tmp_path / "gpu.csv", "--html", tmp_path / "out.html").returncode == 1
    for tab in opened(tabs, (tmp_path / "out.html").as_uri()):
        assert re.match("gpu.csv leaked until it crashed", tab.page.inner_text("h1.critical"))
        tab.page.locator(".finding").first.get_by_text("Runbook").click()
        assert tab.on_screen(tab.page.locator("h3#leak"))


def test_a_kill_stays_on_record_with_its_chart_and_a_silence_shows(tabs, small):
    small.kill().run(2 * STEP)
    small.silences = (Silence("embed", NOW + 9 * DAY, NOW, "a fix is in review"),)
    small.models["tagger"].leak, small.models["embed"].leak = 0, 50 * MIB
    small.start().run(2 * DAY)
    for tab in opened(tabs, small.url):
        page = tab.page
        assert "OOM" not in page.text_content("#findings")
        assert "SILENCED" in page.locator(".finding", has_text="embed").inner_text()
        assert "until 2026-06-06 20:26 UTC: a fix is in review" in page.inner_text("#silences")
        for words in ("OOM kill", "Leak in model tagger"):
            incident = page.locator(".incident", has_text=words)
            incident.get_by_text("Chart").click()
            tab.refresh()
            assert incident.locator("svg.chart").is_visible() and "2026-05-29" in incident.inner_text()


def test_a_model_whose_process_died_is_red_and_comes_before_a_critical_leak(tabs):
    with closing(small_server(limit=5.2 * GIB).run(DAY)) as server, serving(server) as url:
        server.models["embed"].is_dead = True
        death, leak = server.run(2 * STEP).report().findings[:2]
        assert (death.kind, leak.kind, leak.severity) == ("instance_died", "leak", "critical")
        assert "embed python instance died -" in status_of(server.report())
        for tab in opened(tabs, url):
            page = tab.page
            assert (page.inner_text("h1"), model_names(page)[0]) == ("A process of embed died", "embed")
            assert row(page, "embed").locator(".verdict").all_inner_texts() == ["instance died"]
            colour = "element => getComputedStyle(element).color"
            assert row(page, "embed").locator(".verdict").evaluate(colour) == page.locator("h1").evaluate(
                colour
            )


def test_leaks_of_any_driver_and_size_have_their_pace_in_one_unit(tabs):
    report = full_report()
    rates = {"requests": 2.5 * GIB, "time": 300 * MIB, "reloads": 900 * KIB}
    leaks = (
        replace(report.findings[0], id=one, driver=one, bytes_per_hour=rate) for one, rate in rates.items()
    )
    with serving(FixedView(replace(report, findings=tuple(leaks)))) as url:
        for tab in opened(tabs, url):
            assert tab.page.locator(".finding .pace").all_inner_texts() == [
                "+2.5 GiB/h",
                "+0.29 GiB/h",
                "+0.00086 GiB/h",
            ]


def follow(printed, folder):
    """As typed into a shell that has none of the daemon's settings."""
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    done = subprocess.run(
        printed, shell=True, cwd=folder, env={"PATH": path, "HOME": folder}, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_a_silence_shows_in_its_row_and_the_commands_to_end_it_work(tabs, tmp_path):
    state, odd = tmp_path / "it's state", "-a `b` $c"
    server = SimulatedServer([Model("tagger"), Model(odd), Model("embed")], state_dir=state).run(STEP).save()
    with closing(server), serving(server) as url:
        said = command("silence", "--for", "7d", "--state-dir", state, "tag*").stdout
        command("silence", "--for", "1d", "--state-dir", state, "--", odd).check_returncode()
        server.silences = Silences(state).active()
        server.run(STEP)
        for tab in opened(tabs, url):
            notes = tab.page.locator("#model-table .note").all_inner_texts()
            assert [note.strip() for note in notes] == [
                f"silenced until {date(one.until)}" for one in server.silences
            ]
    follow(tabs[0].page.locator("#silences code").first.inner_text(), tmp_path)
    follow(said.partition("To end it early: ")[2], tmp_path)
    assert Silences(state).active() == ()


def test_it_says_how_long_the_record_lasts_and_how_to_save_it(tabs, busy, tmp_path):
    for tab in opened(tabs, busy.url):
        assert tab.page.inner_text("#record") == "Incidents are kept for 30 days."
    server = small_server(state_dir=tmp_path / "state", state_is_temporary=True).run(STEP).save()
    with closing(server), serving(server) as url:
        for tab in opened(tabs, url):
            text = tab.page.inner_text("#incidents")
            assert "The record ends with this pod" in text and "30 days" not in text
    follow(tabs[0].page.locator("#record code").last.inner_text(), tmp_path)
    assert "triton-0" in analyze(tmp_path / "evidence.zip").stdout


def test_a_models_page_shows_its_state_and_verdict_at_any_width(tabs, small):
    small.models["tagger"].is_loaded = False
    small.run(2 * STEP)
    for tab in opened(tabs, f"{small.url}/?model=tagger"):
        assert re.search(r"Verdict.*leak\s+\(not loaded\)", tab.page.inner_text("#model-table"), re.S)
        assert tab.on_screen(tab.page.locator("#model-table .state .verdict"))


@pytest.mark.parametrize(
    "selector",
    [
        "#model-table a:text-is('c')",
        ".finding:has-text('Model c.') summary",
        ".finding:has-text('Model a.') a",
    ],
)
def test_a_refresh_that_reorders_the_page_keeps_the_keyboard_focus(tabs, selector):
    def report(order):
        whole = full_report()
        leaks = (
            replace(whole.findings[0], id=name, summary=f"Model {name}.", models=(name,)) for name in order
        )
        return replace(
            whole, findings=tuple(leaks), models=tuple(ModelStatus(name, "READY") for name in order)
        )

    for tab in tabs:
        with serving(view := FixedView(report("abc"))) as url:
            tab.page.goto(url)
            tab.page.locator(selector).last.focus()
            for order in ("cab", "bca", "defghijkabc"):  # the last moves it under "3 more"
                view.current = report(order)
                tab.refresh()
                assert tab.page.locator(selector).last.evaluate("one => one === document.activeElement")
