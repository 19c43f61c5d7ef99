"""The entries of a flight recorder dump: each as it is written, and all as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array
from commscope.model.vocabulary import BARRIER, POINT_TO_POINT, SEND_RECV, element_bytes, operation
from commscope.parsers.common.json_numbers import whole_number
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT

_MOST_FIELDS = 256  # a real entry has about 25
_MOST_DIMENSIONS, _LONGEST_DTYPE = 32, 64  # beyond any real tensor's; they bound the work on a damaged entry
_MOST_TENSOR_BYTES = 2**50  # a petabyte is damage, and would overflow a sum
_LONGEST_NAME = 1024  # of a group or an operation; a longer one is damage

Whole = Annotated[int, msgspec.Meta(ge=-1, le=WHOLE_NUMBER_LIMIT)]
Name = Annotated[str, msgspec.Meta(max_length=_LONGEST_NAME)]
_Length = Annotated[int, msgspec.Meta(ge=0, lt=WHOLE_NUMBER_LIMIT)]
Shapes = tuple[Annotated[tuple[_Length, ...], msgspec.Meta(max_length=_MOST_DIMENSIONS)], ...]

_TIMES = ("time_created_ns", "time_discovered_started_ns", "time_discovered_completed_ns")
NUMBERS = ("pg_id", "record_id", "collective_seq_id", "seq_id", "p2p_seq_id", "timeout_ms", *_TIMES)
TENSORS = ("input_sizes", "input_dtypes", "output_sizes", "output_dtypes")


class Entry(msgspec.Struct, gc=False):
    profiling_name: Name  # torch_npu leaves it empty, but for a batch of calls
    process_group: Annotated[tuple[Name, ...], msgspec.Meta(max_length=4)] = ()
    pg_id: Whole | None = None
    record_id: Whole | None = None
    collective_seq_id: Whole | None = None
    seq_id: Whole | None = None  # its name in the first formats
    p2p_seq_id: Whole | None = None
    time_created_ns: Whole | None = None
    time_discovered_started_ns: Whole | None = None
    time_discovered_completed_ns: Whole | None = None
    input_sizes: Shapes | None = None
    input_dtypes: tuple[str, ...] | None = None
    output_sizes: Shapes | None = None
    output_dtypes: tuple[str, ...] | None = None
    state: str | None = None
    retired: bool | None = None
    timeout_ms: Whole | None = None
    is_p2p: bool | None = None

    @property
    def op(self) -> int:
        return SEND_RECV if self.is_p2p and not self.profiling_name else _operation(self.profiling_name)

    @property
    def pairwise(self) -> bool:
        return bool(self.is_p2p) or self.op in POINT_TO_POINT

    @property
    def seq(self) -> int:
        return (self.p2p_seq_id if self.pairwise else self.collective_seq_id) or self.seq_id or 0

    @property
    def stateless(self) -> bool:
        """With no device events, as on gloo, an entry stays `scheduled` and is retired whether it succeeded or not."""
        return bool(self.profiling_name) and not self.profiling_name.startswith(("nccl", "hccl", "xccl"))

    @property
    def completed(self) -> bool:
        return self.state in ("completed", None) or (self.stateless and bool(self.retired))

    @property
    def just_completed(self) -> bool:
        """The watchdog retires finished work within 100 ms."""
        return self.state == "completed" and self.retired is False

    @property
    def coalesced(self) -> bool:
        return self.profiling_name.endswith(":coalesced")

    @property
    def bytes(self) -> int | None:
        sides = (self.input_sizes, self.input_dtypes), (self.output_sizes, self.output_dtypes)
        return max((size for side in sides if (size := _tensor_bytes(*side)) is not None), default=None)


DESCRIPTION = tuple(name for name in Entry.__struct_fields__ if name not in NUMBERS)
_FLAGS = ("pairwise", "stateless", "completed", "just_completed", "retired", "coalesced")


class Entries(Columns, frozen=True):
    """Each column is the Entry's field or property of that name. A number that it lacks is 0, or for a group NONE."""

    like: Array  # an Entry that is equal but for its NUMBERS
    group: Labels
    op: Array
    bytes: Array
    pairwise: Array
    stateless: Array
    completed: Array
    just_completed: Array
    retired: Array
    coalesced: Array
    pg_id: Array
    record_id: Array
    collective_seq_id: Array
    seq_id: Array
    p2p_seq_id: Array
    timeout_ms: Array
    time_created_ns: Array
    time_discovered_started_ns: Array
    time_discovered_completed_ns: Array

    @staticmethod
    def of(entries: Sequence[Entry]) -> Entries:
        return Entries(
            like=np.fromiter(entries, object, len(entries)),
            group=Labels.of(entry.process_group[0] if entry.process_group else None for entry in entries),
            op=np.array([entry.op for entry in entries], np.int8),
            bytes=_column([entry.bytes for entry in entries], NONE),
            **{name: np.array(list(map(attrgetter(name), entries)), bool) for name in _FLAGS},
            **number_columns(entries),
        )

    @property
    def seq(self) -> Array:
        stated = np.where(self.pairwise, self.p2p_seq_id, self.collective_seq_id)
        return np.where(stated != 0, stated, self.seq_id)

    def entry(self, row: int) -> Entry:
        numbers = {name: getattr(self, name).item(row) for name in NUMBERS}
        found: Entry = msgspec.structs.replace(self.like[row], **numbers)
        found.pg_id = None if found.pg_id == NONE else found.pg_id
        return found


def number_columns(entries: Sequence[Any]) -> dict[str, Any]:
    return {name: _column(list(map(attrgetter(name), entries)), NONE * (name == "pg_id")) for name in NUMBERS}


def _column(values: list[int | None], missing: int) -> Array:
    if values and values[0] == values[-1] and values.count(values[0]) == len(values):
        return np.full(len(values), missing if values[0] is None else values[0], np.int64)
    return np.fromiter([missing if value is None else value for value in values], np.int64, len(values))


def entry_of(item: Any) -> Entry | None:
    """None if it is malformed."""
    if not isinstance(item, dict) or len(item) > _MOST_FIELDS:
        return None
    try:
        return msgspec.convert(item, Entry, strict=False)
    except (ValueError, msgspec.ValidationError):
        pass
    # A tool that passed the JSON on may have made its numbers floats. Sizes that cannot be read are unknown.
    mended: dict[str, Any] = {key: whole_number(item.get(key)) for key in _TIMES}
    mended |= {key: (_shapes if key.endswith("sizes") else _dtypes)(item.get(key)) for key in TENSORS}
    try:
        return msgspec.convert(item | mended, Entry, strict=False)
    except (ValueError, msgspec.ValidationError):
        return None


def _shapes(given: Any) -> list[list[int | None]] | None:
    if not isinstance(given, list) or not all(
        isinstance(s, list | tuple) and len(s) <= _MOST_DIMENSIONS for s in given
    ):
        return None
    shapes = [list(map(whole_number, shape)) for shape in given]
    return None if any(None in shape for shape in shapes) else shapes


def _dtypes(given: Any) -> list[str] | None:
    return given if isinstance(given, list) and all(isinstance(dtype, str) for dtype in given) else None


@lru_cache(maxsize=1024)
def _operation(profiling_name: str) -> int:
    name = profiling_name.rpartition(":")[2]
    return BARRIER if "barrier" in name else operation(name.partition(" ")[0])


_element_bytes = lru_cache(maxsize=256)(element_bytes)


def _tensor_bytes(shapes: Shapes | None, dtypes: tuple[str, ...] | None) -> int | None:
    if shapes is None or dtypes is None or len(shapes) != len(dtypes):
        return None
    total = 0
    for shape, dtype in zip(shapes, dtypes, strict=True):
        if not (element := _element_bytes(dtype[:_LONGEST_DTYPE])):
            return None
        total += math.prod(shape) * element
    return total if total < _MOST_TENSOR_BYTES else None
