"""What phases are called."""

from collections.abc import Sequence

from commscope.base.errors import CommscopeError
from commscope.model.batches import DECODE, EMPTY, MIXED, PREFILL

SERVING = (PREFILL, MIXED, DECODE)
EVAL, CHECKPOINT, PARTIAL = "eval", "checkpoint", "partial"
_ORDINARY = ("ordinary", "train", "training", "null")  # how --phase may spell the phase with no name


def step_unit(name: str | None, names: Sequence[str | None], optimizes: bool = False) -> str:
    """A trainer may evaluate inside a training step, whose figures are then of both."""
    if name == EVAL and optimizes:
        return "a step with evaluation"
    if name is None:
        trains = EVAL in names or CHECKPOINT in names
        return "a step" if set(names) <= {None, PARTIAL} else "a training step" if trains else "an ordinary step"
    if name.startswith("with"):
        return f"a step {name}"
    irregular = {PREFILL: "a prefill", "other": "an unmarked step", EVAL: "an eval step", EMPTY: "an empty step"}
    return irregular.get(name, f"a {name} step")


def is_judged(name: str | None) -> bool:
    """Whether a phase is one that a job is tuned and held to, even where it does not lead."""
    return name in (None, EVAL, *SERVING)


def choose_phase(asked: str, names: Sequence[str | None], run: str = "the run") -> str | None:
    name = None if asked.strip().lower() in _ORDINARY else asked.strip().lower()
    if name not in names:
        listed = ", ".join(repr(own or _ORDINARY[0]) for own in names)
        advice = f"choose from {listed}" if names else "it has no timed steps"
        raise CommscopeError(f"--phase: {run} has no phase {asked!r}; {advice}")
    return name
