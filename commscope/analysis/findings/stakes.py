"""Whether some time is worth a sentence."""

from commscope.result.schema import Document

# Shares of the window below which a thing is not worth one.
WORTH_FLAGGING = 0.01  # a fault
WORTH_SAYING = 0.03  # a cost that every job has some of
MUCH = 0.1  # idle time and copies, which are not what commscope was asked about
_UNEVEN = 0.05  # uneven work; kernels that vary by a few percent cost less
SLIVER = 0.25  # of a loss; a fix that saves less is not the one to headline


def matters(document: Document, ns: float | None, share: float) -> bool:
    summary = document.summary
    return bool(ns and ns >= share * ((summary.window_ns or summary.comm_ns or 0) - (summary.start_skew_ns or 0)))


def delay_ns(document: Document) -> int:
    """What all culprits cost together, with a rank that another masks left out."""
    unranked = sum(culprit.cost_ns for culprit in document.stragglers.culprits if culprit.rank is None)
    return unranked + sum(rank.delay_caused_ns or 0 for rank in document.ranks)


def host_sets_pace(document: Document, saving_ns: int) -> bool:
    """Whether a faster host would save more than some change that saves little, or is behind most of the exposure."""
    waits = document.why_idle.host_ns if document.why_idle else 0
    faster = next((row.saving_ns for row in document.what_if if row.scenario == "host=2x"), None)
    unlaunched = (document.why_exposed and document.why_exposed.host_busy_ns) or 0
    return max(faster or 0, waits) > saving_ns or 2 * unlaunched > (document.summary.exposed_comm_ns or 0)


def joint_saving_ns(document: Document) -> int | None:
    return next((row.saving_ns for row in document.what_if if row.scenario == "culprits"), None)


def is_imbalance(document: Document) -> bool:
    """Whether work varies over so many ranks that fixing the named ones would leave most of the loss."""
    stragglers = document.stragglers
    worst, loss = next(iter(stragglers.culprits), None), stragglers.imbalance_ns or 0
    if worst and (worst.cause != "compute" or worst.rule == "hot_expert" or stragglers.shared):
        return False
    if stragglers.pattern == "rotating":
        return True
    fixed = joint_saving_ns(document) or (worst and worst.saving_ns) or 0
    return matters(document, loss, _UNEVEN) and fixed < SLIVER * loss
