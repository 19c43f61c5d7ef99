"""A script stands in for nsys, whose package is large. Its flags and its error are those of nsys 2026.1."""

import gzip
import sys
import zipfile

import pytest

from commscope.base.errors import CommscopeError
from tests.parsers.nsys.exports import two_ranks
from tests.parsers.nsys.test_nsys import REPORT
from tests.timelines import analyze_files, notes_of

NSYS = """#!{python}
import shutil, sys
*flags, output, report = sys.argv[1:]
assert flags == ["export", "--type", "sqlite", "--include-blobs=true", "--output"] and report.endswith(".nsys-rep")
if open(report, "rb").read() != {whole!r}:
    sys.exit("Exportation error: Section Table Reference magic number mismatch.")
shutil.copy({export!r}, output)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    export = str(two_ranks().write(tmp_path / "export"))
    (tmp_path / "nsys").write_text(NSYS.format(python=sys.executable, whole=REPORT, export=export))
    (tmp_path / "nsys").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.mark.parametrize(("name", "content"), [("-my run.nsys-rep", REPORT), ("run.gz", gzip.compress(REPORT))])
def test_a_report_is_exported_and_nothing_is_left_beside_it(folder, name, content):
    (folder / name).write_bytes(content)
    assert [rank.exposed_comm_ns for rank in analyze_files(folder).ranks] == [50_000, 60_000]
    assert [path.name for path in folder.iterdir()] == [name]


def test_what_nsys_cannot_export_is_told_in_its_words(folder):
    (folder / "cut.nsys-rep").write_bytes(REPORT[:-1])
    with pytest.raises(CommscopeError, match=r"cut\.nsys-rep: could not be exported by nsys \(Exportation error"):
        analyze_files(folder)


def test_an_archive_of_nsys_jax_is_read_by_the_report_in_it(folder, monkeypatch):
    with zipfile.ZipFile(folder / "profile.zip", "w") as archive:
        archive.writestr("profile.nsys-rep", REPORT)
        archive.writestr("protos/xla/xla.proto", 'syntax = "proto3";')
        archive.writestr("sources/opt/train.py", "import jax")
    document = analyze_files(folder / "profile.zip")
    assert len(document.ranks) == 2 and notes_of(document)["skipped_files"].count == 2
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CommscopeError, match=r"profile\.nsys-rep: .* put nsys on the PATH"):
        analyze_files(folder / "profile.zip")
