"""What a benchmark measured: how long one collective takes at each size."""

from typing import Literal

from msgspec import Struct

from commscope.columnar.groupby import Array

StatedIn = Literal["content", "name"]
"""Where a file says something: in its text, a quoted command line included, or only in its name."""


class Curve(Struct, frozen=True):
    """One test of nccl-tests, rccl-tests or hccl_test. What its file does not state is None."""

    op: int | None  # index in OPS
    ranks: int | None  # in one communicator
    hosts: int | None  # that one communicator spans
    device: str | None
    bytes: Array  # ascending, distinct and above 0; the whole buffer, as in the event table
    time_ns: Array  # out of place; the median, where a size was run more than once
    label: str  # the file, as the user named it
    op_from: StatedIn | None = None
    ranks_from: StatedIn | None = None
    caveats: tuple[str, ...] = ()  # whole sentences that name the file: what was left out of it, or is doubtful
