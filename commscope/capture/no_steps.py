"""What `record` says of a job that takes no step: early, while stopping it still saves something, and at its end."""

from __future__ import annotations

from pathlib import Path

from commscope.capture import environment, output_folder
from commscope.capture.settings import HAS_OPTIMIZER, HAS_STEPPED, Settings

# A job that is still starting looks the same from here, so what is said early must hold for that too.
_PATIENCE_S = 20
_PATIENCE_WITH_OPTIMIZER_S = 180  # a first step may compile for minutes
_BY_FUNCTION, _BY_TIME = "name its step with --step-function MODULE:FUNCTION", ", or record by time with --seconds"
_UNREACHED = "see that PYTHONPATH reaches its workers, and that Python runs without -I, -E or -S"


class NoSteps:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        self._is_settled = settings.seconds is not None

    def look(self, elapsed_s: float) -> None:
        if self._is_settled or elapsed_s < _PATIENCE_S:
            return
        if self._has(HAS_OPTIMIZER) and elapsed_s < _PATIENCE_WITH_OPTIMIZER_S:
            return
        self._is_settled = True
        if not (self._has(HAS_STEPPED) or output_folder.traces_in(self._settings.out)):
            lack, advice = self._diagnosis()
            environment.say(f"nothing is recorded yet: after {elapsed_s:.0f} s, {lack}. {advice}")

    def explain(self, job_failed: bool) -> None:
        """Why there is no trace. A job that failed has said why itself."""
        if self._has(HAS_STEPPED):
            environment.say(f"no trace was written to {self._settings.out}")
        elif not job_failed:
            lack, advice = self._diagnosis()
            otherwise = "" if self._has(HAS_OPTIMIZER) else f" Otherwise {_UNREACHED}."
            environment.say(f"warning: nothing was recorded: {lack}. {advice}{otherwise}")

    def _diagnosis(self) -> tuple[str, str]:
        settings, otherwise = self._settings, _BY_FUNCTION + _BY_TIME * (not self._settings.monitor)
        if settings.seconds is not None:
            advice = "If the job is short, lower --after. If its main thread only waits, use --step-function."
            return f"no process ran Python {settings.after:g} s after making a model or a process group", advice
        if settings.step_function:
            advice = (
                "Check that the job calls it, and that it stands at the top level of its module, or in a class there."
            )
            return f"no call of {settings.step_function} has returned", advice
        if self._has(HAS_OPTIMIZER):
            advice = f"If the job steps it inside a compiled or captured graph, or never, {otherwise}."
            return "no step of the job's optimizer has been seen", advice
        return "no process has made a torch.optim optimizer", f"If the job has none, {otherwise}."

    def _has(self, sign: str) -> bool:
        return (self._scratch / sign).exists()
