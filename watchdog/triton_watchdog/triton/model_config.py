"""Properties of a model that advisories and remedies depend on."""

from typing import Any

from triton_watchdog.core.observation import ModelConfig

_BACKENDS = {
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorflow_graphdef": "tensorflow",
    "tensorflow_savedmodel": "tensorflow",
    "tensorrt_plan": "tensorrt",
}

STAND_IN_PARAMETER = "triton_watchdog_sleep"


def section(config: ModelConfig, key: str) -> dict[str, Any]:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def backend(config: ModelConfig) -> str:
    return str(config.get("backend") or _BACKENDS.get(str(config.get("platform")), ""))


def backend_library(config: ModelConfig) -> str:
    """The file whose code runs the model's requests in the server."""
    runtime = str(config.get("runtime", ""))
    if runtime.endswith(".so"):
        return runtime
    return f"libtriton_{backend(config) if lives_in_server(config) else 'python'}.so"


def llm_engine(config: ModelConfig) -> str | None:
    """`llmapi` is TensorRT-LLM's successor: a Python model that claims the CPU, and is known by its inputs."""
    if backend(config) in ("tensorrtllm", "vllm"):
        return backend(config)
    return "llmapi" if backend(config) == "python" and _sampling_inputs(config) else None


def _sampling_inputs(config: ModelConfig) -> list[dict[str, Any]]:
    return [one for one in config.get("input") or () if str(one.get("name")).startswith("sampling_param_")]


def without_tensors(config: ModelConfig) -> dict[str, Any]:
    """They can be most of a config. One input stays where it tells the engine."""
    kept = {key: value for key, value in config.items() if key not in ("input", "output", "model_warmup")}
    return kept | ({"input": telling} if (telling := _sampling_inputs(config)[:1]) else {})


def hands_requests_over(config: ModelConfig) -> bool:
    """Triton then counts a success as soon as the engine has a request, and its queue is always empty."""
    engine = llm_engine(config)
    return engine == "vllm" or (engine == "llmapi" and "decoupled" in traits(config))


def traits(config: ModelConfig) -> set[str]:
    found = {"ensemble" if is_ensemble(config) else backend(config)}
    policy = section(section(config, "dynamic_batching"), "default_queue_policy")
    is_bounded = any(int(policy.get(key) or 0) for key in ("max_queue_size", "default_timeout_microseconds"))
    if not (is_bounded or "ensemble" in found or "sequence_batching" in config):
        found.add("unbounded_queue")
    decoupled = section(config, "model_transaction_policy").get("decoupled")
    if decoupled:
        found.add("decoupled")
    if "python" in found:
        found.add("decoupled_python" if decoupled else "plain_python")
    ordered = section(config, "dynamic_batching").get("preserve_ordering")
    if section(config, "response_cache").get("enable") and not ordered:
        found.add("unordered_response_cache")
    return found


def parameters(config: ModelConfig) -> dict[str, str]:
    return {key: str(value.get("string_value", "")) for key, value in section(config, "parameters").items()}


def is_ensemble(config: ModelConfig) -> bool:
    return "ensemble_scheduling" in config


def is_stand_in(config: ModelConfig) -> bool:
    """True while the model sleeps: the config is then that of the small model that wakes it."""
    return STAND_IN_PARAMETER in section(config, "parameters")


def lives_in_server(config: ModelConfig) -> bool:
    """Whether tritonserver's own process holds the model. An ensemble holds nothing, and the others run in stubs."""
    program = config.get("runtime") or config.get("default_model_filename")
    return backend(config) not in ("", "python", "vllm") and not str(program).endswith(".py")


def instance_groups(config: ModelConfig) -> list[dict[str, Any]]:
    return list(config.get("instance_group") or ())


def instance_kinds(config: ModelConfig) -> set[str]:
    """An LLM engine runs on GPUs, whatever its config says."""
    kinds = {group.get("kind", "KIND_AUTO") for group in instance_groups(config)}
    return {"KIND_GPU"} if llm_engine(config) else kinds


def instance_count(config: ModelConfig, visible_gpus: int = 1) -> int:
    """A GPU group has `count` instances on each GPU that it lists, or on each visible one if it lists none."""
    return sum(
        int(group.get("count") or 1) * (len(group.get("gpus") or ()) or visible_gpus if on_gpu(group) else 1)
        for group in instance_groups(config)
    )


def on_gpu(group: dict[str, Any]) -> bool:
    return group.get("kind") == "KIND_GPU"
