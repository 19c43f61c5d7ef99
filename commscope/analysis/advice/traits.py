"""What levers need to know of calls and of the host's time, in a form that adds up over steps."""

from __future__ import annotations

import re
from enum import IntFlag

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.sites import Sites
from commscope.analysis.reduce.host.backward_passes import LEAST_GRADIENT_BYTES
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, first_by, group_ids, sum_by
from commscope.model.frameworks.catalog import marks_in
from commscope.model.vocabulary import element_bytes

_FLOAT_KERNEL = re.compile(r"_(f32|float)(_|\b)")  # NCCL names a reduction's kernel after its type


class Trait(IntFlag):
    FLOAT = 1  # it is known to move 32-bit floats
    SIZED = 2
    FOLLOWS_BACKWARD = 4  # a reduction that was launched in a backward pass, or after one
    IN_PASS = 8
    ACCUMULATES = 16  # the same is reduced again before the optimizer steps
    GRADIENT = 32  # it reduces gradients among replicas, as opposed to activations


def marks_of(run: RunTables) -> frozenset[str]:
    names = {group.description or "" for group in run.numbering.groups.values()}
    names |= {f"device:{model}" for model in {timeline.device for timeline in run.numbering.timelines}}
    names |= {f"job:{fact}" for fact in run.numbering.program.facts}
    return run.tables.marks | marks_in([*names, *(f"format:{name}" for name in run.numbering.formats)])


def call_traits(job: MatchedJob, sites: Sites) -> Array:
    """By communication event."""
    comms, table = job.run.tables.comms, job.run.tables.gradient_calls
    is_float = comms.dtype.test(lambda name: element_bytes(name) == 4 and "int" not in name.lower())
    traits = np.zeros(len(comms), np.int8)
    for trait, rows in (
        (Trait.FLOAT, is_float | ((comms.dtype.codes < 0) & comms.name.test(_FLOAT_KERNEL.search))),
        (Trait.SIZED, comms.bytes > 0),
        (Trait.FOLLOWS_BACKWARD, table.comm),
        (Trait.IN_PASS, table.comm[table.in_pass]),
        (Trait.ACCUMULATES, table.comm[table.accumulates]),
        (Trait.GRADIENT, table.comm[_reduces_gradients(job, sites)] if len(table) else table.comm),
    ):
        traits[rows] |= trait.value
    return traits


def _reduces_gradients(job: MatchedJob, sites: Sites) -> Array:
    """By row of the gradient calls."""
    table, sizes, sharded = (
        job.run.tables.gradient_calls,
        job.run.tables.comms.bytes,
        bool({"fsdp1", "fsdp2"} & marks_of(job.run)),
    )
    hooked = np.array([site["is_bucket"] or "gradient hook" in site["path"] for site in sites.facts], bool)
    forward = np.array([site["stage"] == "forward" for site in sites.facts], bool)[sites.labels.codes]
    size, roles = sizes[table.comm], job.roles[table.comm]
    found = ~table.in_pass & (table.progress_ns == table.pass_ns) | (table.in_pass & sharded)
    found &= (roles.codes < 0) & (size >= LEAST_GRADIENT_BYTES) & ~np.isin(size, sizes[forward] if not sharded else [])
    found |= hooked[sites.labels.codes[table.comm]] | roles.test("dp".__eq__)
    gradients: Array = found & ~forward[table.comm] & ~roles.test(lambda role: role != "dp")
    return gradients


class HostTimes(Columns, frozen=True):
    """The host's waits or its chores, by step and kind."""

    step_index: Array
    kind: Array
    count: Array  # of those that took any time
    ns: Array

    def of_kind(self, *kinds: int) -> HostTimes:
        return self.take(np.isin(self.kind, kinds))

    @staticmethod
    def of(run: RunTables, node: Array, kind: Array, ns: Array) -> HostTimes:
        step_index = run.by_rank_step.step_index[run.tables.nodes.rank_step[node]]
        ids, count = group_ids(step_index, kind)
        first = first_by(ids, count)
        return HostTimes(step_index[first], kind[first], sum_by(ids, ns > 0, count), sum_by(ids, ns, count))
