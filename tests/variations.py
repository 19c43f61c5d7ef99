"""A run's event table changed in ways that must not change its answers, and those answers in comparable form."""

import json
import random
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.command import commscope
from tests.relations import TIME, ns_of
from tests.timelines import analyze_files

CLOCKS = ("start_ns", "launch_ns", "after_ns", "forward_ns")


def exported(run, folder):
    assert commscope("export", run, "--events", folder / "events.parquet").returncode == 0
    return pq.read_table(folder / "events.parquet")


def analyzed(table, folder, **options):
    pq.write_table(table, folder / "varied.parquet")
    return analyze_files(folder / "varied.parquet", **options)


def ranks_of(table):
    return sorted(pc.unique(table["rank"]).to_pylist())


def with_column(table, name, column):
    return table.set_column(table.column_names.index(name), name, column)


def with_header(table, change):
    """`change` edits what an export says of itself."""
    if not (stored := (table.schema.metadata or {}).get(b"commscope")):
        return table
    header = json.loads(stored) | {"rows": len(table)}
    change(header)
    return table.replace_schema_metadata({"commscope": json.dumps(header)})


def shuffled(table, seed):
    return table.take(random.Random(seed).sample(range(len(table)), len(table)))


def renumbered(table, numbers):
    def change(header):
        for timeline in header["timelines"]:
            timeline["rank"] = numbers[timeline["rank"]]
        for group in header["groups"]:
            group["ranks"] = sorted(numbers[rank] for rank in group["ranks"])

    for name in {"rank", "peer"} & set(table.column_names):
        table = with_column(table, name, pa.array(map(numbers.get, table[name].to_pylist()), table[name].type))
    return with_header(table, change)


def with_clock_offset(table, ranks, offset_ns):
    for name in set(CLOCKS) & set(table.column_names):
        table = with_column(
            table,
            name,
            pc.if_else(pc.is_in(table["rank"], pa.array(ranks)), pc.add(table[name], offset_ns), table[name]),
        )
    return table


def words(text):
    return re.sub(r"\d[\d,.]*( (ns|µs|ms|s)\b)?(-\d+|, \d+)*", "#", text)


def assert_same_answers(found, expected, numbers=None):
    """The same words, ranks and settings, and times within 3%. `numbers` are the ranks' new ones."""

    def answers(d, rank_of):
        texts = [d.verdict, *(f.message for f in d.findings), *(f.next_step for f in d.findings)]
        said = {
            "words": [*map(words, texts)],
            "culprits": [(rank_of(c.rank), c.host, c.cause, c.rule) for c in d.stragglers.culprits],
            "steps": [(step.phase, step.slow, rank_of(step.culprit)) for step in d.steps],
            "matched": (d.stragglers.matched, d.stragglers.pattern),
            "advice": [(a.setting, a.basis, a.sites) for a in d.advice],
        }
        times = [
            *(ns_of(*time) for time in re.findall(TIME, d.verdict)),
            *(f.cost_ns for f in d.findings),
            *(ns for c in d.stragglers.culprits for ns in (c.cost_ns, c.saving_ns)),
            *(row.saving_ns for row in d.what_if),
            *(a.step_saving_ns for a in d.advice),
        ]
        return said, times

    (said, times), (should_say, usual) = (
        answers(found, lambda rank: rank),
        answers(expected, (numbers or {}).get if numbers else lambda rank: rank),
    )
    for name, own in said.items():
        assert own == should_say[name]
    assert times == pytest.approx(usual, rel=0.03, abs=0.001 * expected.lead.duration_ns)


def steps_of(table):
    return sorted(pc.unique(table["step"].filter(pc.not_equal(table["kind"], "host")).drop_null()).to_pylist())


def without_rank(table, rank):
    def change(header):
        header["timelines"] = [timeline for timeline in header["timelines"] if timeline["rank"] != rank]

    return with_header(table.filter(pc.not_equal(table["rank"], rank)), change)


def repeated(table):
    """The same steps again, as a later capture of the same job."""
    span_ns = pc.max(pc.add(table["start_ns"], table["duration_ns"])).as_py() - pc.min(table["start_ns"]).as_py()
    again = with_clock_offset(table, ranks_of(table), 2 * span_ns)
    if "capture" not in table.column_names:
        table, again = (own.append_column("capture", pa.array([0] * len(own), pa.int32())) for own in (table, again))
    for name in {"step", "seq", "capture"} & set(table.column_names):
        shift = (pc.max(table[name]).as_py() or 0) + 1
        again = with_column(again, name, pc.add(again[name], shift).cast(table[name].type))

    def change(header):
        shift = max(timeline["capture"] for timeline in header["timelines"]) + 1
        header["timelines"] += [own | {"capture": own["capture"] + shift} for own in header["timelines"]]

    return with_header(pa.concat_tables([table, again]), change)
