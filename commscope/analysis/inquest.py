"""Who caused what, what a fix would save, and the evidence: one replay and one detail pass serve all of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from commscope.analysis import views
from commscope.analysis.blame import Blame
from commscope.analysis.critical_path import Bookings
from commscope.analysis.culprits import describe_origin
from commscope.analysis.evidence import Closeup, Detail, Inquiry, answer, inquire_about, transfer_evidence
from commscope.analysis.joined import Joined
from commscope.analysis.postmortem import Draft, with_verdict
from commscope.analysis.replay import Change, Replay
from commscope.analysis.run import ratio
from commscope.analysis.slow_steps import StepTimes
from commscope.analysis.what_if import Changes
from commscope.scenarios import Scenario
from commscope.schema import Culprit, Postmortem, WhatIf
from commscope.visuals import StepView

_MOST_CULPRITS = 16
_MOST_EXAMINED = 3  # culprits that get a saving and evidence


@dataclass(frozen=True)
class Inquest:
    culprits: list[Culprit]
    postmortems: list[Postmortem]
    what_if: list[WhatIf]
    slowdown: float | None
    replay_error: float | None
    views: list[StepView]


@dataclass(frozen=True)
class _Case:
    """One origin, over the whole run or in one step."""

    culprit: Culprit
    bookings: Bookings
    inquiry: Inquiry | None
    key: str  # of its replay


def hold_inquest(
    joined: Joined,
    blame: Blame | None,
    times: StepTimes,
    drafts: list[Draft],
    scenarios: list[Scenario],
    detail: Detail,
) -> Inquest:
    run, changes = joined.run, Changes(joined, blame)
    replays = {str(scenario): change for scenario in scenarios if (change := changes.of(scenario))}

    def open_case(blame: Blame, bookings: Bookings, slot: int | None) -> _Case:
        culprit, origin = describe_origin(joined, bookings), int(bookings.origin[0])
        key = f"rank={culprit.rank}" if slot is None and origin >= 0 else f"{origin} in {slot}"
        if changes.follows_waits:
            replays[key] = changes.fixed(blame, [origin], slot)
        return _Case(culprit, bookings, inquire_about(joined, blame, times, bookings, culprit.cause), key)

    booked = [blame.bookings_of(origin) for origin in blame.origins[:_MOST_CULPRITS]] if blame else []
    cases = [open_case(blame, bookings, None) for bookings in booked[:_MOST_EXAMINED] if blame]
    step_cases = [
        open_case(blame, d.bookings, int(d.bookings.slot[0])) if blame and d.bookings else None for d in drafts
    ]
    savings, error_ns = _replay(joined, changes, replays)

    origins = [int(case.bookings.origin[0]) for case in (*step_cases[:1], *cases, *step_cases[1:]) if case]
    lanes = views.choose_lanes(joined, origins, [meeting for draft in drafts for meeting in draft.meetings])
    shown = [(draft.postmortem.step_index, draft.meetings, False) for draft in drafts]
    if drafts and (typical := int(times.typical[shown[0][0]])) not in (-1, *(slot for slot, *_ in shown)):
        shown.append((typical, [], True))
    inquiries = [*(case.inquiry for case in (*cases, *step_cases) if case), *(draft.inquiry for draft in drafts)]
    wanted = [part for inquiry in inquiries if inquiry for part in (inquiry.segments, inquiry.references)]
    wanted += [views.lane_segments(joined, lanes, slot) for slot, *_ in shown]
    closeup = Closeup.of(run, detail, np.concatenate([np.zeros(0, np.int64), *wanted]))

    def close_case(case: _Case) -> Culprit:
        assert blame
        evidence = answer(case.inquiry, closeup) if case.inquiry else transfer_evidence(joined, blame, case.bookings)
        return replace(case.culprit, saving_ns=savings.get(case.key), evidence=evidence)

    postmortems = [
        replace(
            d.postmortem,
            culprit=close_case(case) if case else None,
            evidence=answer(d.inquiry, closeup) if d.inquiry else [],
        )
        for d, case in zip(drafts, step_cases, strict=True)
    ]
    replayed = run.window_ns + (error_ns or 0)
    return Inquest(
        culprits=[
            *map(close_case, cases),
            *(describe_origin(joined, bookings) for bookings in booked[_MOST_EXAMINED:]),
        ],
        postmortems=[with_verdict(postmortem, len(run.ranks)) for postmortem in postmortems],
        what_if=[changes.record(scenario, savings.get(str(scenario))) for scenario in scenarios],
        slowdown=ratio(replayed, replayed - max(savings["level"], 0)) if "level" in savings else None,
        replay_error=None if error_ns is None else ratio(abs(error_ns), run.window_ns),
        views=[views.step_view(joined, closeup, lanes, slot, meetings, typical) for slot, meetings, typical in shown],
    )


def _replay(joined: Joined, changes: Changes, replays: dict[str, Change]) -> tuple[dict[str, int], int | None]:
    """Each saving against the unchanged replay, and how much longer than the recording that one is."""
    if not (replays and joined.run.exposed_ranks):
        return {}, None
    unchanged, *savings = Replay(joined).savings_ns([changes.unchanged, *replays.values()])
    return {key: saving - unchanged for key, saving in zip(replays, savings, strict=True)}, -unchanged
