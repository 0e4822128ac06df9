"""Tells apart the series whose rows a long table interleaves: GPUs, processes, pods."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from triton_watchdog.core.samples import Floats, Indices, Mask
from triton_watchdog.readers.headings import word_set, words
from triton_watchdog.readers.signals import check_series_count
from triton_watchdog.readers.table.columns import Column

_IDENTITIES = word_set(
    "pod container namespace host hostname node instance server process command comm cmd service app "
    "series metric field measurement variable uuid serial bus"
)
_NUMBERED = word_set("gpu device card index idx rank worker replica minor")
_OF_A_NAME = word_set("name id no number pci kubernetes k8s")
POSITION = "position"
MAX_GPUS = 16


@dataclass(frozen=True, slots=True)
class Group:
    rows: Indices  # in the order of the file
    labels: dict[str, str] = field(default_factory=dict)
    process_start: Floats | None = None


def is_pid(column: Column) -> bool:
    found = set(words(column.heading))
    return "pid" in found or found == {"process", "id"}


def may_identify(column: Column) -> bool:
    """Whether the column holds names rather than measurements."""
    if not column.is_numeric:
        return bool(column.sample)
    found = set(words(column.heading)) - _OF_A_NAME
    is_named_so = bool(column.heading) and found <= _NUMBERED | _IDENTITIES
    return is_pid(column) or (is_named_so and column.mostly(lambda cell: cell.removesuffix(".0").isdigit()))


def cycles(codes: Indices) -> bool:
    """Whether the same few values come round in turn, as the GPUs of a host do."""
    pairs, counts = np.unique(codes[:-1] * (codes.max(initial=0) + 1) + codes[1:], return_counts=True)
    distinct = len(np.unique(codes))
    usual = np.sort(counts)[-distinct:].sum()
    in_turn = len(pairs) > 0 and usual >= 0.9 * counts.sum() and np.mean(codes[1:] != codes[:-1]) > 0.9
    return bool(in_turn and 1 < distinct <= len(codes) / 2)


def group_rows(names: Sequence[Column], time: Floats, measures: Sequence[Floats]) -> list[Group]:
    """`names` may identify a series. `measures` are the likely memory columns, smooth within a series."""
    pid = next(filter(is_pid, names), None)
    key = np.zeros(len(time), dtype=np.intp)
    keys = []
    for column in sorted(names, key=lambda column: not _always_identifies(column)):
        codes = _spelling_free(column)
        finer = np.unique(key * len(column.cells) + codes, return_inverse=True)[1]
        if column is pid or (2 * finer.max() > len(time) and finer.max() > key.max()):
            continue
        if _always_identifies(column) or not codes.any() or _separates(key, finer, time, measures):
            key = finer
            keys.append(column)
        elif finer.max() == key.max():
            keys.append(column)
    check_series_count(int(key.max()) + 1)
    groups = [Group(rows, {_label(one): one.cell(int(rows[0])) for one in keys}) for rows in _split(key)]
    if pid:
        groups = [part for group in groups for part in _by_process(group, pid, time)]
    check_series_count(len(groups))
    return [part for group in groups for part in _by_position(group, time, measures)]


def untimed_parts(group: Group, measures: Sequence[Floats]) -> list[Group]:
    """Without times or names, several GPUs show only as values that come round every few rows."""
    for size in range(2, min(MAX_GPUS, len(group.rows) // 4) + 1):
        for values in measures:
            own = values[group.rows]
            if sum(_roughness(own[place::size]) for place in range(size)) / size < _roughness(own) / 10:
                return [Group(group.rows[n::size], {**group.labels, POSITION: str(n)}) for n in range(size)]
    return [group]


def _label(column: Column) -> str:
    return "_".join(word for word in words(column.heading) if word != "idx") or str(column.place)


def _always_identifies(column: Column) -> bool:
    found = set(words(column.heading))
    if column.is_numeric:
        return bool(found & {"id", "index", "idx"} and found & _NUMBERED) and found <= _NUMBERED | _OF_A_NAME
    return bool(found & _IDENTITIES) and found <= _IDENTITIES | _NUMBERED | _OF_A_NAME


def _spelling_free(column: Column) -> Indices:
    folded = [unicodedata.normalize("NFKC", cell).casefold().removesuffix(".0") for cell in column.cells]
    return np.unique(np.array(folded, dtype=object), return_inverse=True)[1][column.codes]


def _separates(key: Indices, finer: Indices, time: Floats, measures: Sequence[Floats]) -> bool:
    """A name changes from row to row while time stands still; a state, such as `idle`, does not."""
    if finer.max() == key.max():
        return False
    order, before, after = np.argsort(time, kind="stable"), np.lexsort((time, key)), np.lexsort((time, finer))
    same_series = np.diff(key[before]) == 0
    changes = (np.diff(finer[before]) != 0)[same_series]
    same_time = (np.diff(time[before]) == 0)[same_series]
    if same_time.mean() > 0.2 and changes[same_time].mean() > 0.9:
        return True
    within = np.diff(finer[after]) == 0
    smoothed = (_roughness(one[after], within) < _roughness(one[before], same_series) / 4 for one in measures)
    return changes.mean() > 0.2 and (cycles(finer[order]) or any(smoothed))


def _roughness(values: Floats, counted: Mask | None = None) -> float:
    steps = np.abs(np.diff(values))
    steps = steps[np.isfinite(steps) if counted is None else np.isfinite(steps) & counted]
    return float(steps.mean()) if len(steps) else np.nan


def _split(key: Indices) -> list[Indices]:
    """The rows of each value, in order of first appearance."""
    order = np.argsort(key, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(key[order])) + 1), key=lambda rows: int(rows[0]))


def _by_process(group: Group, pid: Column, time: Floats) -> Iterator[Group]:
    """Processes of one name that follow each other are one series that restarts."""
    lives = [group.rows[part] for part in _split(_spelling_free(pid.take(group.rows)))]
    spans = np.array(sorted((time[rows].min(), time[rows].max()) for rows in lives))
    if (spans[1:, 0] <= spans[:-1, 1]).any():
        for rows in lives:
            start = np.full(len(rows), time[rows].min())
            yield Group(rows, {**group.labels, "pid": pid.cell(int(rows[0]))}, start)
        return
    start = np.empty(len(group.rows))
    for rows in lives:
        start[np.searchsorted(group.rows, rows)] = time[rows].min()
    yield replace(group, process_start=start)


def _by_position(group: Group, time: Floats, measures: Sequence[Floats]) -> list[Group]:
    """nvidia-smi writes a row for each GPU even when it was asked for no column that names one."""
    rows = group.rows[np.argsort(time[group.rows], kind="stable")]
    steps = np.diff(time[rows])
    if len(rows) < 4:
        return [group]
    starts = np.flatnonzero(np.concatenate(([True], steps > np.quantile(steps, 0.97, method="higher") / 4)))
    sizes = np.diff(starts, append=len(rows))
    if len(starts) < 2 or np.median(sizes) < 2:
        return [group]
    position = np.arange(len(rows)) - np.repeat(starts, sizes)
    within = position[1:] > 0
    differ = (_roughness(one[rows], within) > 3 * _roughness(one[rows[starts]]) for one in measures)
    size = int(np.median(sizes))
    if not any(differ) or np.mean(sizes == size) < 0.7 or size > 4 * MAX_GPUS:
        return [group]
    place = np.where(np.repeat(sizes == size, sizes), position, -1)
    return [Group(np.sort(rows[place == n]), {**group.labels, POSITION: str(n)}) for n in range(size)]
