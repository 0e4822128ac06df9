"""What the page is asked to show. All of it is in the URL, so it outlasts a refresh and needs no script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Self, TypeVar
from urllib.parse import urlencode

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import Cost
from triton_watchdog.core.units import parse_duration
from triton_watchdog.web.models import ModelRow

PER_PAGE = 24
LISTS = ("models", "charts", "incidents")

Item = TypeVar("Item")


def _largest(size: Callable[[Cost], float | None]) -> Callable[[ModelRow], float]:
    return lambda row: -sum(size(cost) or 0 for cost in row.costs.values())


_SORT_KEYS: dict[str, Callable[[ModelRow], float | str]] = {
    "verdict": lambda row: 0,  # the order that they come in
    "name": lambda row: row.name.casefold(),
    "trend": lambda row: -sum(row.growth.values()),
    "load": _largest(lambda cost: cost.after_load_bytes),
    "peak": _largest(lambda cost: cost.peak_bytes),
    "retained": _largest(lambda cost: cost.retained_bytes),
}


def parse_length(text: str) -> float | None:
    try:
        return (parse_duration(text[:100]) or None) if text else None
    except ValueError as error:
        raise UserError(f"last: {error}") from None


@dataclass(frozen=True, slots=True)
class PageQuery:
    series: str = ""
    model: str = ""
    show: str = ""  # one of LISTS, in full
    page: str = ""
    last: str = ""
    sort: str = ""  # a leading `-` reverses it
    filter: str = ""

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> Self:
        query = cls(**{one.name: parameters.get(one.name, "") for one in fields(cls)})
        parse_length(query.last)
        if query.show not in ("", *LISTS):
            raise UserError(f"show: choose one of {', '.join(LISTS)}")
        if query.sort.removeprefix("-") not in ("", *_SORT_KEYS):
            raise UserError(f"sort: choose one of {', '.join(_SORT_KEYS)}")
        if query.page and not (query.page.isdecimal() and len(query.page) < 9 and int(query.page)):
            raise UserError("page: give a number, from 1")
        return query

    @property
    def is_overview(self) -> bool:
        return not (self.series or self.model or self.show)

    @property
    def page_number(self) -> int:
        return int(self.page or 1)

    @property
    def parameters(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def changed(self, **changes: str) -> str:
        """A link to the same view."""
        return "?" + urlencode(replace(self, **changes).parameters, safe="/", errors="surrogateescape")

    def to(self, **view: str) -> str:
        """A link to another view, or to the overview. The reader's choices go along."""
        return self.changed(**{"series": "", "model": "", "show": "", "page": "", **view})

    def paged(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[(self.page_number - 1) * PER_PAGE : self.page_number * PER_PAGE]

    def arranged(self, rows: Sequence[ModelRow]) -> list[ModelRow]:
        """A row stays if each word of the filter is in its name, backend, state or verdict."""
        words = self.filter.casefold().split()

        def matches(row: ModelRow) -> bool:
            verdict = row.verdict_words if row.shows_verdict else ""
            text = " ".join(
                (row.name, row.status.backend or "", row.state, verdict, *row.problems)
            ).casefold()
            return all(word in text for word in words)

        ordered = sorted(filter(matches, rows), key=_SORT_KEYS[self.sort.removeprefix("-") or "verdict"])
        return ordered[::-1] if self.sort.startswith("-") else ordered
