"""From the user's paths to runs, whether they are traces or saved results."""

import dataclasses
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from commscope.base.errors import CommscopeError, InputError
from commscope.base.safe_write import check_outputs
from commscope.base.urls import is_url, without_credentials
from commscope.comparison.steady_state import SteadySteps, steady_steps
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.options.request import Progress, Request
from commscope.parsers.io.places import entries, is_folder, matches
from commscope.parsers.io.sources import File
from commscope.pipeline.saved_result import open_result
from commscope.result.phase_names import choose_phase, is_judged
from commscope.result.phrases import in_group
from commscope.result.schema import Document

_READING_OPTIONS = ("steps", "ranks", "step_marker", "comm", "compute")
_OWN_JSON, _OWN_JSON_BYTES = re.compile(rb'\{\s*"(gate|diff|trend|query)_version"'), 64


@dataclass(frozen=True)
class StepKind:
    indexes: list[int]  # of the steady ones
    recorded: int  # with those of the warm-up, which tell as well as any how often this kind comes
    share: float  # of its phase's mean step


@dataclass(frozen=True)
class NamedRun:
    name: str
    document: Document
    saved: bool = False
    set_aside: frozenset[int] = frozenset()  # indexes of steps that a verdict leaves out
    only: str | None = None  # the phase that was asked for, as the user spelled it
    address: str | None = field(default=None, repr=False)  # its path or URL, with any password

    @property
    def identity(self) -> str | int:
        if self.address is None:
            return id(self.document)
        return self.address.rstrip("/") if is_url(self.address) else os.path.realpath(self.address)

    @cached_property
    def steady(self) -> SteadySteps:
        """The phase with the most time comes first."""
        steady, order = steady_steps(self.document.steps), [phase.phase for phase in self.document.phases]
        names = sorted(steady.by_phase, key=lambda name: order.index(name) if name in order else len(order))
        if self.only is not None:
            names = [choose_phase(self.only, names, self.name)]
        kept = {name: [index for index in steady.by_phase[name] if index not in self.set_aside] for name in names}
        return SteadySteps(kept, steady.warmup, steady.partial)

    @cached_property
    def kinds(self) -> dict[str | None, list[StepKind]]:
        """Those that have a steady step."""
        steps, found = self.document.steps, {}
        for phase, indexes in self.steady.by_phase.items():
            own = [step for step in steps if step.phase == phase and step.weight]
            found[phase] = [
                StepKind(
                    [index for index in indexes if steps[index].kind == kind],
                    sum(step.kind == kind for step in own),
                    sum(step.weight for step in own if step.kind == kind),
                )
                for kind in sorted({steps[index].kind for index in indexes})
            ]
        return found

    @property
    def judged_phases(self) -> list[str | None]:
        """The leading one, and those that a job is tuned for."""
        return [name for place, name in enumerate(self.steady.by_phase) if not place or is_judged(name)]

    @cached_property
    def ranks(self) -> frozenset[int]:
        """Those with a timeline. A log may list many more."""
        timed = frozenset(rank.rank for rank in self.document.ranks if rank.window_ns is not None)
        return timed or frozenset(rank.rank for rank in self.document.ranks)

    @cached_property
    def _roles(self) -> dict[str | None, str]:
        return {row.group: row.role for row in self.document.groups if row.role}

    def flow_label(self, op: str, group: str | None) -> str:
        """Such as `all_reduce in group 4 (tp)`."""
        role = self._roles.get(group, "") if group else ""
        name = in_group("an unnamed operation" if op == "unknown" else op, group)
        return name if role in (group or "").lower() else f"{name} ({role})"

    @property
    def has_markers(self) -> bool:
        return any(step.step is not None for step in self.document.steps)


Given = str | NamedRun
"""A path or a URL, or what the library has analyzed already."""
Opener = Callable[[Given], list[NamedRun]]
"""The runs that one path stands for."""


def open_runs(
    path: Given, request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> list[NamedRun]:
    """One run, unless `path` is a folder or a glob that holds nothing but saved results."""
    if isinstance(path, NamedRun):
        return [dataclasses.replace(path, only=request.phase)]
    if not path:
        raise CommscopeError("a path is empty; give a trace, a folder of traces or a saved result")
    if path == "-" or Path(path).is_fifo():
        runs = [_from_pipe(path, request, progress)]
    elif runs := _saved_runs(path):
        check_outputs(outputs, [run.name for run in runs])
    else:
        runs = [NamedRun(without_credentials(path), _analyze(path, request, progress, outputs), address=path)]
    return [dataclasses.replace(run, only=request.phase) for run in runs]


def open_run(
    path: Given, request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> NamedRun:
    run, *others = open_runs(path, request, progress, outputs)
    if others:
        raise InputError(path, f"holds {len(others) + 1} saved results; name one of them")
    return run


def distinct_runs(runs: Sequence[NamedRun]) -> list[NamedRun]:
    """A run given twice is no more evidence than once."""
    return list({run.identity: run for run in runs}.values())


def unapplied_options(runs: Sequence[NamedRun], options: Mapping[str, object]) -> list[Note]:
    """A saved result cannot be read another way. That is worth a note, or an error if there is no trace to read."""
    given = [name for name in _READING_OPTIONS if options.get(name) not in (None, (), [])]
    flags, saved = ", ".join(f"--{name.replace('_', '-')}" for name in given), [run for run in runs if run.saved]
    if not (given and saved):
        return []
    if len(saved) == len(runs):
        raise CommscopeError(f"{flags}: applies to traces, not to saved results; give it to `analyze` when you save")
    message = (
        f"{flags} applied to the traces, but not to the saved result {saved[0].name}. "
        "The runs are comparable only if `analyze` had the same options when it saved that result."
    )
    return [noted(NoteCode.SAVED_AS_IS, message)]


def _analyze(path: str, request: Request, progress: Progress | None, outputs: Sequence[str | None]) -> Document:
    from commscope.pipeline.analyze import analyze_paths

    return analyze_paths([path], replace(request, phase=None), progress, outputs).document


def is_own_report(file: File) -> bool:
    """What `gate`, `diff` and `trend` write often lies beside the saved results."""
    if file.label.lower().endswith((".md", ".html", ".xml")):
        return True
    if not (_is_file(file) and (file.remote or os.access(file.path, os.R_OK))):
        return False
    with file.content.open("rb") as content:
        return bool(_OWN_JSON.match(content.read(_OWN_JSON_BYTES)))


def _is_file(file: File) -> bool:
    return not file.remote.is_folder if file.remote else os.path.isfile(file.path)


def _saved_runs(path: str) -> list[NamedRun]:
    files = matches(path)
    runs, errors = [], []
    for file in entries(files[0]) if files[0].named and is_folder(files[0]) else files:
        if not file.named and is_own_report(file):
            continue
        try:
            document = open_result(file) if _is_file(file) else None
        except InputError as error:  # among traces, it would only be a stray
            errors.append(error)
            continue
        if document is None:
            return []
        runs.append(NamedRun(file.label, document, saved=True, address=file.address))
    if errors:
        raise errors[0]
    return runs


def _from_pipe(path: str, request: Request, progress: Progress | None) -> NamedRun:
    """Such as `<(git show main:baseline.json)`. A pipe can be read only once, so it is copied before a look."""
    name = "standard input" if path == "-" else path
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        copy = Path(scratch) / "input"
        with (
            open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as pipe,
            copy.open("wb") as to,
        ):
            shutil.copyfileobj(pipe, to)
        if document := open_result(File(copy, name, named=True)):
            return NamedRun(name, document, saved=True)
        try:
            return NamedRun(name, _analyze(str(copy), request, progress, ()))
        except InputError as error:
            raise InputError(name, error.cause) from None
