import pytest

from commscope.analysis.findings.ranking import hang_finding, with_advice
from commscope.result.schema import Advice, Document, Finding, Hang, Summary
from tests.lockstep import lockstep
from tests.timelines import US, analyze_rows, host


@pytest.mark.parametrize(
    ("own", "suspects", "expected"),
    [
        ("Test the network.", [], "Test the network."),
        ("", [2], "Read the suspects' own logs."),
        ("", [], "Collect the logs of every rank."),
    ],
)
def test_a_hangs_finding_gives_the_hangs_own_next_step(own, suspects, expected):
    finding = hang_finding(Hang(suspects=suspects, message="It hung.", next_step=own))
    assert (finding.code, finding.next_step) == ("hang", expected)


@pytest.mark.parametrize(
    ("answers", "sites", "is_offered"),
    [("exposed_comm", ["a", "b"], True), ("exposed_comm", ["c"], False), ("idle", [], False)],
)
def test_a_finding_is_offered_only_advice_that_answers_it(answers, sites, is_offered):
    advice = Advice(message="", change="Turn the knob", finding=answers, sites=sites)
    finding = Finding(code="exposed_comm", message="", cost_ns=50, step_cost_ns=50, sites=["a"])
    offered = with_advice(Document(summary=Summary(), advice=[advice]), finding).next_step
    assert offered.startswith("Turn the knob") == is_offered


def test_a_fix_that_the_launches_would_swallow_says_so():
    """Each kernel is launched 20 µs before it starts, and the host never waits. So no kernel could start earlier."""
    rows = lockstep(extra={(1, step): 3000 for step in range(10)})
    rows = [row | {"launch_ns": row["start_ns"] - 20 * US} for row in rows]
    rows += [
        host("cudaLaunchKernel", row["launch_ns"] / US, row["launch_ns"] / US + 1, row["timeline"]) for row in rows
    ]
    document = analyze_rows(rows)
    assert document.findings[-1].message.endswith("since the hosts would then set the pace.")
    assert document.stragglers.culprits[0].rank == 1 and "rank 1" not in document.verdict
