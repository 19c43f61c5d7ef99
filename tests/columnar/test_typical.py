import numpy as np

from commscope.columnar.typical import typical_by


def test_the_typical_row_is_where_half_of_the_cost_lies():
    groups = {0: [1, 1, 1, 1, 50], 1: [10, 10, 10, 25], 2: [0, 0], 3: [7]}
    ids, costs = np.array([(group, cost) for group, own in groups.items() for cost in own]).T
    rows = typical_by(ids, costs, 5)
    assert [None if row < 0 else costs[row] for row in rows] == [50, 10, None, 7, None]
