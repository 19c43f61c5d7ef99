"""Which files belong to an Ascend profile, what each holds, and which of them are one rank's."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from msgspec import Struct

from commscope.base.errors import InputError
from commscope.parsers.io.places import file_on_disk
from commscope.parsers.io.sources import File, Source

TORCH_OUTPUT = "ASCEND_PROFILER_OUTPUT"
MSPROF_OUTPUTS = ("mindstudio_profiler_output", "analyze")
DEVICE_OUTPUTS = ("timeline", "summary")  # until 2023, in each device's folder


class Role(Enum):
    """What a file holds. Those with events come first, the richest leading."""

    DATABASE = auto()
    TIMELINE = auto()
    KERNELS = auto()
    OPERATIONS = auto()
    ANALYSIS = auto()
    MATRIX = auto()
    TOTALS = auto()
    OTHER = auto()


WITH_EVENTS = (Role.DATABASE, Role.TIMELINE, Role.KERNELS, Role.OPERATIONS, Role.ANALYSIS)

_EXPORT = r"(?:_slice_\d+)?_\d{8,}(?:_slice_\d+)?|_slice_\d+"
# Until 2023 each iteration had files of its own: _<device>_<model, if any>_<iteration>.
_ITERATION = r"_\d{1,3}(?:_\d{1,10})?_\d{1,7}(?:_slice_\d+)?(?:_\d{14})?"
_NAMES = {
    Role.DATABASE: (rf"ascend_(?:pytorch|mindspore)_profiler|msprof(?:{_EXPORT})", "db"),
    Role.TIMELINE: (rf"trace_view|msprof(?:{_EXPORT}|{_ITERATION})", "json"),
    Role.KERNELS: (rf"kernel_details|op_summary(?:{_EXPORT}|{_ITERATION})?", "csv"),
    Role.MATRIX: ("communication_matrix", "json"),
    Role.OPERATIONS: ("communication", "json"),
    Role.ANALYSIS: ("analysis", "db"),
    Role.TOTALS: ("step_trace_time", "csv"),
    Role.OTHER: (f"profiler_info|profiler_metadata|(?:hccl|task_time|step_trace){_ITERATION}", "json"),
}
_STEM = re.compile("|".join(stem for stem, _ in _NAMES.values()))
_NAME = re.compile(
    "(?:"
    + "|".join(rf"(?P<{role.name}>(?:{stem})(?:_\d+)?\.{suffix})" for role, (stem, suffix) in _NAMES.items())
    + r")(?:\.gz|\.zst)?"
)
_OF_ITERATION = re.compile(rf"(?:msprof|op_summary|hccl|task_time|step_trace)(?={_ITERATION}\.)_(\d+)")
_MINDSPORE_COPY = re.compile(r"ascend_timeline_display_\d+\.json")
_RANK_SUFFIX = re.compile(r"(?:ascend_[a-z]+_profiler|profiler_info)_(\d{1,9})\.")
_SUMMARY = re.compile(rb'\s*\{\s*"step\d*"\s*:\s*\{\s*"(?:p2p|collective)"')
_TITLES_BYTES = 4096  # a table's header lies within these; further down, its words may be a log's
_MSPROF_FOLDER = re.compile(r"PROF_\d+_\w+")
_INNER_FOLDER = re.compile(r"FRAMEWORK|logs|host|device_\d+|analyze|mindstudio_\w+")


class Member(Struct, frozen=True):
    file: File
    role: Role


def rank_in_name(name: str) -> int | None:
    match = _RANK_SUFFIX.match(name)
    return int(match[1]) if match else None


def slice_number(name: str) -> int | None:
    match = re.search(r"_slice_(\d{1,6})(?!\d)", name)
    return int(match[1]) if match else None


def device_in_name(name: str) -> str | None:
    """Of a file that holds one iteration."""
    match = _OF_ITERATION.match(name)
    return match[1] if match else None


def is_metadata(file: File) -> bool:
    return file.path.name.startswith(("profiler_info", "profiler_metadata", "info.json"))


def has_vendor_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def find_profiles(files: Sequence[File]) -> Iterator[list[Member]]:
    """The files of each capture of a rank, or of a host where one msprof run covered several devices."""
    folders = [os.path.dirname(os.path.abspath(file.path)) for file in files]
    homes = _homes(folders)
    found: defaultdict[tuple[str, bool], list[Member]] = defaultdict(list)
    beside = {os.path.dirname(home): home for home in homes.values() if home}
    for file, folder in zip(files, folders, strict=True):
        home = homes[folder]
        role = _role(file, folder, home)
        if not home and folder in beside and _MINDSPORE_COPY.fullmatch(file.path.name):
            home, role = beside[folder], Role.OTHER
        if role:
            found[home or folder, home is not None].append(Member(file, role))
    for (_, is_home), members in found.items():
        yield from _split(members, is_home)


def _homes(folders: Sequence[str]) -> dict[str, str | None]:
    """For each folder, the profiler's own folder of which it is a part."""
    roots = set()
    for folder in set(folders):
        parent, name = os.path.split(folder)
        if name in (TORCH_OUTPUT, MSPROF_OUTPUTS[0]):
            roots.add(parent)
        elif name.endswith(("_ascend_pt", "_ascend_ms")):
            roots.add(folder)
        elif name in DEVICE_OUTPUTS and re.fullmatch(r"device_\d+", os.path.basename(parent)):
            roots |= {parent} if "PROF_" not in parent else set()  # copied out of its profile

    @cache
    def home(folder: str) -> str | None:
        parent, name = os.path.split(folder)
        if not name:
            return None
        if _MSPROF_FOLDER.fullmatch(name) or (name.startswith("PROF_") and folder in roots):
            return parent if parent in roots else folder
        if folder in roots:
            return folder
        above = None if os.path.basename(parent) == "logs" else home(parent)  # HCCL's logs may be kept there
        is_inner = name == TORCH_OUTPUT or _INNER_FOLDER.fullmatch(name) or above != parent
        return above if is_inner else None

    return {folder: home(folder) for folder in set(folders)}


def _role(file: File, folder: str, home: str | None) -> Role | None:
    match = _NAME.fullmatch(file.path.name)
    named = Role[match.lastgroup] if match and match.lastgroup else None
    if home is None:
        # Away from the profiler's folders, a name as common as analysis.db proves nothing.
        trusted = named in (Role.DATABASE, Role.TIMELINE, Role.KERNELS, Role.OTHER)
        return named if trusted else _role_by_content(file)
    name = os.path.basename(folder)
    if folder == home or name.startswith("PROF_"):  # people keep logs and notes here too
        return named or _role_by_content(file)
    if name == TORCH_OUTPUT and not named and file.head.lstrip().startswith(b"["):
        return Role.TIMELINE
    if name == "logs" and not file.path.name.startswith("profiler_"):
        return None
    is_output = name in (TORCH_OUTPUT, *MSPROF_OUTPUTS, *DEVICE_OUTPUTS)
    return (named or _role_by_content(file) or Role.OTHER) if is_output else Role.OTHER


def _role_by_content(file: File) -> Role | None:
    head = file.head
    if head.startswith(b"SQLite format 3\0"):
        return _role_of_database(file)
    if _SUMMARY.match(head):
        is_matrix = b'"Transport Type"' in head or "matrix" in file.path.name
        return Role.MATRIX if is_matrix else Role.OPERATIONS
    if head.lstrip().startswith((b"[", b"{")):
        return Role.TIMELINE if "trace_view" in file.path.name else None
    top = head[:_TITLES_BYTES].lower()
    if b"start time(us)" in top and (b"accelerator core" in top or b"op name" in top):
        return Role.KERNELS
    return Role.TOTALS if b"communication(not overlapped)" in top and b"computing" in top else None


def _role_of_database(file: File) -> Role | None:
    """The list of tables is seldom in a file's first pages, so a renamed database has to be opened."""
    if b"StringIds" in file.head or ".sqlite." in file.path.name:  # Nsight's, which may be large and compressed
        return None
    from commscope.parsers.io.sqlite import open_database

    try:
        with file_on_disk(file) as here, open_database(here.path, file.label) as database:
            tables = database.tables
    except InputError:
        return None
    if "STRING_IDS" in tables and tables & {"TASK", "COMMUNICATION_OP", "PYTORCH_API"}:
        return Role.DATABASE
    return Role.ANALYSIS if tables & {"StepTraceTime", "CommAnalyzerTime"} else None


def _split(members: list[Member], is_home: bool) -> list[list[Member]]:
    """People gather several ranks in one folder, as trace_view_0.json, kernel_details_0.csv and so on."""
    whole = Counter(m.role for m in members if m.role in WITH_EVENTS and slice_number(m.file.path.name) is None)
    ranks = {rank_in_name(m.file.path.name) for m in members if m.role == Role.DATABASE} - {None}
    devices = {device_in_name(m.file.path.name) for m in members if m.role in WITH_EVENTS}
    if is_home and len(ranks) < 2 and (None in devices or len(devices) < 2):
        return [members]
    repeats = max(whole.values(), default=0) > 1
    by_tag: defaultdict[str, list[Member]] = defaultdict(list)
    for member in members:
        name = member.file.path.name
        by_tag["" if not repeats and _is_untagged(name) else _tag(name)].append(member)
    parts = [part for part in by_tag.values() if any(member.role in WITH_EVENTS for member in part)]
    spare = [m for part in by_tag.values() if not any(member.role in WITH_EVENTS for member in part) for m in part]
    if not parts:
        return [members] if any(member.file.named for member in members) else []
    # Whose the rest are is known only if there is one rank.
    parts[0] += spare if len(parts) == 1 else [Member(member.file, Role.OTHER) for member in spare]
    return parts


def _is_untagged(name: str) -> bool:
    is_export = name.startswith(("msprof_", "op_summary_")) and device_in_name(name) is None
    return rank_in_name(name) is not None or is_export or not _tag(name)


def _tag(name: str) -> str:
    """What a file's name says besides the vendor's name for it."""
    if device := device_in_name(name):
        return f"device {device}"
    stem = re.sub(r"\.\w+(\.gz|\.zst)?$", "", name)
    if stem.startswith(("msprof_", "op_summary_")) and slice_number(stem) is None:
        return stem.removeprefix("msprof_").removeprefix("op_summary_")
    return re.sub(r"(?i)rank", "", _STEM.sub("", stem, count=1)).strip("_-. ")


@dataclass(frozen=True)
class Profile(Source):
    roles: Sequence[Role]  # of each file
    short_groups: bool  # another rank of the run may know no more of a group's id than its last three digits
    beside: Sequence[File] = ()  # metadata behind a URL. Ranks may share it, and on disk they find it themselves

    @property
    def needed(self) -> Sequence[File]:
        """Not the raw data, which is most of a profile."""
        own = (f for f, role in zip(self.files, self.roles, strict=True) if role != Role.OTHER or is_metadata(f))
        return list({file.path: file for file in (*own, *self.beside)}.values())

    def for_another_machine(self) -> Source:
        return replace(
            self, beside=[file.for_another_machine() for file in self.beside], files=super().for_another_machine().files
        )

    def having(self, role: Role) -> list[File]:
        return [file for file, its_role in zip(self.files, self.roles, strict=True) if its_role == role]
