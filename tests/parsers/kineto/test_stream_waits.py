import pytest

from tests.parsers.logs.logfiles import analyze, codes
from tests.parsers.trace_json.traces import span, write


@pytest.mark.parametrize(("sources", "is_noted"), [([], False), ([-1, 20], False), ([-1, -1], True)])
def test_waits_that_name_no_source_stream_are_noted(tmp_path, sources, is_noted):
    events = [span("ncclDevKernel_AllReduce", 10, 100, tid=20, stream=20), span("gemm", 120, 50, stream=7)]
    events += [span("Stream Wait Event", 5, 1, "cuda_sync", stream=7, wait_on_stream=source) for source in sources]
    assert ("unknown_stream_waits" in codes(analyze(write(tmp_path, events)))) == is_noted
