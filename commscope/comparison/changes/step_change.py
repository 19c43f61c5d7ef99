"""All that differs between the mean steps of two sets of runs, as `diff`, `gate` and `trend` tell it."""

from collections.abc import Sequence
from dataclasses import dataclass

from commscope.comparison.changes.holdups import holdups
from commscope.comparison.changes.op_changes import movements
from commscope.comparison.changes.site_changes import site_movements
from commscope.comparison.mean_step import MeanStep, mean_step, step_mix
from commscope.comparison.phrases import signed_duration
from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Change, Holdup, Movement
from commscope.model.vocabulary import BUCKETS

_LABELS = {
    "step": "step time",
    "compute": "compute",
    "fused": "fused kernels",
    "exposed_comm": "exposed communication",
    "exposed_copy": "exposed copies",
    "idle": "idle",
}
_WORTH_NAMING = 0.1  # of the largest part's change


@dataclass(frozen=True)
class StepChange:
    base: MeanStep
    new: MeanStep
    step: Change
    parts: dict[str, Change]  # by name; they add up to `step`
    ops: list[Movement]
    sites: list[Movement]
    holdups: list[Holdup]

    @property
    def main_parts(self) -> list[Change]:
        """The largest change first, less those too small to matter beside it."""
        ranked = sorted((p for p in self.parts.values() if p.change_ns), key=lambda part: -abs(part.change_ns or 0))
        return [part for part in ranked if abs(part.change_ns or 0) >= _WORTH_NAMING * abs(ranked[0].change_ns or 0)]

    @property
    def listed_parts(self) -> str:
        return ", ".join(f"{part.label} {signed_duration(part.change_ns)}" for part in self.main_parts)

    @property
    def exposure_sign(self) -> int:
        """1 or -1 if exposed communication is a main part of the change, and otherwise 0."""
        exposed = self.parts["exposed_comm"]
        return 0 if exposed not in self.main_parts else 1 if (exposed.change_ns or 0) > 0 else -1


def _change(name: str, base_ns: int | None, new_ns: int | None) -> Change:
    change_ns = None if base_ns is None or new_ns is None else new_ns - base_ns
    fraction = change_ns / base_ns if change_ns is not None and base_ns else None
    return Change(
        name=name, label=_LABELS[name], base_ns=base_ns, new_ns=new_ns, change_ns=change_ns, change_fraction=fraction
    )


def step_change(base: Sequence[NamedRun], new: Sequence[NamedRun], phase: str | None) -> StepChange:
    """A run that lacks the phase gives its leading one."""
    mix = step_mix(base, new, phase)
    old, now = mean_step(base, mix), mean_step(new, mix)
    step = _change("step", old.duration_ns, now.duration_ns)
    changes = (_change(name.removesuffix("_ns"), old.buckets[name], now.buckets[name]) for name in BUCKETS)
    parts = {part.name: part for part in changes}
    # A rank that is late in place of another's compute lengthens the waits and not the step.
    change_ns = max(step.change_ns or 0, parts["exposed_comm"].change_ns or 0, key=abs)
    found = holdups(base, new, phase, old.duration_ns or 0, change_ns, parts["idle"].change_ns or 0)
    return StepChange(old, now, step, parts, movements(old, now, phase), site_movements(base, new, mix), found)
