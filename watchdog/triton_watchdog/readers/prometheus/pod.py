"""One pod's history: each of its memory series, joined with its limit and Triton's traffic."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from triton_watchdog.core.samples import Floats, Trace
from triton_watchdog.core.units import HOUR
from triton_watchdog.readers.assembly import MAX_MEMORY, known_sum
from triton_watchdog.readers.naming import whole_of
from triton_watchdog.readers.prometheus.client import Labels, Prometheus, Result, Window
from triton_watchdog.readers.prometheus.discovery import Pod
from triton_watchdog.readers.prometheus.queries import MEMORY_ROLES

USUAL_POINTS = 2100
_STEPS = (15, 30, 60, 120, 300, 600, 900, 1200, 1800)
_CONTAINER = "container"


def window_of(end: float, seconds: float, step: float | None) -> Window:
    """Without a `step`, the finest round one that keeps the points near USUAL_POINTS."""
    needed = seconds / USUAL_POINTS
    step = step or next((step for step in _STEPS if step >= needed), math.ceil(needed / HOUR) * HOUR)
    return Window(end, float(step), int(seconds // step) + 1)


def read_pod(
    prometheus: Prometheus, pod: Pod, window: Window, *, may_zoom: bool
) -> tuple[list[Trace], float]:
    """Its traces and their step, which is finer for a pod that lived for only a part of the window."""
    results = {role: _fetch(prometheus, pod, role, window) for role in MEMORY_ROLES}
    values = [result.values for found in results.values() for result in found]
    seen = window.times[np.isfinite(np.reshape(values, (-1, window.points))).any(axis=0)]
    if not len(seen):
        return [], window.step
    end = min(window.end, seen[-1] + window.step)
    closer = window_of(end, end - max(window.start, seen[0] - window.step), None)
    if may_zoom and closer.step < window.step:
        return read_pod(prometheus, pod, closer, may_zoom=False)
    results |= {role: _fetch(prometheus, pod, role, window) for role in pod.queries if role not in results}
    return list(_traces(defaultdict(list, results), window.times)), window.step


def _fetch(prometheus: Prometheus, pod: Pod, role: str, window: Window) -> list[Result]:
    if role not in pod.queries:
        return []
    asked = pod.queries[role]
    results = []
    for result in prometheus.range(asked.query.for_pod(asked.labels, asked.selector), window):
        # The exporter's own pod is also on the series that it exports for others.
        if "exported_pod" in asked.labels or "exported_pod" not in result.labels:
            values = result.values * asked.query.scale
            is_known = (values >= 0) & (values < MAX_MEMORY)
            results.append(Result(result.labels, np.where(is_known, values, np.nan)))
    return results


def _traces(results: dict[str, list[Result]], time: Floats) -> Iterator[Trace]:
    """Named within the pod: `container/triton`, `gpu/<uuid>`, `host/tritonserver`."""
    containers, gpus = _by(_container, results["memory"]), _by(_gpu, results["gpu_memory"])
    if len(containers) > 1:
        containers.pop(_CONTAINER, None)  # the pod's total, and its pause container
    own = _by(_own, results["own_memory"])
    # Triton's container, which cAdvisor does not mark, is the fullest.
    triton = max(containers, key=lambda name: _last_known(containers[name]), default="host/container")
    if containers:
        own.pop("host/container", None)
    limits = {
        name: _merged(found)[0]
        for naming, role in ((_own, "own_limit"), (_container, "limit"), (_gpu, "gpu_limit"))
        for name, found in _by(naming, results[role]).items()
    }
    free = _by(_gpu, results["gpu_free"])
    counters = {kind: _per_model(results[kind]) for kind in ("loads", "failures")}
    counters["requests"] = _per_model(results["requests"] + results["failures"])
    queues = _per_model(results["pending"])
    for name, found in (own | containers | gpus).items():
        memory, process_start = _merged(found, time)
        limit = limits.get(name)
        if limit is None and name in free:
            limit = memory + _merged(free[name])[0]
        if limit is None and len(containers) == 1 and name in containers:
            limit = limits.get(_CONTAINER)
        only = name.partition("/model/")[2]  # a Python model's own processes
        known = np.isfinite(memory)
        if known.any():
            counts = {
                kind: {model: totals[known] for model, totals in counter.items() if only in ("", model)}
                for kind, counter in counters.items()
            }
            yield Trace(
                name,
                time[known],
                memory[known],
                limit_bytes=None if limit is None else np.where(limit > 0, limit, np.nan)[known],
                process_start=process_start[known],
                pending=known_sum(list(queues.values()))[known] if queues else None,
                requests=counts["requests"],
                loads=counts["loads"],
                failures=counts["failures"],
                part_of=whole_of(name, triton) if name in own else None,
            )


def _last_known(results: list[Result]) -> float:
    values = _merged(results)[0]
    return float(values[np.isfinite(values)][-1:].sum())


def _by(naming: Callable[[Labels], str], results: list[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[naming(result.labels)].append(result)
    return dict(sorted(groups.items()))


def _own(labels: Labels) -> str:
    return labels.get("series", "host")


def _container(labels: Labels) -> str:
    name = labels.get("exported_container") or labels.get("container") or labels.get("container_name")
    return f"{_CONTAINER}/{name}" if name else _CONTAINER


def _gpu(labels: Labels) -> str:
    device = next((labels[key] for key in ("UUID", "gpu_uuid", "uuid", "gpu") if key in labels), "0")
    instance = labels.get("GPU_I_ID") or labels.get("gpu_i_id")  # Azure gives labels in lower case
    return f"gpu/{device}" + (f":{instance}" if instance else "")


def _merged(results: list[Result], time: Floats | None = None) -> tuple[Floats, Floats]:
    """One series, and when its container started: each start has a new `id`, and the old one lingers."""
    values = np.full(len(results[0].values), np.nan)
    starts = values.copy()
    first_seen: dict[str | None, float] = {}
    for result in sorted(results, key=lambda result: int(np.isfinite(result.values).argmax())):
        known = np.isfinite(result.values)
        values[known] = result.values[known]
        if time is not None:
            starts[known] = first_seen.setdefault(result.labels.get("id"), time[known.argmax()])
    return values, starts


def _per_model(results: list[Result]) -> dict[str, Floats]:
    groups = _by(lambda labels: labels.get("model", "all models"), results)
    return {model: known_sum([result.values for result in found]) for model, found in groups.items()}
