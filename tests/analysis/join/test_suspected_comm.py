"""The net under the kernel rules."""

import json
from itertools import product

import pytest

import commscope
from commscope.pipeline import slices
from tests.timelines import US, analyze_files, analyze_rows, compute, notes_of


@pytest.fixture
def analyze(tmp_path):
    def run(name, late=0, waits=True, call=None, offset=0, only_in=None, **options):
        """Rank 1's GEMMs take `late` µs longer. The named kernel follows each, and takes 200 µs and any wait."""
        for rank in range(3):
            events, now = [], 1000 + offset * rank

            def span(category, text, start, length, tid=1, events=events, **args):
                events.append(
                    {
                        "ph": "X",
                        "cat": category,
                        "name": text,
                        "pid": 0,
                        "tid": tid,
                        "ts": start,
                        "dur": length,
                        "args": args,
                    }
                )

            for step in range(4):
                lateness = late * (1 + step % 2)
                span("user_annotation", f"ProfilerStep#{step}", now - 50, 4 * (1300 + lateness))
                for layer in range(4):
                    own, link = 1000 + lateness * (rank == 1), 100 * step + 2 * layer + 1
                    length = 200 + (1000 + lateness - own) * waits
                    for text, start, took, index in (
                        ("nvjet_gemm", now, own, link),
                        (name if only_in in (None, step) else "ncclDevKernel_AllReduce", now + own, length, link + 1),
                    ):
                        span("cuda_runtime", "cudaLaunchKernel", start - 20, 5, correlation=index)
                        span("kernel", text, start, took, 7, correlation=index, device=0)
                    if call:
                        span("cpu_op", call, now + own - 30, 20)
                    now += 1300 + lateness
            header = {"distributedInfo": {"rank": rank, "world_size": 3}, "host_name": f"h{rank * bool(offset)}"}
            (tmp_path / f"{rank}.json").write_text(json.dumps({**header, "traceEvents": events}))
        return analyze_files(tmp_path, **options)

    return run


@pytest.mark.parametrize("offset", [0, 7777])
def test_a_kernel_that_ends_together_is_suspected_with_its_flag(analyze, offset):
    document = analyze("acme::frobnicate", late=400, offset=offset)
    assert "--comm frobnicate" in notes_of(document)["suspected_comm"].message and "may be" in document.verdict
    assert document.summary.suspected_comm_ns == 16 * (200 + 400) * US  # two of three ranks wait 600 µs on average
    assert document.summary.exposed_comm_ns == 0


@pytest.mark.parametrize("step", range(4))
def test_a_run_in_slices_has_the_suspects_of_every_step(analyze, monkeypatch, step):
    monkeypatch.setattr(slices, "SLICE_BYTES", 1)
    document = analyze("acme_xgmi_exchange", only_in=step)
    assert {"sliced", "suspected_comm"} <= notes_of(document).keys()
    assert document.summary.suspected_comm_ns == 4 * 200 * US


@pytest.mark.parametrize(("late_ranks", "is_suspected"), [(1, False), (9, True)])
def test_a_few_late_starts_among_a_thousand_common_ends_are_chance(late_ranks, is_suspected):
    """32 pairs of ranks each end 32 runs together. A late rank starts 4 of its runs halfway through its partner's."""
    rows = []
    for rank, run in product(range(64), range(32)):
        end = 5000 * run + 100 * (rank // 2) + 1000
        took = 500 if rank in range(0, 2 * late_ranks, 2) and run % 8 == 1 else 1000
        rows.append(compute(end - took, end, rank, name="acme::frobnicate", launch=end - 1010, step=run // 8))
    assert ("suspected_comm" in notes_of(analyze_rows(rows, hosts=["h"] * 64))) == is_suspected


def test_a_name_alone_is_a_suspicion_that_a_flag_settles(analyze):
    assert "suspected_comm" in notes_of(analyze("acme_xgmi_exchange"))
    assert "suspected_comm" not in notes_of(analyze("acme_xgmi_exchange", compute="acme"))


@pytest.mark.parametrize(("name", "call"), [("acme_xgmi_exchange", None), ("frobnicate", "acme::all_reduce")])
def test_two_signs_or_a_calls_only_kernel_make_it_communication(analyze, name, call):
    document = analyze(name, late=400, call=call)
    assert document.summary.exposed_comm_ns == 16 * (200 + 400) * US and "inferred_comm" in notes_of(document)
    assert document.stragglers.culprits[0].rank == 1


def test_the_loaded_events_have_the_inferred_kind_too(analyze, tmp_path):
    analyze("acme_xgmi_exchange", late=400)
    tables = commscope.load(tmp_path, jobs=1)
    found = {(row["kind"], row["rule"]) for row in tables.events.to_pylist() if row["name"] == "acme_xgmi_exchange"}
    assert found == {("comm", "inferred")} and "inferred_comm" in tables.notes["code"].to_pylist()


@pytest.mark.parametrize("offset", [0, 7777])
def test_compute_that_merely_starts_late_is_not_suspected(analyze, offset):
    document = analyze("acme::frobnicate", late=400, waits=False, offset=offset)
    assert "suspected_comm" not in notes_of(document) and document.summary.suspected_comm_ns is None
