"""Reads the config.pbtxt files of a model repository."""

import functools
import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.text import decode
from triton_watchdog.core.units import MIB
from triton_watchdog.triton.model_config import without_tensors

MAX_CONFIG_BYTES = MIB
MAX_CONFIGS = 10_000
PLACEHOLDER = re.compile(r"\$\{[^}\s]*\}")
_STRING_OR_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*)""")


@dataclass(frozen=True, slots=True)
class Repository:
    configs: dict[str, ModelConfig] = field(default_factory=dict)  # in the shape that Triton's API gives
    errors: dict[str, str] = field(default_factory=dict)  # why a model's file cannot be used


def read_repositories(folders: Iterable[str]) -> Repository:
    """Folders that cannot be listed, such as cloud storage, are passed over."""
    repository = Repository()
    for folder in map(Path, folders):
        try:
            paths = [*folder.glob("config.pbtxt"), *sorted(folder.glob("*/config.pbtxt"))][:MAX_CONFIGS]
        except OSError:
            continue
        for path in paths:
            model = path.absolute().parent.name
            try:
                with path.open("rb") as file:
                    repository.configs[model] = parse_config(file.read(MAX_CONFIG_BYTES + 1))
            except OSError as error:
                repository.errors[model] = f"cannot be read: {error.strerror}"
            except ValueError as error:
                repository.errors[model] = str(error)
    return repository


def parse_config(content: bytes) -> ModelConfig:
    from google.protobuf import json_format, text_format  # 10 MiB that a healthy daemon never needs

    if len(content) > MAX_CONFIG_BYTES:
        raise ValueError("is larger than 1 MiB")
    text = decode(content)
    if bare := PLACEHOLDER.findall(_STRING_OR_COMMENT.sub("", text)):
        raise ValueError(f"is still a template: {', '.join(dict.fromkeys(bare))} must be filled in")
    try:
        message = text_format.Parse(text, model_config_class()())
    except RecursionError:
        raise ValueError("is not valid protobuf text: it is nested too deeply") from None
    except text_format.ParseError as error:
        # The parser's own message quotes the line, which may hold a secret.
        place = f" at line:column {error.GetLine()}:{error.GetColumn()}" if error.GetLine() else ""
        raise ValueError(f"is not valid protobuf text{place}") from None
    config = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return without_tensors(config)


@functools.cache
def model_config_class() -> Any:
    """Triton's own schema. It is loaded by path because importing its package would need grpcio."""
    package = importlib.util.find_spec("tritonclient")
    assert package and package.submodule_search_locations
    path = Path(package.submodule_search_locations[0], "grpc", "model_config_pb2.py")
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ModelConfig
