"""The history as named blobs: one for each row, so that a save writes only what changed."""

import json
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from triton_watchdog.history.history import History
from triton_watchdog.history.table import CLOCK, COUNT, LOW

T = TypeVar("T")

ROW = "row/"
_CELL = np.dtype([("column", "<i8"), ("statistics", "<f8", 4)])


def row_revisions(history: History) -> dict[str, int]:
    """A row is named by its start, and changes only by taking in more samples."""
    rows = history.table.rows
    starts = np.round(rows[:, LOW, CLOCK] * 1000).astype(int).tolist()
    return dict(
        zip((f"{ROW}{start}" for start in starts), rows[:, COUNT, CLOCK].astype(int).tolist(), strict=True)
    )


def encode_row(history: History, key: str) -> bytes:
    rows = history.table.rows
    row = rows[rows[:, LOW, CLOCK].searchsorted(int(key.removeprefix(ROW)) / 1000)]
    cells = np.empty(row.shape[1], _CELL)
    cells["column"], cells["statistics"] = history.column_ids, row.T
    return zlib.compress(cells.tobytes(), 1)


def restore_rows(history: History, blobs: Mapping[str, bytes]) -> None:
    """Columns that have been forgotten since a row was written are left out."""
    ids = np.array(history.column_ids)
    rows = []
    for key in sorted(
        (key for key in blobs if key.startswith(ROW)), key=lambda key: int(key.removeprefix(ROW))
    ):
        cells = np.frombuffer(zlib.decompress(blobs[key]), _CELL)
        cells = cells[np.isin(cells["column"], ids)]
        rows.append((ids.searchsorted(cells["column"]), cells["statistics"].T))
    history.table.restore(rows)


def encode(value: object) -> bytes:
    """A dataclass as JSON."""
    return json.dumps(value, default=_fields, separators=(",", ":")).encode()


def decode(kind: type[T], body: bytes) -> T:
    """Raises ValueError unless `body` holds a `kind`."""
    value: T = _adapter(kind).validate_python(json.loads(body))  # type: ignore[arg-type]
    return value


def _fields(value: Any) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
