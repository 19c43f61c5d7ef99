"""From the user's paths to runs in order."""

import os
from collections.abc import Sequence
from datetime import datetime, timezone

from commscope.base.errors import CommscopeError, InputError, MissingExtra, OutputError, StoreError
from commscope.base.safe_write import check_outputs
from commscope.comparison.runs import Given, NamedRun, Opener, distinct_runs, is_own_report
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.io.places import entries, is_folder, matches
from commscope.parsers.io.sources import File
from commscope.result.units import plural

_MOST_START_SKEW_S = 600  # between the profilers of one job's ranks
_CLOCK_GRAIN_S = 1  # of `recorded_at`


def open_history(
    paths: Sequence[Given], open_path: Opener, outputs: Sequence[str | None] = ()
) -> tuple[list[NamedRun], list[Note]]:
    """In the order given, and within a folder by time. A folder that is given alone holds one run in each entry."""
    runs: list[NamedRun] = []
    notes = []
    for path in paths:
        folder = (
            next((f for f in matches(path) if f.named and is_folder(f)), None)
            if path and isinstance(path, str)
            else None
        )
        found, skipped = _entries(folder, open_path, outputs) if folder and len(paths) == 1 else (open_path(path), [])
        _refuse_ranks(found[:1], runs)
        runs += sorted(found, key=_time) if folder and found[1:] else found
        notes += [*skipped, *([_order_note(folder.label, found)] if folder and found[1:] else [])]
    runs, notes = distinct_runs(runs), [note for note in notes if note.count]
    if len(runs) < 2:
        cause = f" {notes[0].message}" if notes else ""
        raise CommscopeError(
            f"{paths[0] if isinstance(paths[0], str) else paths[0].name}: holds {plural(len(runs), 'run')}, and a "
            f"trend takes several; give a folder with a saved result or a folder of traces for each run.{cause}"
        )
    return runs, notes


def _entries(folder: File, open_path: Opener, outputs: Sequence[str | None]) -> tuple[list[NamedRun], list[Note]]:
    """One night that cannot be read must not cost the whole history."""
    runs: list[NamedRun] = []
    notes = []
    files = [file for file in entries(folder) if not is_own_report(file)]
    check_outputs(outputs, [file.path for file in files])
    for file in files:
        try:
            found = open_path(file.address)
        except (OutputError, StoreError, MissingExtra):
            raise
        except CommscopeError as error:
            cause = str(error).removeprefix(f"{file.label}: ")
            notes.append(noted(NoteCode.UNREADABLE, f"Left out {file.label}: {cause}."))
        else:
            _refuse_ranks(found[:1], runs, folder.label)
            runs += found
    return runs, notes


def _refuse_ranks(new: Sequence[NamedRun], earlier: Sequence[NamedRun], folder: str | None = None) -> None:
    """What sets one run's ranks apart would pass for the noise between runs."""
    for run, other in ((run, other) for run in new for other in earlier if _may_be_one_run(run, other)):
        advice = "`commscope analyze` takes them together, and a trend needs a folder or a saved result for each run"
        if folder:
            raise InputError(folder, f"holds the ranks of one run; {advice}")
        raise InputError(f"{other.name} and {run.name}", f"seem to be the ranks of one run; {advice}")


def _may_be_one_run(first: NamedRun, second: NamedRun) -> bool:
    if first.saved or second.saved or first.identity == second.identity:
        return False
    began = [_began_s(run) for run in (first, second)]
    apart_s = None if began[0] is None or began[1] is None else abs(began[0] - began[1])
    if not first.ranks & second.ranks:
        return apart_s is None or apart_s <= _MOST_START_SKEW_S
    # Files that state no rank are each taken for rank 0. Then only running at the same time tells.
    are_parts = all(
        run.document.run.world_size is None and run.document.run.input_count == 1 for run in (first, second)
    )
    longest_s = max(run.document.summary.window_ns or 0 for run in (first, second)) / 1e9
    return are_parts and apart_s is not None and apart_s <= longest_s + _CLOCK_GRAIN_S


def _began_s(run: NamedRun) -> float | None:
    began = run.document.run.recorded_at
    return datetime.fromisoformat(began.replace("Z", "+00:00")).timestamp() if began else None


def _time(run: NamedRun) -> tuple[str, float]:
    file = matches(run.address or run.name)[0]
    modified = file.remote.modified() if file.remote else os.path.getmtime(file.path)
    stand_in = f"{datetime.fromtimestamp(modified, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    return run.document.run.recorded_at or stand_in, modified


def _order_note(folder: str, runs: Sequence[NamedRun]) -> Note:
    count = sum(run.document.run.recorded_at is None for run in runs)
    message = (
        f"For {plural(count, 'run')} of {folder} the time of recording is unknown, so the file's time of change sets "
        "the order. Copying can alter that; name the runs one by one to set it yourself."
    )
    return noted(NoteCode.RUN_ORDER, message, count)
