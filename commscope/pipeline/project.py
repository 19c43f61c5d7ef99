"""From a run's traces to its step at other layouts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from commscope.analysis.projection.run import project_run
from commscope.base.errors import CommscopeError, InputError
from commscope.base.safe_write import check_outputs
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.options.request import PathLike, Progress, Request
from commscope.options.targets import Targets
from commscope.parsers.io.places import is_folder, matches, walk
from commscope.pipeline.analyze import joined_run
from commscope.pipeline.references import read_references, split_reference
from commscope.result.projection import Projections


def project_paths(
    paths: Sequence[PathLike],
    targets: Targets,
    request: Request,
    progress: Progress | None = None,
    outputs: Sequence[str | None] = (),
) -> Projections:
    """The request's references describe links. `outputs` must not be among the inputs."""
    curves, notes = _read_benchmarks(request.reference, outputs)
    with joined_run(paths, replace(request, reference=()), progress, outputs) as run:
        result = project_run(run.whole, run.analysis().document, targets, curves)
    return structs.replace(result, notes=[*notes, *result.notes])


def _read_benchmarks(given: Sequence[PathLike], outputs: Sequence[str | None]) -> tuple[list[Curve], list[Note]]:
    """A folder stands for the benchmarks in it, and what is stated after its name holds for each."""
    curves, skipped = [], []
    for reference in given:
        path, stated = split_reference(reference)
        files = [file for match in matches(path) for file in (walk(match) if is_folder(match) else [match])]
        check_outputs(outputs, [file.path for file in files])
        found = []
        for file in files:
            try:
                found += read_references(
                    [",".join([file.address, *(f"{key}={value}" for key, value in stated.items())])]
                )
            except InputError:
                if file.named:
                    raise
                skipped.append(file.path.name)
        if not found:
            raise CommscopeError(f"--reference: {path} holds no output of nccl-tests, rccl-tests or hccl_test")
        curves += found
    message = f"--reference: left out files with no usable benchmark, such as {', '.join(skipped[:3])}."
    return curves, [noted(NoteCode.SKIPPED_FILES, message, len(skipped))] * bool(skipped)
