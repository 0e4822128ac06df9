"""The probe's answer. It comes from a process that runs users' code, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

PROTOCOL = 1

Count = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[float, Field(ge=0, lt=2**63)]
Text = Annotated[str, Field(max_length=200)]


class Line(BaseModel):
    file: Text
    number: Count
    text: Text


PackageName = tuple[Text, Text]  # with its version


class Holder(BaseModel):
    """What it gained is counted from the first reading to the last."""

    name: Text
    type: Text
    line: Line | None = None
    package: PackageName | None = None
    items: Count | None = None
    items_gained: Amount | None = None
    bound: Count | None = None
    host_gained: Amount = 0
    host_held: Amount = 0
    gpu_gained: Amount = 0
    gpu_held: Amount = 0
    opaque: bool = False  # its items hold native memory, whose size Python does not know


class Site(BaseModel):
    """A line of the model, and the blocks allocated on it that outlived their requests."""

    line: Line
    calls: Annotated[list[PackageName], Field(max_length=8)] = []
    allocated_in: PackageName | None = None  # most of those blocks
    libraries: Annotated[list[Text], Field(max_length=10)] = []
    bytes: Count = 0
    python_blocks: Count = 0
    python_bytes: Count = 0
    # Numbers of requests: that left a block; one that a Python object holds; one born with a second reference.
    requests: Count = 0
    held_requests: Count = 0
    shared_requests: Count = 0
    # Later lines that added a reference to one of them: the index of each, and in how many requests it did.
    kept_at: Annotated[list[tuple[Count, Count]], Field(max_length=24)] = []
    touched_bytes: Count = 0  # new pages, whatever was allocated
    touching_requests: Count = 0


class Reading(BaseModel):
    """The stub's memory between two requests."""

    requests: Count
    resident: Count
    blocks: Count  # Python's allocations, about one for each object
    # None while the garbage collector is off.
    containers: Count | None = None  # rises with the objects that could be in a reference cycle
    full_collections: Count | None = None
    heap_used: Count | None = None  # malloc's
    heap_free: Count | None = None
    gpu_allocated: Count | None = None  # PyTorch's
    gpu_reserved: Count | None = None

    @property
    def outside_heap(self) -> int:
        """Resident memory that is not malloc's: Python's small objects, and what libraries map themselves."""
        return self.resident - (self.heap_used or 0) - (self.heap_free or 0)


class Reply(BaseModel):
    protocol: int
    error: Text | None = None
    earlier: Annotated[list[Reading], Field(max_length=2)] = []  # the ends of a span before the readings
    readings: Annotated[list[Reading], Field(max_length=32)] = []
    holders: Annotated[list[Holder], Field(max_length=16)] = []
    complete: bool = True  # False if the model has more objects than a walk may read
    # The answer about a leak with no holder:
    traced: Count = 0  # requests
    sites: Annotated[list[Site], Field(max_length=24)] = []
    sees: Literal["nothing", "objects", "malloc"] = "nothing"  # that is, Python's objects too
