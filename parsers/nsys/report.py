"""A report's format is not public, so the user's own nsys exports it, into a temporary folder."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commscope.base.errors import InputError
from commscope.base.text import decode_field
from commscope.parsers.io.archives import write_scratch
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.quoting import library_detail

_EXPORT = ("export", "--type", "sqlite", "--include-blobs=true")  # the blobs hold NCCL's groups and sizes


@contextmanager
def exported(path: Path, label: str) -> Iterator[Path]:
    if not (nsys := shutil.which("nsys")):
        command = shlex.join(["nsys", *_EXPORT, label])
        advice = f"put nsys on the PATH, or run `{command}` where it is installed and give the .sqlite"
        raise InputError(label, f"is an Nsight Systems report, which only nsys reads; {advice}")
    with tempfile.TemporaryDirectory(prefix="commscope-") as folder:
        # From a copy: the report may be compressed, nsys goes by its suffix, and it must write nothing beside it.
        report = Path(folder, "report.qdrep" if ".qdrep" in path.suffixes else "report.nsys-rep")
        export = report.with_suffix(".sqlite")
        write_scratch(report, ByteStream(path, label).raw_blocks(), label)
        run = subprocess.run(
            [nsys, *_EXPORT, "--output", export, report],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if run.returncode or not export.exists():
            said = decode_field(run.stdout).strip().splitlines() or [f"status {run.returncode}"]
            advice = "check that it is whole, and that nsys is no older than the one that recorded it"
            raise InputError(label, f"could not be exported by nsys ({library_detail(said[-1])}); {advice}")
        report.unlink()
        yield export
