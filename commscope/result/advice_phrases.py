"""The words of a piece of advice. Only a replay "saves"; anything less says why in the same sentence."""

from collections.abc import Sequence

from commscope.result.phrases import per
from commscope.result.schema import Advice, Phase
from commscope.result.units import duration


def advised_change(change: str, needs: Sequence[str]) -> str:
    return f"{change} (needs {', and '.join(needs)})" if needs else change


def advised_saving(step: Phase, saving_ns: int, basis: str | None, doubt: str | None) -> str:
    amount = duration(saving_ns) + per(step)
    if basis == "bound":
        return f"That gains at most {amount}{f'; {doubt}' if doubt else ''}."
    if basis == "estimate":
        return f"That gains about {amount}{f', if {doubt}' if doubt else ''}."
    return f"That saves {amount}."


def advised_caveat(assumptions: Sequence[str], risks: Sequence[str]) -> str | None:
    """All the doubts, of which a next step has room for one."""
    bound = [f"An upper bound: {', and '.join(risks)}."] if risks else []
    estimate = [f"It holds only if {', and '.join(assumptions)}."] if assumptions else []
    return " ".join(bound + estimate) or None


def advice_phrase(step: Phase, advice: Advice) -> str:
    if advice.step_saving_ns is None:
        return f"{advice.change}."
    return f"{advice.change}. {advised_saving(step, advice.step_saving_ns, advice.basis, advice.doubt)}"
