"""Small training jobs on two ranks, written as their host runs them. Times are in microseconds."""

import pytest

from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, DDP_FORWARD
from tests.timelines import US, analyze_rows, comm, event, host

MB = 1 << 20


class Rank:
    """A host that runs far ahead of its device, unless `host_bound`."""

    def __init__(self, rank, host_bound=False):
        self.rows, self.rank, self.step, self.host_bound = [], rank, 0, host_bound
        self.clock, self.device, self.link = 0, 0 if host_bound else 100_000, 0

    def span(self, name, length=3, **columns):
        kind = "annotation" if name.startswith("FSDP") else None
        self.rows.append(host(name, self.clock, self.clock + length, self.rank, rule=kind, **columns))

    def stall(self, name, length):
        self.span(name, length)
        self.clock += length

    def _launch(self):
        self.rows.append(host("cudaLaunchKernel", self.clock + 1, self.clock + 2, self.rank))
        self.clock += 4
        return {"launch": self.clock - 3, "step": self.step}

    def kernel(self, length, under=None, kind="compute", **columns):
        if under:
            self.span(under)
        launch = self._launch()
        start = max(self.device, self.clock)
        self.device = start + length
        self.rows.append(event(kind, start, self.device, self.rank, stream="7", **launch, **columns))

    def collective(self, length, under=None, blocks=True, **columns):
        if under:
            self.span(under)
        launch = self._launch()
        start = max(self.device, self.link, self.clock)
        self.link = start + length
        self.rows.append(comm(start, self.link, self.rank, **{"stream": "20", "group": "0", **launch, **columns}))
        if blocks:
            self.wait()

    def sync(self, call, under=None):
        """The host stands still until the device has caught up."""
        if under:
            self.span(under, self.device - self.clock + 6)
        self.stall(call, self.device - self.clock + 5)

    def wait(self):
        self.device = max(self.device, self.link)


def advice_for(one_step, host_bound=False, steps=5):
    rows = []
    for number in range(2):
        rank = Rank(number, host_bound)
        for rank.step in range(steps):
            began = rank.clock
            one_step(rank)
            rank.rows.append(event("step", began, rank.clock, number, f"ProfilerStep#{rank.step}", step=rank.step))
        rows += rank.rows
    return analyze_rows(rows, groups={"0": [0, 1]})


def training(layers=8, each=1000, bucket=1, ddp=True, blocks=False, passes=1, dtype="BFloat16", hooked=True, sizes=()):
    """A layer takes 1 ms forward and 2 ms backward, and its 1 MiB of gradients `each` to reduce.

    `sizes` are the gradients' own bytes in the order of the backward pass, as recorded shapes would give them.
    """

    def one_step(rank):
        for _ in range(passes):
            rank.kernel(1000 * layers, DDP_FORWARD if ddp else None)
            for layer in range(1, layers + 1):
                rank.kernel(2000, BACKWARD_NODE + "MmBackward0")
                if sizes:
                    rank.span(ACCUMULATE_GRAD, 0.5, bytes=sizes[layer - 1])
                if layer % bucket or not hooked:
                    rank.stall(BACKWARD_NODE + ACCUMULATE_GRAD, 4)
                else:
                    rank.collective(
                        each * bucket, BACKWARD_NODE + ACCUMULATE_GRAD, blocks, bytes=bucket * MB, dtype=dtype
                    )
            rank.wait()
        for _ in range(0 if hooked else layers):
            rank.collective(each, bytes=MB)
        rank.kernel(1000, "Optimizer.step#SGD.step")

    return advice_for(one_step)


def best(document):
    return document.advice[0].setting, document.advice[0].step_saving_ns / US


def near(value):
    return pytest.approx(value, rel=0.02)
