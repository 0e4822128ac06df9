"""Builds the load request that swaps a model for its stand-in, and recognises a stand-in afterwards."""

import errno
import json
import time
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.units import MIB
from triton_watchdog.triton.arguments import option, repositories
from triton_watchdog.triton.model_config import STAND_IN_PARAMETER, instance_count, parameters, section

COST_BYTES = 42 * MIB  # of host memory, for each served version
WAKE_PARAMETER = "triton_watchdog_wake"
# A folder that only the stand-in has. A config that names it cannot load the model, and Triton's error quotes it.
OWN_FOLDER = "THE_MODEL_IS_ASLEEP__send_it_a_request_then_get_its_config_again"
# Triton would apply these to the stand-in.
MODELS_OWN_PARAMETERS = ("EXECUTION_ENV_PATH", "FORCE_CPU_ONLY_INPUT_TENSORS", "TRITON_BATCH_STRATEGY_PATH")
MOST_CONNECTIONS = 64
# The Python backend never ends a load whose model file is missing. So a copy of the stand-in's config that has lost
# its parameters names one that every model has. The backend imports it as `1...`, which only the stand-in's can give.
MODEL_FILE = ".."
PACKAGE = b"""import sys
from . import model
sys.modules.update({__name__ + dots: model for dots in (".", "..", "...")})
"""


def load_request(
    config: ModelConfig,
    versions: Sequence[int],
    note: str,
    server_arguments: Sequence[str],
    labels: Mapping[str, bytes],
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The `config` and `files` to load under the model's name. `labels` comes from `read_labels`."""
    # The other parameters stay under their own names, by which clients find them and secrets are told.
    shown = {key: value for key, value in parameters(config).items() if key not in MODELS_OWN_PARAMETERS}
    withheld = {key: value for key, value in section(config, "parameters").items() if key not in shown}
    shown[WAKE_PARAMETER] = json.dumps({**config, "parameters": withheld})
    shown |= {STAND_IN_PARAMETER: note, "EXECUTION_ENV_PATH": f"$$TRITON_MODEL_DIRECTORY/{OWN_FOLDER}"}
    files = {
        "orders.json": json.dumps(_orders(config, versions, server_arguments)).encode(),
        f"{OWN_FOLDER}/bin/activate": b"# The stand-in runs in the backend's own Python.\n",
    }
    outputs = []
    for place, tensor in enumerate(config.get("output", ())):
        outputs.append(_as_clients_see(tensor) | {"label_filename": f"{OWN_FOLDER}/{place}"})
        files[f"{OWN_FOLDER}/{place}"] = labels.get(tensor.get("label_filename"), b"\n")
    code = resources.files(__package__).joinpath("stand_in_model.py").read_bytes()
    for version in versions:
        files |= {f"{version}/model.py": code, f"{version}/__init__.py": PACKAGE}
    stand_in = {
        "name": config["name"],
        "backend": "python",
        "default_model_filename": MODEL_FILE,
        "max_batch_size": config.get("max_batch_size", 0),
        "input": [_as_clients_see(tensor) for tensor in config.get("input", ())],
        "output": outputs,
        "version_policy": {"specific": {"versions": list(versions)}},
        "instance_group": [{"kind": "KIND_CPU", "count": 1}],
        "metric_tags": config.get("metric_tags", {}),
        "parameters": {key: {"string_value": value} for key, value in shown.items()},
    }
    return stand_in, {f"file:{path}": content for path, content in files.items()}


def wake_config(stand_in: ModelConfig) -> dict[str, Any] | None:
    """Loads the model as it was served, in no other version. None for the stand-in of an earlier release."""
    if (text := parameters(stand_in).get(WAKE_PARAMETER)) is None:
        return None
    config, added = json.loads(text), (WAKE_PARAMETER, STAND_IN_PARAMETER, *MODELS_OWN_PARAMETERS)
    config["parameters"] |= {key: value for key, value in stand_in["parameters"].items() if key not in added}
    return {**config, "version_policy": stand_in["version_policy"]}


def placeholders(config: ModelConfig, versions: Sequence[int]) -> dict[str, bytes]:
    """Sent with the config that is being served, these reload nothing, but make Triton forget the times on disk."""
    name = config.get("default_model_filename") or "model.py"
    return {f"file:{version}/{name}": b"#" for version in versions}


def read_labels(config: ModelConfig, folder: Path | None) -> dict[str, bytes]:
    """The stand-in needs them too: Triton takes class names from the model that answers. Raises OSError."""
    names = {tensor["label_filename"] for tensor in config.get("output", ()) if tensor.get("label_filename")}
    if folder is None:
        if names:
            raise OSError(errno.ENOENT, "its folder is not visible")
        return {}
    return {name: (folder / name).read_bytes() for name in names}


def note(config: ModelConfig) -> str | None:
    """What `load_request` was given, if this config is a stand-in's."""
    return parameters(config).get(STAND_IN_PARAMETER)


def _orders(config: ModelConfig, versions: Sequence[int], arguments: Sequence[str]) -> dict[str, Any]:
    """What stand_in_model.py needs to know."""

    def address(service: str, default_port: str) -> tuple[str, int]:
        host = option(arguments, f"--{service}-address", "0.0.0.0")
        return host.strip("[]"), int(option(arguments, f"--{service}-port", default_port))

    batch = max(config.get("max_batch_size", 0), 1) if "dynamic_batching" in config else 1
    return {
        "config": config,
        "versions": list(versions),
        "repositories": repositories(arguments),
        "time_ns": time.time_ns(),  # what changes from now on is only staged
        "placeholders": list(placeholders(config, versions)),
        "http": address("http", "8000"),
        "grpc": address("grpc", "8001"),
        "most_http_bytes": int(option(arguments, "--http-max-input-size", str(64 * MIB))),
        # For each instance, a batch at work and the next one waiting.
        "connections": min(2 * batch * max(instance_count(config), 1), MOST_CONNECTIONS),
    }


def _as_clients_see(tensor: Mapping[str, Any]) -> dict[str, Any]:
    """The model reshapes what is passed on to it, so the stand-in must not."""
    return {key: value for key, value in tensor.items() if key != "reshape"}
