"""Runs PyTorch jobs on loopback, and reads what they recorded without commscope's own parser."""

import gzip
import json
import os
import socket
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from commscope.base.labels import STEPS_SUFFIX
from commscope.capture.settings import KEEP, SETTINGS_VARIABLE, SKIP, Settings
from commscope.capture.watch import black_box

DDP_JOB = Path(__file__).with_name("ddp_job.py")
FAULTY_JOB = Path(__file__).with_name("faulty_job.py")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
PRELUDE = """
import gc, os, sys, time, torch, commscope
torch.set_num_threads(1)
model = torch.nn.Linear(4, 4)
def work():
    model(torch.ones(4)).sum().backward()
"""


@dataclass
class Process:
    status: int
    out: str
    err: str

    @property
    def said(self):
        return [line for line in self.err.splitlines() if line.startswith("commscope: ")]

    @property
    def warnings(self):
        return [line for line in self.said if line.startswith("commscope: warning")]


class Jobs:
    def __init__(self, server, folder):
        self._server, self.folder = server, folder

    def script(self, text, status=0, record=None):
        """One process. With `record`, as under `commscope record --out traces` with those settings."""
        path = self.folder / "script.py"
        path.write_text(PRELUDE + textwrap.dedent(text))
        return self._run([path], [self._recording(record)], status)[0]

    def program(self, name):
        return self._run([Path(__file__).with_name(name)], [{}], 0)[0]

    def _recording(self, record):
        if record is None:
            return {}
        options = {"skip": 2, "steps": 3, "ranks": None, "keep_slow": None, "keep": 3, **record}
        (self.folder / "scratch").mkdir(exist_ok=True)
        settings = replace(Settings.of(self.folder / "traces", **options), scratch=str(self.folder / "scratch"))
        return {SETTINGS_VARIABLE: settings.encode()}

    def ddp(self, ranks=2, record=None, status=0, **options):
        argv = [DDP_JOB, *(f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in options.items())]
        job = {**LOOPBACK, **self._recording(record), "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
        return self._run(argv, [{**job, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)], status)

    def faulty(self, *arguments, ranks=2, record=None, meanwhile=None):
        """As under `commscope record` with its default flags, unless the job is told to --profile itself."""
        scratch, out = self.folder / "scratch", self.folder / "traces"
        job = {**LOOPBACK, "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
        if "--profile" not in arguments:
            job |= {**self._recording({"skip": SKIP, "steps": None, "keep": KEEP, **(record or {})})}
        environments = [{**job, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self._run, [FAULTY_JOB, *arguments], environments, None)
            if meanwhile:
                meanwhile()
            processes = running.result()
        black_box.collect(scratch, str(out), any(process.status for process in processes))
        return processes

    def signal(self, number, *ranks):
        for pid in [int((self.folder / f"log{rank}.pid").read_text()) for rank in ranks]:
            os.kill(pid, number)

    def wait_for(self, *names):
        self.wait_until(lambda: all((self.folder / name).exists() for name in names))

    def wait_until(self, holds):
        deadline = time.monotonic() + 100
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def _run(self, argv, environments, status):
        logs = [self.folder / f"log{index}" for index in range(len(environments))]
        common = {"argv": list(map(str, argv)), "cwd": str(self.folder)}
        request = [{**common, "env": env, "log": str(log)} for env, log in zip(environments, logs, strict=True)]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        processes = [
            Process(code, log.with_suffix(".out").read_text(), log.with_suffix(".err").read_text())
            for code, log in zip(json.loads(self._server.stdout.readline()), logs, strict=True)
        ]
        assert status is None or all(process.status == status for process in processes), processes
        return processes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def names(folder):
    """Hidden ones too."""
    return sorted(path.name for path in folder.iterdir())


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def spans(path, prefix):
    found = [event for event in read(path)["traceEvents"] if event["ph"] == "X" and event["name"].startswith(prefix)]
    return sorted(found, key=lambda event: event["ts"])


def steps(path):
    return [int(span["name"].removeprefix("ProfilerStep#")) for span in spans(path, "ProfilerStep#")]


def only_trace(folder):
    (path,) = (path for path in folder.iterdir() if not path.name.endswith(STEPS_SUFFIX))
    return path
