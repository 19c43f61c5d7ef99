import pytest

from tests.command import analyze_json


@pytest.mark.parametrize("stacks", [False, True])
def test_only_full_stacks_are_said_to_slow_the_host(jobs, tmp_path, stacks):
    script = """
    def prepare(seconds):
        time.sleep(seconds)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(8):
        prepare(0.01 if step < 4 else 0.15), work(), optimizer.step()
    """
    jobs.script(script, record={"skip": 4, "steps": 4, "stacks": stacks})
    result = analyze_json(tmp_path / "traces")
    (message,) = (finding["message"] for finding in result["findings"] if "waits for its host" in finding["message"])
    assert any(span["name"].endswith(": prepare") for span in result["why_idle"]["spans"])
    assert ("Recording Python stacks slows the host" in message) == stacks
