"""Who is to blame. The first rule that finds anything decides, and the surest come first."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from commscope.analysis.logs.hang.scene import Scene
from commscope.analysis.logs.hang.skipped_calls import Skip, skipped_at, skipped_in_a_step
from commscope.analysis.logs.sequences import describe_call
from commscope.model.log_records import LogGroup, Wait
from commscope.model.vocabulary import SYNCHRONISING
from commscope.result.units import rank_list, shorten

_FEW = 1 / 4  # of a group; more ranks were probably killed before they could speak, or their logs not collected
_PAIR = 2  # in a group so small, one missing log is half of all, and proves nothing alone
_CALLS_PAST_A_SKIP = 2  # that the rank which skipped may enqueue before its peer's abort reaches it
_ERROR_WIDTH = 160  # in the message; the whole error is in `stacks` or `evidence`
_OWN_LOGS = "Read the suspects' own logs from before the hang, and their hosts' system logs."
_SAME_CALLS = "Find the branch or the data that makes ranks call different collectives; all must make the same calls."
_UNNAMED = " The logs do not name the call, and a rank can finish one such as a broadcast without the others."
_MORE_LOGS = "Collect the logs of every rank, or run the job under `commscope record`."


class Verdict(Struct, frozen=True):
    text: str
    next_step: str
    suspects: Collection[int] = ()


def judge(scene: Scene) -> Verdict:
    return next(filter(None, (rule(scene) for rule in _RULES)), None) or _nobody(scene)


def _where(scene: Scene, ranks: Collection[int], words: str) -> str:
    """The function that they were all in, if that is known."""
    functions = {state.function if (state := scene.log.states.get(rank)) else None for rank in ranks}
    return f"{words} {function}" if len(functions) == 1 and (function := functions.pop()) else ""


def _raised(scene: Scene) -> Verdict | None:
    log = scene.log
    errors = {rank: log.states[rank].error for rank in sorted(scene.ranks_that("raised", "crashed"))}
    errors |= {
        f.rank: f.text for f in log.faults if f.kind == "raised" and f.rank is not None and f.rank not in scene.waiters
    }
    if not errors:
        return None
    first = min(errors, key=lambda rank: log.states[rank].time_ns if rank in log.states else 0)
    alike = [rank for rank, error in errors.items() if error == errors[first]]
    verb = "crashed" if first in scene.ranks_that("crashed") else "raised"
    text = f"{rank_list(alike)} {verb}{_where(scene, alike, ' in')}: {shorten(errors[first] or '', _ERROR_WIDTH)}"
    others = errors.keys() - set(alike)
    text = text.rstrip(".") + (f"; {rank_list(others)} failed too." if others else ".")
    is_everyone = len(errors) == len(log.ranks) > 1
    advice = "Fix that error. It is the job's own, and any errors of communication follow from it."
    return Verdict(text, advice, () if is_everyone else errors.keys())


def _unreachable(scene: Scene) -> Verdict | None:
    faults = [fault for fault in scene.log.faults if fault.kind == "unreachable" and fault.rank is not None]
    if not faults:
        return None
    ranks = {fault.rank for fault in faults if fault.rank is not None}
    text = faults[0].text.replace(f"rank {faults[0].rank}", rank_list(ranks), 1)
    return Verdict(
        f"{text}: look there first.", "See whether those processes were alive, and what they logged last.", ranks
    )


def _broken_links(scene: Scene) -> Verdict | None:
    """A peer that has died gives no answer either. So it is the suspect, unless it reports the same of others."""
    faults = [fault for fault in scene.log.faults if fault.kind == "link"]
    if not faults:
        return None
    advice = "Check the ports, cables and switches between those devices, and whether the far process was alive."
    speakers = {fault.rank for fault in faults if fault.rank is not None}
    links = {frozenset((fault.rank, fault.peer)) for fault in faults}
    shared = {rank for rank in frozenset.intersection(*links) if rank is not None}
    if len(links) == 1 and faults[0].peer is None:
        shared = set()
    if suspects := shared - speakers - scene.waiters or shared:
        what = "The link between {} failed" if len(suspects) > 1 else "Every link that failed leads to {}"
        return Verdict(f"{what.format(rank_list(suspects))} (a CQE error).", advice, suspects)
    who = rank_list(speakers) if speakers else "a rank"
    return Verdict(f"{who} reported a CQE error: a peer gave no answer. The logs do not show which end failed.", advice)


def _skips(scene: Scene) -> Iterator[Skip | None]:
    for group in scene.groups.values() if scene.log.states else ():
        yield skipped_in_a_step(group, scene.log.states)
    if mismatch := scene.mismatch:
        if mismatch.seq and mismatch.group and mismatch.group in scene.groups:
            yield skipped_at(scene.groups[mismatch.group], mismatch.seq)
    elif scene.vanished or scene.ranks_that("aborted"):  # gloo aborts a rank that receives more than it expects
        for group in scene.groups.values():
            last = max(group.reached.values(), default=0)
            yield from (skipped_at(group, seq) for seq in range(last - _CALLS_PAST_A_SKIP, last + 1))


def _skipped(scene: Scene) -> Verdict | None:
    if not (skip := next(filter(None, _skips(scene)), None)):
        return None
    what = f"the {describe_call(skip.call)} that usually comes here" if skip.call else "a collective"
    when = "" if skip.step is None else f" of group {skip.group} in step {skip.step}"
    return Verdict(f"{rank_list(skip.ranks)} skipped {what}{when}.", _SAME_CALLS, skip.ranks)


def _mismatched(scene: Scene) -> Verdict | None:
    if not (mismatch := scene.mismatch):
        return None
    ranks = rank_list(mismatch.ranks)
    if not mismatch.clear and len(set(mismatch.words.values())) == 1:
        text = f"The call of {ranks} differs from that of a member with no log here: the evidence names nobody."
        return Verdict(text, _SAME_CALLS)
    if not mismatch.clear:
        return Verdict(f"The calls of {ranks} differ, with no majority: the evidence names nobody.", _SAME_CALLS)
    where = _where(scene, mismatch.ranks, ", in")
    return Verdict(
        f"The call of {ranks}{where}{',' * bool(where)} differs from the other members'.", _SAME_CALLS, mismatch.ranks
    )


def _stalled(scene: Scene) -> Verdict | None:
    """A rank that waits for its device can hold the GIL too, so one that is known not to wait comes first."""
    states = scene.log.states
    stalled = {rank for rank, state in states.items() if state.stalled} - scene.waiters - scene.log.unsure
    frozen = scene.ranks_that("frozen")
    suspects = stalled & scene.roots or stalled or (frozen if 2 * len(frozen) <= len(states) else set())
    if not suspects or len(suspects) == len(states):
        return None
    where = _where(scene, suspects, " in") + (", holding the GIL" if suspects <= frozen else "")
    others = "while others waited" if scene.waiters else "with no call pending"
    text = f"{rank_list(suspects)} stood still{where}, {others}."
    return Verdict(text, "Find what the suspect was blocked on: its stack shows the line.", suspects)


def _killed(scene: Scene) -> Verdict | None:
    if not (gone := scene.ranks_that("killed").union(scene.vanished)):
        return None
    advice = "Look for the out-of-memory killer in the system log of that host, and at the launcher's exit codes."
    return Verdict(f"{rank_list(gone)} vanished and left no evidence, as a process does on SIGKILL.", advice, gone)


def _terminated_first(scene: Scene) -> Verdict | None:
    states = scene.log.states
    failed_ns = min((states[rank].time_ns for rank in scene.ranks_that("lost_peer")), default=0)
    first = {rank for rank in scene.ranks_that("terminated") if states[rank].time_ns < failed_ns}
    if not first or any(state.stalled for state in states.values()):
        return None
    advice = "Find who sent the signal: a scheduler, a node's shutdown or a memory monitor."
    return Verdict(f"{rank_list(first)} got a signal to end, and the others then failed.", advice, first)


def _awaited(scene: Scene) -> Verdict | None:
    idle, lagging = scene.idle, scene.lagging
    if idle and idle <= scene.ranks_that("exited"):
        return Verdict(f"{rank_list(idle)} had finished and exited without making that call.", _SAME_CALLS, idle)
    where = _where(scene, idle, " and stood in")
    parts = [f"The waits lead to {rank_list(idle)}, which waited for nobody{where}"] if idle else []
    parts += [f"{rank_list(lagging)} never saw the end of calls that peers had finished"] if lagging else []
    advice = "Look for a device error there, such as an Xid in the system log." if lagging else _OWN_LOGS
    return Verdict(f"{'; '.join(parts)}: look there first.", advice, idle | lagging) if parts else None


def _stopped_short(scene: Scene) -> Verdict | None:
    if scene.roots or not (ranks := scene.stopped_short):
        return None
    text = f"{rank_list(ranks)} stopped enqueuing before the other members did: look there first."
    return Verdict(text, _OWN_LOGS, ranks)


def _earlier(scene: Scene) -> Verdict | None:
    """In a broadcast or a reduce, a rank can wait for a third that the others do not need."""
    waits = [wait for blocked in scene.sets if blocked.most_agree for wait in blocked.earlier]
    ranks = {wait.rank for wait in waits if wait.op in SYNCHRONISING or (wait.tag and _needs_all(scene, wait))}
    ranks -= scene.log.excused
    text = f"{rank_list(ranks)} timed out in an earlier collective than the rest of the group: look there first."
    return Verdict(text, _OWN_LOGS, ranks) if ranks else None


def _needs_all(scene: Scene, wait: Wait) -> bool:
    """Of a call whose operation is unknown."""
    return not wait.has_op and all(own.op in SYNCHRONISING for own in scene.log.waits if own.has_op)


def _silent(scene: Scene) -> Verdict | None:
    """Where nearly all of a group timed out in a call that none can finish alone, the few that did not."""
    log, logged = scene.log, set(scene.log.ranks)
    quiet, unlogged = set[int](), set[int]()
    for blocked in scene.sets:
        name = blocked.waits[0].group
        group = log.groups.get(name or "") or LogGroup(None, log.ranks if name is None else ())
        members, size = group.ranks, group.size or len(group.ranks)
        needs_all = all(
            wait.op in SYNCHRONISING or wait.creating or (wait.op_unnamed and not wait.has_op and name is not None)
            for wait in blocked.waits
            if wait.has_op or not log.states
        )
        silent = [rank for rank in members if rank not in scene.waiters]
        missing = [rank for rank in silent if rank not in logged]
        # A call that failed on the host names no group, and the job's other ranks may not be in it.
        if 2 * len(logged) < size or (name is None and (log.snapshot or blocked.waits[0].failed)):
            continue
        is_whole = len(members) == (group.size or max(members, default=0) + 1)
        if needs_all and is_whole and not (log.snapshot or missing) and _are_few(silent, size):
            quiet.update(silent)
        if _are_few(missing, size) and (size > _PAIR or scene.roots) and (log.snapshot or missing == silent):
            unlogged.update(missing if needs_all else scene.roots.intersection(missing))
    doubt = _UNNAMED * all(wait.op_unnamed for wait in log.waits)
    if quiet := quiet - log.unsure - log.excused:
        return Verdict(f"Only {rank_list(quiet)} reported no timeout: look there first.{doubt}", _OWN_LOGS, quiet)
    if unlogged := unlogged - log.unsure - log.excused:
        text = f"Only {rank_list(unlogged)} left no log: look there first, or add the missing files.{doubt}"
        return Verdict(text, _MORE_LOGS, unlogged)
    return None


def _are_few(ranks: Collection[int], size: int) -> bool:
    return len(ranks) <= max(_FEW * size, 1)


def _waits_for_itself(scene: Scene) -> Verdict | None:
    waits = scene.log.waits
    onward = {wait.rank for wait in waits if wait.peers or wait.unplaced}
    ranks = {wait.rank for wait in waits if wait.local} & {peer for wait in waits for peer in wait.peers} - onward
    text = f"The waits lead to {rank_list(ranks)}, which waited only for its own device: look there first."
    return Verdict(text, _OWN_LOGS, ranks) if ranks and not scene.roots else None


def _elsewhere(scene: Scene) -> Verdict | None:
    """All but a few members wait in one group's call. Those few wait in another, for the very ranks that await them."""
    places = Counter(name for _, name in {(wait.rank, wait.group) for wait in scene.log.waits if wait.tag})
    name = places.most_common(1)[0][0] if places else None
    if name is None or scene.roots or not (group := scene.log.groups.get(name)):
        return None
    here = {wait.rank for wait in scene.log.waits if wait.group == name}
    away = [wait for wait in scene.log.waits if wait.rank not in here and wait.rank in group.ranks]
    ranks = {wait.rank for wait in away}
    is_closed = all(wait.peers and here.issuperset(wait.peers) for wait in away) and here | ranks == set(group.ranks)
    text = f"{rank_list(ranks)} called a collective of another group than the other members did."
    return (
        Verdict(text, _SAME_CALLS, ranks)
        if ranks and is_closed and _are_few(ranks, len(here)) and len(here) > 1
        else None
    )


def _nobody(scene: Scene) -> Verdict:
    unplaced = next((fault.text for fault in scene.log.faults if fault.kind == "unreachable"), None)
    advice = _MORE_LOGS
    if scene.log.states and not scene.waiters:
        reason = f"no rank waited in communication{_where(scene, scene.log.ranks, ', and all were in')}"
        advice = "Read the stacks. If this is a long phase with no steps, raise --hang-after."
    elif unplaced:
        reason = unplaced
    elif scene.log.folded:
        reason = "Ray folded the lines of several ranks into one, so a rank that seems silent may have failed too"
        advice = "Give the workers' own logs, or run the job with RAY_DEDUP_LOGS=0."
    elif scene.log.stuck and not scene.waiters:
        reason = f"the watchdog got stuck on {rank_list(scene.log.stuck)}, which can befall a rank that only waits"
    elif scene.roots - scene.log.excused:
        reason = f"the waits lead to {rank_list(scene.roots - scene.log.excused)}, whose logs are missing or incomplete"
    elif scene.circle:
        reason = f"{rank_list(scene.circle)} wait for each other in a circle"
        advice = "Check the order of their calls" + ("." if scene.behind else ", and the network between them.")
    elif scene.behind:
        reason = f"{rank_list(scene.behind)} fell behind, but may have been waiting for others"
    elif awaited := sorted({peer for wait in scene.log.waits for peer in wait.unplaced}):
        reason = f"ranks awaited {awaited[0]}{' and others' * (len(awaited) > 1)}, whose global rank is not logged"
    elif not all(wait.op in SYNCHRONISING or not wait.has_op for wait in scene.log.waits):
        reason = "ranks can finish such a call without the others, so silence accuses none"
    elif _every_member_waits(scene):
        reason, advice = "every member came to the call", "Check the network, and the devices for errors."
    else:
        reason = "no log shows which rank failed to arrive"
    return Verdict(f"The evidence names nobody: {reason}.", advice)


def _every_member_waits(scene: Scene) -> bool:
    groups = [(scene.log.groups.get(own.waits[0].group or ""), {wait.rank for wait in own.waits}) for own in scene.sets]
    return bool(groups) and all(group and group.size == len(ranks) for group, ranks in groups)


_RULES: tuple[Callable[[Scene], Verdict | None], ...] = (
    *(_raised, _unreachable, _broken_links, _skipped, _mismatched, _stalled, _killed, _terminated_first),
    *(_awaited, _stopped_short, _earlier, _silent, _waits_for_itself, _elsewhere),
)
