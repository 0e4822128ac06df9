"""Why a model cannot sleep without its clients noticing."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from triton_watchdog.actions.job import Served
from triton_watchdog.actions.sleep.stand_in import read_labels
from triton_watchdog.core.observation import ModelConfig, ServerProcess, Usage
from triton_watchdog.core.units import MIB, format_duration, format_size
from triton_watchdog.triton.arguments import is_on, option, option_values
from triton_watchdog.triton.model_config import is_ensemble, section

OLDEST_TRITON = (2, 51)  # the oldest on which the stand-in has been tested
PLAIN_NAME = re.compile(r"[\w.,:@+=-]+", re.ASCII)  # means nothing to a shell, or in a URL
DOCKERS_SHM_BYTES = 64 * MIB
UNSIZED_BYTES = 128 * MIB  # allowed for a request, and again for an answer, whose size the config leaves open
LEAVE_AWAKE = "Leave it out of --allow-model, or use --unload-idle-after if its clients load it themselves."


class Obstacle(NamedTuple):
    code: str
    problem: str  # a clause that follows "because"
    fix: str = LEAVE_AWAKE


def obstacle(
    config: ModelConfig,
    ensembles: Mapping[str, Served],
    server: ServerProcess,
    folder: Path | None,
    triton_version: str | None,
    shm: Usage | None,
) -> Obstacle | None:
    """`config` is the whole served config, `ensembles` are those over it, and `shm` is Triton's /dev/shm."""
    return (
        next(_in_server(server, triton_version), None)
        or next(_in_config(config), None)
        or next(_in_queue(config), None)
        or next(_in_ensembles(ensembles), None)
        or _in_shm(config, shm)
        or _in_files(config, folder)
    )


def slow_load(seconds: float, max_wake_time: float, server_arguments: Sequence[str]) -> Obstacle | None:
    """A wake must also end within the time that Triton gives its requests after SIGTERM."""
    exit_timeout = int(option(server_arguments, "--exit-timeout-secs", "30"))
    for flag, limit, fix in (
        ("--max-wake-time", max_wake_time, "Raise --max-wake-time if its clients can wait that long."),
        (
            "Triton's --exit-timeout-secs",
            exit_timeout,
            "Raise Triton's --exit-timeout-secs, and its grace period, so that a wake can outlast a shutdown.",
        ),
    ):
        if seconds > limit:
            problem = f"it takes {format_duration(seconds)} to load, and {flag} is {format_duration(limit)}"
            return Obstacle("slow", problem, fix)
    return None


def shm_bytes(config: ModelConfig) -> int:
    """The stand-in's region holds a request and an answer. It grows by a whole tensor, so half of it may be waste."""
    batch = max(config.get("max_batch_size", 0), 1)
    return 2 * sum(_most_bytes(config.get(side, ()), batch) for side in ("input", "output"))


def free_in(shm: Usage | None) -> float:
    if shm is None:
        return DOCKERS_SHM_BYTES
    return shm.limit_bytes - shm.used_bytes if shm.limit_bytes else math.inf


def _in_server(server: ServerProcess, triton_version: str | None) -> Iterator[Obstacle]:
    arguments = server.arguments
    if tuple(map(int, re.findall(r"\d+", triton_version or ""))) < OLDEST_TRITON:
        yield Obstacle(
            "old_triton",
            f"Triton's version is {triton_version or 'unknown'}, and the stand-in needs 2.51 or later",
            "Upgrade to Triton 2.51 (container 24.10) or later, or use --unload-idle-after.",
        )
    if _lacks_python_backend(server):
        yield Obstacle(
            "no_python_backend",
            "Triton has no Python backend to run the stand-in",
            "Use a Triton image that has the Python backend.",
        )
    if _is_switched_on(arguments, "--model-namespacing"):
        yield Obstacle(
            "namespacing",
            "with model namespacing, Triton would load the stand-in beside the model and not in its place",
            "Start Triton without --model-namespacing.",
        )
    for flag in _flags_that_close_ports(arguments):
        yield Obstacle(
            "port_closed",
            f"the stand-in needs plain access to Triton's own HTTP and gRPC ports, which {flag} prevents",
            f"Start Triton without {flag}, or use --unload-idle-after.",
        )


def _flags_that_close_ports(arguments: Sequence[str]) -> Iterator[str]:
    """A port that is reused may lead to another server."""
    yield from (f"{name}=false" for name in ("--allow-http", "--allow-grpc") if not is_on(arguments, name))
    for name in ("--reuse-http-port", "--reuse-grpc-port", "--grpc-use-ssl", "--grpc-use-ssl-mutual"):
        if _is_switched_on(arguments, name):
            yield name
    for name, needed in (
        ("--http-restricted-api", "inference"),
        ("--grpc-restricted-protocol", "model-repository"),
        ("--grpc-restricted-protocol", "model-config"),
    ):
        if any(needed in value.partition(":")[0].split(",") for value in option_values(arguments, name)):
            yield f"{name}={needed}"


def _in_config(config: ModelConfig) -> Iterator[Obstacle]:
    if is_ensemble(config):
        yield Obstacle("ensemble", "it is an ensemble, which holds no memory", "Allow its steps to sleep.")
    if not PLAIN_NAME.fullmatch(config["name"]):
        yield Obstacle(
            "name",
            "the Python backend would pass its name to a shell, and never finish loading the stand-in",
            "Rename it, with only letters, digits and . , : @ + = - _",
        )
    if "sequence_batching" in config:
        yield Obstacle("sequences", "it keeps state between the requests of a sequence")
    if config.get("model_transaction_policy", {}).get("decoupled"):
        yield Obstacle("decoupled", "it is decoupled, and the stand-in cannot pass on a stream of responses")
    for tensor in (*config.get("input", ()), *config.get("output", ())):
        if tensor.get("data_type") == "TYPE_BF16":
            yield Obstacle("tensor", f"its tensor `{tensor['name']}` is BF16, which the stand-in cannot read")
        if tensor.get("is_shape_tensor") or tensor.get("is_non_linear_format_io"):
            yield Obstacle("tensor", f"its tensor `{tensor['name']}` is of a kind that only TensorRT accepts")


def _in_queue(config: ModelConfig) -> Iterator[Obstacle]:
    """The requests that wait for the load delay those that come after it, however slowly they are passed on."""
    batching = section(config, "dynamic_batching")
    for policy in (
        section(batching, "default_queue_policy"),
        *section(batching, "priority_queue_policy").values(),
    ):
        limits = ["max_queue_size"]
        if policy.get("timeout_action", "REJECT") == "REJECT":
            limits += ["default_timeout_microseconds", "allow_timeout_override"]
        for limit in (name for name in limits if int(policy.get(name, 0))):
            yield Obstacle(
                "queue", f"its queue has `{limit}`, and would reject requests while a wake's backlog clears"
            )


def _in_ensembles(ensembles: Mapping[str, Served]) -> Iterator[Obstacle]:
    """Triton reloads an ensemble with its step, and looks for its versions afresh. No load can pin both."""
    for name, served in ensembles.items():
        pinned = section(section(served.config, "version_policy"), "specific").get("versions", ())
        if sorted(map(int, pinned)) != served.versions:
            yield Obstacle(
                "unpinned_ensemble",
                f"a wake would deploy any version of the ensemble `{name}` that is staged meanwhile",
                f"Put `version_policy {{ specific {{ versions: {served.versions} }} }}` in the config of `{name}`, "
                "and load it.",
            )


def _in_shm(config: ModelConfig, shm: Usage | None) -> Obstacle | None:
    need, free = shm_bytes(config), free_in(shm)
    if need <= free:
        return None
    room = f"{format_size(free)} is free" if shm else "the watchdog cannot see how much is free"
    return Obstacle(
        "shm",
        f"the requests that wake it need {format_size(need)} of /dev/shm, and {room}",
        "Give Triton a larger /dev/shm (Docker: --shm-size; Kubernetes: an emptyDir with medium: Memory), "
        "and share it with the watchdog.",
    )


def _most_bytes(tensors: Sequence[dict[str, Any]], batch: int) -> int:
    sized, unsized = 0, 0
    for tensor in tensors:
        dims, bits = [int(size) for size in tensor["dims"]], re.sub(r"\D", "", tensor["data_type"])
        if -1 in dims or tensor["data_type"] == "TYPE_STRING":
            unsized = UNSIZED_BYTES
        else:
            sized += batch * math.prod(dims) * int(bits or 8) // 8
    return sized + unsized


def _in_files(config: ModelConfig, folder: Path | None) -> Obstacle | None:
    try:
        read_labels(config, folder)
    except OSError as error:
        return Obstacle(
            "unreadable",
            f"its label files cannot be read ({error.strerror})",
            "Mount the model repository for the watchdog, read-only, and name it with --model-repository.",
        )
    return None


def _lacks_python_backend(server: ServerProcess) -> bool:
    """Where this cannot be seen, Triton refuses the stand-in and the model goes on serving."""
    backends = option(server.arguments, "--backend-directory", "/opt/tritonserver/backends")
    base = "root" if backends.startswith("/") else "cwd"
    with suppress(OSError):
        return all(path.name != "python" for path in Path(f"/proc/{server.pid}/{base}/{backends}").iterdir())
    return False


def _is_switched_on(arguments: Sequence[str], name: str) -> bool:
    return is_on([f"{name}=false", *arguments], name)
