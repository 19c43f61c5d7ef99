"""What the terminal and the page both say of projections."""

from commscope.options.targets import flag_of
from commscope.result.projection import Projection, Projections, StepAt, layout_name
from commscope.result.units import duration, plural

_SETTINGS = ("dp", "tp", "pp", "ep", "micro_batches")
_EFFICIENCY = "Efficiency is the work done in each device's second, over the recording's."


def step_range(row: Projection) -> str:
    return f"{duration(row.low_ns)} to {duration(row.high_ns)}"


def in_order(result: Projections) -> list[Projection]:
    """The smallest size first, and in each the best layout."""
    return sorted(result.projections, key=lambda row: (row.world_size, row.place or 0))


def basis(result: Projections) -> str:
    per_host = result.projections[0].ranks_per_host
    placed = f" Projected hosts hold {plural(per_host, 'rank')} each." if per_host else ""
    return f"The recorded step is the mean of {plural(result.steps, 'step')}.{placed} {_EFFICIENCY}"


def assumptions(result: Projections) -> list[str]:
    """Each once, and none that is shown as a warning. One that only some layouts need says which."""
    rows = [row for row in in_order(result) if _layout(row) != _layout(result.recorded)] or result.projections
    every = (sentence for row in sorted(rows, key=lambda row: -len(row.assumptions)) for sentence in row.assumptions)
    warned = {note.message for note in result.notes}
    return [sentence + _needed_by(sentence, rows) for sentence in dict.fromkeys(every) if sentence not in warned]


def _layout(row: StepAt) -> list[int | None]:
    return [getattr(row, setting) for setting in (*_SETTINGS, "ranks_per_host")]


def _needed_by(sentence: str, rows: list[Projection]) -> str:
    own = [row for row in rows if sentence in row.assumptions]
    if not (others := [row for row in rows if sentence not in row.assumptions]):
        return ""
    for setting in _SETTINGS:
        values = {getattr(row, setting) for row in own}
        if values.isdisjoint(getattr(row, setting) for row in others):
            return f" (With {flag_of(setting)} {','.join(map(str, sorted(values)))}.)"
    which, named = ("For", own) if len(own) <= len(others) else ("Not for", others)
    return f" ({which} {'; '.join(map(layout_name, named))}.)"
