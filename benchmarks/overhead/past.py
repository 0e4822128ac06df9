"""Gives a real server a made-up past, so that the daemon starts with a full history."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from triton_watchdog.accounting.account import Account, Costs
from triton_watchdog.accounting.costs import CostTracker
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import ModelStats, Observation, Process
from triton_watchdog.core.units import DAY, MIB, MINUTE
from triton_watchdog.detect.thresholds import TICKS_TO_CONFIRM
from triton_watchdog.explain.explainer import Explainer
from triton_watchdog.history.table import KEEP, ROWS_PER_DOUBLING
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.pipeline.series import Series
from triton_watchdog.pipeline.tracker import SeriesTracker
from triton_watchdog.storage.store import Store

from .meter import INTERVAL

CONFIRM_AFTER = 30 * MINUTE
TICK = CONFIRM_AFTER // TICKS_TO_CONFIRM  # the detector works once in this time
# Odd ticks look at fewer windows than the mean, and rare ones at many more. With a past of this length,
# the next tick is one with the mean number.
LENGTH = KEEP + TICK + 1
# The detector sees only the end of the past, which saves minutes and leaves the same history.
DETECTED = 3 * TICK


def fill_history(
    settings: ServerSettings, state_dir: Path, environment: Mapping[str, str], extra_series: int = 0
) -> None:
    with (
        mock.patch.dict(os.environ, environment),
        closing(Store(state_dir)) as store,
        closing(Pipeline(settings, interval=INTERVAL, confirm_after=CONFIRM_AFTER, store=store)) as pipeline,
    ):
        present = pipeline.look()
        past = _past(_with_more_processes(present, extra_series))
        with (
            mock.patch.object(Series, "update_verdict", lambda *_: None),
            mock.patch.object(SeriesTracker, "reports", lambda *_, **__: ()),
            mock.patch.object(CostTracker, "costs", lambda *_, **__: Costs()),
            mock.patch.object(Explainer, "findings", lambda *_: ()),
        ):
            for observation in past:
                pipeline.evaluate(observation)
                if observation.time >= present.time - DETECTED:
                    break
        for observation in past:
            pipeline.evaluate(observation)
        pipeline.save()


def _with_more_processes(present: Observation, count: int) -> Observation:
    assert present.host
    room = count - len(Account(Observation(0)).after(present).memory.readings) if count else 0
    extra = [Process(2**23 + number, 0, f"model/gone-{number}", 200 * MIB) for number in range(room)]
    return replace(present, host=replace(present.host, processes=(*present.host.processes, *extra)))


def _past(present: Observation) -> Iterator[Observation]:
    """At least one sample for each row of the history.

    Traffic follows the day, memory is noisy and follows the traffic, and every tenth process grows.
    """
    host, triton, gpu = present.host, present.triton, present.gpu
    assert host and triton and triton.stats
    random, requests, age = np.random.default_rng(1), np.zeros(len(triton.stats)), float(LENGTH)
    while age > 0:
        step = max(age / (2 * ROWS_PER_DOUBLING), 30)
        busy = 0.5 + 0.5 * np.sin(2 * np.pi * age / DAY)
        requests += step * busy * random.uniform(0, 2, len(requests))
        shares = {
            process.pid: 1 - 0.1 * (1 - busy) - 0.02 * random.random() - (place % 10 == 9) * 0.7 * age / KEEP
            for place, process in enumerate(host.processes)
        }
        processes = tuple(
            replace(process, memory_bytes=int((process.memory_bytes or MIB) * shares[process.pid]))
            for process in host.processes
        )
        gpus = tuple(
            replace(
                one, processes={pid: int((size or 0) * shares[pid]) for pid, size in one.processes.items()}
            )
            for one in (gpu.gpus if gpu else ())
        )
        stats = {
            model: ModelStats(int(count), 0, count / 100)
            for model, count in zip(triton.stats, requests, strict=True)
        }
        yield replace(
            present,
            time=present.time - age,
            host=replace(host, processes=processes),
            triton=replace(triton, stats=stats),
            gpu=gpu and replace(gpu, gpus=gpus),
        )
        age -= step
