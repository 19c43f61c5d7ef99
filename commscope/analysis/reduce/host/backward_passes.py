"""Where each reduction stands in the backward pass that may have made its data."""

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Spans
from commscope.analysis.reduce.tables import GradientCalls
from commscope.columnar.groupby import NONE, Array, gather, last_at_or_before, order_by, run_starts, sum_by
from commscope.columnar.intervals import Axis, reach_before
from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, OPTIMIZER_STEP
from commscope.model.vocabulary import ALL_REDUCE, COMM, REDUCE_SCATTER

LEAST_GRADIENT_BYTES = 16_384  # a smaller reduction outside a gradient hook is a loss or a norm
_BRIEF = 0.05  # of the backward work before it; less work between two nodes is a callback's, and no forward pass


def gradient_calls(work: Work, spans: Spans, comms: Array, by_launch: Array) -> GradientCalls:
    """`comms` are the communication events, in the order that the table numbers them."""
    events = work.events
    comm = np.flatnonzero(np.isin(events.op[comms], (ALL_REDUCE, REDUCE_SCATTER)) & (events.launch_ns[comms] != NONE))
    nodes = spans.take(np.flatnonzero(spans.name.test(lambda name: name.startswith(BACKWARD_NODE))))
    if not len(comm) or not len(nodes):
        none, no = np.zeros(0, np.int64), np.zeros(0, bool)
        return GradientCalls(none, none, no, none, none, none, no)
    nodes = nodes.take(order_by(nodes.timeline, nodes.start_ns))
    axis = Axis.of(nodes.timeline, nodes.start_ns, nodes.end_ns, len(work.axis.begins))
    ends = axis.place(nodes.timeline, nodes.end_ns)
    reach = np.maximum(reach_before(ends, ends), ends) - axis.shift[nodes.timeline]

    def in_backward(rows: Array) -> Array:
        node = last_at_or_before(nodes.timeline, nodes.start_ns, events.timeline[rows], events.launch_ns[rows])
        inside: Array = (node >= 0) & (events.launch_ns[rows] <= reach[node])
        return inside

    # Passes are runs of kernels, and places in them are measured in the compute launched so far.
    kernels = by_launch[((events.kind < COMM) & (events.launch_ns != NONE))[by_launch]]
    timeline, launch, inside = events.timeline[kernels], events.launch_ns[kernels], in_backward(kernels)
    done = np.append(0, np.cumsum(events.duration_ns[kernels]))
    edges = np.flatnonzero(run_starts(timeline, inside))
    first, stop = edges[inside[edges]], np.append(edges[1:], len(kernels))[inside[edges]]
    goes_on = ~run_starts(timeline[first])
    goes_on &= done[first] - np.roll(done[stop], 1) < _BRIEF * np.roll(done[stop] - done[first], 1)
    first, stop = first[~goes_on], stop[~np.roll(goes_on, -1)]

    own, when = events.timeline[comms[comm]], events.launch_ns[comms[comm]]
    number = last_at_or_before(timeline[first], launch[first], own, when)
    comm, own, when, number = (column[number >= 0] for column in (comm, own, when, number))
    before = np.minimum(last_at_or_before(timeline, launch, own, when) + 1, stop[number])

    def latest(spans: Spans, timeline: Array, times: Array) -> Array:
        found = last_at_or_before(spans.timeline, spans.start_ns, timeline, times)
        return np.where(found < 0, np.searchsorted(spans.timeline, timeline) - 1, found)

    gradients = nodes.take(np.flatnonzero(nodes.name.test((BACKWARD_NODE + ACCUMULATE_GRAD).__eq__)))
    optimizers = spans.take(np.flatnonzero(spans.name.test(OPTIMIZER_STEP.match)))
    optimizers = optimizers.take(order_by(optimizers.timeline, optimizers.start_ns))
    update = latest(optimizers, timeline[first], launch[first])
    follows = np.roll(~run_starts(timeline[first], update), -1)
    follows &= gather(optimizers.timeline, np.where(update + 1 < len(optimizers), update + 1, NONE)) == timeline[first]
    # The next pass must reduce the same bytes, or else it is another model's.
    sizes = events.bytes[comms[comm]]
    reduced = sum_by(number, sizes * (sizes >= LEAST_GRADIENT_BYTES), len(first))
    follows &= reduced == np.roll(reduced, -1)
    return GradientCalls(
        comm=comm,
        backward_pass=number,
        in_pass=in_backward(comms[comm]),
        progress_ns=done[before] - done[first[number]],
        pass_ns=(done[stop] - done[first])[number],
        gradients=latest(gradients, own, when) - latest(gradients, own, launch[first[number]]),
        accumulates=follows[number],
    )
