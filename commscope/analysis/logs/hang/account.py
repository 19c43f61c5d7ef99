"""The account of a hang: where the job stuck, who waited for whom, and what each rank was doing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from commscope.analysis.logs.hang import wait_graph
from commscope.analysis.logs.hang.scene import Scene
from commscope.analysis.logs.hang.suspects import judge
from commscope.analysis.logs.hang.wait_graph import Blocked, Mismatch
from commscope.analysis.logs.sequences import Sequences, describe_call
from commscope.model.codes import NoteCode
from commscope.model.log_records import Event, Fault, LogGroup, LogRecords, Wait
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import OPS, UNKNOWN_OP
from commscope.result.schema import Hang, HangPlace, HangStack, HangWait
from commscope.result.units import duration, rank_list, wall_clock

_MOST_WAITS, _MOST_AWAITED = 1024, 16  # rows, and ranks in each: the result must not grow with ranks squared
_MOST_PLACES = 6  # lines of evidence of each sort; those nearest to the cause come first
_MOST_STACKS = 16  # different ones; more would not be read
_BOILERPLATE = re.compile(r"\[\S+\.cc:\d+\] |\. This is typically caused.*")  # in gloo's errors
_FATES = {
    "stalled": "stood still",
    "frozen": "held the GIL",
    "raised": "raised",
    "lost_peer": "failed in communication",
    "crashed": "crashed",
    "aborted": "aborted on a library's thread, as gloo and NCCL do when a peer is at fault",
    "terminated": "got a signal to end",
    "killed": "ended with no trace of why",
    "exited": "had finished and exited",
}


def find_hang(
    log: LogRecords, groups: Mapping[str, Sequences], timed_out: bool, traced: Collection[int], doubts: list[Note]
) -> Hang | None:
    """`timed_out` is whether any log of the run reports a timeout. What falls short of a hang goes into `doubts`."""
    vanished = set(traced) - set(log.ranks) - log.unsure if log.states else set()
    mute = vanished | {rank for rank, state in log.states.items() if state.event in ("killed", "crashed", "frozen")}
    sets = wait_graph.blocked_sets(log, groups, mute)
    scene = Scene(log, groups, sets, _mismatch(log, groups, sets, timed_out, doubts), timed_out, vanished)
    if not scene.is_hang:
        doubts += [] if log.states else _doubts(scene)
        return None
    verdict = judge(scene)
    suspects = set(verdict.suspects)
    sets.sort(key=lambda own: (-_awaits(own, suspects), -_awaits(own, scene.roots), not own.absent, -len(own.waits)))
    op, group, seq = _stuck(scene)
    steps = [state.step for rank, state in log.states.items() if state.step is not None and state.event != "exited"]
    step, stacks = min(steps, default=None), _stacks(scene, suspects)
    return Hang(
        suspects=sorted(suspects),
        message=f"{_opening(scene, op, group, seq, step)} {_capital(verdict.text)}{_caveat(scene)}",
        op=None if op == UNKNOWN_OP else OPS[op],
        group=group,
        seq=seq,
        waits=_wait_rows(sets),
        behind=sorted(scene.behind - mute),
        mismatched=scene.mismatch.ranks if scene.mismatch else [],
        evidence=[f"{_capital(line).rstrip('.')}." for line in _evidence(scene, stacks, mute, suspects)],
        step=step,
        function=stacks[0].function if stacks and stacks[0].ranks[0] in suspects else None,
        stacks=stacks,
        next_step=verdict.next_step,
        timed_out_at=_first_timeout(log),
        places=[
            HangPlace(rank=rank, device=own.device, log_file=own.file)
            for rank in sorted(suspects)[:_MOST_PLACES]
            if (own := log.whereabouts.get(rank))
        ],
    )


def _first_timeout(log: LogRecords) -> str | None:
    first_ns = min((wait.at_ns for wait in log.waits if wait.timed_out and wait.at_ns), default=0)
    stamp = wall_clock(first_ns, "seconds")
    return stamp and stamp.replace("T", " ").removesuffix("Z")


def earliest_error(log: LogRecords) -> list[Note]:
    errors = [fault for fault in log.faults if fault.kind in ("error", "raised")]
    return [noted(NoteCode.UNKNOWN_ERROR, _error_line(errors[0]))] if errors else []


def _error_line(fault: Fault) -> str:
    where = "a process of unknown rank" if fault.rank is None else f"rank {fault.rank}"
    return f"Timeouts apart, the earliest error is on {where}: {fault.text}"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _place(op: int, group: str | None, seq: int | None, wait: Wait | None = None) -> str:
    if wait and wait.creating:
        return f"while creating {'a communicator' if group is None else f'group {group}'}"
    if wait and wait.connecting:
        return "while connecting" + ("" if group is None else f" in group {group}")
    name = OPS[op] if op != UNKNOWN_OP else "collective" if seq else "communication"
    return f"in {name}{'' if seq is None else f' #{seq}'}" + ("" if group is None else f" of group {group}")


def _opening(scene: Scene, op: int, group: str | None, seq: int | None, step: int | None) -> str:
    states = scene.log.states.values()
    if states:
        is_stuck = any(state.stalled or state.event == "frozen" for state in states)
    else:
        is_stuck = bool(scene.sets or scene.mismatch or scene.log.stuck) and not scene.has_failed_calls
    verb = "Timed out" if scene.timed_out else "Stuck" if is_stuck else "Failed"
    when = "" if step is None else f"in step {step}"
    if not (scene.sets or scene.mismatch):
        return f"The job {'stalled' if is_stuck else 'failed'}{' ' * bool(when)}{when}."
    wait = None if scene.mismatch else scene.sets[0].waits[0]
    return f"{verb} {_place(op, group, seq, wait)}{', ' * bool(when)}{when}."


def _caveat(scene: Scene) -> str:
    log = scene.log
    if log.states:
        is_live = all(state.event == "stalled" for state in log.states.values())
        return " The job had not ended, and may yet go on." if is_live and not scene.vanished else ""
    is_proven = scene.timed_out or log.unchanged or scene.is_stated
    return "" if is_proven else " No timeout is recorded, so check that the job was not still running."


def _mismatch(
    log: LogRecords, groups: Mapping[str, Sequences], sets: list[Blocked], timed_out: bool, doubts: list[Note]
) -> Mismatch | None:
    if found := wait_graph.stated_mismatch(log):
        return found
    for group in groups.values():
        if len(group.members) > 1 and (found := wait_graph.mismatch_in_calls(group)):
            if wait_graph.stopped_the_job(found, group, timed_out, log.snapshot):
                return found
            message = f"From collective #{found.seq} of group {group.name}, the logs of {rank_list(found.ranks)} differ"
            doubts.append(
                noted(NoteCode.MISMATCHED_CALLS, f"{message}. Lines may be lost; later calls were not matched.")
            )
    found = wait_graph.mismatch_in_waits(sets)
    if found and (log.folded or 2 * (len(found.calls) - len(found.ranks)) < _size(log, found.group)):
        return replace(found, ranks=sorted(found.calls), clear=False)  # a majority of the few that were collected
    return found


def _size(log: LogRecords, name: str | None) -> int:
    """Or the least that it can be."""
    group = log.groups.get(name or "") or LogGroup(None, ())
    return group.size or (max(group.ranks, default=0) + 1 if group.description == "default_pg" else 0)


def _awaits(blocked: Blocked, ranks: set[int]) -> bool:
    return not ranks.isdisjoint(blocked.absent) or any(not ranks.isdisjoint(wait.peers) for wait in blocked.waits)


def _doubts(scene: Scene) -> list[Note]:
    if scene.waiters:
        message = f"Work was pending on {rank_list(scene.waiters)}, as in a running job. With no timeout on record,"
        first = scene.idle or scene.lagging or scene.stopped_short
        lead = f"start at {rank_list(first)}" if first else "nothing here names a rank"
        return [noted(NoteCode.PENDING_WORK, f"{message} that is no proof of a hang; if the job did hang, {lead}.")]
    uneven = [group for group in scene.groups.values() if len(set(group.reached.values())) > 1]
    short = {rank for group in uneven for rank in group.slowest[1]}
    message = (
        f"The logs of {rank_list(short)} end at an earlier collective than their peers'. With no timeout on record,"
    )
    advice = "that is no proof of a hang; if the job did hang, start there."
    return [noted(NoteCode.UNEVEN_LOGS, f"{message} {advice}", len(short))]


def _commonest_op(ops: Iterable[int]) -> int:
    return next((op for op, _ in Counter(ops).most_common(2) if op != UNKNOWN_OP), UNKNOWN_OP)


def _stuck(scene: Scene) -> tuple[int, str | None, int | None]:
    if mismatch := scene.mismatch:
        return _commonest_op(op for op, _ in mismatch.calls.values()), mismatch.group, mismatch.seq
    if not scene.sets:
        return UNKNOWN_OP, None, None
    first, name = scene.sets[0], scene.sets[0].waits[0].group
    op, group = _commonest_op(wait.op for wait in first.waits), scene.groups.get(name or "")
    return group.next_op if op == UNKNOWN_OP and first.absent and group else op, name, first.seq


def _wait_rows(sets: Sequence[Blocked]) -> list[HangWait]:
    """One row a rank: its wait that is nearest to the cause."""
    rows: dict[int, HangWait] = {}
    for blocked in sets:
        peers: dict[int, set[int]] = {}
        for wait in blocked.waits:
            peers.setdefault(wait.rank, set()).update(wait.peers)
        for wait in blocked.waits:
            if len(rows) < _MOST_WAITS and not (wait.rank in rows and rows[wait.rank].waits_for):
                awaited = (rank for rank in sorted(peers[wait.rank]) or blocked.absent if rank != wait.rank)
                op = OPS[wait.op] if wait.has_op else None
                waits_for = list(islice(awaited, _MOST_AWAITED))
                if waits_for or wait.rank not in rows:
                    rows[wait.rank] = HangWait(
                        rank=wait.rank, waits_for=waits_for, group=wait.group, op=op, seq=wait.seq
                    )
    return [rows[rank] for rank in sorted(rows)]


def _stacks(scene: Scene, suspects: set[int]) -> list[HangStack]:
    """Ranks that are alike share one, with the first one's error: those of communication differ by an address."""
    alike: dict[object, HangStack] = {}
    for rank, state in sorted(scene.log.states.items(), key=lambda pair: (pair[0] not in suspects, pair[0])):
        event: Event = "stalled" if state.stalled and state.event == "terminated" else state.event
        new = HangStack(ranks=[], state=event, error=state.error, function=state.function, frames=list(state.stack))
        alike.setdefault((rank in suspects, event, *state.stack), new).ranks.append(rank)
    return list(alike.values())[:_MOST_STACKS]


def _evidence(scene: Scene, stacks: Sequence[HangStack], mute: set[int], suspects: set[int]) -> list[str]:
    log, lines = scene.log, []
    for stack in stacks[:_MOST_PLACES]:
        quiet_ns = max(log.states[rank].quiet_ns or 0 for rank in stack.ranks)
        waited = stack.state == "stalled" and scene.waiters.issuperset(stack.ranks)
        line = f"{rank_list(stack.ranks)} {'waited' if waited else _FATES[stack.state]}"
        line += f" for {duration(quiet_ns)}" if stack.state == "stalled" else ""
        line += f" in {stack.function}" if stack.function and stack.state != "aborted" else ""
        error = stack.error and (_BOILERPLATE.sub("", stack.error) if stack.state == "lost_peer" else stack.error)
        lines.append(line + (f": {error}" if error and stack.state != "aborted" else ""))
    if scene.vanished:
        lines.append(f"{rank_list(scene.vanished)} wrote a trace, but no evidence")
    cut_off = [fault for fault in log.faults if fault.kind in ("unreachable", "link")]
    aside = [fault for fault in cut_off if suspects and fault.kind == "unreachable" and fault.rank is None]
    lines += islice((fault.text for fault in cut_off if fault not in aside), _MOST_PLACES)
    if mismatch := scene.mismatch:
        calls = mismatch.words or {rank: describe_call(call) for rank, call in mismatch.calls.items()}
        for call, _ in Counter(calls.values()).most_common(_MOST_PLACES):
            lines.append(f"{rank_list([rank for rank, own in calls.items() if own == call])} called {call}")
        lines += [f"the tag of rank {rank} is {tag}" for rank, tag in islice(mismatch.tags.items(), _MOST_PLACES)]
    lines += islice((_wait_line(own, mute) for blocked in scene.sets for own in _by_call(blocked)), _MOST_PLACES)
    lines += islice(_lags(scene), _MOST_PLACES)
    if suspects and scene.circle:
        lines.append(_circle_line(scene.circle))
    lines += [f"also on record: {fault.text}" for fault in aside[:_MOST_PLACES]]
    if log.stuck:
        lines.append(f"PyTorch's watchdog got stuck on {rank_list(log.stuck)}")
    errors = [fault for fault in log.faults if fault.kind in ("error", "raised")]
    lines += [_error_line(fault) for fault in errors[:1]]
    if log.unsure:
        lines.append(f"the logs of {rank_list(log.unsure)} are incomplete, and were not held against them")
    return lines


def _circle_line(ranks: Sequence[int]) -> str:
    hops = ", ".join(f"{rank} for {peer}" for rank, peer in zip(ranks, [*ranks[1:], ranks[0]], strict=True))
    order = f" ({hops})" * (len(ranks) <= _MOST_PLACES)
    return f"{rank_list(ranks)} waited for each other in a circle{order}, so the waits alone do not show who began it"


def _by_call(blocked: Blocked) -> list[Blocked]:
    """A log that is no snapshot has one set for a group, though its members may name different calls."""
    calls: dict[int | None, list[Wait]] = {blocked.seq: []}
    for wait in blocked.waits:
        calls.setdefault(blocked.seq if wait.seq is None else wait.seq, []).append(wait)
    return [Blocked(waits, blocked.absent if seq == blocked.seq else (), seq) for seq, waits in calls.items() if waits]


def _wait_line(blocked: Blocked, mute: set[int]) -> str:
    first, peers = blocked.waits[0], {peer for wait in blocked.waits for peer in wait.peers}
    place = _place(_commonest_op(wait.op for wait in blocked.waits), first.group, blocked.seq, first)
    verb = "timed out" if any(wait.timed_out for wait in blocked.waits) else "failed" if first.failed else "waited"
    awaited = [rank_list(peers)] * bool(peers) + sorted({peer for wait in blocked.waits for peer in wait.unplaced})
    line = f"{rank_list({wait.rank for wait in blocked.waits})} {verb} {place}"
    line += f", awaiting {'; '.join(awaited[:_MOST_PLACES])}" if awaited else ""
    absent = [rank for rank in blocked.absent if rank not in mute]
    return line + (f"; {rank_list(absent)} had not enqueued it" if absent else "")


def _lags(scene: Scene) -> Iterable[str]:
    for wait in scene.log.waits:
        group = scene.groups.get(wait.group or "")
        if wait.rank in scene.lagging and group and wait.seq and group.finished >= wait.seq:
            place = _place(wait.op, wait.group, wait.seq)
            yield f"rank {wait.rank} was still {place}, where another member had finished #{group.finished}"
