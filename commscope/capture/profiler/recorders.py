"""One window of one profiler: `torch.profiler`, or `torch_npu.profiler` on Ascend."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import socket
import sys
import tarfile
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.base.labels import JOB_KEY, KINETO_SUFFIX, LABELS_KEY
from commscope.base.safe_write import replacing
from commscope.capture import environment, output_folder
from commscope.capture.guard import Part
from commscope.capture.job_facts import JobFacts
from commscope.capture.profiler import cupti, other_profilers, trace_file
from commscope.capture.settings import Settings
from commscope.capture.watch.stacks import Span

_GLOO_GRACE_S = 0.01  # a few of the scheduler's time slices
_NEW, _PREPARED, _RUNNING, _STOPPED = range(4)


class Recorder(ABC):
    """Call `prepare`, `start` and `stop` in order, then `save` or not. `release` may come at any point."""

    def __init__(self, api: Any, device: Any, settings: Settings, facts: JobFacts, **options: Any) -> None:
        actions = (api.ProfilerAction.WARMUP, api.ProfilerAction.RECORD_AND_SAVE, api.ProfilerAction.NONE)
        # The profiler's three "steps" are the three phases. Its markers would carry those numbers, so we set our own.
        self._profiler = api.profile(
            schedule=lambda phase: actions[min(phase, 2)], with_stack=settings.stacks, **options
        )
        self._profiler.record_steps = False
        self._device, self._folder, self._labels = device, settings.out, settings.labels
        self._facts = facts
        self._phase = _NEW

    def prepare(self) -> None:
        try:
            self._profiler.start()
        except RuntimeError as error:
            if "disable Kineto profiler" in str(error):  # how older releases refuse while another is warming up
                raise CommscopeError(other_profilers.ALREADY_RUNNING) from None
            raise
        self._phase = _PREPARED

    def start(self) -> None:
        self._phase = _RUNNING
        self._profiler.step()

    def drain(self) -> None:
        """Wait for the device, which lags the host. Stopping would do so anyway."""
        if self._device:
            self._device.synchronize()

    def stop(self, is_last: bool) -> None:
        """`is_last` if the job goes on, and we will record nothing more."""
        self._halt()

    def _halt(self) -> None:
        phase, self._phase = self._phase, _STOPPED
        if phase == _PREPARED:  # it can be put away only by running it
            self._profiler.step()
        if phase in (_PREPARED, _RUNNING):
            self._profiler.step()
            self._profiler.stop()

    def _metadata(self) -> dict[str, Any]:
        facts = Part("the trace will not say what the job is").run(self._facts.describe)
        return {key: value for key, value in ((LABELS_KEY, self._labels), (JOB_KEY, facts)) if value}

    @abstractmethod
    def save(self, stem: str, not_steps: dict[int, str], samples: Sequence[Span]) -> Path:
        """`not_steps` renames the markers of steps that must not be compared with the others."""

    def release(self) -> None:
        self._halt()


def make_recorder(settings: Settings, facts: JobFacts, before_first_step: bool) -> Recorder:
    try:
        import torch
    except ImportError:
        raise CommscopeError("PyTorch is not installed") from None

    def in_use(device: Any) -> bool:
        # Profiling a device that the job leaves alone would claim memory on it. Before a step, there is no telling.
        return bool(device.is_initialized() or (before_first_step and device.is_available()))

    npu = sys.modules.get("torch_npu")
    if npu and in_use(npu.npu):
        return _Ascend(npu, settings, facts)
    # torch_npu's `transfer_to_npu` makes some functions of `torch.cuda` answer for the NPU.
    return _Kineto(torch, settings, facts, torch.cuda if in_use(torch.cuda) and torch.cuda.is_available() else None)


class _Kineto(Recorder):
    def __init__(self, torch: Any, settings: Settings, facts: JobFacts, device: Any) -> None:
        if not torch.profiler.kineto_available():
            raise CommscopeError("this PyTorch was built without Kineto, its tracer; install a build that has it")
        _silence_warning_about_cycles()
        kinds = torch.profiler.ProfilerActivity
        group = environment.distributed()
        self._on_gloo = bool(group and (not device or group.get_backend() == "gloo"))
        # NCCL kernels state their sizes. Those of gloo's collectives come only with the shapes of every operator.
        shapes = not device or self._on_gloo
        activities = [kinds.CPU, kinds.CUDA] if device else [kinds.CPU]
        syncs = _with_sync_events(torch) if device else {}
        # A job that has profiled itself may do so again.
        self._torch, self._is_alone = torch, not other_profilers.has_been_used()
        super().__init__(torch.profiler, device, settings, facts, activities=activities, record_shapes=shapes, **syncs)
        self._header: dict[str, Any] = {"host_name": socket.gethostname()}

    def stop(self, is_last: bool) -> None:
        if place := environment.place():
            self._header["distributedInfo"] = {"rank": place.rank, "world_size": place.world_size}
        if self._on_gloo:  # its thread wakes the job before it ends its span, and may need our core to do so
            time.sleep(_GLOO_GRACE_S)
        detaches = is_last and self._device and self._is_alone and cupti.may_detach(self._torch)
        with cupti.detaching(self._torch) if detaches else contextlib.nullcontext():
            super().stop(is_last)

    def save(self, stem: str, not_steps: dict[int, str], samples: Sequence[Span]) -> Path:
        scratch, target = output_folder.scratch_in(self._folder), Path(self._folder, stem + KINETO_SUFFIX)
        try:
            self._profiler.export_chrome_trace(str(scratch / "trace.json"))
            if not trace_file.is_whole(scratch / "trace.json"):
                raise CommscopeError(f"the profiler wrote only part of its trace; is {self._folder} full?")
            # Not by add_metadata_json, since Kineto turns every backslash into a slash.
            header = self._header | self._metadata()
            with replacing(target) as partial:
                trace_file.compress(scratch / "trace.json", partial, header, not_steps, samples)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return target

    def release(self) -> None:
        super().release()
        # The profiler refers to itself. Left to the collector, freeing its events would stall a recorded step.
        self._profiler.profiler = None
        if self._is_alone:
            other_profilers.forget_ours()


def _with_sync_events(torch: Any) -> dict[str, Any]:
    """They tell which stream waited for which. Unlike the global switch, this leaves the job's own profiler alone."""
    try:
        return {"experimental_config": torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)}
    except (AttributeError, TypeError):  # this release has no such switch
        return {}


@functools.cache
def _silence_warning_about_cycles() -> None:
    """PyTorch 2.10 gives it for any schedule, even one of a single cycle."""
    warnings.filterwarnings("ignore", "Warning: Profiler clears events", UserWarning)


class _Ascend(Recorder):
    """torch_npu writes raw data to a folder as it goes. Only a window that is kept is parsed."""

    def __init__(self, npu: Any, settings: Settings, facts: JobFacts) -> None:
        api = self._api = npu.profiler
        self._scratch = output_folder.scratch_in(settings.out)
        # Level 1 adds the sizes of collectives. By default it also turns on hardware counters, which we do not read.
        level = api._ExperimentalConfig(
            profiler_level=api.ProfilerLevel.Level1, aic_metrics=getattr(api.AiCMetrics, "AiCoreNone", None)
        )
        super().__init__(
            api,
            npu.npu,
            settings,
            facts,
            activities=[api.ProfilerActivity.CPU, api.ProfilerActivity.NPU],
            experimental_config=level,
            on_trace_ready=api.tensorboard_trace_handler(str(self._scratch), analyse_flag=False),
        )

    def stop(self, is_last: bool) -> None:
        for key, value in self._metadata().items():  # they go to profiler_metadata.json
            self._profiler.add_metadata_json(key, json.dumps(value))
        super().stop(is_last)

    def save(self, stem: str, not_steps: dict[int, str], samples: Sequence[Span]) -> Path:
        raw = next(self._scratch.glob("*_ascend_pt"), None)
        if raw is None:  # torch_npu prints its errors and raises none
            raise CommscopeError("torch_npu recorded nothing; see its messages above")
        self._parse(raw)
        if not any(raw.glob("ASCEND_PROFILER_OUTPUT/*")):
            kept = raw.rename(Path(self._folder, stem + output_folder.ASCEND_RAW_SUFFIX))
            environment.say(
                f"torch_npu could not parse its data here; run torch_npu.profiler.profiler.analyse({str(kept)!r})"
            )
            return kept
        target = Path(self._folder, stem + output_folder.ASCEND_SUFFIX)
        with (
            replacing(target) as partial,
            tarfile.open(partial, "w:gz", compresslevel=trace_file.GZIP_LEVEL) as archive,
        ):
            for part in (*raw.glob("profiler_*.json"), raw / "ASCEND_PROFILER_OUTPUT"):
                archive.add(part, os.path.join(f"{stem}_ascend_pt", part.name))
        return target

    def _parse(self, raw: Path) -> None:
        import multiprocessing

        method = multiprocessing.get_start_method(allow_none=True)
        try:
            self._api.profiler.analyse(str(raw))
        finally:  # it forces "fork" on the whole process
            multiprocessing.set_start_method(method, force=True)

    def release(self) -> None:
        super().release()
        shutil.rmtree(self._scratch, ignore_errors=True)
