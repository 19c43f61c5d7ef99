"""From the user's paths to runs in order."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from commscope.base.errors import CommscopeError, InputError, OutputError
from commscope.base.safe_write import check_outputs
from commscope.comparison.runs import NamedRun, is_own_report
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.units import plural

Opener = Callable[[str], list[NamedRun]]
"""The runs that one path stands for."""


def open_history(
    paths: Sequence[str], open_path: Opener, outputs: Sequence[str | None] = ()
) -> tuple[list[NamedRun], list[Note]]:
    """In the order given, and within a folder by time. A folder that is given alone holds one run in each entry."""
    runs, notes = [], []
    for path in paths:
        is_folder = os.path.isdir(path)
        found, skipped = _entries(path, open_path, outputs) if is_folder and len(paths) == 1 else (open_path(path), [])
        runs += sorted(found, key=_time) if is_folder and found[1:] else found
        notes += [*skipped, _order_note(path, found if is_folder and found[1:] else [])]
    # A run given twice would make the history seem quieter than it is.
    runs = list({os.path.realpath(run.name): run for run in runs}.values())
    if len(runs) < 2:
        cause = f" {notes[0].message}" if notes[0].count else ""
        raise CommscopeError(
            f"{paths[0]}: holds {plural(len(runs), 'run')}, and a trend takes several; give a folder with a saved "
            f"result or a folder of traces for each run.{cause}"
        )
    return runs, [note for note in notes if note.count]


def _entries(folder: str, open_path: Opener, outputs: Sequence[str | None]) -> tuple[list[NamedRun], list[Note]]:
    """One night that cannot be read must not cost the whole history."""
    runs: list[NamedRun] = []
    notes = []
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    paths = [path for path in paths if not is_own_report(path)]
    check_outputs(outputs, paths)
    for path in paths:
        try:
            runs += open_path(path)
        except OutputError:
            raise
        except CommscopeError as error:
            notes.append(noted(NoteCode.UNREADABLE, f"Left out {path}: {str(error).removeprefix(f'{path}: ')}."))
        traced = [run for run in runs if not run.saved]
        if traced[1:] and not traced[0].ranks & traced[1].ranks:
            raise InputError(folder, "holds the ranks of one run; give a folder with one such folder for each run")
    return runs, notes


def _time(run: NamedRun) -> tuple[str, float]:
    modified = os.path.getmtime(run.name)
    stand_in = f"{datetime.fromtimestamp(modified, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    return run.document.run.recorded_at or stand_in, modified


def _order_note(folder: str, runs: Sequence[NamedRun]) -> Note:
    count = sum(run.document.run.recorded_at is None for run in runs)
    message = (
        f"For {plural(count, 'run')} of {folder} the time of recording is unknown, so the file's time of change sets "
        "the order. Copying can alter that; name the runs one by one to set it yourself."
    )
    return noted(NoteCode.RUN_ORDER, message, count)
