from hypothesis import given
from hypothesis import strategies as st

from commscope.parsers.logs.common.cues import Cues

PIECE = 1 << 15


@given(st.binary(min_size=1, max_size=12), st.integers(-14, 3), st.integers(0, 4), st.binary(min_size=1, max_size=8))
def test_it_agrees_with_a_search_across_its_pieces_and_at_the_end(cue, shift, after, other):
    block = b"." * (2 * PIECE + shift) + cue + b"." * after
    assert cue in Cues(block) and (other in Cues(block)) == (other in block)
