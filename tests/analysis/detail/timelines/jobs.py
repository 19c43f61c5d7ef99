"""Jobs whose timelines can be worked out on paper. Times are in microseconds."""

from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from tests.timelines import comm, compute, host, write_rows

BEFORE = "std::enable_if<(8)>(0), void>::type cutlass::gemm<float>(Params)"
COLLECTIVE = "ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)"
AFTER = "layer_norm(float*, int)"
SITE = "attention, forward tp all_reduce"
SLOW_STEP = 5


def training(stall=0, load=3000, span="load_batch", after=AFTER):
    """Two ranks, eight steps of 20 ms. In each, the host loads for 3 ms; then come 8 ms of compute, a blocking
    all-reduce of 5 ms and 4 ms of compute. In the slow step, rank 1's host first spends `stall` on a checkpoint."""
    rows, now = [], 1000
    for step in range(8):
        late = stall * (step == SLOW_STEP)
        done = now + late + load + 13_000
        for rank in (0, 1):
            loads = now + late * rank
            start, own, main = loads + load, {"step": step, "thread": "main"}, {"stream": "main"}
            rows += [host("save_checkpoint", now, loads, rank, **main)] * (loads > now)
            rows += [
                host(span, loads, start, rank, **main),
                host("forward", start, start + 400, rank, **main),
                host("attention", start + 50, start + 150, rank, **main),
                compute(start, start + 8000, rank, name=BEFORE, launch=start, stream="7", **own),
                comm(start + 8000, done, rank, name=COLLECTIVE, launch=start + 100, stream="20", group="tp", **own),
                compute(done, done + 4000, rank, name=after, launch=start + 200, stream="7", **own),
            ]
        now = done + 4000
    return rows


def analysis_of(rows, folder, **options):
    """The result with its timelines, by way of an event table."""
    return analyze_paths([write_rows(rows, folder / "events.csv")], Request.of(jobs=1, **options))
