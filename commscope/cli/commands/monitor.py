import click

from commscope.base.errors import CommscopeError
from commscope.base.labels import parse_labels
from commscope.capture.settings import CAPTURE_EVERY_S, MONITOR_KEEP, SKIP, STEPS, Settings
from commscope.cli import recording
from commscope.reports.escaping import plain_text
from commscope.steplog.layout import MOST_WINDOW_STEPS


@click.command("monitor", short_help="Watch a PyTorch job for its whole life.", context_settings=recording.CONTEXT)
@recording.job_argument
@click.option("--out", metavar="DIR", required=True, help="The run's folder. A restarted job continues it.")
@click.option("--on-incident", metavar="COMMAND", help="Run this in a shell for each incident, with its JSON as input.")
@click.option(
    "--capture-every",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help=f"Record a slowdown unasked at most this often; 0 for never. Default: {CAPTURE_EVERY_S:g}, in jobs where "
    "a trace is known to leave no cost behind.",
)
@click.option(
    "--steps",
    metavar="N",
    type=click.IntRange(1, MOST_WINDOW_STEPS),
    help=f"Steps in a window that is recorded unasked. Default: {STEPS}.",
)
@click.option(
    "--keep",
    metavar="N",
    type=click.IntRange(1),
    default=MONITOR_KEEP,
    help=f"Keep the N latest windows, and the healthy one. Default: {MONITOR_KEEP}.",
)
@click.option(
    "--hang-after",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="Call it a hang after this long with no progress; 0 for never. Default: 10 usual steps, at least a minute.",
)
@recording.step_function_option
@recording.stacks_option
@recording.label_option
def command(
    job: tuple[str, ...],
    out: str,
    on_incident: str | None,
    capture_every: float | None,
    steps: int | None,
    keep: int,
    hang_after: float | None,
    step_function: str | None,
    stacks: bool,
    labels: tuple[str, ...],
) -> None:
    """Log every step of a PyTorch job without editing it, and record a trace when it slows down.

    \b
    commscope monitor --out run -- torchrun --nproc-per-node 8 train.py

    Meanwhile and afterwards, give the folder to `commscope status`, `capture`, `explain` and `analyze`. The job's
    output, signals and exit status pass through.
    """
    from commscope.capture.launch import exit_like
    from commscope.capture.monitor.launch import monitor_job

    settings = Settings.of(
        *(out, SKIP, steps, None, None, keep),
        stacks=stacks,
        labels=parse_labels(labels),
        hang_after=hang_after,
        monitor=True,
        capture_every=capture_every,
        step_function=step_function,
    )
    status, sums_up = monitor_job(job, settings, on_incident)
    if sums_up:
        _sum_up(out)
    exit_like(status)


def _sum_up(out: str) -> None:
    """Whatever happens here, the exit status stays the job's."""
    import shlex

    try:
        from commscope.monitoring.run import MonitoredRun

        line = MonitoredRun(out).refresh().headline
    except Exception as error:
        line = f"warning: no summary: {error if isinstance(error, CommscopeError) else repr(error)}."
    click.echo(plain_text(f"commscope: {line} For more, run: commscope status {shlex.quote(out)}"), err=True)
