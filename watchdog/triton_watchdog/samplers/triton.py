"""Triton's statistics, repository index and model configurations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.errors import SourceError
from triton_watchdog.core.http import HttpError
from triton_watchdog.core.observation import Gap, IndexEntry, ModelConfig, ModelStats, TritonSample
from triton_watchdog.core.words import listed
from triton_watchdog.samplers.source import Sampler
from triton_watchdog.triton.client import TritonClient, TritonError, VersionStats, unreachable
from triton_watchdog.triton.metrics_page import MetricsPage
from triton_watchdog.triton.model_config import is_stand_in, without_tensors

T = TypeVar("T")

MAX_MODELS = 1000
MAX_TEXT = 1000
INDEX_EVERY = 6  # cycles: each call lists the repository's storage
CONFIGS_EVERY = 360  # cycles: a reload normally shows in the counters, which refreshes its config at once
CONFIGS_PER_CYCLE = 25

_URL_FIX = (
    "Start Triton with HTTP on, or set --triton-url. With HTTP off, as in the OpenAI frontend, "
    "--triton-metrics-url is enough for request counts."
)
_HEADER_FIX = "Pass the key of Triton's --http-restricted-api, or of its proxy, with --triton-header."
_RESTRICTED = Gap(
    "statistics",
    "Triton refuses its statistics, so requests are counted from its metrics page.",
    f"{_HEADER_FIX} In PyTriton, choose it with TritonSecurityConfig(access_token=...); the header is "
    "triton-access-token.",
)
_LOSSES = {
    "metadata": "Triton's version, and so its known leaks",
    "model-repository": "failed and stuck loads",
    "model-config": "model configurations",
}


class TritonSampler(Sampler[TritonSample]):
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._client = TritonClient(settings)
        self._metrics = MetricsPage(settings)
        self._has_api = False  # the HTTP API has given statistics, or refused to
        self._cycle = 0
        self._is_unsettled = False
        self._last = TritonSample(None, None)
        self._configs: dict[str, ModelConfig | None] = {}
        self._gaps: dict[str, Gap] = {}

    def sample(self, *, fresh: bool) -> TritonSample:
        try:
            with self._client.within(self._settings.triton_timeout):
                self._last = self._sample(fresh)
        except (HttpError, TritonError) as error:
            self._cycle = 0  # it may be another server that comes back
            raise self._explain(error) from None
        self._cycle += 1
        return self._last

    def close(self) -> None:
        self._metrics.close()

    def _sample(self, fresh: bool) -> TritonSample:
        last = self._last
        self._is_unsettled = any(entry.failed or entry.in_transition for entry in last.index or ())
        try:
            stats = self._statistics()
        except (HttpError, TritonError) as error:
            is_off = error.status == 404 if isinstance(error, TritonError) else error.kind == "unreachable"
            if self._has_api or not is_off:
                raise
            return TritonSample(None, self._from_metrics(error), gaps=(_no_api(self._settings.triton_url),))
        self._has_api = True
        if stats and len(stats) > MAX_MODELS:
            raise SourceError(
                f"Triton serves more than {MAX_MODELS} models.", "Spread them over more servers."
            )
        loaded = _with_stale_config(last.stats or {}, stats or {})
        changed = bool(loaded) or stats is None or stats.keys() != (last.stats or {}).keys()
        routine = fresh or self._cycle % INDEX_EVERY == 0
        version, index, regions = last.version, last.index, (last.shm_regions, last.shm_region_bytes)
        if routine or changed:
            version = self._permitted("metadata", lambda: self._client.version()[:MAX_TEXT])
        if routine or changed or last.shm_regions:
            regions = self._regions()
        if routine or changed or self._is_unsettled:
            index = self._permitted("model-repository", self._index)
        if stats is not None:
            everything = fresh or self._cycle % CONFIGS_EVERY == 0
            # A model wakes with no fall in its counters: those of its stand-in were zero.
            asleep = {name for name, config in self._configs.items() if config and is_stand_in(config)}
            loaded |= {name for name in asleep if routine or stats.get(name) != (last.stats or {}).get(name)}
            self._refresh_configs(stats, set(stats) if everything else loaded, at_once=fresh)
        configs = {name: config for name, config in self._configs.items() if config}
        gaps = (*self._gaps.values(), *_shared_names(index))
        return TritonSample(version, stats, index, configs, regions[0], gaps, regions[1])

    def _statistics(self) -> dict[str, ModelStats] | None:
        try:
            stats = _by_model(self._client.statistics())
        except HttpError as error:
            if error.kind != "too_large":  # they grow with the length of the longest stream
                raise
            return self._from_metrics(error)
        except TritonError as error:
            if error.status in (401, 403):
                stats = self._from_metrics(error)
                self._gaps["statistics"] = _RESTRICTED
                return stats
            if error.status != 400:
                raise
            if "::" in str(error):  # with --model-namespacing it cannot find its own `<repository>::<model>`
                with suppress(TritonError):
                    return self._from_metrics(error)
            return self._statistics_one_by_one()
        self._gaps.pop("statistics", None)
        return stats

    def _from_metrics(self, otherwise: Exception) -> dict[str, ModelStats]:
        """The metrics page has the same counters, and no key guards it."""
        try:
            return self._metrics.statistics(self._client.seconds_left)
        except SourceError:
            raise otherwise from None

    def _statistics_one_by_one(self) -> dict[str, ModelStats] | None:
        """The call for all models fails while any one unloads, which can take many minutes."""
        index = self._permitted("model-repository", self._index)
        if index is None:
            return None
        stats: dict[str, ModelStats] = {}
        before = self._last.stats or {}
        for name in {entry.name for entry in index if entry.state == "READY"}:
            try:
                stats |= _by_model(self._client.statistics(name))
            except TritonError:
                stats |= {name: before[name]} if name in before else {}
        self._is_unsettled = True
        return stats

    def _index(self) -> tuple[IndexEntry, ...]:
        # A repository may hold far more models than are loaded; those with a state matter most.
        kept = sorted(self._client.index(), key=lambda item: item.state is None)[: 10 * MAX_MODELS]
        return tuple(IndexEntry(one.name, one.version, one.state, one.reason[:MAX_TEXT]) for one in kept)

    def _regions(self) -> tuple[int | None, int]:
        """How many there are, and the bytes of those in host memory."""
        sizes = {}
        for kind in ("system", "cuda"):
            with suppress(TritonError):  # switched off, restricted, or a build without CUDA
                sizes[kind] = self._client.shared_memory_regions(kind)
        return sum(map(len, sizes.values())) if sizes else None, sum(sizes.get("system", ()))

    def _refresh_configs(self, served: Mapping[str, ModelStats], stale: set[str], *, at_once: bool) -> None:
        known = {name: config for name, config in self._configs.items() if name in served}
        wanted = [name for name in served if name in stale or name not in known]
        self._configs = known
        for place, name in enumerate(wanted):
            if at_once or place < CONFIGS_PER_CYCLE:
                known[name] = self._permitted("model-config", self._config, name)
            else:
                known.pop(name, None)  # its turn comes in a later cycle

    def _config(self, name: str) -> ModelConfig:
        config = self._client.config(name)
        return without_tensors(config)

    def _permitted(self, group: str, call: Callable[..., T], *arguments: str) -> T | None:
        """Each group of Triton's API can have its own key; lacking one must not cost the others."""
        try:
            result = call(*arguments)
        except TritonError as error:
            if error.status in (401, 403):
                detail = f"Triton refuses the {group} API, which hides {_LOSSES[group]}."
                self._gaps[group] = Gap(group, detail, _HEADER_FIX)
            return None
        self._gaps.pop(group, None)
        return result

    def _explain(self, error: HttpError | TritonError) -> SourceError:
        if isinstance(error, HttpError):
            return unreachable(self._settings.triton_url, error, _URL_FIX)
        fix = _HEADER_FIX if error.status in (401, 403) else "Check that --triton-url leads to Triton."
        detail = f"Triton's statistics answered {error.status}: {str(error)[:150]}"
        return SourceError(detail, fix, is_refusal=error.status < 500)  # 5xx: a proxy whose Triton is down


def _by_model(versions: list[VersionStats]) -> dict[str, ModelStats]:
    grouped = defaultdict(list)
    for version in versions:
        grouped[version.name].append(version)
    return {name: _summed(group) for name, group in grouped.items()}


def _summed(versions: list[VersionStats]) -> ModelStats:
    succeeded = failed = request_ns = compute_ns = executions = responses = 0
    host_bytes, gpu_bytes = 0, dict[int, int]()
    for one in versions:
        success, failure = one.inference_stats.success, one.inference_stats.fail
        succeeded += success.count
        failed += failure.count
        request_ns += success.ns + failure.ns
        executions += one.execution_count
        for batch in one.batch_stats:
            compute_ns += batch.compute_input.ns + batch.compute_infer.ns + batch.compute_output.ns
        for place in one.response_stats.values():
            responses += place.success.count
        for usage in one.memory_usage:
            if usage.type == "GPU":
                gpu_bytes[usage.id] = gpu_bytes.get(usage.id, 0) + usage.byte_size
            else:
                host_bytes += usage.byte_size
    seconds = request_ns / 1e9, compute_ns / 1e9
    served = tuple(sorted(one.version for one in versions))
    return ModelStats(
        succeeded, failed, *seconds, executions, responses, host_bytes or None, gpu_bytes, served
    )


def _no_api(url: str) -> Gap:
    return Gap(
        "http",
        f"Triton's HTTP API is not at {url}, so requests are counted from its metrics page. Its version, "
        "failed loads and model configurations are unknown, and no action can run.",
        "Check --triton-url. On SageMaker and Vertex AI, start Triton with --allow-http=true and a free "
        "--http-port. Start the OpenAI frontend with --enable-kserve-frontends.",
    )


def _shared_names(index: tuple[IndexEntry, ...] | None) -> tuple[Gap, ...]:
    """A gap for names that are served from more than one namespace."""
    served = Counter((entry.name, entry.version) for entry in index or () if entry.state == "READY")
    names = sorted({name for (name, _), count in served.items() if count > 1})
    if not names:
        return ()
    detail = (
        f"Several namespaces have a model named {listed(names)}. Models with one name are watched as one."
    )
    return (Gap("namespaces", detail, "Give them different names."),)


def _with_stale_config(before: Mapping[str, ModelStats], now: Mapping[str, ModelStats]) -> set[str]:
    return {
        name
        for name, stats in now.items()
        if name not in before or stats.fell_from(before[name]) or stats.versions != before[name].versions
    }
