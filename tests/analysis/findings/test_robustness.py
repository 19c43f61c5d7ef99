"""On a slightly different capture of a real run, the first finding stays or is withheld. It never becomes another."""

from tests.variations import analyzed, ranks_of, repeated, steps_of, without_rank

FOLDERS = ("torch", "gloo", "testbed", "tables", "ascend", "nsys", "scale")
ACCUSATIONS = ("straggler", "slow_link", "expert_imbalance")


def accused(document):
    """Whom the first finding names, if it names anybody. Ranks that take turns are nobody."""
    first, stragglers = next(iter(document.findings), None), document.stragglers
    if not first or first.code != "straggler" or stragglers.pattern == "rotating" or "No one rank" in first.message:
        return None
    return stragglers.shared or next((c.rank, c.cause) for c in stragglers.culprits if first.cost_ns == c.cost_ns)


def variants(table, document, folder):
    steps, ranks = steps_of(table), ranks_of(table)
    if len(steps) > 1:
        yield "no first step", analyzed(table, folder, steps=f"{steps[1]}-")
        yield "no last step", analyzed(table, folder, steps=f"{steps[0]}-{steps[-2]}")
    if steps:
        yield "repeated", analyzed(repeated(table), folder)
    innocent = sorted(set(ranks) - {culprit.rank for culprit in document.stragglers.culprits})
    if innocent and len(ranks) > 2:
        yield "a rank fewer", analyzed(without_rank(table, innocent[-1]), folder)
