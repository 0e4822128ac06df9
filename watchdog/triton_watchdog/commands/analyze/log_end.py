"""A shell loop goes on printing `date` after its last process has ended, which no series shows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from triton_watchdog.commands.analyze.analysis import end_of
from triton_watchdog.config.analyze import Hints
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.samples import Floats
from triton_watchdog.readers.files import Log
from triton_watchdog.readers.loop import date_line, seconds_of
from triton_watchdog.readers.source import each_line

TAIL_CHARACTERS = 2**14


def with_end_of_loop(log: Log, text: str, hints: Hints) -> Log:
    last_sample, tail = end_of(log.traces), _dates(text[-TAIL_CHARACTERS:].partition("\n")[2], hints)
    if not len(tail) or last_sample in tail[-2:]:  # which spares a second pass over most logs
        return log
    dates = _dates(text, hints)
    if last_sample not in dates:  # the samples are on another clock
        return log
    return replace(log, traces=[replace(trace, log_end=float(dates[-1])) for trace in log.traces])


def _dates(text: str, hints: Hints) -> Floats:
    if stamps := [stamp for line in each_line(text) if (stamp := date_line(line.strip()))]:
        with suppress(UserError):
            seconds = seconds_of(stamps, hints)
            return seconds[np.isfinite(seconds)]
    return np.empty(0)
