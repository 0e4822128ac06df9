"""The page's answer to "is anything wrong?". Seeing nothing is not good news."""

from collections import Counter
from dataclasses import dataclass

from triton_watchdog.core.findings import SEVERITY_RANK
from triton_watchdog.core.report import DaemonReport, Report, SavedReport
from triton_watchdog.core.words import counted, sentences
from triton_watchdog.explain.titles import title_of
from triton_watchdog.web import wording
from triton_watchdog.web.view import silent_triton


@dataclass(frozen=True, slots=True)
class Headline:
    text: str
    tone: str
    detail: str = ""
    outdates_page: bool = False  # nothing below it is current, so it stays in sight


def headline(report: Report, stalled: str | None = None) -> Headline:
    if stalled:
        return Headline(
            "The watchdog has stalled", "critical", f"What follows is out of date: {stalled}.", True
        )
    if isinstance(report, DaemonReport) and report.triton_down_since:
        detail = f"It has been down {wording.down_since(report)}. What follows is the last known state."
        return Headline("Triton is down", "critical", detail, True)
    problems = [finding for finding in report.findings if finding.severity != "info"]
    silent = silent_triton(report) if isinstance(report, DaemonReport) else None
    severities = Counter(finding.severity for finding in problems)
    nouns = {"critical problem": severities["critical"], "warning": severities["warning"]}
    counts = " and ".join(counted(number, noun) for noun, number in nouns.items() if number)
    several = f"{counts}, the worst first." if len(problems) > 1 else None
    if silent and not severities["critical"]:
        return Headline(silent, "warning", sentences(wording.WHILE_SILENT, several))
    if problems:
        worst, detail = problems[0], sentences(several, silent and f"{silent}. {wording.WHILE_SILENT}")
        return Headline(title_of(worst) + ", last known" * worst.last_known, worst.severity, detail)
    if isinstance(report, SavedReport) and report.leaks_and_deaths:
        past = max(report.leaks_and_deaths, key=lambda one: SEVERITY_RANK[one.severity])
        detail = f"That was {wording.when(past)}. Nothing needed a person when the record ended."
        return Headline(f"On record: {title_of(past)}", past.severity, detail)
    verdicts = {series.verdict for series in report.series if not report.is_gone(series)}
    if "leak" in verdicts or any(finding.kind == "leak" for finding in report.findings):
        return Headline("A leak, but not an urgent one", "info")
    if not verdicts:
        return Headline("No memory readings", "info")
    if "growing" in verdicts:
        return Headline("Memory is growing; not shown to be a leak", "info")
    if verdicts == {"warming_up"}:
        return Headline("Too early to judge", "info")
    return Headline("No leak found", "ok")
