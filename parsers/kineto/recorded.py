"""What `commscope record` adds to a trace: facts of the job, and beside it the times of the steps around it."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.base.labels import JOB_KEY, KINETO_SUFFIX, STEPS_KEY, STEPS_SUFFIX
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.model.trace import Header, Program, UnprofiledSteps
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import HEAD_BYTES, File

_Positive = Annotated[int, msgspec.Meta(gt=0, lt=2**62)]
_DEEPSPEED_FACTS = ("zero_stage", "overlap_comm")


class _Size(msgspec.Struct):
    bytes: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Parameters(msgspec.Struct):
    sizes: list[_Size] = []


class _Job(msgspec.Struct):
    frameworks: dict[str, Any] = {}
    deepspeed: dict[str, int | bool | None] = {}
    parameters: _Parameters | None = None


class _Steps(msgspec.Struct):
    before: list[_Positive]
    after: list[_Positive]


def is_step_times(file: File) -> bool:
    return file.path.name.endswith(STEPS_SUFFIX) and STEPS_KEY.encode() in file.head


def step_times_of(trace: File, files: Sequence[File]) -> list[File]:
    path = trace.path.with_name(trace.path.name.removesuffix(".gz").removesuffix(KINETO_SUFFIX[:-3]) + STEPS_SUFFIX)
    return [file for file in files if file.path == path]


def with_record(header: Header, stated: dict[str, Any], files: Sequence[File]) -> Header:
    """`stated` is the trace's top level, and `files` hold its steps' times. What is damaged is done without."""
    notes, program, steps = list(header.notes), Program(), None
    try:
        program = _program(msgspec.convert(stated.get(JOB_KEY) or {}, _Job))
    except msgspec.ValidationError as error:
        notes.append(noted(NoteCode.REPAIRED, f"The trace's {JOB_KEY} is damaged ({error}), and was left out."))
    for file in files:
        try:
            times = msgspec.json.decode(ByteStream(file.content, file.label, HEAD_BYTES).head(), type=dict[str, _Steps])
            steps = UnprofiledSteps(times[STEPS_KEY].before, times[STEPS_KEY].after)
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError, InputError):
            notes.append(noted(NoteCode.SKIPPED_FILES, f"{file.path.name} is damaged, and was left out."))
    return replace(header, notes=notes, program=program, unprofiled=steps)


def _program(job: _Job) -> Program:
    facts = [*job.frameworks, *(f"{key}={job.deepspeed[key]}" for key in _DEEPSPEED_FACTS if key in job.deepspeed)]
    sizes = job.parameters.sizes if job.parameters else []
    return Program(tuple(facts), max((size.bytes for size in sizes), default=None))
