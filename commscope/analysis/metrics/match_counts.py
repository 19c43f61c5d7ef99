"""How much of a run was matched, and notes on what was not."""

from __future__ import annotations

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.merging import Mergeable
from commscope.model.batches import batch_of
from commscope.model.codes import NoteCode, Severity
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import P2P

_FEW_UNMATCHED = 0.1  # of the events; more can change the waits and the culprits
_MOST_UNMATCHED = 0.2  # of exposed time; with more, a replay misses too many of the waits
_MOST_UNTRACED = 0.5  # likewise, counting the events whose partners have no trace
_RECORD_GROUPS = (
    "Collectives name no group, so their waits are unknown. To record groups, use PyTorch 2.3 or later with CPU "
    "activity on, nsys export --include-blobs=true, or a table's `group` column."
)
_FROM_TOKENS = (
    "All-reduces state no size, so each was taken as its iteration's tokens times {:,} bytes, a hidden state in 16 "
    "bits. That is too little if the batch was padded for a graph, or gathered over data-parallel ranks."
)


class MatchCounts(Mergeable, frozen=True):
    collectives: int  # with two or more members
    # Communication events.
    events: int
    unsized: int
    sized_by_tokens: int
    single: int  # in no such collective
    unmatched: int  # of those, the ones that should have a partner
    ambiguous: int  # of those, the ones that fit none of their rank's groups
    groupless: int  # or are of a run that lists none
    assumed: int
    inferred: int
    # Their exposed time.
    exposed_ns: float
    lost_ns: float  # in unmatched ones whose partners have a trace
    untraced_ns: float  # in all unmatched ones

    @staticmethod
    def of(job: MatchedJob) -> MatchCounts:
        run, comms, matching, matched = job.run, job.run.tables.comms, job.matching, job.waits.matched
        unmatched, is_assumed = ~matched & ~job.is_alone, matching.group == matching.membership.assumed
        lost = ~matched & job.is_unsure & (comms.direction != P2P) & (matching.group < 0 if run.lacks_ranks else True)
        exposed = run.tables.places.exposed_ns
        return MatchCounts(
            collectives=int(np.count_nonzero(job.collectives.members > 1)),
            events=len(comms),
            unsized=int(np.count_nonzero(comms.bytes < 0)),
            sized_by_tokens=job.sized_by_tokens,
            single=int(np.count_nonzero(~matched)),
            unmatched=int(np.count_nonzero(unmatched)),
            ambiguous=int(np.count_nonzero(unmatched & (matching.group < 0))),
            groupless=int(np.count_nonzero(unmatched & is_assumed)),
            assumed=int(np.count_nonzero(matched & is_assumed)),
            inferred=int(np.count_nonzero(matched & (matching.membership.group < 0))),
            exposed_ns=float(exposed.sum(dtype=float)),
            lost_ns=float(exposed[lost].sum(dtype=float)),
            untraced_ns=float(exposed[unmatched].sum(dtype=float)),
        )

    @property
    def mostly_matched(self) -> bool:
        """If not, waits pass for transfers, and a replay cannot say what fixing a rank would save."""
        return (
            self.lost_ns <= _MOST_UNMATCHED * self.exposed_ns and self.untraced_ns <= _MOST_UNTRACED * self.exposed_ns
        )

    def notes(self, run: RunTables) -> list[Note]:
        message = "Collectives have no recorded size, so they have no bandwidth and the tail ratio may mix sizes."
        if not run.token_bytes and any(map(batch_of, run.tables.rank_steps.marker.values)):
            message += " For a server's all-reduces, give --model-config."
        sizes = [
            noted(NoteCode.UNKNOWN_SIZES, message, self.unsized),
            noted(NoteCode.SIZES_FROM_TOKENS, _FROM_TOKENS.format(run.token_bytes or 0), self.sized_by_tokens),
        ]
        if len(run.ranks) == 1:
            message = (
                "One rank cannot tell waiting from transfer, or name a straggler. Give the other ranks' traces too."
            )
            return [noted(NoteCode.SINGLE_RANK, message, bool(self.events)), *sizes]
        groupless = self.groupless * (self.groupless > _FEW_UNMATCHED * self.events and not run.lacks_ranks)
        severity: Severity = "warning" if self.unmatched > _FEW_UNMATCHED * self.events else "info"
        return [
            noted(
                NoteCode.UNMATCHED,
                "Communication events have no certain partner on another recorded rank, so their wait is unknown.",
                self.unmatched - self.ambiguous - groupless,
                severity=severity,
            ),
            noted(
                NoteCode.UNMATCHED,
                "Some events name no group and fit none of their rank's groups, so their wait is unknown.",
                self.ambiguous,
                severity=severity,
            ),
            noted(NoteCode.UNMATCHED, _RECORD_GROUPS, groupless, severity=severity),
            noted(
                NoteCode.GROUP_ASSUMED,
                "Collectives name no group; all ranks were treated as one, because they finish together.",
                self.assumed,
            ),
            noted(
                NoteCode.GROUP_INFERRED,
                "Collectives name no group; it was inferred from which ranks finish together.",
                self.inferred,
            ),
            *sizes,
        ]
