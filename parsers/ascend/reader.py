"""Claims Ascend profiles: one source a rank's folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from commscope.options import ReadOptions
from commscope.parsers.ascend.layout import WITH_EVENTS, Member, Role, find_profiles
from commscope.parsers.sources import File, Source
from commscope.trace import Trace

_WITH_GROUP_IDS = frozenset({Role.DATABASE, Role.OPERATIONS, Role.ANALYSIS})


@dataclass(frozen=True)
class Profile(Source):
    roles: Sequence[Role]  # of each file
    short_groups: bool  # another rank of the run may know no more of a group's id than its last three digits

    def having(self, role: Role) -> list[File]:
        return [file for file, its_role in zip(self.files, self.roles, strict=True) if its_role == role]


def claim(files: Sequence[File]) -> list[Source]:
    profiles = [sorted(members, key=lambda member: member.role.value) for members in find_profiles(files)]
    # What tells each rank its groups: a file with their ids, or else its best input.
    knowledge = {
        Role.DATABASE if any(member.role in _WITH_GROUP_IDS for member in members) else members[0].role
        for members in profiles
        if members[0].role in WITH_EVENTS
    }
    return [
        Profile(
            __name__,
            [replace(member.file, head=b"") for member in members],
            _label(members),
            [member.role for member in members],
            short_groups=len(knowledge) > 1,
        )
        for members in profiles
    ]


def _label(members: Sequence[Member]) -> str:
    """The folder that holds the files, where that is the rank's own; otherwise the best of them."""
    folders = {os.path.dirname(member.file.label) for member in members}
    if len(folders) == 1 and members[0].role in WITH_EVENTS:
        return members[0].file.label
    if len({os.path.isabs(folder) for folder in folders}) > 1:
        return members[0].file.label
    return os.path.commonpath(list(folders)) or members[0].file.label


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.ascend.profile import read_profile

    assert isinstance(source, Profile)
    return read_profile(source, options)
