"""Describes the origins that blame has named: who each is, and what they have in common."""

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.blame.untraced import suspects_of
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.pipeline_stages import pipeline_stages
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import Array, sum_by
from commscope.result.schema import Culprit, RuleName

STAGE = "a pipeline stage"
_MOST_SUSPECTS = 64  # keeps the result small
_SECOND_CAUSE = 1 / 3  # of the cost; fixing only the main one would leave so much
_RULE_OF_CAUSE: dict[Cause, RuleName] = {Cause.LATE_EXIT: "late_exit", Cause.BESIDE_COPY: "beside_copy"}


def identified(job: MatchedJob, culprit: Culprit, delays: Delays) -> Culprit:
    """With its host, and if it is no rank, its group and the suspects. `delays` are those of it in this job."""
    run, origin, worst = job.run, int(delays.origin[0]), int(np.argmax(delays.cost_ns))
    if origin >= 0:
        timeline = run.numbering.timelines[
            run.tables.rank_steps.timeline[run.tables.nodes.rank_step[delays.node[worst]]]
        ]
        host = timeline.host if timeline.rank == run.ranks[origin] else run.hosts.at(origin)  # it may have moved
        return replace(culprit, host=host)
    events = job.members_of(int(delays.collective[worst]))
    members = run.by_comm.rank_index[events]
    suspects, hosts = run.ranks[members].tolist(), set(run.hosts[members].tolist())
    if culprit.cause == "unknown":
        suspects, hosts = suspects_of(job, events), {None}
    host = hosts.pop() if len(hosts) == 1 else None
    return replace(culprit, host=host, group=job.groups.at(events[0]), suspects=sorted(suspects)[:_MOST_SUSPECTS])


def describe_origin(run: RunTables, named: Named, delays: Delays) -> Culprit:
    """From the delays of one origin. Where it is, its saving and its evidence are added later."""
    origin = int(delays.origin[0])
    by_cause = sum_by(delays.cause, delays.cost_ns, len(Cause))
    main, second = map(Cause, np.argsort(-by_cause, kind="stable")[:2].tolist())
    share = float(by_cause[second] / max(by_cause.sum(), 1))
    is_mixed = share >= _SECOND_CAUSE and second.word not in (main.word, "unknown")
    rule = _RULE_OF_CAUSE.get(main, named.rules[origin])
    return Culprit(
        rank=int(run.ranks[origin]) if origin >= 0 else None,
        cost_ns=int(delays.cost_ns.sum()),
        cause=main.word,
        second_cause=second.word if is_mixed else None,
        second_share=share if is_mixed else None,
        rule="most_steps" if rule == "slow_device" and main is not Cause.COMPUTE else rule,
        steps=[*map(run.step_number, named.steps_of(delays).tolist())],
    )


def common_ground(job: MatchedJob, origins: list[int]) -> str | None:
    """The host or pipeline stage that several culprits share, where not every rank does."""
    run, members = job.run, np.array([origin for origin in origins if origin >= 0], np.int64)
    if len(members) < 2:
        return None
    shared = []
    hosts = run.hosts.codes
    if hosts[members[0]] >= 0 and np.all(hosts[members] == hosts[members[0]]) and np.any(hosts != hosts[members[0]]):
        shared.append(f"host {run.hosts.at(members[0])}")
    stage = _stages(job)
    if stage is not None and np.all(stage[members] == stage[members[0]]) and np.any(stage != stage[members[0]]):
        shared.append(STAGE)
    return " and ".join(shared) or None


def _stages(job: MatchedJob) -> Array | None:
    """By rank, a number that ranks of one stage share: its place in its pipeline, or its order of calls."""
    run, piped = job.run, job.roles.test("pp".__eq__) & job.is_pair
    if (stage := pipeline_stages(job)) is not None or not piped.any():
        return stage
    last = run.by_rank_step.step_index == run.by_comm.step_index[piped].max()
    return sum_by(run.by_rank_step.rank_index[last], run.by_rank_step.program[last], len(run.ranks))
