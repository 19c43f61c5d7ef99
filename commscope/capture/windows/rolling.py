"""Runs the profiler over one window of steps, or over one after another."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from time import perf_counter_ns, time_ns

from commscope.capture import environment, output_folder
from commscope.capture.guard import Part
from commscope.capture.job_facts import JobFacts
from commscope.capture.profiler.annotations import Marks
from commscope.capture.profiler.recorders import Recorder, make_recorder
from commscope.capture.settings import Settings
from commscope.capture.watch.stacks import Samples
from commscope.capture.windows.kept_traces import Shelf
from commscope.capture.windows.shared_store import Board
from commscope.capture.windows.slow_windows import SlowSteps, Verdict


@dataclass
class _Window:
    recorder: Recorder
    first: int
    steps_ns: list[int] = field(default_factory=list)
    place: environment.Place | None = None
    started: bool = False
    start_ns: int = 0  # on the wall clock, as samples are
    end_ns: int = 0

    @property
    def last(self) -> int:
        return self.first + max(len(self.steps_ns) - 1, 0)


class Windows:
    """Made one step ahead of the first window, because preparing a profiler is slow and starting it is not."""

    def __init__(
        self, settings: Settings, part: Part, shelf: Shelf, speaks: bool, samples: Samples, facts: JobFacts
    ) -> None:
        self._part, self._facts = part, facts
        self._settings, self._shelf, self._speaks, self._samples = settings, shelf, speaks, samples
        self._current: _Window | None = None
        self._undecided: list[_Window] = []
        self._marks: Marks | None = None
        self._board: Board | None = None
        self._judge: SlowSteps | None = None
        self._pause_ns = self._step_start_ns = 0

    @property
    def finished(self) -> bool:
        return self._current is None

    @property
    def has_seen_checkpoints(self) -> bool:
        return bool(self._judge and self._judge.has_seen_checkpoints)

    def prepare(self, step: int) -> None:
        began_ns = perf_counter_ns()
        if self._settings.keep_slow:
            # Some releases log every start and stop, which would bury the job's output.
            os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        self._prepare(self._settings.skip, before_first_step=step == 0 and self._settings.seconds is None)
        self._marks = Marks(self._part)
        self._marks.install()
        self._pause_ns = perf_counter_ns() - began_ns

    def begin_step(self, step: int) -> None:
        """End the step before, and with it perhaps a window."""
        assert self._current and self._marks
        now_ns = perf_counter_ns()
        if self._current.started:
            self._marks.end_step()
            self._current.steps_ns.append(now_ns - self._step_start_ns)
        if len(self._current.steps_ns) == self._settings.steps:
            self._current.recorder.drain()
            drain_ns = perf_counter_ns() - now_ns
            now_ns += drain_ns
            self._turn_over(step, drain_ns, now_ns)
        if self._current:
            if not self._current.started:
                self._start(self._current, now_ns)
                now_ns = perf_counter_ns()
            self._step_start_ns = now_ns
            self._marks.begin_step(step)

    def finish(self, failed: bool = False) -> None:
        """Keep the whole steps of a window that the job leaves early. After a failure, it need not have been slow."""
        if self._current:
            self._stop(None)
        last = next((window for window in reversed(self._undecided) if window.steps_ns), None)
        self._decide(leave=0, must_keep=last if failed else None)

    def release(self) -> None:
        """Leave nothing running or lying about, whatever went wrong."""
        windows = [*filter(None, [self._current]), *self._undecided]
        self._current, self._undecided = None, []
        actions = [self._marks.end_step, self._marks.end_annotations, self._marks.remove] if self._marks else []
        actions += [window.recorder.release for window in windows]
        for action in actions + ([self._board.leave] if self._board else []):
            self._part.run(action, even_if_off=True)

    def disown(self) -> None:
        """In a fork, such as a DataLoader's worker, which would otherwise pile up events that nobody collects."""
        if self._marks:
            import torch

            self._marks.remove()
            torch.autograd._enable_record_function(False)

    def _prepare(self, first: int, before_first_step: bool = False) -> None:
        self._current = _Window(make_recorder(self._settings, self._facts, before_first_step), first)
        self._current.recorder.prepare()

    def _turn_over(self, step: int, drain_ns: int, pause_start_ns: int) -> None:
        try:
            self._stop(drain_ns)
            self._decide(leave=1 if self._judge else 0)
        except Exception:
            if self._judge:  # this rank drops out, but its peers have waited for it
                self._judge.begin(step, perf_counter_ns() - pause_start_ns)
            raise
        if self._judge:
            self._prepare(step)

    def _start(self, window: _Window, pause_start_ns: int) -> None:
        if self._settings.keep_slow and not self._judge:
            self._board = Board()
            self._judge = SlowSteps(self._settings.keep_slow, self._board)
            if self._board.misses_peers and self._speaks:
                environment.say(
                    "warning: ranks may keep different windows; to agree, they need a process group and PyTorch 2.4"
                )
        window.place, window.started = environment.place(), True
        window.recorder.start()
        window.start_ns = time_ns()
        if self._judge:
            self._judge.begin(window.first, self._pause_ns + perf_counter_ns() - pause_start_ns)
        self._pause_ns = 0

    def _stop(self, drain_ns: int | None) -> None:
        window, self._current = self._current, None
        assert window
        self._undecided.append(window)
        if self._marks:
            self._marks.end_step()
            self._marks.end_annotations()
        window.place, window.end_ns = window.place or environment.place(), time_ns()
        window.recorder.stop(is_last=drain_ns is not None and not self._judge)
        if self._judge and self._marks:
            self._judge.report(window.first, window.steps_ns, drain_ns, self._marks.take_saves())

    def _decide(self, leave: int, must_keep: _Window | None = None) -> None:
        while len(self._undecided) > leave:
            window = self._undecided[0]
            if not self._judge:
                # A block that takes no step at all is still worth having, as one step.
                if window.steps_ns or (window.started and window.first == 0):
                    self._save(window, None)
            elif window.steps_ns:
                verdict = self._judge.verdict(window.first)
                if verdict:
                    self._shelf.reweigh({**verdict.faults, **verdict.repeats})
                if verdict and self._shelf.wants(verdict.faults):
                    self._save(window, verdict)
                elif window is must_keep:
                    self._save(window, None)
            window.recorder.release()
            self._undecided.pop(0)

    def _save(self, window: _Window, verdict: Verdict | None) -> None:
        not_steps = {window.first + len(window.steps_ns): "after the last whole step"}
        if verdict and verdict.starts_with_pause:
            not_steps[window.first] = "warm-up after the profiler restarted"
        not_steps |= dict.fromkeys(verdict.checkpoints if verdict else (), "a step with a routine checkpoint")
        if self._settings.seconds is not None:
            not_steps |= dict.fromkeys((0, 2), "outside the window")
        stem = output_folder.trace_stem(window.place, window.first, window.last)
        path = window.recorder.save(stem, not_steps, self._samples.between(window.start_ns, window.end_ns))
        if verdict:
            self._shelf.add(path, verdict.faults)
        else:
            self._shelf.extra.append(path)
        if self._speaks:
            span = f"steps {window.first}-{window.last}" if self._settings.seconds is None else "a window by time"
            environment.say(f"recorded {span} in {self._settings.out}{_reason(verdict)}")


def _reason(verdict: Verdict | None) -> str:
    if verdict and verdict.is_lasting:
        return (
            f", where the job has slowed down, and a step took up to {verdict.slowness:.1f} times as long as it used to"
        )
    return f", where a step took {verdict.slowness:.1f} times the median" if verdict else ""
