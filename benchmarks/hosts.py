"""Hosts on rate-limited links, made of network namespaces. It needs root and iproute2, and no route leads outside."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

DEVICE = "uplink"


@dataclass(frozen=True)
class Host:
    namespace: str
    name: str
    address: str
    switch: str  # its namespace

    def limits(self, mbit_s: int) -> list[str]:
        """The commands that set its link's rate. A larger burst would let short messages go free."""
        limit = f"root tbf rate {mbit_s}mbit burst 32kb limit 8mb"
        ends = ((self.namespace, DEVICE), (self.switch, self.name))
        return [f"tc -n {namespace} qdisc replace dev {device} {limit}" for namespace, device in ends]

    def command(self, arguments: Sequence[str]) -> list[str]:
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return ["ip", "netns", "exec", self.namespace, *named, *arguments]


def _run(line: str) -> None:
    subprocess.run(line.split(), check=True)


@contextmanager
def hosts(count: int, mbit_s: int) -> Iterator[list[Host]]:
    """So many hosts on one switch. Each link is limited in both directions."""
    switch = f"commscope{os.getpid()}"
    made = [Host(f"{switch}-{index}", f"node{index}", f"10.99.0.{index + 1}", switch) for index in range(count)]
    with ExitStack() as cleanup:
        for namespace in (switch, *(host.namespace for host in made)):
            _run(f"ip netns add {namespace}")
            cleanup.callback(_run, f"ip netns delete {namespace}")
        _run(f"ip -n {switch} link add bridge0 up type bridge")
        for host in made:
            _run(
                f"ip -n {switch} link add {host.name} up master bridge0 type veth peer {DEVICE} netns {host.namespace}"
            )
            _run(f"ip -n {host.namespace} address add {host.address}/24 dev {DEVICE}")
            for device in (DEVICE, "lo"):
                _run(f"ip -n {host.namespace} link set {device} up")
            for command in host.limits(mbit_s):
                _run(command)
            no_restart = "echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
            subprocess.run(["ip", "netns", "exec", host.namespace, "sh", "-c", no_restart], check=True)
        yield made


def run_ranks(on: Sequence[Host], commands: Sequence[Sequence[str]]) -> str:
    """One rank of a gloo job for each host, which may be listed several times. Gives all that they printed."""
    world = {"MASTER_ADDR": on[0].address, "MASTER_PORT": "29500", "WORLD_SIZE": str(len(on))}
    shared = os.environ | world | {"GLOO_SOCKET_IFNAME": DEVICE}
    ranks = [
        subprocess.Popen(
            host.command(own),
            env=shared | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, (host, own) in enumerate(zip(on, commands, strict=True))
    ]
    return "".join(rank.communicate()[0] for rank in ranks)
