"""Logging: readable on a terminal, JSON elsewhere."""

import importlib
import logging
import sys

# structlog imports rich if it can, for tracebacks that are not used here. That would cost the daemon 4 MiB.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    importlib.import_module("structlog")
    del sys.modules["rich"]

import structlog
from structlog.typing import EventDict, Processor

from triton_watchdog.core.redaction import redact


def _redacted(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: redact(value) if isinstance(value, str) else value for key, value in event.items()}


def configure(level: str) -> None:
    stamps: list[Processor] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    render: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        render = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    handler = logging.StreamHandler(sys.stderr)  # it survives a closed or full stream
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,  # as text, without local variables
                _redacted,
                render,
            ],
        )
    )
    # Libraries stay at ERROR whatever the level: below it, urllib3 logs URLs.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.raiseExceptions = False
    logging.captureWarnings(True)
    ours = logging.getLogger("triton_watchdog")
    ours.setLevel(level.upper())
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: ours,
    )
