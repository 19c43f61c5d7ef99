import click

from commscope.base.errors import CommscopeError
from commscope.base.labels import parse_labels
from commscope.base.safe_write import check_outputs
from commscope.capture.settings import AFTER_S, KEEP, SKIP, STEPS, WINDOW_STEPS, Settings
from commscope.cli import recording, shared
from commscope.reports.escaping import plain_text


@click.command("record", short_help="Profile a PyTorch job without editing it.", context_settings=recording.CONTEXT)
@recording.job_argument
@click.option("--out", metavar="DIR", required=True, help="The folder for the traces.")
@click.option("--skip", metavar="N", type=click.IntRange(0), help=f"Steps to let pass. Default: {SKIP}.")
@click.option(
    "--steps",
    metavar="N",
    type=click.IntRange(1),
    help=f"Steps to record. Default: {STEPS}, or {WINDOW_STEPS} a window with --keep-slow.",
)
@recording.step_function_option
@click.option(
    "--seconds", metavar="S", type=click.FloatRange(0, min_open=True), help="Record for this long, as one step."
)
@click.option(
    "--after",
    metavar="S",
    type=click.FloatRange(0),
    help=f"With --seconds: begin this long after the process group, or else a model, is made. Default: {AFTER_S:g}.",
)
@click.option("--ranks", metavar="LIST", help="Only these ranks, such as 0-7.")
@click.option(
    "--keep-slow",
    metavar="RATIO",
    type=click.FloatRange(1, min_open=True),
    help="Record window after window, and keep those with a step RATIO times the median, such as 1.3.",
)
@click.option("--keep", metavar="N", type=click.IntRange(1), help=f"Keep the N slowest windows. Default: {KEEP}.")
@recording.stacks_option
@recording.label_option
@click.option(
    "--hang-after",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="Leave evidence of a hang after this long with no progress; 0 for never. Default: 10 usual steps, at least 5.",
)
@shared.json_option
def command(
    job: tuple[str, ...],
    out: str,
    skip: int | None,
    steps: int | None,
    step_function: str | None,
    seconds: float | None,
    after: float | None,
    ranks: str | None,
    keep_slow: float | None,
    keep: int | None,
    stacks: bool,
    labels: tuple[str, ...],
    hang_after: float | None,
    json_path: str | None,
) -> None:
    """Profile a PyTorch job without editing it, and print the summary when it ends.

    \b
    commscope record --out traces -- torchrun --nproc-per-node 8 train.py

    A step ends with the optimizer's step. For a job with none, give --step-function or --seconds. The job's output,
    signals and exit status pass through. If a rank stalls, raises or is terminated, at any time, every rank leaves
    evidence for `commscope explain`.
    """
    from commscope.capture.launch import exit_like, run_job
    from commscope.options.selection import Selection

    if keep and not keep_slow:
        raise click.UsageError("--keep needs --keep-slow")
    if after is not None and seconds is None:
        raise click.UsageError("--after needs --seconds")
    if seconds is not None and any(value is not None for value in (skip, steps, step_function, keep_slow)):
        raise click.UsageError("--seconds counts no steps; leave out --skip, --steps, --step-function and --keep-slow")
    check_outputs([json_path], [])
    ranges = None if ranks is None else Selection.parse(ranks, "--ranks").ranges
    settings = Settings.of(
        out,
        SKIP if skip is None else skip,
        steps,
        ranges,
        keep_slow,
        keep or KEEP,
        stacks=stacks,
        labels=parse_labels(labels),
        hang_after=hang_after,
        step_function=step_function,
        seconds=seconds,
        after=AFTER_S if after is None else after,
    )
    outcome = run_job(job, settings, stdout_is_ours=json_path == "-")
    if outcome.traces and not outcome.told_to_end:
        _summarize(tuple(map(str, outcome.traces)), json_path, out)
    exit_like(outcome.status)


def _summarize(traces: tuple[str, ...], json_path: str | None, out: str) -> None:
    """Whatever happens here, the exit status stays the job's."""
    import shlex

    from commscope.cli.commands.analyze import analyze_and_show

    try:
        analyze_and_show(traces, json_path, None, config=None)
    except Exception as error:
        cause = str(error) if isinstance(error, CommscopeError) else repr(error)
        click.echo(f"commscope: warning: no summary: {plain_text(cause)}", err=True)
    click.echo(f"commscope: for the full report, run: commscope analyze {plain_text(shlex.quote(out))}", err=True)
