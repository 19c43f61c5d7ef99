"""The table of collectives, as a Parquet or CSV file."""

import pyarrow as pa

from commscope.base.safe_write import replacing
from commscope.model.arrow_io import columns_to_arrow
from commscope.parsers.table.reader import inert_cell
from commscope.result.calls import Calls


def write_collectives(calls: Calls, path: str) -> None:
    name = path.lower()
    with replacing(path) as scratch, scratch.open("wb") as file:
        if name.endswith((".csv", ".csv.gz")):
            from pyarrow.csv import write_csv

            with pa.output_stream(file, "gzip" if name.endswith(".gz") else None) as out:
                write_csv(columns_to_arrow(calls, inert_cell), out)
        else:
            from pyarrow.parquet import write_table

            # Without Arrow's own schema the text reads back as plain strings, whatever the tool.
            write_table(columns_to_arrow(calls), file, compression="zstd", store_schema=False)
