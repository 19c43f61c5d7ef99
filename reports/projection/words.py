"""What the terminal and the page both say of projections."""

from commscope.result.projection import Projection, Projections, layout_name
from commscope.result.units import duration, plural

EFFICIENCY = "Efficiency is the work done in each device's second, over the recording's."


def step_range(row: Projection) -> str:
    return f"{duration(row.low_ns)} to {duration(row.high_ns)}"


def in_order(result: Projections) -> list[Projection]:
    """The smallest size first, and in each the best layout."""
    return sorted(result.projections, key=lambda row: (row.world_size, row.place or 0))


def basis(result: Projections) -> str:
    per_host = result.projections[0].ranks_per_host
    placed = f" Projected hosts hold {plural(per_host, 'rank')} each." if per_host else ""
    return f"The recorded step is the mean of {result.steps:,}.{placed} {EFFICIENCY}"


def assumptions(result: Projections) -> list[str]:
    """Each once. One that only some layouts need names them."""
    rows, said = in_order(result), []
    for sentence in dict.fromkeys(sentence for row in rows for sentence in row.assumptions):
        own = [row for row in rows if sentence in row.assumptions]
        others = [row for row in rows if sentence not in row.assumptions]
        named = "; ".join(map(layout_name, min(own, others, key=len)))
        said.append(sentence + (f" ({'For' if len(own) <= len(others) else 'Not for'} {named}.)" if others else ""))
    return said
