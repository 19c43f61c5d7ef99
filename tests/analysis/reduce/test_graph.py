from commscope.model.step_markers import assign_steps
from commscope.model.trace import Header, Timeline
from commscope.options.request import Request
from commscope.pipeline.slices import run_of
from tests.timelines import comm, compute, events_of


def test_work_on_one_stream_was_queued_in_the_order_in_which_it_ran():
    """The second kernel's call began first, as when another thread makes it or an outer operator stands for it."""
    rows = [
        compute(100, 200, launch=10, stream="7"),
        comm(200, 300, launch=30, stream="7"),
        compute(300, 400, launch=29, stream="7"),
        compute(400, 500, launch=40, stream="7"),
    ]
    events, _ = assign_steps(events_of(rows), 1, None)
    nodes = run_of(Header("test", [Timeline(0)]), events, Request.of()).tables.nodes
    local = nodes.take(~nodes.is_comm)
    assert (local.position.tolist(), local.compute_ns.tolist()) == ([0, 1], [100_000, 200_000])
