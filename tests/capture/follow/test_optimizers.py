"""How `record` finds steps in a job that does not announce them."""

import pytest

from commscope.capture.follow.optimizers import Rounds
from tests.capture.jobs import only_trace, read, spans, steps


@pytest.mark.parametrize(
    ("calls", "ended"),
    [
        ("aaaa", "1111"),
        ("abababab", "10010101"),
        ("abcabcabc", "100001001"),
        ("aaabbb", "111021"),  # a new optimizer takes over
        ("ababcdcdcd", "1001001101"),
        ("dgdddgddd", "100210111"),  # a generator that steps every third time
    ],
)
def test_a_round_of_optimizers_is_one_step(calls, ended):
    rounds = Rounds()
    assert "".join(str(rounds.steps_ended_by(optimizer)) for optimizer in calls) == ended


def test_a_step_holds_all_of_its_optimizers(jobs, tmp_path):
    script = """
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()
    optimizers = [torch.optim.SGD([model.weight], 0.1), torch.optim.Adam([model.bias]), Clipped([model.bias], 0.1)]
    schedule = torch.optim.lr_scheduler.StepLR(optimizers[0], 1)
    for step in range(8):
        torch.ones(100 + step), work()
        for optimizer in optimizers:
            optimizer.step()
        schedule.step()
    """
    assert "Warning" not in jobs.script(script, record={}).err
    trace = only_trace(tmp_path / "traces")
    assert steps(trace) == [2, 3, 4]
    assert spans(trace, "aten::ones")[0]["args"]["Concrete Inputs"][0] == "[102]"
    for marker in spans(trace, "ProfilerStep#"):
        inside = [s for s in spans(trace, "Optimizer.step") if 0 <= s["ts"] - marker["ts"] <= marker["dur"] - s["dur"]]
        assert [span["name"].split("#")[1] for span in inside] == ["SGD.step", "Adam.step", *["Clipped.step"] * 2]


FAKE_DEEPSPEED = """
    import types
    class DeepSpeedEngine:
        zero_optimization_stage, zero_overlap_comm, zero_reduce_bucket_size = lambda _: 3, lambda _: True, lambda _: 5e8
        def parameters(self):
            whole = torch.nn.Parameter(torch.empty(0, dtype=torch.bfloat16))
            whole.ds_numel = 1000
            return [whole]
        def _take_model_step(self, options):
            for group in range(3):
                optimizer.step()
            torch.zeros(1)  # stands for the all-gather of the parameters
    def import_deepspeed():
        sys.modules["deepspeed"] = types.SimpleNamespace(__version__="0.19.8")
        sys.modules["deepspeed.runtime.engine"] = types.SimpleNamespace(DeepSpeedEngine=DeepSpeedEngine)
    EARLY and import_deepspeed()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    import_deepspeed()
    engine = DeepSpeedEngine()
    for step in range(8):
        torch.ones(100 + step), engine._take_model_step(None)
"""


@pytest.mark.parametrize("early", [True, False])
def test_zero_steps_its_optimizer_for_each_group_and_that_is_one_step(jobs, tmp_path, early):
    jobs.script(f"\n    EARLY = {early}" + FAKE_DEEPSPEED, record={})
    trace = only_trace(tmp_path / "traces")
    assert [span["args"]["Concrete Inputs"][0] for span in spans(trace, "aten::ones")] == ["[102]", "[103]", "[104]"]
    assert (steps(trace), len(spans(trace, "Optimizer.step")), len(spans(trace, "aten::zeros"))) == ([2, 3, 4], 9, 3)
    job = read(trace)["commscope_job"]
    assert job["deepspeed"] == {"zero_stage": 3, "overlap_comm": True, "reduce_bucket_size": 500_000_000}
    assert (job["frameworks"]["deepspeed"], job["parameters"]["bytes"]) == ("0.19.8", 2000)


TRAIN = """
    def train(count, make_step=lambda optimizer: optimizer.step):
        step = make_step(torch.optim.SGD(model.parameters(), 0.1))
        for _ in range(count):
            work(), step()
"""


def test_skip_0_begins_with_the_first_optimizer(jobs, tmp_path):
    jobs.script(TRAIN + "    train(5)", record={"skip": 0})
    assert steps(only_trace(tmp_path / "traces")) == [0, 1, 2]


def test_the_trace_says_what_the_job_is(jobs, tmp_path):
    version = jobs.script(TRAIN + "    train(5); print(torch.__version__)", record={}).out.strip()
    job = read(only_trace(tmp_path / "traces"))["commscope_job"]
    sizes = [{"elements": 16, "bytes": 64, "tensors": 1}, {"elements": 4, "bytes": 16, "tensors": 1}]
    assert job["parameters"] == {"tensors": 2, "elements": 20, "bytes": 80, "sizes": sizes}
    assert job["frameworks"] == {"torch": version}


def test_a_job_that_crashes_in_the_window_leaves_its_whole_steps(jobs, tmp_path):
    jobs.script(TRAIN + "    train(4); work(); raise MemoryError", status=1, record={})
    assert steps(only_trace(tmp_path / "traces")) == [2, 3]


def test_forked_workers_each_write_their_own_trace_and_their_launcher_none(jobs, tmp_path):
    launch = """
    import multiprocessing
    workers = [multiprocessing.get_context("fork").Process(target=train, args=[4]) for _ in range(2)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
    """
    jobs.script(TRAIN + launch, record={})
    assert [steps(path) for path in (tmp_path / "traces").iterdir()] == [[2, 3], [2, 3]]


def test_a_compiled_optimizer_is_counted(jobs, tmp_path):
    compiled = "    gc.set_threshold(50); train(6, lambda o: torch.compile(lambda: o.step(), backend='eager'))"
    process = jobs.script(TRAIN + compiled, record={"skip": 0})
    assert steps(only_trace(tmp_path / "traces")) == [0, 1, 2]
    assert "Warning" not in process.err


def test_an_optimizer_inside_a_full_graph_runs_in_the_same_graphs_as_alone(jobs):
    script = """
    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.sub_(0.1 * parameter.grad)
    torch.nn.init.ones_(model.weight)
    optimizer, graphs = Plain(model.parameters(), {}), []
    backend = lambda graph, _: graphs.append(graph) or graph
    inlined = torch.compile(lambda: optimizer.step(), backend=backend, fullgraph=True)
    direct = torch.compile(optimizer.step, backend=backend, fullgraph=True)
    for step in [inlined] * 3 + [direct, inlined] * 7:
        work(), step()
    print(model.weight.sum().item(), len(graphs))
    """
    recorded = jobs.script(script, record={})
    assert recorded.out == jobs.script(script).out and not recorded.warnings


def test_a_cuda_that_is_only_half_there_is_not_in_the_way(jobs, tmp_path):
    """As torch_npu's `transfer_to_npu` left it up to 6.0: `is_current_stream_capturing` still raises."""
    script = """
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.cuda.is_initialized = lambda: True
    for _ in range(5):
        work(), optimizer.step()
    """
    assert not jobs.script(script, record={}).warnings
    assert steps(only_trace(tmp_path / "traces")) == [2, 3, 4]
