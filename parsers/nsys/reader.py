"""Nsight Systems: claims its SQLite exports, and the reports that nsys can make one of."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.sources import HEAD_BYTES, File, Source

_SQLITE, _REPORT = b"SQLite format 3\0", b"NVIDIA Tegra Profiler Report"
_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")


def claim(files: Sequence[File]) -> list[Source]:
    """Any SQLite file, since its schema can lie anywhere in it. A report goes with the export of the same name."""
    exports = {file.path: [file] for file in files if file.head.startswith(_SQLITE)}
    by_stem = {_stem(path): own for path, own in exports.items()}
    alone = []
    for file in files:
        if file.path not in exports and (file.head.startswith(_REPORT) or file.label.endswith(_REPORT_SUFFIXES)):
            if beside := by_stem.get(_stem(file.path)):
                beside.append(file)
            else:
                alone.append([file])
    return [Source.of(__name__, *own) for own in (*exports.values(), *alone)]


def _stem(path: Path) -> str:
    return str(Path(str(path).removesuffix(".gz").removesuffix(".zst")).with_suffix(""))


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.io.bytestream import ByteStream
    from commscope.parsers.io.sqlite import open_database
    from commscope.parsers.nsys.device import read_export
    from commscope.parsers.nsys.report import exported

    path, label = source.files[0].path, source.label
    is_export = next(ByteStream(path, label, HEAD_BYTES).raw_blocks(), b"").startswith(_SQLITE)
    with nullcontext(path) if is_export else exported(path, label) as export, open_database(export, label) as database:
        return read_export(database, label, options)
