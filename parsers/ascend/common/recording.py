"""What every kind of Ascend input is read into, before anything is classified."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from commscope.columnar.columns import Labels
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note
from commscope.model.trace import Coverage, Group


class Totals(NamedTuple):
    """Of one device. The vendor calls them Computing, Communication and Communication(Not Overlapped)."""

    compute_ns: int
    comm_ns: int
    exposed_comm_ns: int


class Recording(Struct, frozen=True):
    """In `operations` and `tasks`, `timeline` holds the device's id, or NONE where the input gives none."""

    # One row a communication operation: `group` is its id where stated, and `bytes` its count times the element size.
    operations: Events
    # All else that ran on a device, with the kind that the format gives it. HOST stands for what is no work.
    tasks: Events = msgspec.field(default_factory=lambda: Events.make(0))
    task_types: Labels = msgspec.field(default_factory=lambda: Labels.of([]))
    # The parts of operations, where the input lists them. Only their times are kept, to explain the vendor's totals.
    sub_tasks: Events = msgspec.field(default_factory=lambda: Events.make(0))
    host_spans: Events = msgspec.field(default_factory=lambda: Events.make(0))
    coverage: Coverage = "full"
    totals: dict[int, Totals] = {}  # the vendor's, by device, over the whole capture
    ranks: dict[int, int] = {}  # by device
    device_names: dict[int, str] = {}
    host: str | None = None
    world_size: int | None = None
    groups: list[Group] = []
    notes: list[Note] = []

    @property
    def is_cut_short(self) -> bool:
        return any(note.code == NoteCode.TRUNCATED and note.count for note in self.notes)
