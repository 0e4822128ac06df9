"""Pieces of messages, kept short whatever a file holds."""

from collections.abc import Iterable

MAX_QUOTED = 60


def quoted(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED else text[: MAX_QUOTED - 3] + "...")


def listed(items: Iterable[str], most: int = 8) -> str:
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 or noun.endswith("s") else "s")
