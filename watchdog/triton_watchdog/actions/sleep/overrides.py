"""Tells whether a plain load would bring back the config that is being served.

Triton does not say whether a config came with a load request. It shows only the result, with its own defaults and
what the backend found in the model filled in. So the file on disk is completed in the same places, then compared.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triton_watchdog.accounting.server import RECYCLE_MARKER
from triton_watchdog.actions.safety.files import selected_versions
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.triton.repository import model_config_class

TWO_CPU_INSTANCES = ("onnxruntime", "tensorflow")  # the backends whose default is not one


def overridden_fields(
    config: ModelConfig, versions: Sequence[int], folder: Path, config_name: str
) -> list[str]:
    """A recycle's own override does not count. Raises OSError or ValueError if the files cannot be read."""
    from google.protobuf import json_format, text_format  # 10 MiB that most daemons never need

    files = (folder / "configs" / f"{config_name}.pbtxt", folder / "config.pbtxt")
    text = next((file.read_text(errors="replace") for file in files if file.exists()), "")
    try:
        disk = text_format.Parse(text, model_config_class()(), allow_unknown_field=True)
        served = json_format.ParseDict(dict(config), model_config_class()(), ignore_unknown_fields=True)
    except (text_format.ParseError, json_format.ParseError) as error:
        raise ValueError(str(error)[:200]) from None
    served.parameters.pop(RECYCLE_MARKER, None)
    _complete(disk, served)
    differs = {
        name: getattr(disk, name) != getattr(served, name) for name in served.DESCRIPTOR.fields_by_name
    }
    differs["dynamic_batching"] |= disk.HasField("dynamic_batching") and not served.HasField(
        "dynamic_batching"
    )
    # A recycle pins the versions, so what counts is which ones the policy selects.
    policy = json_format.MessageToDict(disk.version_policy, preserving_proto_field_name=True)
    differs["version_policy"] = selected_versions(folder, policy) != sorted(versions)
    return [name for name in sorted(differs) if differs[name]]


def _complete(disk: Any, served: Any) -> None:
    _fill(disk, served, "name", "platform", "backend", "runtime", "max_batch_size")
    if served.default_model_filename.startswith("model."):
        _fill(disk, served, "default_model_filename")
    for name in ("input_pinned_memory", "output_pinned_memory"):
        if not disk.optimization.HasField(name):
            getattr(disk.optimization, name).enable = True
    if served.dynamic_batching.preferred_batch_size == [served.max_batch_size]:
        _fill(disk.dynamic_batching, served.dynamic_batching, "preferred_batch_size")
    _complete_tensors(disk.input, served.input, "optional")
    _complete_tensors(disk.output, served.output)
    if not disk.instance_group:
        disk.instance_group.add()
    for stated, group in zip(disk.instance_group, served.instance_group, strict=False):
        _fill(stated, group, "name", "kind", "gpus")
        has_two = group.kind == group.KIND_CPU and served.backend in TWO_CPU_INSTANCES
        stated.count = stated.count or (2 if has_two else 1)


def _complete_tensors(disk: Any, served: Any, *more_fields: str) -> None:
    """A backend adds the tensors that the file leaves out, and may put them in another order."""
    stated = {tensor.name: tensor for tensor in disk}
    completed = [stated.pop(tensor.name, None) or type(tensor)(name=tensor.name) for tensor in served]
    for tensor, example in zip(completed, served, strict=True):
        _fill(tensor, example, "data_type", "dims", "reshape", *more_fields)
    del disk[:]
    disk.extend([*completed, *stated.values()])


def _fill(message: Any, example: Any, *names: str) -> None:
    """Copies those of these fields that `message` leaves unset."""
    stated = {field.name for field, _ in message.ListFields()}
    unset = {field.name: value for field, value in example.ListFields() if field.name in set(names) - stated}
    message.MergeFrom(type(message)(**unset))
