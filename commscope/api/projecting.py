"""`commscope.project`, and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from commscope.api.inputs import Analyzing, Traces, as_paths
from commscope.api.keys import Key, Rows, Stored
from commscope.model.notes import Note
from commscope.options.request import PathLike, Request
from commscope.options.targets import Counts, Targets
from commscope.pipeline.project import project_paths
from commscope.result import projection as schema

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Projections(Stored):
    """The step at other layouts, with the keys of `project --json`."""

    headline = Key[str]()
    phase = Key[str | None]()
    steps = Key[int]()
    recorded = Key[dict[str, Any]]()
    projections = Rows(schema.Projection)
    limit_world_size = Key[int | None]()
    rankings = Key[list[str]]()
    notes = Rows(Note)
    _record: schema.Projections

    def to_html(self) -> str:
        from commscope.reports.projection.html import render_html

        return render_html(self._record)

    def __repr__(self) -> str:
        return f"<commscope.Projections: {self.headline}>"


def project(
    paths: Traces,
    *,
    dp: Counts | None = None,
    tp: Counts | None = None,
    pp: Counts | None = None,
    ep: Counts | None = None,
    micro_batches: Counts | None = None,
    ranks_per_host: int | None = None,
    network: str | None = None,
    reference: PathLike | Sequence[PathLike] = (),
    **options: Unpack[Analyzing],
) -> Projections:
    """Project the step to other layouts, as `commscope project` does. Raises CommscopeError on bad input."""
    targets = Targets.of(
        dp=dp, tp=tp, pp=pp, ep=ep, micro_batches=micro_batches, ranks_per_host=ranks_per_host, network=network
    )
    with as_paths(paths) as listed:
        return Projections(project_paths(listed, targets, Request.of(reference=reference, **options)))
