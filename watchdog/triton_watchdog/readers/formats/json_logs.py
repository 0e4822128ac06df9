"""Logs in JSON: an object for each sample, or saved replies of Prometheus's `query_range`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import ValidationError

from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.words import counted, excerpt
from triton_watchdog.readers.formats.format import Format
from triton_watchdog.readers.headings import meaning
from triton_watchdog.readers.loop import Line, loop_lines
from triton_watchdog.readers.prometheus.replies import Series
from triton_watchdog.readers.signals import Signal, check_series_count, every_step
from triton_watchdog.readers.table.columns import table_of
from triton_watchdog.readers.table.reader import table_signals

MAX_DEPTH = 5
_LIST = re.compile(r"\s*\[\s*\{")
_PROMETHEUS = re.compile(r'"metric" *: *\{|"resultType"|"status" *: *"error"')
_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{])')
_SPACE = re.compile(r"\s*")
_ENVELOPE = ("data", "result", "results")


def _has_records(start: str) -> bool:
    if _LIST.match(start):
        return not _PROMETHEUS.search(start)
    lines = list(loop_lines(start[: 2**15]))
    records = sum(bool(_record(line)) for line in lines)
    return records >= max(2, len(lines) / 10) and not _PROMETHEUS.search(lines[0].text)


def _read_records(text: str, hints: Hints, notes: list[str], ends: list[int]) -> list[Signal]:
    """One object a line, or a list of objects. Their keys are read as the columns of a table."""
    records = _listed(text) if _LIST.match(text) else _line_by_line(text, notes)
    if not records:
        raise UserError("none of its objects has a value")
    ends += [1, len(text)] if _LIST.match(text) else [min(records), max(records)]
    # A log also holds records of other events.
    wanted = {name.casefold() for name in hints.column}
    keys = {key for record in records.values() for key in record}
    asked_for = {key for key in keys if key.casefold() in wanted}
    memory = asked_for or {key for key in keys if meaning(key).role == "memory"}
    records = {number: record for number, record in records.items() if record.keys() & memory} or records
    return list(table_signals(table_of(records), hints, notes))


def _listed(text: str) -> dict[int, dict[str, str]]:
    items = (item for one in _documents(text) for item in (one if isinstance(one, list) else [one]))
    return {number: record for number, item in enumerate(items, 1) if (record := dict(_flattened(item, ())))}


def _line_by_line(text: str, notes: list[str]) -> dict[int, dict[str, str]]:
    records = {line.number: _record(line) for line in loop_lines(text) if "{" in line.text}
    if broken := [number for number, record in records.items() if not record]:
        notes.append(f"skipped {counted(len(broken), 'line')} of invalid JSON, from line {broken[0]}")
    return {number: record for number, record in records.items() if record}


def _record(line: Line) -> dict[str, str]:
    """With the time that a loop or a logger put before it, for records that have none."""
    try:
        record = json.loads(line.text[line.text.index("{") :].removesuffix(","))
    except (ValueError, RecursionError):
        return {}
    around = {"timestamp": line.leading or line.alone, "container name": line.writer}
    return dict(_flattened(record, ())) | {key: text for key, text in around.items() if text}


def _flattened(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if not isinstance(node, dict | list):
        yield ".".join(path), "" if node is None else str(node)
    elif len(path) < MAX_DEPTH:
        for key, item in node.items() if isinstance(node, dict) else enumerate(node[:16]):
            yield from _flattened(item, (*path, str(key)))


def _read_replies(text: str, hints: Hints, notes: list[str], ends: list[int]) -> list[Signal]:
    """With any envelope or none. Replies may follow each other, and a series may go on in the next one."""
    ends += [1, len(text)]
    pieces: dict[tuple[tuple[str, str], ...], list[tuple[Floats, Floats]]] = {}
    try:
        for document in _documents(text):
            for series in _results(document, (), notes):
                pieces.setdefault(tuple(sorted(series.metric.items())), []).append(series.points())
    except ValidationError:
        raise UserError('"values" must hold pairs of a Unix time and a number') from None
    except RecursionError:
        raise UserError("its JSON is nested too deeply") from None
    if not pieces:
        raise UserError(
            'it holds no Prometheus range results (objects with "metric" and "values"). '
            "Other JSON needs one sample a line, as `jq -c` writes it, or a list of samples"
        )
    check_series_count(len(pieces))
    signals = []
    for pairs, parts in pieces.items():
        labels = dict(pairs)
        time, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        signals.append(Signal(labels.pop("__name__", "value"), every_step(time, hints.step), values, labels))
    return signals


def _documents(text: str) -> Iterator[Any]:
    decoder, place = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            document, place = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise UserError(f"it is not valid JSON: {reason}") from None
        yield document


def _results(node: Any, path: tuple[str, ...], notes: list[str]) -> Iterator[Series]:
    if isinstance(node, list):
        for item in node:
            yield from _results(item, path, notes)
    elif isinstance(node, dict) and isinstance(metric := node.get("metric"), dict):
        if "value" in node and "values" not in node:
            raise UserError("this is the reply to an instant query; save one from /api/v1/query_range")
        group = {"group": "/".join(path)} if path else {}
        yield Series(metric=metric | group, values=node.get("values", []))
    elif isinstance(node, dict):
        if node.get("status") == "error":
            raise UserError(f"this is an error reply from Prometheus: {excerpt(str(node.get('error')))}")
        if isinstance(node.get("warnings"), list):
            notes.extend(f"Prometheus warned: {excerpt(str(warning))}" for warning in node["warnings"][:5])
        for key, item in node.items():
            yield from _results(item, path if key in _ENVELOPE else (*path, key), notes)


json_lines = Format("JSON lines", _has_records, _read_records)
prometheus_replies = Format("a reply of Prometheus", _START.match, _read_replies)
