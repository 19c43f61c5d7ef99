"""What the monitor, its readers and `record --keep-slow` all take for routine."""

HISTORY_STEPS = 200  # that give the usual step: a steady median that still follows a job whose pace changes
ALIKE = 2  # times; storage and collectors vary this much from one pause to the next


def are_alike(cost: float, other: float) -> bool:
    """Whether two pauses may be the same one, come again."""
    return other < ALIKE * cost and cost < ALIKE * other
