"""Reads the recorded layout off the groups, and tells along which axis each collective runs."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.projection.layout import AXIS_WORDS, Layout
from commscope.base.errors import CommscopeError
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, distinct, first_by, group_ids, max_by, min_by, run_starts
from commscope.model.vocabulary import ALL_REDUCE, ALL_TO_ALL, POINT_TO_POINT

_DATA_PARALLEL_MARKS = frozenset({"ddp", "fsdp1", "fsdp2"})
_SERVER_MARKS = frozenset({"vllm", "sglang"})
_MOST = 0.5  # of a group's transfer time
_MUCH = 0.25  # likewise; a data-parallel group's all-reduces in the forward pass, such as batch norm's, are small


class _Groups(Struct, frozen=True):
    """Those of one role and shape."""

    role: str | None
    size: int
    stride: int
    rows: Array  # their collectives


class Axes(Struct, frozen=True):
    layout: Layout
    axis: Labels  # by collective; null if it is on no axis
    stage: Array  # by collective: that of its lowest rank
    ep_is_dp: bool  # one group carries both the gradients and the all-to-alls
    guesses: list[str]
    doubts: list[str]  # guesses that rest on no evidence

    def along(self, *axes: str) -> Array:
        return self.axis.test(axes.__contains__)


def read_axes(joined: JoinedSlice, asked: Collection[str]) -> Axes:
    """`asked` are the axes that the user wants changed, which may be all that tells what a group is for."""
    job, world = joined.job, len(joined.job.run.ranks)
    collectives, rank = job.collectives, job.run.by_comm.rank_index
    low, high = (fold(job.waits.collective, rank, len(collectives)) for fold in (min_by, max_by))
    op, kinds = job.run.tables.comms.op[collectives.last], _kinds_of_group(job, high - low)
    is_pair = np.isin(op, POINT_TO_POINT)
    shapes: dict[str, tuple[int, int]] = {}
    if len(pairs := np.flatnonzero(is_pair & (collectives.members == 2))):
        shapes["pp"] = _pipeline_shape(low[pairs], high[pairs], world)
    for kind in sorted(kinds, key=lambda kind: -kind.size):
        # A pipeline's group may hold only its two ends, and a group of unknown role may be DDP's.
        is_ddp = not kind.role and _share(joined, kind, _site_has(joined, "is_bucket", True)) > _MOST
        if (role := "dp" if is_ddp else kind.role) and (role != "pp" or is_pair.any()):
            shapes.setdefault(role, (kind.size, kind.stride))

    guesses: list[str] = []
    doubts: list[str] = []
    rest = world // int(np.prod([size for name, (size, _) in shapes.items() if name != "ep" or "dp" not in shapes]))
    unnamed = [kind for kind in kinds if not kind.role and kind.size == rest]
    if len(unnamed) == 1:
        name, why = _unnamed_axis(joined, unnamed[0], {*asked} - {*shapes}, shapes)
        said = f"The trace does not name its group of {rest}. It is taken as {AXIS_WORDS[name]}"
        if why:
            guesses.append(f"{said}, since {why}.")
        else:
            doubts.append(f"{said} only because --{name} was given. If it is not, the projection is wrong.")
        shapes[name] = (rest, unnamed[0].stride)

    layout = _grid(shapes, world)
    names, codes, ep_is_dp = list(AXIS_WORDS), np.full(len(collectives), NONE, np.int32), False
    codes[is_pair] = names.index("pp") if "pp" in shapes else NONE
    for kind in kinds:
        fitting = [name for name in names if (layout.size(name), layout.stride(name)) == (kind.size, kind.stride)]
        if kind.role == "dp":
            fitting = [name for name in fitting if name in ("dp", "edp")]
        elif kind.role:
            fitting = [name for name in fitting if name == kind.role]
        if fitting and fitting[0] != "pp":
            codes[kind.rows] = names.index(fitting[0])
            ep_is_dp |= fitting[0] == "dp" and "ep" not in shapes and bool(np.any(op[kind.rows] == ALL_TO_ALL))
    layout = replace(layout, ranks_per_host=_ranks_per_host(job))
    return Axes(layout, Labels(codes, names), layout.stage_of(low), ep_is_dp, guesses, doubts)


def _kinds_of_group(job: MatchedJob, span: Array) -> list[_Groups]:
    """A group's shape comes from its complete collectives, and holds for its others too."""
    collectives, last = job.collectives, job.collectives.last
    rows = np.flatnonzero(~job.is_pair[last] & ~job.is_alone[last] & (job.matching.group[last] >= 0))
    group, groups = group_ids(job.matching.group[last[rows]])
    whole = collectives.complete[rows]
    size, widest = (max_by(group, own[rows] * whole, groups)[group] for own in (collectives.members, span))
    rows, size, widest = rows[size > 1], size[size > 1], widest[size > 1]
    stride, roles = np.where(widest % (size - 1), NONE, widest // (size - 1)), job.roles[last[rows]]
    kind, kinds = group_ids(roles.codes, size, stride)
    return [
        _Groups(roles.at(first), int(size[first]), int(stride[first]), rows[kind == number])
        for number, first in enumerate(first_by(kind, kinds).tolist())
    ]


def _pipeline_shape(low: Array, high: Array, world: int) -> tuple[int, int]:
    """Each chain has one rank that sends to no higher neighbour."""
    stride = int((high - low).min())
    chains = world - len(distinct(low[high - low == stride]))
    return world // chains, stride


def _site_has(joined: JoinedSlice, fact: str, value: object) -> Array:
    """By collective."""
    has = np.array([facts[fact] == value for facts in joined.sites.facts], bool)
    found: Array = has[joined.sites.labels.codes[joined.job.collectives.last]]
    return found


def in_forward_pass(joined: JoinedSlice) -> Array:
    return _site_has(joined, "stage", "forward")


def _share(joined: JoinedSlice, kind: _Groups, chosen: Array) -> float:
    ns = joined.job.collectives.transfer_ns[kind.rows]
    return float(ns[chosen[kind.rows]].sum() / max(ns.sum(), 1))


def _unnamed_axis(
    joined: JoinedSlice, kind: _Groups, asked: set[str], named: Collection[str]
) -> tuple[str, str | None]:
    """And the evidence for it."""
    job = joined.job
    marks, op = job.run.tables.marks, job.run.tables.comms.op[job.collectives.last]
    if marks & _DATA_PARALLEL_MARKS and "dp" not in named:
        return "dp", "the job uses DDP or FSDP"
    if _share(joined, kind, op == ALL_TO_ALL) > _MOST and "ep" not in named:
        return "ep", "it spends most of its time in all-to-alls"
    if _share(joined, kind, (op == ALL_REDUCE) & in_forward_pass(joined)) > _MUCH and "tp" not in named:
        return "tp", "it all-reduces in the forward pass"
    if marks & _SERVER_MARKS and "tp" not in named:
        return "tp", "the job is an inference server"
    if "dtensor" in marks and "tp" not in named:
        return "tp", "the job uses DTensor"
    if len(either := asked & {"dp", "tp"}) == 1:
        return either.pop(), None
    raise CommscopeError(
        f"the trace does not say what its group of {kind.size} ranks is for; give one of --dp and --tp to say which it "
        "is, or name the groups, as init_device_mesh does with mesh_dim_names"
    )


def _grid(shapes: dict[str, tuple[int, int]], world: int) -> Layout:
    dp, ep = shapes.get("dp"), shapes.get("ep")
    inner_ep = ep[0] if dp and ep and ep[1] == dp[1] and not dp[0] % ep[0] else None
    ordered = sorted((name for name in shapes if not (name == "ep" and inner_ep)), key=lambda name: shapes[name][1])
    layout = Layout({name: shapes[name][0] for name in ordered}, inner_ep)
    if layout.world_size != world or any(layout.stride(name) != shapes[name][1] for name in shapes):
        found = ", ".join(f"{name} {size}" for name, (size, _) in shapes.items()) or "none"
        raise CommscopeError(
            f"the layout is unknown: the groups that were matched and told apart ({found}) do not form one grid of "
            f"the {world:,} ranks. Hybrid sharding cannot be projected; otherwise name the groups dp, tp, pp and ep"
        )
    return layout


def _ranks_per_host(job: MatchedJob) -> int | None:
    """None unless hosts are named, and each holds as many consecutive ranks."""
    host = job.run.hosts.codes
    counts = np.bincount(np.cumsum(run_starts(host)) - 1)
    if host.min() < 0:
        return None
    if len(counts) != len(distinct(host)) or np.any(counts != counts[0]):
        raise CommscopeError(
            "the recorded hosts do not each hold the same number of consecutive ranks, which a projection needs"
        )
    return int(counts[0])
