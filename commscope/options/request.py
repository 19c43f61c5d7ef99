"""What the user asked of an analysis, checked once for the command line and the library alike."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.base.processes import usable_cores
from commscope.options.config_file import Config, load_config, read_options
from commscope.options.model_config import token_bytes
from commscope.options.read_options import ReadOptions
from commscope.options.scenarios import Scenario, parse_scenario
from commscope.options.selection import Selection

PathLike = str | os.PathLike[str]
Numbers = str | int | Iterable[int]
Progress = Callable[[int, int], None]
"""Told how many sources are done, and how many there are."""


class Request(Struct, frozen=True):
    read: ReadOptions = ReadOptions()
    steps: Selection | None = None
    ranks: Selection | None = None
    phase: str | None = None  # to lead with, as the user spelled it
    what_if: Sequence[Scenario] = ()
    reference: Sequence[PathLike] = ()
    flops_per_step: float | None = None
    peak_tflops: float | None = None
    token_bytes: int | None = None  # of a token's hidden state, by the model's config.json
    scheduler: str | None = None
    explain_step: int | None = None  # a step that must get a postmortem, slow or not
    with_calls: bool = False  # keep the table of collectives even of a run that is too large to stay in memory
    with_events: bool = False  # every column of the events will be asked for

    @staticmethod
    def of(
        *,
        steps: Numbers | None = None,
        ranks: Numbers | None = None,
        phase: str | None = None,
        step_marker: str | None = None,
        comm: str | Sequence[str] = (),
        compute: str | Sequence[str] = (),
        config: PathLike | Config | None = None,
        what_if: str | Sequence[str] = (),
        reference: PathLike | Sequence[PathLike] = (),
        flops_per_step: float | None = None,
        peak_tflops: float | None = None,
        model_config: PathLike | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        explain_step: int | None = None,
    ) -> Request:
        if (flops_per_step is None) != (peak_tflops is None):
            raise CommscopeError("MFU needs both --flops-per-step and --peak-tflops; give both")
        for name, value in (("--flops-per-step", flops_per_step), ("--peak-tflops", peak_tflops), ("--jobs", jobs)):
            if value is not None and not (math.isfinite(value) and value > 0):
                raise CommscopeError(f"{name}: {value} is not usable; give a number above zero")
        settings = config if isinstance(config, Config) else load_config(None if config is None else Path(config))
        return Request(
            read=read_options(settings, comm, compute, step_marker, jobs or usable_cores()),
            steps=None if steps is None else Selection.parse(steps, "--steps"),
            ranks=None if ranks is None else Selection.parse(ranks, "--ranks"),
            phase=phase,
            what_if=[parse_scenario(text) for text in ([what_if] if isinstance(what_if, str) else what_if)],
            reference=[reference] if isinstance(reference, str | os.PathLike) else list(reference),
            flops_per_step=flops_per_step,
            peak_tflops=peak_tflops,
            token_bytes=None if model_config is None else token_bytes(Path(model_config)),
            scheduler=scheduler,
            explain_step=explain_step,
        )
