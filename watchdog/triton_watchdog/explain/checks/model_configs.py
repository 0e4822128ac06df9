"""Known leaks of this version, and model configurations that are likely to waste memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from triton_watchdog.core.findings import Finding, Severity
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.words import counted, listed, quoted
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.knowledge import Advisory, ServerFacts
from triton_watchdog.triton.model_config import (
    backend,
    instance_count,
    instance_groups,
    on_gpu,
    parameters,
    traits,
)
from triton_watchdog.triton.repository import PLACEHOLDER

KV_FRACTION = "kv_cache_free_gpu_mem_fraction"
DEFAULT_KV_FRACTION = 0.9
ONE_INSTANCE_FIX = (
    "Give it one instance with `instance_group { count: 1 kind: KIND_CPU }`, as the backend's templates do, and "
    "choose its GPU with the parameter gpu_device_ids."
)


class Check:
    """Only what is likely to cause trouble, and as information: `doctor` lists the rest."""

    def __init__(self) -> None:
        self._facts = ServerFacts()
        self._found: list[Finding] = []

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        if self._facts != server.facts:
            found = advisory_findings(server.facts) + config_findings(
                server.facts, len(view.account.gpus.shares)
            )
            self._found = [replace(one, severity="info") for one in found if one.severity != "info"]
            self._facts = server.facts
        return self._found


def advisory_findings(facts: ServerFacts) -> list[Finding]:
    """Known leaks that this version and these models can be expected to have."""
    affected: dict[str, tuple[Advisory, list[str]]] = {}
    for model in facts.configs:
        for advisory in facts.advisories([model]):
            if advisory.predictable:
                affected.setdefault(advisory.id, (advisory, []))[1].append(model)
    return [
        Finding(
            id=f"advisory:{advisory.id}",
            kind="advisory",
            severity="warning",
            summary=f"{advisory.sentence(facts.release or '')} It can affect {listed(models)}.",
            remedy=advisory.remedy,
            models=tuple(models),
            evidence=(advisory.citation,),
        )
        for advisory, models in affected.values()
    ]


def config_findings(facts: ServerFacts, visible_gpus: int | None) -> list[Finding]:
    each = (_one_model(model, config, visible_gpus) for model, config in facts.configs.items())
    return list(chain(*each, _unbounded(facts)))


def unusable_configs(errors: Mapping[str, str]) -> list[Finding]:
    return [
        _finding(
            "file",
            "warning",
            [model],
            f"The config.pbtxt of {quoted(model)} {error}.",
            "Correct the file, or Triton will not load the model.",
        )
        for model, error in errors.items()
    ]


def stacks_instances(config: ModelConfig, visible_gpus: int | None) -> bool:
    """TensorRT-LLM picks its GPU by MPI rank, not by instance, so a second instance lands on the first's."""
    groups = [group for group in instance_groups(config) if on_gpu(group)]
    if backend(config) != "tensorrtllm" or not groups or ";" in parameters(config).get("gpu_device_ids", ""):
        return False
    return instance_count(config, 2 if visible_gpus is None else visible_gpus) > 1


def llm_evidence(model: str, config: ModelConfig, visible_gpus: int | None) -> tuple[str, ...]:
    if all(group.get("gpus") or not on_gpu(group) for group in instance_groups(config)):
        instances = f"{quoted(model)} has {counted(instance_count(config), 'instance')}."
    else:
        each = counted(instance_count(config), "instance")
        total = f": {instance_count(config, visible_gpus)} instances here" if visible_gpus else ""
        instances = (
            f"{quoted(model)} has kind KIND_GPU and no gpus list, so it gets {each} for each GPU{total}."
        )
    fraction = _kv_fraction(config)
    origin = "" if fraction else "is not set, so it "
    cache = (
        f"{KV_FRACTION} {origin}is {fraction or DEFAULT_KV_FRACTION:g}: each instance takes that share of the "
        "free memory for its KV cache."
    )
    names = _unfilled(config)
    return (instances, cache, *([f"Unfilled ${{…}} parameters: {', '.join(names)}."] if names else ()))


def _one_model(model: str, config: ModelConfig, visible_gpus: int | None) -> Iterator[Finding]:
    if stacks_instances(config, visible_gpus):
        condition = "On a machine with several GPUs, " if visible_gpus is None else ""
        summary = (
            f"{condition}TensorRT-LLM model {quoted(model)} gets several instances, and all land on one GPU."
        )
        evidence = llm_evidence(model, config, visible_gpus)
        yield _finding("instances", "warning", [model], summary, ONE_INSTANCE_FIX, *evidence)
    elif names := _unfilled(config):
        summary = (
            f"Model {quoted(model)} has {counted(len(names), 'parameter')} left as ${{…}} from a template."
        )
        remedy = "Fill them in or delete them: the backend falls back to its defaults, or refuses to load."
        yield _finding("unfilled", "info", [model], summary, remedy, f"Unfilled: {', '.join(names)}.")


def _unbounded(facts: ServerFacts) -> Iterator[Finding]:
    models: dict[str, list[str]] = defaultdict(list)
    for model, config in facts.configs.items():
        if "dynamic_batching" in config and "unbounded_queue" in traits(config):
            models["queue"].append(model)
        groups = instance_groups(config)
        uses_gpu = not groups or any(group.get("kind") != "KIND_CPU" for group in groups)
        is_tuned = any(word in str(config) for word in ("arena_shrinkage", "gpu_mem_limit"))
        if backend(config) == "onnxruntime" and uses_gpu and not is_tuned:
            models["gpu_pool"].append(model)
    problems = {
        "queue": "Nothing bounds the queue of",
        "gpu_pool": "Nothing bounds or shrinks the GPU arena of",
    }
    for cause, names in models.items():
        yield _finding(
            cause, "info", names, f"{problems[cause]} {listed(names)}.", facts.remedy(cause, names)
        )


def _unfilled(config: ModelConfig) -> list[str]:
    return sorted(key for key, value in parameters(config).items() if PLACEHOLDER.search(value))


def _kv_fraction(config: ModelConfig) -> float | None:
    try:
        return float(parameters(config).get(KV_FRACTION, ""))
    except ValueError:
        return None


def _finding(
    check: str, severity: Severity, models: list[str], summary: str, remedy: str, *evidence: str
) -> Finding:
    name = f"model_config:{check}" + ("" if check in ("queue", "gpu_pool") else f":{models[0]}")
    return Finding(name, "model_config", severity, summary, remedy, models=tuple(models), evidence=evidence)
