"""Runs one small job again and again, each time with another of commscope's hooks raising whenever it is called.

A hook is any function of ours that the job's side calls, or the guard. Each run gives a line: the hook, the exit
status, the loss and what was said. The first run has no commscope.
"""

import atexit
import contextlib
import dataclasses
import gc
import inspect
import json
import os
import pkgutil
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg

import commscope.capture
from commscope.capture.follow import timed_window
from commscope.capture.follow.job import follow_job
from commscope.capture.settings import SETTINGS_VARIABLE, Settings

# The guard, the few lines that only hand over to it, and the checks of arguments, which are meant to raise.
SHELLS = ("guard.", "library.", "boot.", "follow.job.follow_job", "environment._run_exit_actions")
SHELLS += ("settings.Settings.of", "settings.Settings.encode")
MODES = {
    "record": {},
    "keep_slow": {"keep_slow": 1.000001, "steps": 1},
    "step_function": {"step_function": "__main__:train"},
    "seconds": {"seconds": 0.001, "after": 0},
    "profile": {},
    "monitor": {"monitor": True},
}


def functions():
    for found in pkgutil.walk_packages(commscope.capture.__path__, "commscope.capture."):
        module = pkgutil.resolve_name(found.name)
        classes = [own for own in vars(module).values() if inspect.isclass(own)]
        for member in (member for owner in (module, *classes) for member in vars(owner).values()):
            function = inspect.unwrap(getattr(member, "fget", member)) if not inspect.ismodule(member) else None
            if inspect.isfunction(function) and function.__code__.co_filename == module.__file__:
                name = f"{found.name}.{function.__qualname__}".removeprefix("commscope.capture.")
                if not name.startswith(SHELLS):
                    yield name, function


def sabotage(function):
    cells, made = ", ".join(function.__code__.co_freevars), {}
    exec(f"def make({cells}):\n def fail(*_, **__):\n  raise LookupError('planted'); ({cells})\n return fail", made)
    function.__code__ = made["make"](*function.__code__.co_freevars).__code__


def train(model, optimizer):
    with torch.profiler.record_function("forward"):
        loss = model(torch.randn(4)).square().sum()
    loss.backward()
    optimizer.step()
    return loss.item()


def job(mode):
    options = {"skip": 2, "steps": 2, "ranks": None, "keep_slow": None, "keep": 1, **MODES.get(mode, {})}
    if mode not in (None, "profile"):
        settings = Settings.of("traces", **options)
        os.environ[SETTINGS_VARIABLE] = dataclasses.replace(settings, scratch=os.getcwd()).encode()
        follow_job()
    dist.init_process_group("fake", rank=0, world_size=2, store=dist.HashStore())
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with commscope.profile("traces", **options) if mode == "profile" else contextlib.nullcontext() as p:
        for step in range(7):
            loss = train(model, optimizer)
            if step == 2:
                torch.save(model.state_dict(), "model.pt")
                gc.collect(0), model.eval(), list(torch.utils.data.DataLoader([0], generator=torch.Generator()))
                os.waitpid(os.fork() or os._exit(0), 0)
            time.sleep(0.04 if mode == "seconds" else 0.01 * (step == 3))
            if p:
                p.step()
    print(loss.hex(), flush=True)
    sys.exit(0)


def run(mode, name, prepare):
    os.mkdir(folder := Path(f"{mode}-{name}").absolute())
    if not (child := os.fork()):
        os.chdir(folder)
        for number in (1, 2):
            os.dup2(os.open(str(number), os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
        prepare()
        try:
            job(mode)
        except SystemExit:  # an interpreter with PyTorch in it takes longer to end than this job to run
            atexit._run_exitfuncs()
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps([name, status, (folder / "1").read_text(), (folder / "2").read_text()]), flush=True)
    return folder


def note_calls():
    names, log = (
        {function.__code__: name for name, function in FUNCTIONS.items()},
        os.open("called", os.O_WRONLY | os.O_CREAT | os.O_APPEND),
    )

    def note(frame, event, _):
        if frame.f_code in names and frame.f_back.f_code not in OURS:
            os.write(log, f"{names.pop(frame.f_code)}\n".encode())

    sys.setprofile(note), threading.setprofile(note)


timed_window._LEAD_IN_S = timed_window._LEAD_OUT_S = 0.005
FUNCTIONS = dict(functions())
OURS = {function.__code__ for function in FUNCTIONS.values()}
# Their comprehensions too, but not their lambdas, which are handed to the guard.
OURS |= {own for code in OURS for own in code.co_consts if inspect.iscode(own) and own.co_name != "<lambda>"}
run(None, "plain", lambda: None)
for mode in MODES:
    # A signal's handler may run inside the profile function, where no call is seen.
    handlers = ["follow.timed_window.TimedWindow._on_time"] * (mode == "seconds")
    for name in [*(run(mode, "whole", note_calls) / "called").read_text().split(), *handlers]:
        if function := FUNCTIONS.pop(name, None):
            run(mode, name, lambda function=function: sabotage(function))
