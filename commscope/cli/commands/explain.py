from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from commscope.base.errors import CommscopeError
from commscope.cli import monitored, shared

if TYPE_CHECKING:
    from msgspec import Struct

    from commscope.result.schema import Document, Postmortem


@click.command("explain", short_help="Write the postmortem of a hang, or of one step.")
@shared.paths_argument
@click.option(
    "--step",
    "explain_step",
    metavar="N",
    type=int,
    help="The step to explain. Default: the hang if there is one, or else the worst step.",
)
@click.option(
    "--at", metavar="TIME", help="Of a monitored run: the time to explain, such as 03:00 (UTC) or 03:00+08:00."
)
@shared.json_option
@click.option("--markdown", metavar="FILE|-", help="Write it as Markdown, for an incident report.")
@click.option("--html", "html_path", metavar="FILE", help="Write it as a self-contained page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    paths: tuple[str, ...],
    at: str | None,
    json_path: str | None,
    markdown: str | None,
    html_path: str | None,
    **options: Any,
) -> None:
    """Write up a hang: where the job stuck, who waited for whom, and the suspect.

    With no hang, compare one step with the typical step: what grew, where it began, and what a fix would save.
    For the folder of `commscope monitor`, write up an incident: by default the worst.
    """
    from commscope.pipeline.analyze import analyze_paths
    from commscope.reports.json import render_json
    from commscope.reports.terminal.hang import hang_write_up
    from commscope.reports.terminal.postmortem import step_write_up

    outputs = (json_path, markdown, html_path)
    if outputs.count("-") > 1:
        raise click.UsageError("only one output can go to standard output")
    if monitored.is_monitored_run(paths):
        monitored.explain_run(paths[0], at, outputs, options)
        return
    if at is not None:
        raise click.UsageError("--at needs the folder of a monitored run; for a trace, give --step")
    request = shared.make_request(**options)
    with shared.progress_bar() as progress:
        analysis = analyze_paths(paths, request, progress, outputs)
    document = analysis.document
    postmortem = next(iter(document.postmortems), None)
    hang = document.hang if options["explain_step"] is None or postmortem is None else None
    if hang:
        write_up = hang_write_up(document, hang)
    elif postmortem:
        write_up = step_write_up(document, postmortem)
    else:
        advice = "`commscope analyze` shows what it does tell, and what to record"
        raise CommscopeError(f"{paths[0]}: shows no hang, and has no device timings to explain a step by; {advice}")
    if json_path:
        shared.emit(json_path, render_json(_stored(document, postmortem)))
    if markdown:
        shared.emit(markdown, write_up.markdown())
    if html_path:
        from commscope.reports.html import render_postmortem, render_report

        shared.emit(
            html_path, render_postmortem(analysis, postmortem) if postmortem and not hang else render_report(analysis)
        )
    if "-" not in outputs:
        write_up.print()


def _stored(document: Document, postmortem: Postmortem | None) -> Struct:
    """The fields of the step's postmortem, if there is a step, and then the hang."""
    from msgspec import defstruct, structs

    from commscope.result.schema import Explanation

    step = structs.asdict(Explanation.of(document, postmortem)) if postmortem else {}
    fields = {**step, "hang": document.hang, "notes": document.notes}
    return defstruct("Stored", list(fields))(**fields)
