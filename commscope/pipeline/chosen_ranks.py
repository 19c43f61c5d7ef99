"""With --ranks, the files of other ranks are left unread, provided that they cannot change which ranks are meant."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.model.trace import rank_in_name
from commscope.options.selection import Selection
from commscope.parsers.discover import Discovery, sort_out
from commscope.parsers.io.sources import File
from commscope.parsers.registry import stated_ranks
from commscope.pipeline.workers.reading import Reading

# Not logs or dumps: a hang is told from those of all ranks.
_TRACE_NAME = re.compile(r"(?i)\.(json|parquet|csv|sqlite|nsys-rep|pftrace)(\.gz|\.zst)?$")
_MOST_RANKS_A_SOURCE = 1 << 20  # more than any job has


class Choice(Struct, frozen=True):
    found: Discovery
    expected: Mapping[str, range] = {}  # the ranks of each source, by its label
    unread_ranks: frozenset[int] = frozenset()

    def holds(self, read: Reading) -> bool:
        """Whether the sources were what they seemed to be. If not, the others may not be either."""
        return not self.unread_ranks or (
            len(read.sources) == len(self.expected)
            and not read.numbering.jobs
            and all(
                not own.header.aside
                and own.header.logs is None
                and all(own.windows)
                and (ranks := self.expected.get(task.source.label)) is not None
                and {ranks[0] if each.rank is None else each.rank for each in own.header.timelines} == set(ranks)
                for task, own in read.sources
            )
        )


def choices(files: Sequence[File], ranks: Selection | None, scratch: Path) -> Iterator[Choice]:
    """What to read, the least first. The last is everything."""
    if ranks and (by_name := _by_name(files, ranks, scratch)):
        yield by_name
    found = sort_out(files, scratch)
    if ranks and (by_header := _by_header(found, ranks)):
        yield by_header
    yield Choice(found)


def _by_name(files: Sequence[File], ranks: Selection, scratch: Path) -> Choice | None:
    """Behind a URL even a look at a header is a request. Each rank must have as many files, as in one job."""
    told = [
        (file, rank)
        for file in files
        if file.remote and _TRACE_NAME.search(file.path.name) and (rank := rank_in_name(file.path.name)) is not None
    ]
    counts = Counter(rank for _, rank in told)
    numbers = np.array(list(counts), np.int64)
    unread = frozenset(numbers[~ranks.holds(numbers)].tolist())
    if not 0 < len(unread) < len(counts) or len(set(counts.values())) > 1:
        return None
    passed = {file.path for file, rank in told if rank in unread}
    expected = {file.label: range(rank, rank + 1) for file, rank in told if rank not in unread}
    return Choice(sort_out([file for file in files if file.path not in passed], scratch), expected, unread)


def _by_header(found: Discovery, ranks: Selection) -> Choice | None:
    """Each source must state ranks that no other does, and every chosen rank must be among them."""
    if len(found.sources) < 2:
        return None
    stated: list[range] = []
    for source in found.sources:
        if not (own := stated_ranks(source)) or len(own) > _MOST_RANKS_A_SOURCE:
            return None
        stated.append(own)
    if any(before.stop > after.start for before, after in pairwise(sorted(stated, key=lambda own: own.start))):
        return None
    shares = [sum(len(range(max(o.start, low), min(o.stop, high + 1))) for low, high in ranks.ranges) for o in stated]
    if sum(shares) < sum(high + 1 - low for low, high in ranks.ranges) or all(shares):
        return None
    return Choice(
        replace(
            found, sources=[*compress(found.sources, shares)], unread=[*compress(found.sources, np.equal(shares, 0))]
        ),
        {source.label: own for source, own in compress(zip(found.sources, stated, strict=True), shares)},
        frozenset(rank for own, share in zip(stated, shares, strict=True) if not share for rank in own),
    )
