"""Student's t distribution."""


def student_t(chance: float, degrees: float) -> float:
    """The value exceeded with this chance. The degrees need not be whole."""
    from scipy.special import stdtrit  # slow to import, and `analyze` does not need it

    return -float(stdtrit(degrees, chance))
