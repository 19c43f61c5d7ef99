import pytest

from commscope.capture.windows.aftermath import Aftermath
from tests.timelines import analyze_files, notes_of


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "said"),
    [
        ([30, 10, 10], [500, 10] + [12] * 40, "12.00 ms since the window, against 10.00 ms before it (+20%)"),
        ([10, 10, 10], [12] * 12, "(+20%)"),
        ([10, 10, 10], [10.4] * 40, ""),
        ([10, 10, 10], [10, 20, 20] * 14, ""),
        ([10, 10], [20] * 40, ""),
        ([10, 10, 10], [20] * 11, ""),
    ],
    ids=["slower", "short job", "drift", "jitter", "too few before", "too few after"],
)
def test_only_a_steady_cost_is_told(capsys, before_ms, after_ms, said):
    aftermath = Aftermath([ms * 10**6 for ms in before_ms])
    for ms in after_ms:
        aftermath.add(round(ms * 10**6))
    aftermath.judge()
    text = capsys.readouterr().err
    assert said in text and text.count("\n") == bool(said)


def test_a_job_that_is_slower_after_its_window_hears_of_it(jobs):
    script = """
    from commscope.capture.watch import pace
    now, pace.monotonic_ns = 0, lambda: now
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(50):
        now += 10**7 if step < 5 else 12 * 10**6
        optimizer.step()
    """
    assert jobs.script(script, record={"skip": 5}).said[1:] == [
        "commscope: a step has taken 12.00 ms since the window, against 10.00 ms before it (+20%)."
    ]


def test_the_steps_around_the_window_are_kept_beside_its_trace_and_reach_the_result(jobs):
    script = """
    from commscope.capture.watch import pace
    now, pace.monotonic_ns = 0, lambda: now
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(22):
        now += (step + 1) * 10**6
        work()
        optimizer.step()
    """
    jobs.script(script, record={"skip": 5})
    # Step 0 starts the job, and 4 warms the profiler up. After the window of 5 to 7, two steps settle.
    document = analyze_files(jobs.folder / "traces")
    assert document.run.unprofiled.before_ns == [ms * 10**6 for ms in (2, 3, 4)]
    assert document.run.unprofiled.after_ns == [ms * 10**6 for ms in range(11, 23)]
    assert document.run.input_count == 1 and "skipped_files" not in notes_of(document)
