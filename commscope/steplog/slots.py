"""The step log, as docs/step-log.md describes it: slots of one size, so that any whole number of them can be read."""

from __future__ import annotations

import json
import struct
from typing import Any, NamedTuple

VERSION = 1
MAGIC = b"commscope step log "
_SLOT = struct.Struct("<BBxxIq7f")
SLOT_BYTES = _SLOT.size

# The kinds of slot: a step that has ended, one that is overdue, the end of the rank, and a piece of a line of JSON.
STEP, OVERDUE, END, TEXT = 1, 2, 3, 4
# The flags of a step.
TRACED, SAVED, EVALUATED = 1, 2, 4

PART_BYTES = 16 * 10**6
MOST_PARTS = 4  # of one rank in one attempt: over a million steps


class Slot(NamedTuple):
    kind: int
    flags: int
    step: int
    end_ns: int  # on the wall clock
    duration_us: float = 0
    loader_us: float = 0
    collector_us: float = 0
    checkpoint_us: float = 0
    starved_us: float = 0  # the stepping thread was ready to run, and had no core
    waiting_us: float = 0  # once the step was overdue: seen waiting in a collective
    busy_us: float = 0  # likewise, seen doing anything else. In an overdue slot: since the rank last enqueued a call


Note = dict[str, Any]


def pack(entry: Slot | Note) -> bytes:
    if isinstance(entry, Slot):
        return _SLOT.pack(*entry)
    line, room = json.dumps(entry, separators=(",", ":")).encode() + b"\n", SLOT_BYTES - 1
    return b"".join(bytes([TEXT]) + line[at : at + room].ljust(room, b"\0") for at in range(0, len(line), room))


def opening(header: Note) -> bytes:
    return (b"%b%d\n" % (MAGIC, VERSION)).ljust(SLOT_BYTES, b"\0") + pack({"header": header})
