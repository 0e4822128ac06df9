"""What the user can say about a file that the file does not say itself."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy"]
Decimal = Literal["point", "comma"]


@dataclass(frozen=True, slots=True)
class Hints:
    columns: tuple[str, ...] = ()
    unit: float | None = None  # in bytes
    limit: float | None = None
    time_column: str | None = None
    date_order: DateOrder | None = None
    decimal: Decimal | None = None
    step: float | None = None
