import re
from dataclasses import replace

import pytest

from tests.support.browser import Tab
from tests.support.monitoring_reports import NOW, FixedView, eventful_report, full_report, serving, traces_of
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.report import ModelStatus, Report, SourceStatus
from triton_watchdog.core.units import MIB
from triton_watchdog.readers.trace_csv import write_trace
from triton_watchdog.web.page import render_file, render_live
from triton_watchdog.web.query import PageQuery

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("browser")]

HTML_NAME = (
    """"'></svg></title><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;{{7*7}}#?"""
)


def view_of(report):
    return FixedView(report, traces_of(report))


def crowded(count):
    """One leak, listed after this many healthy models."""
    report = full_report()
    healthy, leaking = report.series
    models = (replace(healthy, name=f"host/model/m{number}") for number in range(count))
    statuses = (*(ModelStatus(f"m{number}", "READY") for number in range(count)), *report.models)
    return replace(report, series=(*models, leaking), models=statuses)


def downloaded(page, card):
    with page.expect_download() as download:
        card.get_by_text("Download CSV").click()
    return download.value.path().read_text()


def test_findings_come_first_and_then_the_leaking_series(tabs):
    tab = tabs[0]
    with serving(view_of(eventful_report())) as url:
        tab.page.goto(url)
        text = tab.page.inner_text("main")
        chart = tab.page.locator(".series").first
        for part in ("path.memory", "path.trend", "path.forecast", "line.limit", "rect.idle"):
            assert chart.locator(part).count() == 1
        assert {request.startswith(url) for request in tab.requests} == {True}
    in_order = ["Leak in tritonserver (host memory)\n", "per request to stream", "Reload stream", "self.seen"]
    in_order += ["wakes in about 2.5 s", "needs 9 GiB", "host/tritonserver", "host/model/stream", "OOM kill"]
    in_order += ["595 of 1,024", "fixing stream", "freed 3 MiB", "Install the driver", "HTTP 500"]
    assert sorted(in_order, key=text.index) == in_order


@pytest.mark.parametrize("live", [True, False], ids=["live", "file"])
def test_a_name_full_of_html_stays_text(browser, tmp_path, live):
    report = replace(eventful_report(HTML_NAME), server=HTML_NAME, notes=(HTML_NAME,), restart_due=HTML_NAME)
    view = view_of(report)
    file = tmp_path / "report.html"
    file.write_text(render_file(report, list(view.traces.values())))
    tab = Tab(browser, bypass_csp=True)  # escaping must hold without the policy's help
    with serving(view) as url:
        tab.page.goto(url if live else file.as_uri())
        assert tab.page.evaluate("window.ran") is None
        assert tab.page.locator("img, main script").count() == 0
        assert tab.page.title().endswith(HTML_NAME)
        assert f"per request to {HTML_NAME}." in tab.page.inner_text(".finding .summary")
        card = tab.page.locator(".series").last
        assert card.locator("h3").inner_text() == f"host/model/{HTML_NAME}"
        assert downloaded(tab.page, card) == write_trace(view.traces[f"host/model/{HTML_NAME}"])
        if live:
            tab.page.fill("#filter", HTML_NAME)
            tab.page.wait_for_function("() => document.querySelectorAll('#model-table tbody th').length == 1")
            tab.page.click("#model-table tbody a")
            assert tab.page.inner_text("#contents b") == HTML_NAME
            assert tab.page.evaluate("window.ran") is None


def test_it_updates_itself_and_says_when_it_cannot(browser):
    view = view_of(crowded(35))
    page = Tab(browser).page
    with serving(view) as url:
        page.goto(url)
        page.evaluate("delete document.hidden")
        view.current = replace(view.current, findings=())
        page.wait_for_selector("h1:has-text('not an urgent one')")
    page.wait_for_selector("#offline:has-text('does not answer')")
    assert page.is_visible("h3:has-text('host/tritonserver')")
    page.close()


def test_on_a_phone_the_advice_is_on_the_first_screen_and_nothing_overflows(tabs):
    _, tab = tabs
    with serving(view_of(full_report("a_long_name_" * 4))) as url:
        tab.page.goto(url)
    assert tab.on_screen(tab.page.locator(".remedy"))


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_text_has_enough_contrast(tabs, scheme, is_dark):
    def luminance(selector, key):
        colour = page.eval_on_selector(selector, f"element => getComputedStyle(element).{key}")
        red, green, blue = (((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour))
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    page = tabs[0].page
    page.emulate_media(color_scheme=scheme)
    with serving(view_of(full_report())) as url:
        page.goto(url)
    ground = luminance(".finding", "backgroundColor")
    assert (ground < 0.5) == is_dark
    for selector in (".summary", "h1", ".finding .muted", ".finding a", ".badge.stable"):
        ratio = luminance(selector, "color") / ground
        assert max(ratio, 1 / ratio) >= 4.5, selector  # WCAG AA


def test_every_one_of_many_models_has_a_chart_within_two_clicks(tabs):
    page = tabs[0].page
    with serving(view_of(crowded(124))) as url:
        page.goto(url)
        assert page.locator(".series h3").first.inner_text() == "host/tritonserver"
        assert page.locator("svg.chart").count() == 1
        page.click("text=All 125 models")
        page.click("text=m99")
        page.wait_for_selector(".wide:has-text('host/model/m99') svg.chart")
        assert page.locator(".series h3").all_inner_texts() == ["host/model/m99"]


def test_a_fleets_file_stands_alone_and_is_small_enough_to_attach(tabs, tmp_path):
    daemon = crowded(199)
    file = tmp_path / "fleet.html"
    traces = traces_of(replace(daemon, models=full_report().models), rows=10_000)
    file.write_text(render_file(Report(None, daemon.series, daemon.findings), list(traces.values())))
    tab = tabs[0]
    tab.page.goto(file.as_uri())
    assert file.stat().st_size < 10 * MIB
    assert tab.page.locator("svg.chart").count() == 200
    assert (tab.requests, tab.problems) == ([file.as_uri()], [])
    assert downloaded(tab.page, tab.page.locator(".series").first) == write_trace(traces["host/tritonserver"])


@pytest.mark.parametrize(
    ("verdict", "changes", "stalled", "headline"),
    [
        ("stable", {}, None, "No leak found"),
        ("warming_up", {}, None, "Too early to judge"),
        ("growing", {}, None, "Memory is growing; not shown to be a leak"),
        ("stable", {"series": ()}, None, "No memory readings"),
        ("stable", {"time": NOW + 600}, None, "No memory readings"),
        ("stable", {"sources": (SourceStatus("triton", "hung"),)}, None, "Triton does not answer"),
        ("stable", {}, "No sample for 3 min.", "The watchdog has stalled"),
    ],
)
def test_all_clear_is_said_only_when_it_is_known(verdict, changes, stalled, headline):
    report = full_report()
    report = replace(
        report, **{"series": (replace(report.series[0], verdict=verdict),), "findings": (), **changes}
    )
    assert f">{headline}</h1>" in render_live(FixedView(report, problem=stalled), report, PageQuery())


@pytest.mark.parametrize(
    ("summary", "shown"),
    [("to `<b>`.", "to <code>&lt;b&gt;</code>."), ("to `a`<b>`.", "to `a`&lt;b&gt;`.")],
)
def test_quoted_names_are_set_as_code_unless_that_would_change_them(summary, shown):
    report = Report(None, (), (replace(full_report().findings[0], summary=summary),))
    assert shown in render_file(report, [])


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({"title": "Leak in `a: b. c` (host memory)"}, "Leak in <code>a: b. c</code> (host memory)"),
        ({"kind": "instance_died", "models": ("a. b",)}, "A process of <code>a. b</code> died"),
        (
            {"kind": "model_stalled", "models": (), "series": ("a.csv: b",)},
            "Requests are stalled in a.csv: b",
        ),
    ],
)
def test_the_headline_comes_from_the_fields_of_the_worst_finding(changes, headline):
    finding = replace(full_report().findings[0], **{"summary": "Other: words.", "title": None, **changes})
    assert f">{headline}</h1>" in render_file(Report(None, (), (finding,)), [])


def test_a_runbook_url_is_linked_without_its_login():
    report = full_report()
    url = Settings(runbook_url="https://me:secret@wiki.example/runbook#top").runbook_url
    page = render_live(FixedView(report), report, PageQuery(), url)
    assert 'href="https://wiki.example/runbook#leak"' in page and "secret" not in page


def test_no_finding_is_lost_among_many():
    findings = tuple(replace(full_report().findings[0], id=f"{n}", summary=f"Pod {n}.") for n in range(200))
    assert re.findall(r"Pod \d+\.", render_file(Report(None, (), findings), []).split("</h1>")[1]) == [
        one.summary for one in findings
    ]


def test_a_name_that_is_not_utf8_can_be_saved():
    report = full_report("caf\udce9")
    assert b"caf\\udce9" in render_file(report, list(traces_of(report).values())).encode()
