from contextlib import ExitStack
from typing import Any

import click

from commscope.cli import shared


@click.command("query", short_help="Ask a run anything, in SQL.")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--sql", metavar="TEXT", help="The query, in DuckDB's dialect. Without it, the tables are listed.")
@shared.json_option
@click.option("--csv", "csv_path", metavar="FILE|-", help="Write the rows as CSV.")
@shared.reading_options
def command(
    paths: tuple[str, ...], sql: str | None, json_path: str | None, csv_path: str | None, **options: Any
) -> None:
    """Run SQL over a run's events, collectives, steps and sites. The figures are those of `analyze`.

    For example: commscope query traces --sql "SELECT rank, sum(wait_ns) FROM collectives GROUP BY rank"
    """
    outputs = (json_path, csv_path)
    if outputs.count("-") > 1:
        raise click.UsageError("only one of --json and --csv can write to standard output")
    if sql is None and csv_path:
        raise click.UsageError("--csv needs a query; give --sql")
    if sql is not None and not (paths and sql.strip()):
        raise click.UsageError("--sql is empty" if paths else "give the PATH of the run to ask")
    request = shared.make_request(**options)
    from commscope.reports.terminal.answer import MOST_ROWS, print_answer
    from commscope.reports.terminal.names import print_warnings
    from commscope.sql.database import answered

    if sql is None:
        _list_tables(paths, json_path)
        return
    with ExitStack() as stack:
        with shared.progress_bar() as progress:
            most_rows = None if any(outputs) else MOST_ROWS + 1
            answer = stack.enter_context(answered(paths, sql, request, progress, outputs, most_rows))
        for path, write in zip(outputs, (answer.write_json, answer.write_csv), strict=True):
            if path:
                with shared.emitting(path) as file:
                    write(file)
        if "-" not in outputs:
            print_answer(answer)
        elif csv_path == "-":
            print_warnings(answer.notes, to_stderr=True)


def _list_tables(paths: tuple[str, ...], json_path: str | None) -> None:
    from msgspec import defstruct

    from commscope.base.safe_write import check_outputs
    from commscope.parsers.io.places import is_folder, matches, walk
    from commscope.reports.terminal.answer import print_tables
    from commscope.sql.database import list_tables

    found = [match for path in paths for match in matches(path)]
    check_outputs([json_path], (file.path for own in found for file in (walk(own) if is_folder(own) else [own])))
    tables = list_tables()
    if json_path:
        shared.emit(json_path, shared.json_text(defstruct("Listing", ["tables"])(tables)))
    if json_path != "-":
        print_tables(tables)
