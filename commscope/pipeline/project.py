"""From a run's traces to its step at other layouts."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs
from msgspec.structs import replace

from commscope.analysis.projection.run import project_run
from commscope.options.request import PathLike, Progress, Request
from commscope.options.targets import Targets
from commscope.pipeline.analyze import joined_run
from commscope.pipeline.references import read_references
from commscope.result.projection import Projections


def project_paths(
    paths: Sequence[PathLike],
    targets: Targets,
    request: Request,
    progress: Progress | None = None,
    outputs: Sequence[str | None] = (),
) -> Projections:
    """The request's references describe links. `outputs` must not be among the inputs."""
    curves, skipped = read_references(request.reference, outputs)
    with joined_run(paths, replace(request, reference=()), progress, outputs) as run:
        result = project_run(run.whole, run.analysis().document, targets, curves)
    return structs.replace(result, notes=[skipped] * bool(skipped.count) + result.notes)
