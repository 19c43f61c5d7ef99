"""Draws an example for each finding whose evidence no other view is sure to hold."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.detail.evidence import Detail, fetch_events
from commscope.analysis.detail.examples import Example, Pieces
from commscope.analysis.detail.timelines.draw import draw_timelines
from commscope.analysis.detail.timelines.plan import Plan
from commscope.analysis.detail.timelines.windows import call_windows, close_windows
from commscope.analysis.joined_slice import EachSlice, JoinedSlice
from commscope.columnar.groupby import NONE
from commscope.columnar.typical import typical
from commscope.result.timelines import Spot, Timelines

_SHARE_OF_PAGE = 0.1  # for the bars of all of them


class _Found(Struct, frozen=True):
    slice: int
    total_ns: int  # of all its pieces
    typical: Pieces  # one row


def with_examples(each: EachSlice, detail: Detail, drawn: Timelines, examples: Mapping[int, Example]) -> Timelines:
    """`examples` go by their finding's place. Each is taken from the slice that has most of its cost."""
    by_slice = each(partial(_find, examples)) if examples else []
    ranked = sorted((item for own in by_slice for item in own.items()), key=lambda item: item[1].total_ns)
    views, spots = [*drawn.views], dict[int, Spot]()
    for part in each(partial(_draw, dict(sorted(dict(ranked).items())), detail)) if ranked else ():
        spots |= {at: replace(spot, view=spot.view + len(views)) for at, spot in part.examples.items()}
        views += part.views
    return replace(drawn, views=views, examples=spots)


def _find(examples: Mapping[int, Example], joined: JoinedSlice) -> dict[int, _Found]:
    found = {}
    for at, example in examples.items():
        pieces = example.pieces(joined)
        cost = pieces.cost_ns * example.in_steps[joined.job.run.by_rank_step.step_index[pieces.rank_step]]
        if (row := typical(cost)) is not None:
            found[at] = _Found(joined.number, int(cost.sum()), pieces.take(np.array([row])))
    return found


def _draw(found: Mapping[int, _Found], detail: Detail, joined: JoinedSlice) -> Timelines:
    if not (here := {at: own.typical for at, own in found.items() if own.slice == joined.number}):
        return Timelines()
    job, plan = joined.job, Plan(share_of_page=_SHARE_OF_PAGE * len(here) / len(found))
    for at, own in here.items():
        alone, call = (own.rank_step, own.start_ns, own.duration_ns), own.call.item()
        windows = close_windows(job, *alone) if call == NONE else call_windows(job, call)
        view = plan.add_close_up(job, job.run.by_rank_step.step_index[own.rank_step].item(), windows)
        start = own.start_ns - windows.zero_ns[0]
        plan.examples[at] = Spot(view, 0, "work", start.item(), (start + own.duration_ns).item())
    return draw_timelines(job, joined.sites, plan, fetch_events(plan.along_with(detail), []), [])
