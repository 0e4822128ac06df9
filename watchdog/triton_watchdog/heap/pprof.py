"""A live heap in pprof's format, which `pprof`, Speedscope and Pyroscope draw."""

import gzip
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from triton_watchdog.core.findings import Frame
from triton_watchdog.heap.table import Block

# The part of github.com/google/pprof/proto/profile.proto that is needed: each field's number and type.
_MESSAGES = {
    "Profile": {
        "sample_type": (1, "ValueType"),
        "sample": (2, "Sample"),
        "location": (4, "Location"),
        "function": (5, "Function"),
        "string_table": (6, "string"),
    },
    "ValueType": {"type": (1, "number"), "unit": (2, "number")},
    "Sample": {"location_id": (1, "numbers"), "value": (2, "numbers")},
    "Location": {"id": (1, "number"), "line": (4, "Line")},
    "Line": {"function_id": (1, "number")},
    "Function": {"id": (1, "number"), "name": (2, "number"), "filename": (4, "number")},
}


def to_pprof(blocks: Iterable[Block]) -> bytes:
    by_stack: Counter[tuple[Frame, ...]] = Counter()
    for block in blocks:
        by_stack[block.stack] += block.bytes
    profile = _profile_class()(
        string_table=["", "inuse_space", "bytes"], sample_type=[{"type": 1, "unit": 2}]
    )
    ids = {
        frame: id_ for id_, frame in enumerate(dict.fromkeys(one for stack in by_stack for one in stack), 1)
    }
    for frame, id_ in ids.items():
        name = len(profile.string_table)
        profile.string_table.extend([frame.function or f"[{frame.library}]", frame.library])
        profile.function.add(id=id_, name=name, filename=name + 1)
        profile.location.add(id=id_, line=[{"function_id": id_}])
    for stack, size in by_stack.items():
        profile.sample.add(location_id=[ids[frame] for frame in stack], value=[min(size, 2**63 - 1)])
    return gzip.compress(profile.SerializeToString())


@cache
def _profile_class() -> Any:
    file, field = (
        descriptor_pb2.FileDescriptorProto(name="pprof.proto", package="pprof"),
        descriptor_pb2.FieldDescriptorProto,
    )
    plain = {"number": field.TYPE_INT64, "numbers": field.TYPE_INT64, "string": field.TYPE_STRING}
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label = field.LABEL_OPTIONAL if kind == "number" else field.LABEL_REPEATED
            added = message.field.add(
                name=key, number=number, label=label, type=plain.get(kind, field.TYPE_MESSAGE)
            )
            if kind in _MESSAGES:
                added.type_name = f".pprof.{kind}"
    return message_factory.GetMessages([file])["pprof.Profile"]
