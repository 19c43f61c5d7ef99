"""A simulated run: the files that it would leave, and the answers that an analyzer should get from them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from gzip import GzipFile
from pathlib import Path

import numpy as np
import pyarrow as pa

from .engine import Engine
from .faults import Fault
from .kineto import RankTrace
from .layout import Floats, Ints
from .serving import schedule, serve
from .spec import Job, Serving
from .stage import Stage
from .table import collective_table, event_table, write_table
from .training import train


def simulate(job: Job | Serving) -> "Run":
    return Run(train(job) if isinstance(job, Job) else serve(job))


def simulate_two_servers(job: Serving, notice_ns: int) -> tuple["Run", "Run"]:
    """A prefill server, and a decode server that may fetch each cache `notice_ns` after its prefill has ended.

    The decode server has one request at a time.
    """
    prefill = simulate(replace(job, role="prefill", admit_ns=0))
    ends_ns = prefill.step_ends_ns.max(axis=0)[job.chunks - 1 :: job.chunks]
    return prefill, simulate(
        replace(
            job,
            role="decode",
            decode_batch=1,
            batch_growth=1,
            pause_ns=0,
            ready_ns=tuple((ends_ns + notice_ns).tolist()),
        )
    )


class Run:
    """Answers are arrays indexed by rank, in true time. A drifting clock stretches the files' by its drift."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.job = engine.spec
        self.world_size = engine.spec.world_size
        # Subtract a rank's offset to get rank 0's clock as the run starts. It then grows by the rank's drift.
        self.clock_offsets_ns: Ints = engine.hosts.offset_ns
        self.clock_drift_ppm: Floats = engine.hosts.drift_ppm

    def write_kineto(
        self,
        folder: Path | str,
        ranks: Iterable[int] | None = None,
        gzip: bool = True,
        *,
        collective_args: bool = True,
        seq: bool = False,
    ) -> list[Path]:
        """Write one PyTorch profiler trace a rank. Traces before October 2023 have no collective args."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = []
        for rank in range(self.world_size) if ranks is None else ranks:
            data = RankTrace(self._engine, int(rank), collective_args, seq).text().encode()
            paths.append(Path(folder) / f"rank{rank}.pt.trace.json{'.gz' if gzip else ''}")
            with GzipFile(paths[-1], "wb", mtime=0) if gzip else paths[-1].open("wb") as file:
                file.write(data)
        return paths

    def table(self) -> pa.Table:
        """The event table, with text dictionary-encoded."""
        return event_table(self._engine)

    def write_table(self, path: Path | str) -> Path:
        """Write the event table: CSV if the name ends in .csv, else Parquet."""
        write_table(self._engine, Path(path))
        return Path(path)

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Members by the table's group name, such as "tp-0". A group's position here is its name in Kineto traces."""
        axes = self._engine.axes.values()
        return {name: row.tolist() for axis in axes for name, row in zip(axis.group_names(), axis.members, strict=True)}

    @cached_property
    def wait_ns(self) -> Ints:
        """In one collective or more, hidden or not. Sends and receives do not count."""
        spans = sorted(
            own for call in self._engine.waits for own in zip(*(a.ravel().tolist() for a in call), strict=True)
        )
        total_ns, until_ns = np.zeros(self.world_size, np.int64), dict[int, int]()
        for rank, start_ns, wait_ns in spans:
            begin_ns = max(start_ns, until_ns.get(rank, start_ns))
            until_ns[rank] = max(start_ns + wait_ns, begin_ns)
            total_ns[rank] += until_ns[rank] - begin_ns
        return total_ns

    @cached_property
    def step_ns(self) -> Ints:
        """By rank and step: from the end of all earlier work, or else the first start, to the step's last end."""
        return np.concatenate([_step_ns(stage, self.job.steps) for stage in self._engine.stages])

    @cached_property
    def step_ends_ns(self) -> Ints:
        """By rank and step."""
        starts_ns = np.concatenate([stage.work[0].start_ns for stage in self._engine.stages])
        ends_ns: Ints = starts_ns[:, None] + self.step_ns.cumsum(axis=1)
        return ends_ns

    @cached_property
    def phases(self) -> list[str]:
        """By step of a server."""
        return [own.phase for own in schedule(self.job)] if isinstance(self.job, Serving) else []

    @cached_property
    def window_ns(self) -> Ints:
        windows: Ints = self.step_ns.sum(axis=1)
        return windows

    @cached_property
    def compute_ns(self) -> Ints:
        return self._busy_ns("compute")

    @cached_property
    def comm_ns(self) -> Ints:
        return self._busy_ns("comm")

    @cached_property
    def exposed_comm_ns(self) -> Ints:
        return self._busy_ns("compute", "comm") - self.compute_ns

    @cached_property
    def exposed_copy_ns(self) -> Ints:
        return self._busy_ns("compute", "comm", "copy") - self.compute_ns - self.exposed_comm_ns

    @cached_property
    def idle_ns(self) -> Ints:
        return self.window_ns - self.compute_ns - self.exposed_comm_ns - self.exposed_copy_ns

    @cached_property
    def delays_ns(self) -> Ints:
        """The longest wait of each collective, leaving out sends and receives."""
        delays = [collective.delay_ns for collective in self._engine.collectives if collective.op != "send_recv"]
        return np.concatenate([np.empty(0, np.int64), *delays])

    def collectives(self) -> pa.Table:
        """A row for each collective or send: step, op, group, seq, last_rank (to arrive), transfer_ns, delay_ns."""
        return collective_table(self._engine)

    def saving_ns(self, fault: Fault) -> float:
        """The mean over ranks of the window with the fault less the window without it, so negative for FasterOp.

        The fault need not be one of this run's own.
        """
        faults = self.job.faults
        if fault in faults:
            with_it, without = self, simulate(replace(self.job, faults=tuple(f for f in faults if f != fault)))
        else:
            with_it, without = simulate(replace(self.job, faults=(*faults, fault))), self
        return float((with_it.window_ns - without.window_ns).mean())

    def _busy_ns(self, *kinds: str) -> Ints:
        return np.concatenate([_union_ns(stage, kinds) for stage in self._engine.stages])


def _step_ns(stage: Stage, steps: int) -> Ints:
    edges_ns = np.zeros((steps + 1, len(stage.ranks)), np.int64)
    edges_ns[0] = stage.work[0].start_ns
    for work in stage.work:
        np.maximum(edges_ns[work.step + 1], work.end_ns, out=edges_ns[work.step + 1])
    return np.diff(np.maximum.accumulate(edges_ns), axis=0).T  # a step with no work takes no time


def _union_ns(stage: Stage, kinds: tuple[str, ...]) -> Ints:
    chosen = [work for work in stage.work if work.kernel.kind in kinds]
    if not chosen:
        return np.zeros_like(stage.ranks)
    # With starts and ends each sorted on their own, the only gaps lie between an end and the next start.
    starts_ns = np.stack([work.start_ns for work in chosen], axis=1)
    ends_ns = np.stack([work.end_ns for work in chosen], axis=1)
    starts_ns.sort()
    ends_ns.sort()
    np.maximum(starts_ns[:, 1:], ends_ns[:, :-1], out=starts_ns[:, 1:])
    covered_ns: Ints = ends_ns.sum(axis=1) - starts_ns.sum(axis=1)
    return covered_ns
