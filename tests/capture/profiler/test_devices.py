"""The CUDA and Ascend paths, against fakes. They show what we ask of each profiler, not what a device would record."""

import json
import tarfile

import pytest

from tests.capture.jobs import names, only_trace, steps

FAKE_CUDA = """
    import json, types
    asked, real = {"waits": 0, "teardown": []}, torch.profiler.profile
    def synchronize():
        asked["waits"] += 1
    vars(torch.cuda).update(is_available=lambda: True, is_initialized=lambda: IN_USE, synchronize=synchronize)
    torch.cuda.CUDAGraph = type("CUDAGraph", (), {"capture_begin": lambda self: None})
    gc.get_freeze_count = lambda: 0  # the fork server's
    def profile(activities, record_shapes, **options):
        asked.update(activities=[activity.name for activity in activities], shapes=record_shapes)
        return real(activities=activities[:1], **options)
    configure, disable = torch._C._profiler._ExperimentalConfig, torch.autograd.profiler._disable_profiler
    torch._C._profiler._ExperimentalConfig = lambda **options: asked.update(options) or configure(**options)
    def stop():
        asked["teardown"].append(os.getenv("TEARDOWN_CUPTI"))
        return disable()
    torch.autograd.profiler._disable_profiler = stop
    torch.profiler.profile = profile
    options, count, each = {}, 5, lambda: None
    BEFORE
    with commscope.profile("traces", skip=2, steps=2, **options) as p:
        for step in range(count):
            torch.ones(4), each(), p.step()
    print(json.dumps(asked | {"left": os.getenv("TEARDOWN_CUPTI")}))
"""

# After torch_npu.profiler: raw data goes to a folder named when the trace is prepared, and is parsed on request.
FAKE_ASCEND = """
    import enum, json, multiprocessing, pathlib, types
    from types import SimpleNamespace as Names
    Action = enum.Enum("Action", "NONE WARMUP RECORD RECORD_AND_SAVE")
    class Profile:
        def __init__(self, *, activities, schedule, on_trace_ready, experimental_config, with_stack):
            assert activities == ["CPU", "NPU"] and experimental_config == ("Level1", "none")
            self.schedule, self.raw, self.number = schedule, on_trace_ready / "host_1_2_ascend_pt", 0
            self.metadata = {}
        def start(self):
            assert self.schedule(0) == Action.WARMUP and not self.record_steps
            (self.raw / "FRAMEWORK").mkdir(parents=True)
        def step(self):
            self.number += 1
            if self.schedule(self.number) == Action.NONE:
                (self.raw / "profiler_info_0.json").write_text("{}")
        def add_metadata_json(self, key, value):
            assert self.number == 1
            self.metadata[key] = json.loads(value)
            (self.raw / "profiler_metadata.json").write_text(json.dumps(self.metadata))
        def stop(self):
            assert self.schedule(self.number) == Action.NONE
    def handler(dir_name, analyse_flag=True):
        assert not analyse_flag
        return pathlib.Path(dir_name)
    def analyse(profiler_path):
        print("parsed")
        multiprocessing.set_start_method("fork", force=True)
        if CAN_PARSE:
            pathlib.Path(profiler_path, "ASCEND_PROFILER_OUTPUT").mkdir()
            pathlib.Path(profiler_path, "ASCEND_PROFILER_OUTPUT", "trace_view.json").write_text("[]")
    sys.modules["torch_npu"] = Names(
        npu=Names(is_initialized=lambda: True, synchronize=lambda: None),
        profiler=Names(
            profile=Profile, tensorboard_trace_handler=handler, profiler=Names(analyse=analyse), ProfilerAction=Action,
            ProfilerActivity=Names(CPU="CPU", NPU="NPU"), ProfilerLevel=Names(Level1="Level1"),
            AiCMetrics=Names(AiCoreNone="none"),
            _ExperimentalConfig=lambda *, profiler_level, aic_metrics: (profiler_level, aic_metrics),
        ),
    )
    os.environ.update(RANK="0", WORLD_SIZE="2")
    multiprocessing.set_start_method("spawn")
    with commscope.profile("traces", skip=2, steps=5, keep_slow=20, keep=1, labels={"nodes": 2}) as p:
        for step in range(17):
            time.sleep(1.5 if step == 10 else 0.02), p.step()
    print(multiprocessing.get_start_method())
"""


def on_cuda(jobs, before="pass", in_use=True):
    return json.loads(jobs.script(FAKE_CUDA.replace("IN_USE", str(in_use)).replace("BEFORE", before)).out)


def test_a_cuda_job_is_recorded_with_its_device_and_without_shapes(jobs, tmp_path):
    wanted = {"activities": ["CPU", "CUDA"], "shapes": False, "waits": 1, "enable_cuda_sync_events": True}
    assert wanted.items() <= on_cuda(jobs).items()
    assert steps(only_trace(tmp_path / "traces")) == [2, 3]


def test_a_device_that_the_job_does_not_use_is_left_alone(jobs):
    assert {"activities": ["CPU"], "shapes": True, "waits": 0}.items() <= on_cuda(jobs, in_use=False).items()


@pytest.mark.parametrize(
    ("before", "teardown"),
    [
        ("pass", "1"),
        ("os.environ['TEARDOWN_CUPTI'] = '0'", "0"),
        ("torch.version.cuda = '12.4'", None),
        ("graph = torch.cuda.CUDAGraph()", None),
        ("each = lambda: torch.cuda.CUDAGraph().capture_begin()", None),
        ("options = {'keep_slow': 1000}", None),
        ("count = 3", None),
        ("real(activities=[torch.profiler.ProfilerActivity.CPU])", None),
    ],
    ids=["eager", "own choice", "old CUDA", "earlier graph", "later graph", "rolling", "job ends", "own profiler"],
)
def test_cupti_is_detached_after_the_last_window_only_where_that_is_safe(jobs, before, teardown):
    asked = on_cuda(jobs, f"torch.version.cuda = '12.8'; {before}")
    assert (set(asked["teardown"]), asked["left"]) == ({teardown}, "0" if teardown == "0" else None)
    assert (asked["waits"] > 2) == (teardown == "1")


def test_on_ascend_only_the_kept_window_is_parsed_and_packed(jobs, tmp_path):
    assert jobs.script("\n    CAN_PARSE = True" + FAKE_ASCEND).out == "parsed\nspawn\n"
    assert names(tmp_path / "traces") == ["rank0.steps7-11.ascend_pt.tar.gz"]
    with tarfile.open(only_trace(tmp_path / "traces")) as archive:
        assert sorted(member.name for member in archive if member.isfile()) == [
            "rank0.steps7-11_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json",
            "rank0.steps7-11_ascend_pt/profiler_info_0.json",
            "rank0.steps7-11_ascend_pt/profiler_metadata.json",
        ]
        metadata = json.load(archive.extractfile("rank0.steps7-11_ascend_pt/profiler_metadata.json"))
    assert metadata["commscope_labels"] == {"nodes": "2"} and "torch_npu" in metadata["commscope_job"]["frameworks"]


def test_ascend_data_that_cannot_be_parsed_in_the_job_is_kept_raw(jobs, tmp_path):
    process = jobs.script("\n    CAN_PARSE = False" + FAKE_ASCEND)
    assert names(only_trace(tmp_path / "traces")) == ["FRAMEWORK", "profiler_info_0.json", "profiler_metadata.json"]
    assert "torch_npu.profiler.profiler.analyse(" in process.err
