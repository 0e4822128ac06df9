"""All sources together, asked at the same moment so that memory and request counts line up."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.clock import SteadyClock
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.report import SourceStatus
from triton_watchdog.samplers.engine_queues import EngineQueues
from triton_watchdog.samplers.host import HostSampler
from triton_watchdog.samplers.model_digests import ModelDigestSampler
from triton_watchdog.samplers.model_sizes import ModelSizeSampler
from triton_watchdog.samplers.nvml import NvmlSampler
from triton_watchdog.samplers.repository import RepositorySampler
from triton_watchdog.samplers.resources import ResourceSampler
from triton_watchdog.samplers.source import Sampler, Source
from triton_watchdog.samplers.threads import ThreadSampler
from triton_watchdog.samplers.triton import TritonSampler
from triton_watchdog.samplers.triton_metrics import MetricsSampler

CLOSE_SECONDS = 0.5


class Listed(NamedTuple):
    name: str
    field: str  # of Observation, which gets the sample
    create: Callable[[ServerSettings], Sampler[Any]]
    follows: bool = False  # it needs this cycle's `host` and `triton` samples


SAMPLERS = (
    Listed("host", "host", HostSampler),
    Listed("nvml", "gpu", lambda _: NvmlSampler()),
    Listed("triton", "triton", TritonSampler),
    Listed("triton_metrics", "metrics", MetricsSampler),
    Listed("disk_configs", "disk_configs", RepositorySampler, follows=True),
    Listed("threads", "threads", ThreadSampler, follows=True),
    Listed("model_sizes", "model_file_bytes", ModelSizeSampler, follows=True),
    Listed("model_digests", "model_digests", ModelDigestSampler, follows=True),
    Listed("resources", "resources", lambda _: ResourceSampler(), follows=True),
)


class Sources:
    def __init__(self, settings: ServerSettings, clock: SteadyClock) -> None:
        self._clock = clock
        self._fresh_timeout = 2 * settings.triton_timeout + 1  # one sample under way, then a fresh one
        hung_after = settings.triton_timeout + 1
        self._engines = EngineQueues()
        self._first: dict[str, Source[Any]] = {}
        self._following: dict[str, Source[Any]] = {}
        self._needed: list[Source[Any]] = []  # of those that follow
        for one in SAMPLERS:
            source = Source(one.name, one.create(settings), clock, hung_after)
            (self._following if one.follows else self._first)[one.field] = source

    def sample(self, timeout: float) -> Observation:
        """What the sources say within `timeout` seconds."""
        return self._observe(timeout, fresh=False)

    def look(self) -> Observation:
        """Nothing from a cache, and nothing older than this call. Safe from any thread."""
        return self._observe(self._fresh_timeout, fresh=True)

    def statuses(self) -> tuple[SourceStatus, ...]:
        return tuple(source.status for source in (*self._first.values(), *self._needed))

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        sources = (*self._first.values(), *self._following.values())
        for source in sources:
            source.close()
        for source in sources:
            source.join(max(deadline - time.monotonic(), 0))

    def _observe(self, timeout: float, *, fresh: bool) -> Observation:
        now, steps, deadline = self._clock(), self._clock.steps, time.monotonic() + timeout
        started = {field: source.begin(fresh=fresh) for field, source in self._first.items()}
        host, triton = started.pop("host")(deadline), started.pop("triton")(deadline)
        # The configs name some stubs, from the next cycle on.
        self._first["host"].sampler.follow(host, triton)
        needed = {field: one for field, one in self._following.items() if one.sampler.follow(host, triton)}
        self._needed = list(needed.values())
        started |= {field: source.begin(fresh=fresh) for field, source in needed.items()}
        rest = {field: one for field, collect in started.items() if (one := collect(deadline)) is not None}
        if triton and "metrics" in rest:
            triton, rest["metrics"] = self._engines.add(triton, rest["metrics"])
        answers = triton is not None or self._first["triton"].is_refusing
        return Observation(now, host=host, triton=triton, triton_answers=answers, clock_steps=steps, **rest)
