"""Which events, and which of their args, any dialect wants. Everything else is skipped unread."""

import math
import re
import zlib
from typing import Any

import msgspec

from commscope.columnar.groupby import NONE
from commscope.model.host_spans import ACCUMULATE_GRAD, COLLECTIVE_RANGE
from commscope.model.vocabulary import element_bytes
from commscope.parsers.common.json_numbers import whole_number

# Kineto's categories, as spelled in 2021 and since.
KERNELS = frozenset({"kernel", "Kernel", "mtia_ccp_events"})
COPIES = frozenset({"gpu_memcpy", "Memcpy"})
FILLS = frozenset({"gpu_memset", "Memset"})
DEVICE = KERNELS | COPIES | FILLS
LAUNCHES = frozenset({"cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime", "xpu_driver", "mtia_runtime"})
OPERATORS = frozenset({"cpu_op", "Operator"})
ANNOTATIONS = frozenset({"user_annotation"})
PYTHON = frozenset({"python_function"})
_NEVER_WORK = frozenset({"gpu_user_annotation", "cuda_event", "overhead", "Trace", "enqueue", "dequeue"})

SYNC, STREAM_WAIT, FORWARD_FLOW, C10D = "cuda_sync", "Stream Wait Event", "fwdbwd", "c10d::"
# Flows that repeat what the correlation ids say. They are a third of a trace.
NOISE_CATEGORIES = frozenset({"ac2g", "async_cpu_to_gpu", "HostToDevice", "async_task_queue"})

COLLECTIVE_RECORD = "record_param_comms"
CAPTURE_EDGE = re.compile("Stream(Begin|End)Capture")
_POLLING_CALL = re.compile("Query|Get|IsCapturing|EventRecord|WaitEvent|SetDevice|Occupancy|Attribute|Peek")

# Ascend's events have no category. These are most of them, and their args are long.
_CANN_CALLS = ("AscendCL@", "Runtime@", "Node@")
_CANN_BOOKKEEPING = re.compile("(Create|Destroy)(TensorDesc|DataBuffer)|GetWorkspaceSize")
_ASCEND_TIMES_ONLY = frozenset({"Notify_Wait", "Notify_Record", "Reduce_Inline", "Notify Wait", "Write Value"})

_WANTED_ARGS = (
    *("name", "labels"),  # metadata
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size", "Src Rank", "Dst Rank"),
    *("Process Group Name", "Process Group ID", "Process Group Description", "Process Group Ranks"),
    *("Input Dims", "Input type", "bytes", "device", "stream", "finished", "grid", "Concrete Inputs"),
    *("direction", "size"),  # MTIA's copies
    *("wait_on_stream", "wait_on_cuda_event_record_corr_id"),
    *("hlo_category", "hlo_op", "step_num", "device_ordinal"),  # XLA
    *("Task Type", "data_type", "alg_type", "count", "rank_size", "size(B)", "operation"),  # Ascend
)


COUNTERS = ("correlation", "connection_id", "rank", "Seq")
"""Args that differ from event to event, and so become columns."""

SHARED_KEYS = ("ph", "cat", "name", "pid", "tid", "local", "global", "rank", *_WANTED_ARGS)
"""Keys that are read, and whose values many events share."""

_COUNTER_FIELDS = [(name, Any, NONE) for name in COUNTERS]
_Links = msgspec.defstruct("Links", _COUNTER_FIELDS, gc=False)
_Wanted = msgspec.defstruct(
    "Wanted",
    [*_COUNTER_FIELDS, *((f"f{n}", Any, msgspec.field(default=None, name=key)) for n, key in enumerate(_WANTED_ARGS))],
    omit_defaults=True,
    gc=False,
)
LINKS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(list[_Links])  # type: ignore[valid-type]
WANTED: msgspec.json.Decoder[Any] = msgspec.json.Decoder(list[_Wanted])  # type: ignore[valid-type]
ENCODER = msgspec.json.Encoder()

# How much of an event is needed. From LINK on, each includes the one before.
NOTHING, TIMES, PAIR_ID, LINK, ARGS, ARGS_AND_PAIR_ID, METADATA = range(7)


def need(ph: str, cat: str, name: str) -> int:
    if ph == "M":
        return METADATA if name in ("process_name", "process_labels", "thread_name") else NOTHING
    if ph in ("s", "f"):
        return PAIR_ID if cat in ("async_npu", FORWARD_FLOW) else NOTHING
    if ph in ("b", "e", "S", "F"):
        return ARGS_AND_PAIR_ID
    if ph not in ("X", "B", "E") or cat in _NEVER_WORK:
        return NOTHING
    if cat == SYNC:
        return ARGS if name == STREAM_WAIT else NOTHING
    if cat in LAUNCHES:
        return NOTHING if _POLLING_CALL.search(name) else LINK
    if not cat and name.startswith(_CANN_CALLS):
        return NOTHING if _CANN_BOOKKEEPING.search(name) else LINK
    if not cat and name in _ASCEND_TIMES_ONLY:
        return TIMES
    if cat in OPERATORS or cat in PYTHON:
        is_sized = name in (COLLECTIVE_RECORD, ACCUMULATE_GRAD) or name.startswith(C10D) or COLLECTIVE_RANGE.match(name)
        return ARGS if is_sized else TIMES
    return ARGS


def pair_id(plain: Any, scoped: msgspec.Raw) -> int:
    """The id of a flow or async event: itself if it is a whole number, otherwise a hash."""
    if (number := whole_number(plain)) is not None:
        return number
    text = str(plain).encode(errors="replace") + b"".join(bytes(scoped).split())
    return (zlib.crc32(text) << 30) ^ zlib.adler32(text)


def buffer_bytes(elements: Any, dtype: Any) -> int | None:
    count, size = whole_number(elements), element_bytes(str(dtype))
    return None if count is None or size is None else whole_number(count * size)


def first_input_bytes(args: dict[str, Any]) -> int | None:
    """From the shapes that `record_shapes=True` puts on a host span."""
    try:
        shape = args["Input Dims"][0]
        is_shape = isinstance(shape, list) and all(type(length) is int for length in shape)
        return buffer_bytes(math.prod(shape), args["Input type"][0]) if is_shape else None
    except (KeyError, IndexError, TypeError):
        return None
