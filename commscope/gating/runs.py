"""From the user's runs to the verdict, for the command and the library alike."""

from collections.abc import Mapping, Sequence

from commscope.comparison.runs import Given, NamedRun, Opener, distinct_runs, unapplied_options
from commscope.gating.limits import Limits
from commscope.gating.schema import Report
from commscope.gating.verdict import judge


def judge_given(
    runs: Sequence[Given], baselines: Sequence[Given], limits: Limits, open_path: Opener, options: Mapping[str, object]
) -> Report:
    def open_side(paths: Sequence[Given]) -> list[NamedRun]:
        return distinct_runs([run for path in paths for run in open_path(path)])

    base, new = open_side(baselines), open_side(runs)
    return judge(new, base, limits, unapplied_options([*base, *new], options))
