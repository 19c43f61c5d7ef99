"""The JSON around the events: its layouts, its damage and its limits."""

import gzip
import json
import random

import msgspec
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from commscope.base.errors import CommscopeError, InputError
from commscope.parsers.io import bytestream
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.trace_json import container, scanner
from commscope.parsers.trace_json.scanner import Scanner
from commscope.parsers.trace_json.times import INVALID, timestamps_ns
from tests.parsers.trace_json.traces import analyze, training, write
from tests.timelines import US, analyze_files, notes_of

CLEAN = json.dumps(training(), indent=1)
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def figures(document):
    return [(r.rank, r.compute_ns // US, r.exposed_comm_ns // US) for r in document.ranks], len(document.steps)


EXPECTED = ([(3, 400, 240)], 4)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
        lambda text: zstandard.compress(text[:999].encode()) + zstandard.compress(text[999:].encode()),
    ],
)
def test_encodings_and_compression(tmp_path, encode):
    document = analyze(tmp_path, encode(CLEAN))
    assert figures(document) == EXPECTED and "truncated" not in notes_of(document)


@pytest.mark.parametrize(
    ("before", "between", "after", "whole"),
    [
        ("[", ",", "]", True),
        ("[\n", ",\n", ",\n]", True),
        ("[", ",\n", ",\n", False),
        ("", "\n", "\n", True),
        ("", ",\n", "", True),
        ("// by hand\n# twice\n[", ",\n// next\n", "]", True),
        ("[\n,", "\n,", "]", True),
        ('{"version": 1}\n[', ",", "]", True),
        ('{"tags": [{"a": 1}], "events": [', ",", "]}", True),
        ('{"otherData": {"ph": 7}, "traceEvents": [', ",", "]}", True),
    ],
)
def test_arrays_and_one_event_a_line(tmp_path, before, between, after, whole):
    document = analyze(tmp_path, before + between.join(map(json.dumps, training()["traceEvents"])) + after)
    assert figures(document) == ([(0, 400, 240)], 4)
    assert ("truncated" not in notes_of(document)) == whole and "dropped_events" not in notes_of(document)


def test_junk_between_events_costs_no_event(tmp_path):
    document = analyze(tmp_path, "[" + ", null, /* x */".join(map(json.dumps, training()["traceEvents"])) + "]")
    assert figures(document) == ([(0, 400, 240)], 4) and "truncated" not in notes_of(document)


def test_a_long_name_that_looks_like_a_seam_costs_one_event_and_not_the_rest(tmp_path):
    document = analyze(tmp_path, CLEAN.replace('"gemm"', '"a"}, {"' + "b" * 900 + '"', 1))
    assert figures(document) == ([(3, 300, 280)], 4) and "truncated" not in notes_of(document)


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_bomb_is_refused_before_any_of_it_is_parsed(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(bytestream, "EXPANSION_ALLOWANCE_BYTES", 8 << 20)
    blocks = ByteStream(write(tmp_path, pack(b'{"a"},' * 2_000_000))).blocks()
    with pytest.raises(InputError, match="decompressed size"):
        next(blocks), next(blocks)
    small = b'{"a"},' * 1_000_000
    assert b"".join(ByteStream(write(tmp_path, pack(small))).blocks()) == small


DEFECTS = {
    "bare quotes": ('"gemm"', '"print("a", "b")"', 'print("a", "b")'),
    "a dict in a name": ('"gemm"', '"f({"a": "b", "c": 1})"', 'f({"a": "b", "c": 1})'),
    "control bytes": ('"gemm"', '"a\n\tb\x01"', "a\n\tb\x01"),
    "backslashes": ('"gemm"', r'"torch\cuda\new\"', "torch\\cuda\\new\\"),
    "not UTF-8": ('"gemm"', '"caf\udce9"', "caf\ufffd"),
    "half a surrogate pair": ('"gemm"', r'"a\ud800"', r"a\ud800"),
    "a blank value": ('"shapes"', '"Process Group Description": ,"shapes"', "gemm"),
    "bare words": ('"shapes"', '"p": 0x7f00, "o": N/A, "d": default_pg, "r": -inf, "shapes"', "gemm"),
}


def damaged(defect, text=CLEAN):
    old, new, _ = DEFECTS[defect]
    return text.replace(old, new).encode(errors="surrogateescape")


def scanned(path, piece_bytes=scanner.PIECE_BYTES, block_bytes=bytestream.BLOCK_BYTES):
    scan = Scanner(ByteStream(path, block_bytes=block_bytes), piece_bytes=piece_bytes)
    return [(event.name, bytes(event.ts)) for piece in scan.pieces() for event in piece], scan.scan.repaired


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("text", [CLEAN, json.dumps(training(), separators=(",", ":"))])
def test_each_defect_is_repaired_and_counted(tmp_path, defect, text):
    document = analyze(tmp_path, damaged(defect, text))
    assert figures(document) == EXPECTED and notes_of(document)["repaired"].count == 4
    assert scanned(tmp_path / "trace.json")[0][3][0] == DEFECTS[defect][2]


@pytest.mark.parametrize("place", ['{\n "distributedInfo"', "\n}"])
def test_damaged_log_lines_around_the_events_cost_nothing(tmp_path, place):
    log = '"INFO": ["said "hi"\nand left", "x"]'
    head, _, tail = CLEAN.rpartition(place)
    document = analyze(tmp_path, head + (f'{{{log}, "distributedInfo"' if "dist" in place else f", {log}}}") + tail)
    assert figures(document) == EXPECTED and "repaired" in notes_of(document) and "truncated" not in notes_of(document)


def test_a_brace_in_a_damaged_log_line_is_no_sign_of_a_cut(tmp_path):
    content = CLEAN.rstrip()[:-1] + ', "INFO": ["config "x": {"], "traceName": "a{0}.json"}'
    assert "truncated" not in notes_of(analyze(tmp_path, content.encode()))
    assert "truncated" in notes_of(analyze(tmp_path, content.removesuffix('.json"}').encode()))


def test_an_event_beyond_repair_is_dropped_with_a_warning(tmp_path):
    document = analyze(tmp_path, CLEAN.replace('"name": "gemm",', "]]@@ [", 1))
    assert figures(document) == ([(3, 300, 280)], 4) and notes_of(document)["dropped_events"].severity == "warning"


@reuses_folder
@given(st.sampled_from([None, *DEFECTS]), st.integers(1, 3000), st.integers(1, 5000), st.booleans())
def test_where_pieces_are_cut_changes_nothing(tmp_path, defect, piece_bytes, block_bytes, compress):
    content = damaged(defect) if defect else CLEAN.encode()
    path = write(tmp_path, gzip.compress(content) if compress else content)
    events, repaired = scanned(path, piece_bytes, block_bytes)
    assert (len(events), repaired) == (20, 4 if defect else 0) and events == scanned(path)[0]


@pytest.mark.parametrize(("jobs", "most_here"), [(2, 10**9), (3, 0), (7, 10**9)])
@pytest.mark.parametrize(
    "content", [CLEAN.encode(), gzip.compress(damaged("bare quotes")), CLEAN[:-400].encode()], ids=list("abc")
)
def test_parts_read_side_by_side_give_the_same_result(tmp_path, monkeypatch, jobs, most_here, content):
    monkeypatch.setattr(container, "_MOST_BYTES_WITH_A_PART_HERE", most_here)
    monkeypatch.setattr(container, "LEAST_PART_BYTES", 100)
    assert msgspec.to_builtins(analyze(tmp_path, content, jobs=jobs)) == msgspec.to_builtins(analyze(tmp_path, content))


def shuffled(value, dice):
    if isinstance(value, dict):
        return {key: shuffled(value[key], dice) for key in dice.sample(list(value), len(value))}
    return [shuffled(item, dice) for item in dice.sample(value, len(value))] if isinstance(value, list) else value


@reuses_folder
@given(
    st.randoms(use_true_random=False),
    st.sampled_from([None, 0, 4, "\t"]),
    st.sampled_from([(",", ":"), (" , ", " : ")]),
)
def test_whitespace_and_order_change_nothing(tmp_path, dice, indent, separators):
    text = json.dumps(shuffled(training(), dice), indent=indent, separators=separators)
    assert figures(analyze(tmp_path, text)) == EXPECTED


@reuses_folder
@given(st.floats(0, 1), st.sampled_from([bytes, gzip.compress, zstandard.compress]), st.booleans())
def test_a_file_cut_at_any_byte_gives_a_warning_or_a_refusal(tmp_path, share, pack, header_last):
    content = pack((json.dumps(dict(reversed(training().items()))) if header_last else CLEAN).encode())
    try:
        document = analyze(tmp_path, content[: round(share * (len(content) - 1))])
    except InputError as error:
        assert "trace.json" in str(error) and "\n" not in str(error)
    else:
        assert notes_of(document)["truncated"].severity == "warning"


ODD_VALUES = [None, True, -1, 1e308, 2**70, -(2**62), 0.5, "", "x", "1e9999", [], [[1]], {}, {"a": 1}]


def corrupted(dice):
    if dice.random() < 0.5:
        content = bytearray(CLEAN.encode())
        for _ in range(dice.randint(1, 6)):
            at = dice.randrange(len(content))
            content[at : at + dice.choice([0, 1, 30])] = dice.choice(
                [b"", b'"', b"\\", b"{", b"]", b"9" * 25, b"-", b"\xff", b"\0"]
            )
        return bytes(content)
    trace = training()
    objects = [
        trace,
        trace["distributedInfo"],
        *trace["traceEvents"],
        *(event["args"] for event in trace["traceEvents"]),
    ]
    extra = [
        "baseTimeNanoseconds",
        "pg_config",
        "deviceProperties",
        "rank",
        "bytes",
        "Seq",
        "Group size",
        "Process Group Ranks",
        "id",
    ]
    for target in dice.sample(objects, 5):
        target[dice.choice([*target, dice.choice(extra)])] = dice.choice([*ODD_VALUES, "B", "E", "b", "M"])
    return trace


@pytest.mark.parametrize("seed", range(120))
def test_no_corruption_gives_a_traceback(tmp_path, seed):
    try:
        document = analyze(tmp_path, corrupted(random.Random(seed)))
    except CommscopeError as error:
        assert "trace.json" in str(error)
    else:
        assert all(rank.exposed_fraction is None or 0 <= rank.exposed_fraction <= 1 for rank in document.ranks)


def test_limits_are_stated_when_they_refuse(tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "MOST_EVENT_BYTES", 1 << 20)
    monkeypatch.setattr(bytestream, "EXPANSION_ALLOWANCE_BYTES", 1 << 20)
    monkeypatch.setattr(scanner, "MOST_DROPPED_EVENTS", 100)
    cases = {
        "nests more than": CLEAN.replace('"m": 1', '"m":' + "[" * 100_000, 1),
        "larger than 1 MiB": CLEAN.replace('"m": 1', '"m": "' + "x" * 4_000_000 + '"', 1),
        "decompressed size": zstandard.compress(b"[" + b'{"ph":"i"},' * 1_000_000),
        "several traces": CLEAN + CLEAN,
        "end to end": json.dumps(training()["traceEvents"]) * 2,
        "beyond repair": "[" + '{"a"},' * 200,
        "compressed twice": gzip.compress(gzip.compress(CLEAN.encode())),
    }
    for says, content in cases.items():
        with pytest.raises(InputError, match=says):
            analyze(tmp_path, content)


@given(
    st.lists(
        st.one_of(st.integers(0, 10**7), st.integers(7 * 10**15, 9 * 10**15), st.integers(17 * 10**17, 18 * 10**17)),
        min_size=1,
    ),
    st.booleans(),
)
def test_times_are_exact_to_the_nanosecond(times_ns, quoted):
    texts = [f"{ns // 1000}.{ns % 1000:03}".rstrip("0").rstrip(".") or "0" for ns in times_ns]
    assert timestamps_ns([Raw(f'"{text}"' if quoted else text) for text in texts]).tolist() == times_ns


def test_times_in_other_notations():
    assert timestamps_ns(list(map(Raw, ["1.7e15", "-2.5", '"1,5"', "null", "1e999"]))).tolist() == [
        17 * 10**17,
        -2500,
        *[INVALID] * 3,
    ]


@pytest.mark.parametrize("broken", [CLEAN[:40], bytes(4096)], ids=["cut", "zeroed"])
def test_one_unreadable_rank_is_a_warning_and_a_stray_a_note(tmp_path, broken):
    for name, content in (("rank3.json", CLEAN), ("rank4.json", broken), ("config.json", '{"lr": 1}')):
        write(tmp_path, content, name)
    document = analyze_files(tmp_path)
    assert figures(document) == EXPECTED
    assert "rank4.json" in notes_of(document)["unreadable"].message and notes_of(document)["skipped_files"].count == 1
