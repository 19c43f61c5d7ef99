"""Process groups, hosts and their clocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .spec import Cluster, Job

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# Kineto's base is the wall clock rounded down to a multiple of 7,889,238 s. Runs start some days after it.
BASE_NS = 224 * 7_889_238 * 10**9
START_NS = BASE_NS + 1_234_567 * 10**9


@dataclass(frozen=True, eq=False)
class Axis:
    """Sibling process groups, which between them hold every rank once."""

    name: str
    description: str
    members: Ints  # one row a group
    first_id: int  # groups are numbered across axes, as PyTorch names them

    @property
    def size(self) -> int:
        return int(self.members.shape[1])

    @cached_property
    def group_of(self) -> Ints:
        """Each rank's row in `members`."""
        rows = np.empty(self.members.size, np.int64)
        rows[self.members] = np.arange(len(self.members))[:, None]
        return rows

    def group_names(self) -> list[str]:
        return [f"{self.name}-{row}" for row in range(len(self.members))]


def number_axes(world_size: int, groups: list[tuple[str, str, Ints]]) -> dict[str, Axis]:
    """The world, and those of (name, description, members) that have anyone to talk to."""
    axes = {"world": Axis("world", "default_pg", np.arange(world_size).reshape(1, -1), 0)}
    next_id = 1
    for name, description, members in groups:
        if members.shape[1] > 1:
            axes[name] = Axis(name, description, members, next_id)
            next_id += len(members)
    return axes


def training_axes(job: Job) -> dict[str, Axis]:
    grid = np.arange(job.world_size).reshape(job.pp, job.dp, job.tp)
    replicas = grid.transpose(0, 2, 1)
    return number_axes(
        job.world_size,
        [
            ("dp", "DATA_PARALLEL_GROUP", replicas.reshape(-1, job.dp)),
            ("tp", "TENSOR_MODEL_PARALLEL_GROUP", grid.reshape(-1, job.tp)),
            ("pp", "PIPELINE_MODEL_PARALLEL_GROUP", grid.reshape(job.pp, -1).T),
            ("ep", "EXPERT_MODEL_PARALLEL_GROUP", replicas.reshape(-1, job.ep)),
        ],
    )


class Hosts:
    """Each rank's host, and how that host's clock differs from the first host's."""

    def __init__(self, cluster: Cluster, world_size: int) -> None:
        self.of_rank: Ints = np.arange(world_size) // cluster.ranks_per_host
        count = int(self.of_rank[-1]) + 1
        self.names = [f"node-{host:02d}" for host in range(count)]
        random = np.random.RandomState([cluster.seed, 1])
        offsets = (random.random_sample(count) * cluster.clock_spread_ns).astype(np.int64)
        drifts = random.uniform(-1, 1, count) * cluster.drift_ppm
        drifts[0] = 0
        self.offset_ns: Ints = (offsets - offsets[0])[self.of_rank]
        self.drift_ppm: Floats = drifts[self.of_rank]

    def read_clock(self, ranks: Ints | int, true_ns: Ints) -> Ints:
        """The epoch time that the ranks' clocks show, `true_ns` into the run."""
        drift_ns = np.rint(true_ns * self.drift_ppm[ranks] * 1e-6).astype(np.int64)
        epoch_ns: Ints = START_NS + true_ns + self.offset_ns[ranks] + drift_ns
        return epoch_ns
