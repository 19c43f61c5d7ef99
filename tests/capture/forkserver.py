"""Imports PyTorch once, then runs scripts in forks of itself: a fresh import takes seconds, and a fork none.

A line of input is a list of processes to run side by side. A line of output is their exit statuses.
"""

import gc
import json
import os
import runpy
import signal
import sys

import torch
import torch._dynamo
import torch._inductor.config  # noqa: F401


def become(process):
    os.chdir(process["cwd"])
    os.environ.update(process["env"])
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{process['log']}.{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.alarm(120)
    with open(f"{process['log']}.pid", "w") as file:
        file.write(str(os.getpid()))
    if "PYTHON_COMMSCOPE_RECORD" in os.environ:  # what the sitecustomize does once PyTorch is imported
        from commscope.capture.follow.job import follow_job

        follow_job()
    sys.argv = process["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


gc.freeze()  # or every fork would walk all of PyTorch as it exits
while line := sys.stdin.readline():
    children = [os.fork() or become(process) for process in json.loads(line)]
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]), flush=True)
