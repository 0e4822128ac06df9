"""Keeps a bug in one part of the watchdog from stopping the rest, and reports it until that part works again."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from triton_watchdog.core.findings import Finding

MAX_ERROR = 200
_REMEDY = (
    "Report the bug, with the traceback from the watchdog's log and `triton-watchdog bundle report.zip`."
)

log = structlog.get_logger()


class Faults(dict[str, Finding]):
    """By the part that fails, which reads as the subject of a sentence, such as "the memory check"."""

    @contextmanager
    def caught(self, part: str, effect: str = "The rest still works.") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if part not in self:
                log.exception("unexpected error", part=part)
                identity = f"watchdog_error:{part.replace(' ', '_')}"
                summary = f"The watchdog has a fault: {part} fails. {effect}"
                cause = f"{type(error).__name__}: {error}"[:MAX_ERROR]
                self[part] = Finding(
                    identity, "watchdog_error", "warning", summary, _REMEDY, evidence=(cause,)
                )
        else:
            self.pop(part, None)
