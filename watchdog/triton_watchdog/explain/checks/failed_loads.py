"""Models that failed to load. The repository index and the server's log give the reason in the same words."""

import re
from collections.abc import Mapping
from dataclasses import replace

from triton_watchdog.accounting.server import steps
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import listed, quoted, sentences
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.triton.model_config import llm_engine

MAX_REASON = 400

_DEPENDENCY = re.compile(r"depends on '(.+?)'")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|bad_alloc|(?:failed|unable) to allocate|ALLOC_FAILED|"
    r"RESOURCE_EXHAUSTED|no available memory",
    re.IGNORECASE,
)
# Pattern, what it means, what to do. The first that matches is used.
_CAUSES = (
    (
        re.compile(r"(?:increase|initialize).{0,40}shared memory|No space left on device", re.IGNORECASE),
        "/dev/shm or the disk is full",
        "Give the container a larger /dev/shm (Docker: --shm-size; Kubernetes: an emptyDir in memory).",
    ),
    (
        _OUT_OF_MEMORY,
        "it ran out of memory",
        "Make room before you load it again: lower the count in its instance_group, or serve fewer models here.",
    ),
    (
        re.compile(r"modelInstanceState.*json\.exception\.(?:out_of_range|type_error)", re.DOTALL),
        "its engine seems to be built for another TensorRT-LLM version",
        "Rebuild the engine with the TensorRT-LLM version inside this Triton image, or use the image that matches it.",
    ),
    (
        re.compile(
            r"version tag does not match|plan file is not compatible|serializationVersion", re.IGNORECASE
        ),
        "its engine was built for another TensorRT version",
        "Rebuild the engine inside this Triton image, on this kind of GPU.",
    ),
    (
        re.compile(r"ModuleNotFoundError|ImportError"),
        "a Python package is missing",
        "Install it in the image or in the model's execution environment.",
    ),
)


def check(view: ServerView, server: ServerState) -> list[Finding]:
    found = load_failures(server.failures, server.facts)
    if server.life.is_down or not server.facts.is_strict:
        return found
    return [
        replace(one, summary=f"{one.summary} Until it loads, the whole server is unready.") for one in found
    ]


def is_out_of_memory(reason: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(reason))


def load_failures(reasons: Mapping[str, str], facts: ServerFacts) -> list[Finding]:
    """One finding for each model at the root of a failure. The ensembles that fell with it are named in it."""
    dependents: dict[str, list[str]] = {}
    for model in reasons:
        root = _root(model, reasons)
        dependents.setdefault(root, []).extend([model] if model != root else [])
    for name, config in facts.configs.items():
        for root in dependents.keys() & steps(config):
            dependents[root] += [name] if name not in dependents[root] else []
    return [_failure(root, reasons[root], others, facts) for root, others in dependents.items()]


def _root(model: str, reasons: Mapping[str, str]) -> str:
    path = [model]
    while (match := _DEPENDENCY.search(reasons[path[-1]])) and match[1] in reasons and match[1] not in path:
        path.append(match[1])
    return path[-1]


def _failure(model: str, reason: str, dependents: list[str], facts: ServerFacts) -> Finding:
    pattern, meaning, remedy = next(
        (cause for cause in _CAUSES if cause[0].search(reason)),
        (None, "", "Fix what Triton's reason names, then load it again."),
    )
    has_kv_cache = bool(llm_engine(facts.configs.get(model, {})))
    lines = reason.replace("\\n", "\n").strip().splitlines() or [""]  # the log escapes line breaks
    short = " ".join(" ".join(lines).split())[:MAX_REASON]
    meaning = meaning or lines[0][:200].rstrip(".")
    return Finding(
        id=f"load_failed:{model}",
        kind="load_failed",
        severity="critical",
        summary=sentences(
            f"Model {quoted(model)} failed to load: {meaning}.",
            f"{listed(dependents)} failed with it." if dependents else None,
        ),
        remedy=(facts.remedy("gpu_pool", [model]) if has_kv_cache and pattern is _OUT_OF_MEMORY else "")
        or remedy,
        models=(model, *dependents),
        suspect=model,
        evidence=() if short.rstrip(".") == meaning else (f"Triton's reason: {short}",),
    )
