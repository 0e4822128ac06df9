"""A run's summary in GitHub's Markdown, for a pull request. Users' text never becomes markup or a mention."""

import re
from collections.abc import Iterable, Sequence

from triton_watchdog.commands.display import size_text
from triton_watchdog.commands.soak.baseline import Change
from triton_watchdog.commands.soak.measures import triton_series
from triton_watchdog.commands.soak.result import Result
from triton_watchdog.core.report import Report
from triton_watchdog.core.units import format_size
from triton_watchdog.core.verdicts import WORST_FIRST, SeriesReport
from triton_watchdog.core.words import one_line

MAX_ROWS, MAX_FINDINGS = 40, 10  # GitHub refuses a comment of over 65,536 characters


def summary(result: Result, report: Report) -> str:
    findings = [one for one in report.findings if one.kind == "leak" or one.severity != "info"]
    names = triton_series(one.name for one in report.series)
    series = sorted((one for one in report.series if one.name in names), key=_worst_first)
    blocks = [
        f"### Memory soak: {result.outcome.upper()}",
        _prose(result.reason),
        "\n".join(
            f"- {_prose(one.summary)} **What to do:** {_prose(one.remedy)}" for one in findings[:MAX_FINDINGS]
        ),
        # What a library's authors need for a report.
        *(
            _prose(" ".join(one.evidence))
            for one in findings[:MAX_FINDINGS]
            if one.allocated_by or one.package
        ),
        _table(("Series", "Verdict", "Memory", "Per request"), [_series_row(one) for one in series]),
        _table(("Series", "Baseline", "Now", "Change"), [_change_row(one) for one in result.baseline or ()]),
        " ".join(map(_prose, report.notes)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _worst_first(series: SeriesReport) -> tuple[int, float]:
    return WORST_FIRST.index(series.verdict), -(series.memory_bytes or 0)


def _series_row(series: SeriesReport) -> Sequence[str]:
    verdict = "**leak**" if series.verdict == "leak" else series.verdict
    return _code(series.name), verdict, size_text(series.memory_bytes), size_text(series.bytes_per_request)


def _change_row(change: Change) -> Sequence[str]:
    if change.increase is None:
        amount = "new" if change.baseline_bytes is None else "gone"
    else:
        amount = f"{'+' * (change.increase > 0)}{format_size(change.increase)}"
    amount = f"**{amount}**" if change.too_large else amount
    return _code(change.series), size_text(change.baseline_bytes), size_text(change.memory_bytes), amount


def _table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows[:MAX_ROWS]] if rows else []
    table = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    return table + (f"\n\nAnd {len(rows) - MAX_ROWS} more." if len(rows) > MAX_ROWS else "")


def _code(text: str) -> str:
    return "`" + one_line(text).replace("`", "'") + "`"


def _prose(text: str) -> str:
    """Keeps the product's `code` spans, and escapes everything between them."""
    parts = re.split(r"(?<!`)(`[^`]+`)(?!`)", one_line(text))
    parts[::2] = (
        re.sub(r"([\\`*_\[\]<>&#~|$])", r"\\\1", part).replace("@", "@&#8203;") for part in parts[::2]
    )
    return "".join(parts)
