import gzip
import io
from csv import QUOTE_ALL, writer

import pytest

from commscope.base.errors import InputError
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.tabular import csv, csv_rows
from commscope.parsers.io.tabular.csv import read_sheet
from commscope.parsers.io.tabular.sheet import BLANK, column_key

CLEAN = "Name,Start Time(us),Count\ngemm,1736408883704643.212,3\nnaïve,0.5,\n"


def choose(keys):
    return {"name": "text", "start_time_us": "us", "count": "whole"} if "name" in keys else None


@pytest.fixture
def sheet(tmp_path):
    def read(content):
        path = tmp_path / "sheet.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sheet(path, "sheet.csv", choose)

    return read


def warnings(read):
    return [note.code for note in read.notes if note.count and note.severity == "warning"]


SAVED_AS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'Name,Start Time(us),Count\ngemm,"1736408883704643,212",3\nnaïve,"0,5",\n',
    "thousands": 'Name,Start Time(us),Count\ngemm,"1,736,408,883,704,643.212",3\nnaïve,0.5,\n',
    "title rows": "sep=,\nProfile, of Monday\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing tabs": CLEAN.replace(".212", ".212\t"),
    "padding": CLEAN.replace(",", " , "),
    "n/a": CLEAN.replace("0.5,", "0.5,N/A"),
    "ragged": CLEAN.replace("0.5,", "0.5").replace(",3", ",3,,"),
    "header again": CLEAN.replace("naïve", CLEAN.splitlines()[0] + "\nnaïve"),
    "comment": CLEAN + "# the end\n",
    "comment saved by a spreadsheet": CLEAN + "# the end,,\n",
    "padded quotes": CLEAN.replace("gemm,", '  "gemm" , ').replace(",0.5", ', "0.5"'),
    "a quoted title with the separator": CLEAN.replace("Name,", '"a,b",Name,').replace("\n", "\n,").rstrip(","),
    "39 title rows": "title\n" * 39 + CLEAN,
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "µs in windows-1252": CLEAN.replace("(us)", "(µs)").encode("cp1252"),
    "no last newline": CLEAN.rstrip("\n"),
    "exact scientific": CLEAN.replace("0.5", "5e-1").replace(",3", ",3.0"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_however_it_was_saved_the_values_are_exact(sheet, way):
    read = sheet(SAVED_AS[way])
    assert read.texts["name"].tolist() == ["gemm", "naïve"]
    assert read.numbers["start_time_us"].tolist() == [1736408883704643212, 500]
    assert read.numbers["count"].tolist() == [3, BLANK]
    assert not warnings(read)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,1.73641E+15,1", r"'1.73641E\+15' on line 4, which has lost digits.*original file"),
        ("x,2E+15,1", "lost digits"),
        ("x,soon,1", "'soon' on line 4, which is not a number"),
        ("x,1,2.5", "count '2.5' on line 4, which is not a whole number"),
        ("x,9999999999999999999,1", "too large"),
        ("x,1,99999999999999999999999", "too large"),
        ("f<a,b>,1,1", "4 cells on line 4"),
        ("x,0x10,1", "'0x10' on line 4, which is not a number"),
        ('"x,1,1\ny,1,1', "quote on line 4"),
        ('"x,1,1\n"y,1,1', "quote on line 4"),
        ('"x,1,1\n"y",1,1', "quote on line 4"),
        ('x,1,"1', "quote on line 4"),
        ('"x,1,1', "quote on line 4"),
        ('# so,"far\ny,1,1', "quote on line 4"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(sheet, row, message):
    with pytest.raises(InputError, match=message):
        sheet(f"Name,Start Time(us),Count\n\nok,1,1\n{row}\n")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_counted_through_all_that_is_no_plain_row(sheet, end):
    lines = ["title", "Name,Start Time(us),Count", '"two', 'lines",1,1', "", "# why", 'short 5" row,2', "long,3,3,,"]
    read = sheet(end.join([*lines, lines[1], "last,4,4", ""]))
    assert read.numbers["start_time_us"].tolist() == [1000, 2000, 3000, 4000]
    assert [read.where(row) for row in range(4)] == ["line 3", "line 7", "line 8", "line 10"]


def test_decimals_are_rounded_to_the_nearest_nanosecond(sheet):
    times = ["1.0004", "1.0006", "-1.0006", "0.99999999999999999999999", "4000000000000000.001"]
    read = sheet("Name,Start Time(us)\n" + "".join(f"a,{time}\n" for time in times))
    assert read.numbers["start_time_us"].tolist() == [1000, 1001, -1001, 1000, 4 * 10**18 + 1]


def test_windows_1252_is_found_far_into_a_file_and_noted(sheet, monkeypatch):
    monkeypatch.setattr(csv_rows, "_PIECE_BYTES", 1)
    read = sheet(b"Name,Count\n" + b"plain,1\n" * 100_000 + b"caf\xe9,1\n")
    assert read.texts["name"].at(100_000) == "café"
    assert [note.code for note in read.notes if note.count] == ["encoding"]


def test_a_mark_that_could_be_either_is_refused_unless_another_value_tells(sheet):
    with pytest.raises(InputError, match=r"'1,234' on line 2.*thousands"):
        sheet("Name;Start Time(us)\na;1,234\n")
    assert sheet("Name;Start Time(us)\na;1,234\nb;2,5\n").numbers["start_time_us"].tolist() == [1234, 2500]
    assert sheet("Name;Start Time(us)\na;1.234\nb;2,5\n").numbers["start_time_us"].tolist() == [1234000, 2500]


@pytest.mark.parametrize("separator", ";\t|")
def test_a_separator_is_no_evidence_of_a_locale(sheet, separator):
    with pytest.raises(InputError, match=r"'1.234' on line 2.*thousands"):
        sheet("Name,Start Time(us)\na,1.234\n".replace(",", separator))
    read = sheet("Name,Start Time(us)\na,1.234\nb,0.500\n".replace(",", separator))
    assert read.numbers["start_time_us"].tolist() == [1234, 500]


def test_a_columns_mark_cannot_change_far_into_a_file(sheet, monkeypatch):
    monkeypatch.setattr(csv_rows, "_PIECE_BYTES", 64)
    monkeypatch.setattr(csv, "ByteStream", lambda path, label, size=37: ByteStream(path, label, size))
    with pytest.raises(InputError, match="'2,5' on line 52"):
        sheet("Name,Start Time(us)\n" + "a,1.234\n" * 20 + "a,1\n" * 30 + 'b,"2,5"\n')


@pytest.mark.parametrize("padding", ["", " "])
def test_what_pythons_csv_module_quotes_is_read_back(sheet, padding):
    names = ["f<a, b>", 'say "hi"', 'f(a, "b")', '5"', 'two\r\n"lines", here', "a,\n\nb,c,d"]
    rows = []
    for count, name in enumerate(names):
        writer(cell := io.StringIO(), quoting=QUOTE_ALL, lineterminator="").writerow([name])
        rows.append(f"{count},{padding}{cell.getvalue()}{padding},1\n")
    assert sheet("Count,Name,Start Time(us)\n" + "".join(rows)).texts["name"].tolist() == names
    assert sheet('Name,Count\n"a\nb ",1\n').texts["name"].tolist() == ["a\nb"]


def test_an_open_quote_in_the_header_is_refused(sheet):
    with pytest.raises(InputError, match="quote on line 1"):
        sheet('Name,"Count\na,1\n')


def test_a_row_cut_short_is_dropped_with_a_warning(sheet):
    read = sheet(CLEAN + "relu,17364")
    assert (read.length, warnings(read)) == (2, ["truncated"])


@pytest.mark.parametrize("piece_bytes", [64, 1000])
def test_pieces_may_end_anywhere_even_in_quotes(sheet, monkeypatch, piece_bytes):
    monkeypatch.setattr(csv_rows, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(csv, "ByteStream", lambda path, label, size=37: ByteStream(path, label, size))
    text = "Name,Start Time(us)\n" + "".join(f'"two\nlines, {n}",{n}.25\n' for n in range(200))
    read = sheet(text)
    assert read.texts["name"].tolist() == [f"two\nlines, {n}" for n in range(200)]
    assert read.numbers["start_time_us"].tolist() == [1000 * n + 250 for n in range(200)]
    with pytest.raises(InputError, match="on line 402"):
        sheet(text + "x,never\n")


def test_a_row_past_the_limit_is_refused(sheet, monkeypatch):
    monkeypatch.setattr(csv_rows, "MOST_ROW_BYTES", 1 << 20)
    with pytest.raises(InputError, match="row of more than 1 MB"):
        sheet("Name,Count\n" + "x" * (5 << 20))


def test_titles_are_spelled_one_way():
    assert {
        column_key(title) for title in ("Start (µs)", "Start (µs)".upper(), " start_us ", "START-US", "StartUs")
    } == {"start_us"}


def two_times(tmp_path, *rows):
    path = tmp_path / "sheet.csv"
    path.write_text("\n".join(["start;length", *rows, ""]))
    return read_sheet(path, "sheet.csv", lambda keys: {"start": "us", "length": "us"}).numbers["length"].tolist()


def test_each_column_has_its_own_decimal_mark(tmp_path):
    assert two_times(tmp_path, "1000.5;50,621", "2000.5;0,5") == [50_621, 500]
    assert two_times(tmp_path, "1000,5;50,621") == [50_621]
    assert two_times(tmp_path, "1,000.5;50,621") == [50_621_000]


def test_another_columns_mark_does_not_make_a_fraction_a_thousand(tmp_path):
    with pytest.raises(InputError, match=r"'50,621' on line 2, whose mark may be"):
        two_times(tmp_path, "1000.5;50,621")
