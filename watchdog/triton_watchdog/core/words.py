"""Small pieces of English, and names."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

MAX_NAMED = 5
MAX_EXCERPT = 60


def quoted(name: str) -> str:
    return f"`{name}`"


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """`a`, `b` and `c`; a long list is cut short."""
    items = [quoted(name) for name in names]
    if len(items) > MAX_NAMED:
        items[MAX_NAMED - 1 :] = [f"{len(items) - MAX_NAMED + 1} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def all_match(models: Iterable[str], globs: Sequence[str]) -> bool:
    """With several candidates, any one that does not match may be the cause."""
    return all(any(model == glob or fnmatchcase(model, glob) for glob in globs) for model in models)


def excerpt(text: str) -> str:
    """Of a file's contents, for a message that stays short whatever the file holds."""
    return repr(text if len(text) <= MAX_EXCERPT else text[: MAX_EXCERPT - 3] + "...")


def first_few(items: Iterable[str], most: int = 8) -> str:
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest
