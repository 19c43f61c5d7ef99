"""Where each reduction stands in the backward pass that may have made its data."""

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.gradient_calls import GradientCalls
from commscope.analysis.reduce.host.activity import Spans
from commscope.columnar.groupby import NONE, Array, argmin_by, gather, last_at_or_before, order_by, run_starts, sum_by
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
        return GradientCalls(none, none, no, none, none, none, no, none, np.zeros(0))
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

    def progress_ns(own: Array, when: Array, number: Array) -> Array:
        before = np.minimum(last_at_or_before(timeline, launch, own, when) + 1, stop[number])
        progress: Array = done[before] - done[first[number]]
        return progress

    def latest(spans: Spans, timeline: Array, times: Array) -> Array:
        found = last_at_or_before(spans.timeline, spans.start_ns, timeline, times)
        return np.where(found < 0, np.searchsorted(spans.timeline, timeline) - 1, found)

    gradients = nodes.take(np.flatnonzero(nodes.name.test((BACKWARD_NODE + ACCUMULATE_GRAD).__eq__)))
    optimizers = spans.take(np.flatnonzero(spans.name.test(OPTIMIZER_STEP.match)))
    # The update comes at the end of the optimizer's step, which may run the passes itself, as Lightning has it do.
    optimizers = optimizers.replace(start_ns=optimizers.end_ns).take(order_by(optimizers.timeline, optimizers.end_ns))
    update = latest(optimizers, timeline[first], launch[first])
    follows = np.roll(~run_starts(timeline[first], update), -1)
    follows &= gather(optimizers.timeline, np.where(update + 1 < len(optimizers), update + 1, NONE)) == timeline[first]
    # The next pass must reduce the same, or else it is another model's, or reduces nothing already.
    sizes, in_pass = events.bytes[comms[comm]], in_backward(comms[comm])
    for figure in (sizes * (sizes >= LEAST_GRADIENT_BYTES), in_pass):
        reduced = sum_by(number, figure, len(first))
        follows &= reduced == np.roll(reduced, -1)

    # A gradient goes with the next call of its pass that a gradient's hook launches.
    hook = last_at_or_before(gradients.timeline, gradients.start_ns, own, when)
    hooked = np.flatnonzero((hook >= 0) & (when <= gather(gradients.end_ns, hook)))
    made = spans.take(np.flatnonzero(spans.name.test(ACCUMULATE_GRAD.__eq__)))
    made = made.take(order_by(made.timeline, made.start_ns))
    made = made.take(made.bytes != NONE)
    made_in = last_at_or_before(timeline[first], launch[first], made.timeline, made.start_ns)
    call = gather(hooked, last_at_or_before(number[hooked], -when[hooked], made_in, -made.start_ns))
    made, call = made.take(call >= 0), call[call >= 0]
    ready_ns = progress_ns(made.timeline, made.start_ns, number[call])
    binding_ns, binding_share = _binding(call, ready_ns, made.bytes, events.duration_ns[comms[comm]])
    return GradientCalls(
        comm=comm,
        backward_pass=number,
        in_pass=in_pass,
        progress_ns=progress_ns(own, when, number),
        pass_ns=(done[stop] - done[first])[number],
        gradients=latest(gradients, own, when) - latest(gradients, own, launch[first[number]]),
        accumulates=follows[number],
        binding_ns=binding_ns,
        binding_share=binding_share,
    )


def _binding(call: Array, ready_ns: Array, sizes: Array, took_ns: Array) -> tuple[Array, Array]:
    """From the gradients in order. No bucketing can send one, or those after it, before it is made."""
    order = order_by(call)
    call, ready_ns, sizes = call[order], ready_ns[order], sizes[order]
    total = sum_by(call, sizes, len(took_ns))
    share = (np.cumsum(total)[call] - np.cumsum(sizes) + sizes) / np.maximum(total[call], 1)
    worst = argmin_by(call, -(ready_ns + (share * took_ns[call]).astype(np.int64)), len(took_ns))
    return gather(ready_ns, worst), gather(share, worst)
