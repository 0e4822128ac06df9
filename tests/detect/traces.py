"""Small servers sampled once a second, to be replayed with `confirm_after` at 30 s."""

from dataclasses import replace

import numpy as np

from triton_watchdog.commands.analyze.analysis import timed
from triton_watchdog.core.samples import Reading, Sample, Trace
from triton_watchdog.core.units import GIB
from triton_watchdog.pipeline.replay import replay

CONFIRM = 30
START = 1_790_000_000.0
BASE = 0.5 * GIB


def seconds(count):
    return np.arange(count, dtype=float)


def served(count, rate, busy=1, pause=0, seed=0):
    """The running total of a model that is busy and pauses in turn."""
    active = seconds(count) % (busy + pause) < busy
    return np.random.default_rng([seed, rate]).poisson(rate * active).cumsum().astype(float)


def three_models(count, seed=0):
    return {
        "stream": served(count, 50, 9, 5, seed),
        "embed": served(count, 30, 13, 4, seed),
        "rank": served(count, 20, seed=seed),
    }


def staircase(count, times, sizes):
    """Memory that rises by `sizes`, one for all or one each, just after each of the `times`."""
    return ((seconds(count)[:, None] > np.array(times)) * sizes).sum(axis=1) * 1.0


def trace(grown, requests=None, **columns):
    return Trace(
        "host/tritonserver", START + seconds(len(grown)), BASE + grown, requests=requests or {}, **columns
    )


def replayed(grown, requests=None, **columns):
    return analyzed(trace(grown, requests, **columns), CONFIRM)


def analyzed(whole, confirm_after):
    return timed([whole], [replay(whole, confirm_after)])[0]


def verdicts(report):
    return [event.verdict for event in report.events]


def first(report, verdict):
    """Seconds from the start until this verdict."""
    return next(event.time - START for event in report.events if event.verdict == verdict)


def cut(whole, rows):
    def part(column):
        return None if column is None else column[rows]

    return replace(
        whole,
        time=whole.time[rows],
        memory_bytes=whole.memory_bytes[rows],
        limit_bytes=part(whole.limit_bytes),
        process_start=part(whole.process_start),
        pending=part(whole.pending),
        requests={model: totals[rows] for model, totals in whole.requests.items()},
        loads={model: totals[rows] for model, totals in whole.loads.items()},
    )


def samples(whole):
    """The trace as the daemon would have seen it."""
    for row, time in enumerate(whole.time.tolist()):

        def at(column, row=row):
            return None if column is None or np.isnan(column[row]) else float(column[row])

        def known(columns):
            return {model: at(totals) for model, totals in columns.items() if at(totals) is not None}

        memory = at(whole.memory_bytes)
        reading = Reading(memory, at(whole.limit_bytes), at(whole.process_start))
        readings = {} if memory is None else {whole.name: reading}
        yield Sample(time, readings, known(whole.requests), known(whole.loads), at(whole.pending))
