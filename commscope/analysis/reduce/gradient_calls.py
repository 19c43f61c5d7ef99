"""The table of reductions that may be of gradients."""

from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array


class GradientCalls(Columns, frozen=True):
    """All-reduces and reduce-scatters launched in a backward pass or after one. Times count compute alone."""

    comm: Array
    backward_pass: Array  # tells a timeline's passes apart
    in_pass: Array
    progress_ns: Array  # how much of the pass had been launched
    pass_ns: Array
    gradients: Array  # how many the pass had made
    accumulates: Array  # a pass that makes the same reductions follows before the optimizer steps
    # Of the gradient that would hold the bucket back most if each were sent alone. NONE if their sizes are unknown.
    binding_ns: Array  # the pass's progress when it was made
    binding_share: Array  # of the bucket's bytes: its own, and those of the later ones
