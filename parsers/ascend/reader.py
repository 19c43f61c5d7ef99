"""Claims Ascend profiles: one source a rank's folder."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.common.layout import WITH_EVENTS, Member, Profile, Role, find_profiles, is_metadata
from commscope.parsers.io.sources import File, Source, common_folder

_WITH_GROUP_IDS = frozenset({Role.DATABASE, Role.OPERATIONS, Role.ANALYSIS})


def claim(files: Sequence[File]) -> list[Source]:
    profiles = [sorted(members, key=lambda member: member.role.value) for members in find_profiles(files)]
    # What tells each rank its groups: a file with their ids, or else its best input.
    knowledge = {
        Role.DATABASE if any(member.role in _WITH_GROUP_IDS for member in members) else members[0].role
        for members in profiles
        if members[0].role in WITH_EVENTS
    }
    described = defaultdict(list)
    for file in files:
        if file.remote and is_metadata(file):
            described[file.path.parent].append(replace(file, head=b""))
    return [
        Profile(
            __name__,
            [replace(member.file, head=b"") for member in members],
            _label(members),
            [member.role for member in members],
            short_groups=len(knowledge) > 1,
            beside=[file for folder in members[0].file.path.parents for file in described.get(folder, ())],
        )
        for members in profiles
    ]


def _label(members: Sequence[Member]) -> str:
    """The folder that holds the files, where that is the rank's own; otherwise the best of them."""
    folders = {os.path.dirname(member.file.label) for member in members}
    if len(folders) == 1 and members[0].role in WITH_EVENTS:
        return members[0].file.label
    return common_folder(list(folders)) or members[0].file.label


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.ascend.profile import read_profile

    assert isinstance(source, Profile)
    return read_profile(source, options)
