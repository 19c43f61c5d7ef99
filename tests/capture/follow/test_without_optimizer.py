"""`record` around a job that has no optimizer."""

import sys

import pytest

from tests.capture.jobs import only_trace, spans, steps
from tests.command import analyze_json, commscope

SERVE = """
import torch
class Engine:
    model = torch.nn.Linear(4, 4)
    @torch.no_grad()
    def generate(self, request, depth=1):
        return self.generate(request, 0) if depth else self.model(torch.ones(request, 4))
    @staticmethod
    def run(request):
        return Engine().generate(request)
def answer(request):
    return Engine.run(request)
def stream():
    yield
"""
LOOP = "\nfor request in range(100, 108):\n    answer(request)\n"


def requests(trace):
    return [int(span["args"]["Concrete Inputs"][0][1:4]) for span in spans(trace, "aten::ones")]


@pytest.mark.parametrize("name", ["serve:answer", "serve:Engine.generate", "serve.Engine.run"])
def test_each_outermost_call_of_a_named_function_is_a_step(jobs, tmp_path, name):
    (tmp_path / "serve.py").write_text(SERVE)
    jobs.script("sys.path.insert(0, '.')\nfrom serve import answer" + LOOP, record={"step_function": name})
    trace = only_trace(tmp_path / "traces")
    assert (steps(trace), requests(trace)) == ([2, 3, 4], [102, 103, 104])


def test_the_function_may_be_in_the_script_that_calls_it(torch, tmp_path):
    (tmp_path / "serve.py").write_text(SERVE + LOOP + "import sys; print(sys.gettrace())")
    options = ["--step-function", "serve:answer", "--skip", "0", "--steps", "2"]
    run = commscope("record", "--out", "traces", *options, "--", sys.executable, "serve.py", cwd=tmp_path)
    assert run.returncode == 0 and run.stdout.startswith("None\n")
    assert requests(only_trace(tmp_path / "traces")) == [100, 101]


def test_the_function_may_be_compiled_whole(jobs, tmp_path):
    script = """
    @torch.compile(backend="eager", fullgraph=True)
    def inner(x):
        return model(x)
    def answer(x):
        return inner(x) + 1
    answer = torch.compile(answer, backend="eager", fullgraph=True)
    for _ in range(6):
        answer(torch.ones(4))
    """
    for name in ("inner", "answer"):
        direct = script.replace("answer(torch", f"{name}(torch")
        assert not jobs.script(direct, record={"step_function": name}).warnings
        trace = only_trace(tmp_path / "traces")
        assert steps(trace) == [2, 3, 4]
        trace.unlink()


def test_a_generator_is_refused_with_one_warning(jobs):
    (warning,) = jobs.script(SERVE + LOOP, record={"step_function": "stream"}).warnings
    assert "not a plain function" in warning


@pytest.mark.parametrize("serve", ["model", "torch.compile(model, backend='eager', fullgraph=True)"])
def test_a_window_by_time_is_one_step_between_the_profilers_pauses(jobs, tmp_path, serve):
    script = f"""
    import glob
    serve = {serve}
    while not glob.glob("traces/*.gz"):
        serve(torch.ones(4)), time.sleep(0.002)
    """
    assert not jobs.script(script, record={"seconds": 0.3, "after": 0.1}).warnings
    trace = only_trace(tmp_path / "traces")
    before, after = spans(trace, "outside the window")
    assert any(before["ts"] + before["dur"] < span["ts"] < after["ts"] for span in spans(trace, "aten::linear"))
    assert [step["step"] for step in analyze_json(trace)["steps"]] == [1]
