"""What a host span is, going by its kind and its name."""

import re
from functools import lru_cache

import numpy as np

from commscope.columnar.groupby import NONE, Array
from commscope.model.events import Events
from commscope.model.vocabulary import ANNOTATION, CALL, OPERATOR, PYTHON, SPAN_KINDS

COLLECTIVE_RANGE = re.compile(r"(nccl|gloo|xccl|rccl|hccl|ucc|mpi)::?\w")
"""What a backend puts around its own call."""

BLOCKING_CALL = re.compile(
    r"^(cuda|cu|hip|aclrt|(AscendCL|Runtime)@\w*?|ze|sycl|mtia)\w*?"
    r"(Synchronize|Memcpy(?!\w*Async)|Free(?!Async|Host))"
)
"""A call that returns only once the device has caught up. An asynchronous copy that blocks is told by its times."""

DRAINING_CALL = re.compile("(Device|Ctx)Synchronize|SynchronizeDevice|Free")
"""A blocking call that waits for every stream."""

FREEING_CALL = re.compile("Free")
READS_VALUE = re.compile(r"^aten::(item|_local_scalar_dense)$")
READS_SHAPE = re.compile(r"^aten::(nonzero|masked_select|_?unique\w*)$")
"""Operators that wait for the device: to read a value, and to learn the size of their result."""

BACKGROUND_LOADER = re.compile(r"_MultiProcessingDataLoaderIter\.__next__")
"""Where the host takes a batch that other processes made."""

BACKWARD_NODE = "autograd::engine::evaluate_function: "
ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"
DDP_FORWARD = "DistributedDataParallel.forward"
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#|## optimizer")
EVALUATION = re.compile(
    r"\.py\(\d+\): (_?evaluate|evaluation_loop|(validation|eval)_step|(run_)?validat(e|ion))$|/evaluation_loop\.py"
    r"|^(?!.*(::|\.py\(|<))(.*[^a-zA-Z])?(?i:eval|evaluate|evaluation|validate|validation)(?![a-z])"
)
"""A Python function or an annotation that evaluates a model."""

CHECKPOINT_SAVE = re.compile(
    r"(?i)save\w*?[_ ]?checkpoint|checkpoint[_ ]?save|^checkpoint$|serialization\.py\(\d+\): save$"
)
IN_PROCESS_LOADER = re.compile(r"_SingleProcessDataLoaderIter\.__next__")
GARBAGE_COLLECTION = re.compile(r"(?i)^(python )?(gc$|garbage.collect)|^gc[._]collect|^<built-in function collect>")

PYTHON_FRAME = re.compile(r"\.py\(\d+\): |^<built-in |^nn\.Module: ")
_CALL = re.compile(r"(cuda|cu|hip|aclrt)[A-Z]|\w+@")


def span_kinds(spans: Events) -> Array:
    """Indexes into SPAN_KINDS. A profiler's parser states them as the `rule`; in other tables the name must tell."""
    kinds = spans.rule.map(lambda rule: SPAN_KINDS.index(rule) if rule in SPAN_KINDS else NONE, dtype=np.int8)
    unstated = np.flatnonzero(kinds == NONE)
    kinds[unstated] = spans.name[unstated].compact().map(_kind_of_name, ANNOTATION, np.int8)
    return kinds


def _kind_of_name(name: str) -> int:
    return (
        PYTHON if PYTHON_FRAME.search(name) else CALL if _CALL.match(name) else OPERATOR if "::" in name else ANNOTATION
    )


@lru_cache(maxsize=16384)
def without_addresses(name: str) -> str:
    """Python names a built-in method with its object's address, and Inductor a graph with its hash."""
    return re.sub(r" at 0x[0-9a-f]+|(?<= )(?=[a-z]*\d)[0-9a-z]{32,}\b ?", "", name)
