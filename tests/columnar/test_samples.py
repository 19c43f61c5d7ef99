import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commscope.columnar.groupby import group_ids
from commscope.columnar.samples import Classes, Samples


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=200), st.integers(0, 200))
def test_the_median_of_merged_samples_is_that_of_all_values(values, cut):
    def samples(own):
        zeros = np.zeros(len(own), np.int64)
        return Samples.of(Classes.of(zeros), zeros, np.array(own, np.int64))

    whole = Samples.concat([samples(own) for own in (values[:cut], values[cut:]) if own])
    (median,) = whole.percentiles(*group_ids(whole.key), 50)
    assert median[0] == pytest.approx(sorted(values)[(len(values) - 1) // 2], rel=0.01)
