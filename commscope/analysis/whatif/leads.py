"""How a saving passes through parts of a run that are replayed apart.

Each part adds its own saving to the lead that it starts with. But a batch comes when it came, however early it is asked
for. So a part that waits for a data loader has a ceiling: the lead that it would end with after an endless head start.
"""

import numpy as np

from commscope.columnar.groupby import Array, min_by, sum_by


def final_ceilings(timeline: Array, saving_ns: Array, ceiling_ns: Array, count: int) -> Array:
    """By timeline: the most lead that it can end with. The arguments are by part, in order of timeline and time."""
    later = np.cumsum(sum_by(timeline, saving_ns, count))[timeline] - np.cumsum(saving_ns)
    return min_by(timeline, ceiling_ns + later, count)
