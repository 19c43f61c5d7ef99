"""From the host spans around a call to its place in the program, in words that are the same in every run."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, COLLECTIVE_RANGE, without_addresses
from commscope.model.step_markers import may_mark_steps
from commscope.model.vocabulary import ANNOTATION, OPERATOR, PYTHON

Stack = Sequence[tuple[str, int]]
"""Names and kinds of host spans, the outermost first."""

_MODULE = "nn.Module: "
_FRAME = re.compile(r"(.+\.py)\((\d+)\): (.*)")
_FSDP = re.compile(r"FSDP::\w+(?: \((.*)\)| for (\S+))?")
_DISPATCHERS = ("__torch_function__", "__torch_dispatch__", "wrapper", "wrapped")
_MOST_PARTS = 3  # of a path in a label; the innermost say the most

# Python files of PyTorch, of the standard library, and of the layers that frameworks put around a collective.
_LIBRARY_FILE = re.compile(
    r"(^|/)(torch|torch_npu|triton|commscope|multiprocessing|concurrent|asyncio|importlib|logging|distributed)/"
    r"|^(threading|contextlib|functools|runpy|queue|selectors|typing|inspect)\.py|communicat|custom_op|^<"
)
# Spans around the whole model or step, and the frames that only pass a call on.
_WRAPPER = re.compile(
    r"(?i)^(nn\.Module: )?(DistributedDataParallel|FullyShardedDataParallel|OptimizedModule)([._]forward|_\d+)$"
    r"|^(## )?(forward|backward|fwd|bwd|optimizer|train_?step|step|iteration)([_ ]?pass)?( ##)?$|: <module>$"
    r"|^<built-in (method (apply|run_backward)?( |$)|function next)|^Torch-Compiled Region|^Compiled\w*Function"
)
_LIBRARY_WORK = re.compile("utils/data|optim/|serialization|checkpoint|logging")  # these take time of their own

# Spans that every such call has, or that name a mechanism and not a place.
_SAYS_NOTHING = re.compile(
    r"(?i)^(DistributedDataParallel(\.forward|_\d+)|FullyShardedDataParallel[._].*|FSDP::.*|OptimizedModule_\d+"
    r"|record_param_comms|Torch-Compiled Region.*|TorchDynamo .*|Call CompiledFxGraph.*|Compiled\w*Function\w*"
    r"|RegisterPostBackwardFunction\w*|(forward|backward|fwd|bwd|optimizer)([_ ]?(pass|step))?|\w+Backward\d+"
    r"|Redistribute\w*|(From|To)TorchTensor\w*|(acl|Hccl|nccl)\w+)$"
)
_COUNTERS = re.compile(
    r"(?i)\s*\[pg=\d+\]|#\d+|\b0x[0-9a-f]+|\d{6,}"
    r"|(?:(?<=step)|(?<=iter)|(?<=iteration)|(?<=batch)|(?<=epoch)|(?<=rank)|(?<=^forward)|(?<=^backward))[ _:=-]*\d+"
    r"|(?<=[a-z]) \d+(?= ##$)|(?<=_[FB])\d+$|, (?:seq|op_id) = \d+.*"
)
_STAGES = (
    ("optimizer", re.compile(r"(?i)optimizer(?!\.zero_grad)|optim_?step")),
    ("backward", re.compile(r"(?i)backward|(?<![a-z])bwd(?![a-z])|^PP:\d+(\w+_)?[BIW]\d*$")),
    ("forward", re.compile(r"(?i)forward|(?<![a-z])fwd(?![a-z])|^PP:\d+(\w+_)?F\d*$")),
)


class Place(Struct, frozen=True):
    path: tuple[str, ...]
    stage: str | None
    source: str | None
    in_gradient_hook: bool  # called as a parameter's gradient became ready


def without_counters(name: str) -> str:
    """An annotation without the step, batch, rank or address that some jobs put in it."""
    return _COUNTERS.sub("", without_addresses(name))


@lru_cache(maxsize=16384)
def is_wrapper(name: str) -> bool:
    """Whether naming this span would tell the reader nothing of where the host's time goes."""
    if frame := _FRAME.match(name):
        return bool(_WRAPPER.search(name) or (_LIBRARY_FILE.search(frame[1]) and not _LIBRARY_WORK.search(frame[1])))
    return bool(_WRAPPER.search(name) or may_mark_steps(name, None))


def is_opaque(name: str) -> bool:
    """Whether an operator is one that a program calls, as opposed to a container of other work."""
    return "::" in name and not name.startswith((BACKWARD_NODE, "torch::autograd::"))


def _tidy(name: str) -> str:
    return without_counters(name).strip("# ")


def _names_a_place(name: str, kind: int) -> str | None:
    """Annotations, modules and the job's own autograd functions do. Operators have a namespace."""
    if fsdp := _FSDP.match(name):
        return fsdp[1] or fsdp[2]
    if kind == PYTHON and not name.startswith(_MODULE):
        return None
    if (
        kind > PYTHON
        or (kind == OPERATOR and "::" in name)
        or COLLECTIVE_RANGE.match(name)
        or may_mark_steps(name, None)
    ):
        return None
    name = _tidy(name.removeprefix(_MODULE))
    return None if _SAYS_NOTHING.match(name) else name or None


def _path(stack: Stack) -> list[str]:
    # One module's FSDP hook prefetches for another, so only the innermost says whose call it is.
    hooks = [index for index, (name, _) in enumerate(stack) if _FSDP.match(name)]
    if hooks:
        inner = [part for span in stack[hooks[-1] :] if (part := _names_a_place(*span))]
        return inner or ["root module"]
    return [part for span in stack if (part := _names_a_place(*span))]


def _stage(stack: Stack) -> str | None:
    """A name with two stages in it, such as `forward_backward`, tells nothing. An optimizer may run the passes."""
    found = set[str]()
    for name, kind in stack:
        if name.startswith((BACKWARD_NODE, _MODULE)):
            stages = ["forward" if name.startswith(_MODULE) else "backward"]
        else:
            stages = [stage for stage, words in _STAGES if kind == ANNOTATION and words.search(name)]
        if len(stages) == 1:
            found = found - {"optimizer"} | set(stages)
    return next((stage for stage, _ in _STAGES if stage in found), None)


def user_source(stack: Stack) -> str | None:
    """The innermost Python function outside the libraries, as `file:line`. The profiler gives its first line."""
    frames = (_FRAME.match(name) for name, kind in reversed(stack) if kind == PYTHON)
    return next(
        (f"{f[1]}:{f[2]}" for f in frames if f and not (_LIBRARY_FILE.search(f[1]) or f[3] in _DISPATCHERS)), None
    )


def enclosing_name(stack: Stack, own: str | None) -> str | None:
    """The innermost annotation around a span."""
    names = (without_counters(name) for name, kind in reversed(stack) if kind == ANNOTATION)
    return next((name for name in names if name != own and not may_mark_steps(name, None)), None)


def place_of(stack: Stack, caller: Stack, forward: Stack) -> Place:
    """For a call in a backward node, `forward` is the stack of the operator that made the node.

    `caller` is what the stepping thread was in meanwhile, where autograd runs on a thread of its own.
    """
    is_fsdp = any(_FSDP.match(name) for name, _ in stack)
    modules = [] if is_fsdp else _path([span for span in forward if span[1] != OPERATOR])
    return Place(
        path=tuple(dict.fromkeys(_path(stack) if is_fsdp else [*_path(caller), *modules, *_path(stack)])),
        stage=_stage([*caller, *stack]),
        source=user_source(forward) or user_source(stack) or user_source(caller),
        in_gradient_hook=any(name == BACKWARD_NODE + ACCUMULATE_GRAD for name, _ in stack),
    )


def short_path(path: Sequence[str]) -> str:
    """The innermost parts, after the last numbered one further out if they have no number of their own."""
    inner, outer = path[-_MOST_PARTS:], path[:-_MOST_PARTS]
    numbered = [] if re.search(r"\d", "".join(inner)) else [part for part in outer if re.search(r"\d", part)]
    return " > ".join([*numbered[-1:], *inner])
