from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from commscope.cli import shared

if TYPE_CHECKING:
    from commscope.gating.schema import Report

_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_LIMITS = (
    ("--max-exposed-fraction", "SHARE", "Exposed communication's share of the time, such as 15%."),
    ("--max-exposed-ms", "MS", "Exposed communication a step."),
    ("--max-straggler-p99-ms", "MS", "P99 of the longest wait in each collective."),
    ("--max-tail-ratio", "RATIO", "P99 of a collective's time over the median for its size, such as 1.05."),
    ("--max-op-share", "OP=SHARE", "An operation's share of the time, such as all_to_all=30%. Repeatable."),
    ("--max-exposed-copy-ms", "MS", "Exposed copies a step."),
    ("--max-regression", "SHARE", "Growth of exposed time or step time over the baseline, such as 5%."),
    ("--min-change-ms", "MS", "Growth of less than this many ms a step always passes. Default: 0.1."),
)


def _limit_options(command: shared.F) -> shared.F:
    for flag, metavar, description in reversed(_LIMITS):
        command = click.option(flag, metavar=metavar, multiple=True, help=description)(command)
    return command


@click.command("gate", short_help="Pass or fail a run in CI, on budgets or against a baseline.")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--baseline", "baselines", metavar="RUN", multiple=True, help="A run to compare with. Repeatable.")
@_limit_options
@shared.json_option
@click.option("--markdown", "markdown_path", metavar="FILE|-", help="Write a pull-request comment or job summary.")
@click.option("--junit", "junit_path", metavar="FILE|-", help="Write JUnit XML.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    runs: tuple[str, ...],
    baselines: tuple[str, ...],
    json_path: str | None,
    markdown_path: str | None,
    junit_path: str | None,
    **options: Any,
) -> int:
    """Pass or fail a run in CI, on budgets or against a baseline.

    Each RUN is one run: a trace, a folder of its ranks' traces, or a result saved by `analyze --json`.
    Limits can also stand in the config file's [gate] table.

    Exit status: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.
    """
    from commscope.reports.ci.gate_markdown import render_markdown
    from commscope.reports.ci.junit import render_junit
    from commscope.reports.terminal.gate import print_gate

    outputs = (json_path, markdown_path, junit_path)
    if outputs.count("-") > 1:
        raise click.UsageError("only one of --json, --markdown and --junit can write to standard output")
    report = _judge(runs, baselines, outputs, options)
    for path, render in zip(outputs, (shared.json_text, render_markdown, render_junit), strict=True):
        if path:
            shared.emit(path, render(report))
    if "-" not in outputs:
        print_gate(report)
    return _EXIT_STATUS[report.verdict]


def _judge(
    runs: Sequence[str], baselines: Sequence[str], outputs: Sequence[str | None], options: dict[str, Any]
) -> Report:
    from commscope.base.safe_write import check_outputs
    from commscope.comparison.runs import open_runs
    from commscope.gating.limits import KEYS, read_limits
    from commscope.gating.runs import judge_given

    flags = {key: options.pop(key) for key in KEYS}
    request, table, config = shared.request_and_gate_table(**options)
    limits = read_limits(flags, table, config, bool(baselines))
    check_outputs(outputs, [*runs, *baselines])
    with shared.progress_bar() as progress:
        return judge_given(runs, baselines, limits, lambda path: open_runs(path, request, progress, outputs), options)
