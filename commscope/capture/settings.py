"""What to record, checked once for the command line and the library alike."""

from __future__ import annotations

import base64
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

from commscope.base.errors import CommscopeError
from commscope.steplog.layout import MOST_WINDOW_STEPS

SKIP = 5  # steps that pay for compiling, tuning and connecting
STEPS = 5  # enough for a median, and the trace stays small
WINDOW_STEPS = 10  # in a rolling window, most of which then come after the ranks have settled
KEEP = 3  # slow windows: enough to see whether a cause recurs, without filling the disk
AFTER_S = 5.0  # before a window by time; past the first calls, which tune and connect
MONITOR_KEEP = 5  # windows besides the healthy one
CAPTURE_EVERY_S = 600.0  # at most, unasked; a job that keeps changing its pace must not be profiled all day
_MOST_SECONDS = 10**9  # 30 years; a timer takes no more

_FUNCTION = re.compile(r"(?:[\w.-]+:)?\w+(?:\.\w+)*")

# How `record` speaks to the job's processes. DeepSpeed's launcher gives other hosts the variables that begin so.
SETTINGS_VARIABLE = "PYTHON_COMMSCOPE_RECORD"
# How they answer: files that a process creates in the scratch folder, as it makes an optimizer and as it ends a step.
HAS_OPTIMIZER, HAS_STEPPED = "optimizer", "stepped"
ATTEMPT, LEADS = "attempt", "leads"  # under `monitor`: any rank names its attempt in the first, and rank 0 in both


@dataclass(frozen=True)
class Settings:
    out: str  # absolute, since the job may change its directory
    skip: int
    steps: int
    ranks: list[tuple[int, int]] | None  # ranges, both ends included
    keep_slow: float | None
    keep: int
    stacks: bool
    labels: dict[str, str]
    hang_after: float | None  # seconds; None to go by the job's pace, and 0 for never
    monitor: bool = False
    capture_every: float | None = None  # seconds; None for the default, where a window is known to leave no cost
    # The rest is the command line's alone.
    step_function: str | None = None
    seconds: float | None = None  # a window by time, as step 1 between two short ones that are not compared
    after: float = AFTER_S
    scratch: str | None = None  # a folder of `record`'s, which only the processes on its host can reach

    @staticmethod
    def of(
        out: str | os.PathLike[str],
        skip: int,
        steps: int | None,
        ranks: Iterable[tuple[int, int]] | None,
        keep_slow: float | None,
        keep: int,
        *,
        stacks: bool = False,
        labels: Mapping[str, object] | None = None,
        hang_after: float | None = None,
        monitor: bool = False,
        capture_every: float | None = None,
        step_function: str | None = None,
        seconds: float | None = None,
        after: float = AFTER_S,
    ) -> Settings:
        if seconds is not None:
            skip, steps = 0, 3
        if steps is None:
            steps = STEPS if keep_slow is None else WINDOW_STEPS
        ranges = None if ranks is None else list(ranks)
        counts = [("skip", skip, 0), ("steps", steps, 1), ("keep", keep, 1)]
        for name, value, least in counts + [("ranks", low, 0) for low, _ in ranges or ()]:
            if not isinstance(value, int) or value < least:
                raise CommscopeError(f"{name}: {value!r} is not usable; give a whole number of {least} or more")
        if keep_slow is not None and not (isinstance(keep_slow, int | float) and 1 < keep_slow < math.inf):
            raise CommscopeError(f"keep_slow: {keep_slow!r} is not usable; give a ratio above 1, such as 1.3")
        for name, gap in (("hang_after", hang_after), ("capture_every", capture_every)):
            if gap is not None and not (isinstance(gap, int | float) and 0 <= gap < _MOST_SECONDS):
                raise CommscopeError(f"{name}: {gap!r} is not usable; give seconds, or 0 for never")
        if monitor and (ranges is not None or keep_slow is not None):
            raise CommscopeError("a monitor watches all ranks, and chooses its windows; leave out ranks and keep_slow")
        if monitor and steps > MOST_WINDOW_STEPS:
            raise CommscopeError(f"steps: {steps} is too many for a monitor; give {MOST_WINDOW_STEPS} at most")
        if capture_every is not None and not monitor:
            raise CommscopeError("capture_every needs monitor=True")
        for name, time in (("seconds", seconds), ("after", after)):
            if time is not None and not 0 <= time < _MOST_SECONDS:
                raise CommscopeError(f"{name}: {time!r} is not usable; give seconds")
        if step_function is not None and not _FUNCTION.fullmatch(step_function):
            advice = "give MODULE:FUNCTION or MODULE:CLASS.METHOD, such as serve:generate"
            raise CommscopeError(f"--step-function: {step_function!r} is not usable; {advice}")
        if not isinstance(labels, Mapping | None):
            raise CommscopeError(f"labels: {labels!r} is not usable; give a dictionary, such as {{'commit': '1a2b3c'}}")
        texts = {str(key): str(value) for key, value in (labels or {}).items()}
        folder = os.path.abspath(os.path.expanduser(out))
        common = (folder, skip, steps, ranges, keep_slow, keep, bool(stacks), texts, hang_after)
        return Settings(*common, bool(monitor), capture_every, step_function, seconds, after)

    def encode(self) -> str:
        """Launchers paste a variable into a shell's command line unescaped, and split lists of them at commas."""
        return base64.urlsafe_b64encode(json.dumps(asdict(self)).encode()).decode()

    @staticmethod
    def decode(text: str) -> Settings:
        return Settings(**json.loads(base64.urlsafe_b64decode(text)))

    def records(self, rank: int) -> bool:
        return self.ranks is None or any(low <= rank <= high for low, high in self.ranks)

    @property
    def first_rank(self) -> int:
        return min((low for low, _ in self.ranks or ()), default=0)
