"""The evidence against a culprit whose transfers are slow. Each slice gives its own part."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.blame.observe import Blame
from commscope.analysis.detail.evidence import MOST_ITEMS
from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.groupby import distinct
from commscope.model.vocabulary import OPS
from commscope.result.phrases import in_group
from commscope.result.schema import Evidence


def slow_transfers(job: MatchedJob, blame: Blame, delays: Delays) -> list[Evidence]:
    """By operation and group. `delays` are those of this slice."""
    delays, rows_of = delays.take(delays.collective >= 0), defaultdict(list)
    events = job.collectives.last[delays.collective]
    for row, (op, group) in enumerate(zip(job.run.tables.comms.op[events], job.groups[events].tolist(), strict=True)):
        rows_of[in_group(OPS[op], group)].append(row)
    return [
        Evidence(
            kind="transfer",
            name=name,
            time_ns=int(job.collectives.transfer_ns[delays.collective[rows]].sum()),
            reference_ns=int(blame.transfers.usual_ns[delays.collective[rows]].sum()),
            calls=len(rows),
            reference="the same transfers elsewhere",
            step_numbers=[*map(job.run.step_number, distinct(np.asarray(delays.step_index[rows])).tolist())],
        )
        for name, rows in rows_of.items()
    ]


def slowest_transfers(parts: Sequence[Evidence]) -> list[Evidence]:
    by_name = defaultdict(list)
    for part in parts:
        by_name[part.name].append(part)
    sums = [
        replace(
            own[0],
            time_ns=sum(part.time_ns for part in own),
            reference_ns=sum(part.reference_ns or 0 for part in own),
            step_numbers=(steps := [step for part in own for step in part.step_numbers]),
            steps=len(steps),
            calls=(calls := sum(part.calls or 0 for part in own)),
            reference_calls=calls,
        )
        for own in by_name.values()
    ]
    return sorted(sums, key=lambda item: (item.reference_ns or 0) - item.time_ns)[:MOST_ITEMS]
