"""The stages of an analysis, in order: discover, reduce, join, detail. Every command reads its traces through here."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from commscope.base.processes import while_waiting
from commscope.base.safe_write import check_outputs
from commscope.model.kernels.classify import Classifier
from commscope.model.notes import Note
from commscope.model.reference import Curve
from commscope.options.request import PathLike, Progress, Request
from commscope.parsers.discover import find_files
from commscope.pipeline.chosen_ranks import Choice, choices
from commscope.pipeline.read_source import judge_refusals
from commscope.pipeline.references import read_references
from commscope.pipeline.workers.reading import Reading, plan_reading
from commscope.pipeline.workers.tasks import Task
from commscope.result.report_data import Analysis

if TYPE_CHECKING:
    from commscope.pipeline.joining import JoinedRun


def analyze_paths(
    paths: Sequence[PathLike], request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> Analysis:
    with joined_run(paths, request, progress, outputs) as run:
        return run.analysis()


@contextmanager
def joined_run(
    paths: Sequence[PathLike], request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> Iterator[JoinedRun]:
    """`outputs` are the files that the caller will write, which must not be among the inputs."""
    curves, skipped = read_references(request.reference, outputs)
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        for choice in choices(find_files(paths, Path(scratch)), request.ranks, Path(scratch)):
            check_outputs(outputs, choice.found.inputs)
            join = partial(_joined, paths, choice, curves, skipped, progress, Path(scratch))
            with join(request) as first:
                if not first:
                    continue
                if not (sure := first.sure_suspects):
                    yield first
                    return
            del first
            # Only the join can tell that an unknown kernel communicates, and that changes every rank's reduction.
            rules = (*request.read.classifier.user_rules, *(suspect.rule for suspect in sure))
            read = replace(request.read, classifier=Classifier(rules))
            with join(replace(request, read=read)) as second:
                if second:
                    yield second.having_inferred(sure)
                    return


@contextmanager
def _joined(
    paths: Sequence[PathLike],
    choice: Choice,
    curves: Sequence[Curve],
    skipped_references: Note,
    progress: Progress | None,
    scratch: Path,
    request: Request,
) -> Iterator[JoinedRun | None]:
    """None if more must be read. Its workers and what they keep on disk last until the end of the block."""
    found = choice.found
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        tasks = [Task(source, request.read, request.steps, request.with_events) for source in found.sources]
        batches, hired = plan_reading(tasks, request, Path(folder))
        with hired as workers, while_waiting(partial(import_module, "commscope.pipeline.joining")):
            read = Reading(list(found.refused))
            for batch, reduced in zip(batches, workers.reduce(batches), strict=True):
                read.add(batch, reduced)
                del reduced  # so that the join can free it
                if progress:
                    progress(len(read.sources) + len(read.refused) - len(found.refused), len(found.sources))
            if not choice.holds(read):
                yield None
                return
            notes = judge_refusals(read.refused, bool(read.sources), paths)
            layout = read.layout(request, choice.unread_ranks)
            layout.numbering.notes.extend([*notes, skipped_references])
            from commscope.pipeline.joining import JoinedRun

            yield JoinedRun.of(workers, read, layout, request, curves)
