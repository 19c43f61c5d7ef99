"""What must hold between the figures of any result, and between them and what its summary and its page say."""

import contextlib
import html
import io
import os
import re
from itertools import pairwise
from unittest import mock

from commscope.model.vocabulary import BUCKETS
from commscope.reports.html import render_report
from commscope.reports.terminal.summary import print_summary
from commscope.result.site_families import REASONS
from commscope.result.units import duration, percent

SLACK = 1.05  # a replay is no more exact
NS = {"ns": 1, "µs": 10**3, "ms": 10**6, "s": 10**9}
TIME = r"(\d[\d,.]*) (ns|µs|ms|s)\b"
ROUNDING = 0.006  # of a time with three digits


def broken_relations(analysis):
    d = analysis.document
    broken = [f"{check.__name__}: {what}" for check in CHECKS for what in check(d)]
    summary, page = terminal_text(d), render_report(analysis)
    page = page[page.index("<body>") : page.index("<script>")]
    said = {"json": " ".join([d.verdict, *(f.message for f in d.findings)]), "terminal": summary, "page": text_of(page)}
    broken += [f"{where}: {what}" for where, text in said.items() for what in shares_fit_their_times(d, text)]
    return [*broken, *the_terminal_shows_the_leading_step(d, summary), *the_page_shows_the_leading_step(d, page)]


def terminal_text(document):
    with contextlib.redirect_stdout(io.StringIO()) as out, mock.patch.dict(os.environ, COLUMNS="100"):
        print_summary(document, None, [row.scenario for row in document.what_if])
    return re.sub(r"\s+", " ", out.getvalue())


def text_of(markup):
    return html.unescape(re.sub(r"(<[^>]*>|\s)+", " ", re.sub("(?s)<script.*?</script>", "", markup)))


def ns_of(number, unit):
    return float(number.replace(",", "")) * NS[unit]


def near(first, second, within=0.0):
    return abs(first - second) <= ROUNDING * max(abs(first), abs(second)) + within


def shares_fit_their_times(d, text):
    for step in d.phases:
        unit = f" {step.unit}" if step.unit else ""
        for found in re.finditer(rf"{TIME}{re.escape(unit)} \(([\d.]+)%\)", text):
            if not near(ns_of(found[1], found[2]) / step.duration_ns, float(found[3]) / 100, 0.0005):
                yield found[0]
        for found in re.finditer(rf"([\d.]+)% of {re.escape(step.unit or 'the time')} \({TIME} of {TIME}\)", text):
            share = ns_of(found[2], found[3]) / step.duration_ns
            if f"{found[4]} {found[5]}" != duration(step.duration_ns) or not near(share, float(found[1]) / 100, 0.0005):
                yield found[0]


def the_terminal_shows_the_leading_step(d, text):
    step = d.lead
    if not (step.exposed_comm_ns and step.window_ns) or d.hang:
        return
    expected = [
        f"{percent(step.exposed_fraction)} of {step.unit or 'the time'} ({duration(step.exposed_comm_ns)} of ",
        f"exposed communication {step.exposed_fraction:.0%}",
        f"Exposed {duration(step.exposed_comm_ns)} of {duration(step.comm_ns)} of communication"
        if step.overlap_fraction != 0
        else f"Exposed all {duration(step.exposed_comm_ns)} of communication",
    ]
    yield from (f"the terminal lacks {words}" for words in expected if words not in text)
    parts = re.findall(rf"{TIME} (?:moving data|waiting for peers|unknown)\b", text.partition(" Exposed ")[2])
    if parts and not near(sum(ns_of(*part) for part in parts), step.exposed_comm_ns):
        yield f"the parts of the exposed time are {parts}"


def the_page_shows_the_leading_step(d, page):
    header, step = page.partition("</header>")[0], d.lead
    values = [text_of(value).strip() for value in re.findall(r'class="value[^"]*">(.*?)</', header)]
    expected = [percent(step.exposed_fraction), *[duration(step.duration_ns)] * bool(step.unit)]
    if step.exposed_fraction is not None:
        yield from (f"the page lacks {value}" for value in expected if value not in values)
    for f in d.findings[:12]:
        if f.step_cost_ns:
            share = percent(f.step_cost_ns / d.phase_named(f.phase).duration_ns)
            if share not in text_of(header) or f"({share})" not in f.message:
                yield f"{share} is not the share of: {f.message}"


def parts_add_up(d):
    for row in (d.summary, *d.ranks, *d.steps, *d.phases, d.outside_steps):
        if row.compute_ns is not None and abs(sum(getattr(row, name) for name in BUCKETS) - row.window_ns) > 5:
            yield row
        if (row.exposed_wait_ns or 0) + (row.exposed_transfer_ns or 0) > (row.exposed_comm_ns or 0) + 2:
            yield row
    for times, why in ((d.summary, d), *((step, step) for step in d.phases)):
        sums = {}
        if why.why_exposed:
            sums["sites"] = sum(site.exposed_comm_ns for site in why.sites) - times.exposed_comm_ns
            sums["reasons"] = sum(getattr(why.why_exposed, f"{name}_ns") for name in REASONS) - times.exposed_comm_ns
        if idle := why.why_idle:
            sums["idling"] = idle.host_ns + idle.queued_ns + idle.unknown_ns - times.idle_ns
        yield from (name for name, difference in sums.items() if difference)


def the_steps_and_the_rest_make_the_window(d):
    if d.summary.window_ns and all(step.ranks == len(d.ranks) for step in d.steps):
        for name in ("window_ns", "exposed_comm_ns"):
            own = sum((getattr(step, name) or 0) - (step.start_skew_ns or 0) for step in d.steps)
            total = own + (getattr(d.outside_steps, name) or 0) + (d.summary.start_skew_ns or 0)
            if not near(total, getattr(d.summary, name), 1000):
                yield name


def a_phase_is_the_mean_of_its_steps(d):
    for step in d.phases:
        own = [row.duration_ns - (row.start_skew_ns or 0) for row in d.steps if row.phase == step.phase and row.weight]
        if step.unit and not (len(own) == step.steps and min(own) - 1 <= step.duration_ns <= max(own) + 1):
            yield step.phase


def a_finding_quotes_the_scenarios(d):
    savings = {row.scenario: row.step_saving_ns for row in d.what_if}
    quoted = {"hide-comm": "Hiding every transfer saves (?:at most )?", "host=2x": "A host twice as fast saves "}
    for f in d.findings:
        for scenario, words in quoted.items():
            found = f.phase == d.lead.phase and re.search(words + TIME, f.message)
            if found and f"{found[1]} {found[2]}" != duration(savings[scenario]):
                yield f.message


def no_narrower_change_saves_more(d):
    rows = {row.scenario: row for row in d.what_if if row.saving_ns is not None}
    for name, row in rows.items():
        wider = rows.get("culprits" if name.startswith("rank=") else "hide-comm" if name.endswith("=2x") else None)
        for field, whole in (("saving_ns", d.summary.window_ns), ("step_saving_ns", d.lead.duration_ns)):
            if wider and name != "host=2x" and getattr(row, field) > getattr(wider, field) + 0.001 * whole:
                yield f"{name} over {wider.scenario}"
    for advice in d.advice:
        if advice.step_saving_ns > d.phase_named(advice.phase).duration_ns:
            yield advice.message


def nothing_costs_or_saves_more_than_the_run(d):
    longest = max((rank.window_ns or 0 for rank in d.ranks), default=0) * SLACK
    costs = (
        [f.cost_ns for f in d.findings] + [c.cost_ns for c in d.stragglers.culprits] + [w.saving_ns for w in d.what_if]
    )
    yield from (ns for ns in costs if longest and ns and not 0 <= ns <= longest)


def a_saving_above_the_cost_says_why(d):
    for culprit in (*d.stragglers.culprits, *(p.culprit for p in d.postmortems if p.culprit)):
        if (culprit.saving_ns or 0) < 0:
            yield culprit
    for p in d.postmortems:
        if p.culprit and (p.culprit.saving_ns or 0) > SLACK * p.culprit.cost_ns and "counting" not in p.verdict:
            yield p.verdict
    hidden = next((row.step_saving_ns for row in d.what_if if row.scenario == "hide-comm"), None)
    for f in d.findings:
        is_above = "Hiding every" in f.message and f.phase == d.lead.phase and hidden > SLACK * f.step_cost_ns
        if is_above and not re.search("since|includ", f.message):
            yield f.message


def nobody_waits_longer_than_the_step(d):
    for p in d.postmortems:
        yield from (hop for hop in p.chain if hop.delay_ns - hop.before_step_ns > SLACK * p.duration_ns)


def evidence_shows_a_difference(d):
    for culprit in (*d.stragglers.culprits, *(p.culprit for p in d.postmortems if p.culprit)):
        for e in culprit.evidence:
            if (
                e.time_ns <= 1.02 * (e.reference_ns or 0)
                or e.steps > len(d.steps)
                or re.search("[0-9a-z]{40}|0x", e.name)
            ):
                yield e


def the_largest_comes_first(d):
    lists = [[c.cost_ns for c in d.stragglers.culprits]]
    lists += [
        [op.exposed_comm_ns or 0 for op in d.ops],
        *([r.time_ns - r.typical_ns for r in p.ops] for p in d.postmortems),
    ]
    yield from (costs for costs in lists if costs != sorted(costs, reverse=True))


def findings_have_evidence_and_come_by_their_gain(d):
    yield from (f.message for f in d.findings if not f.evidence)
    if (gains := [f.saving_ns for f in d.findings if f.code != "hang"]) != sorted(gains, reverse=True):
        yield gains


def the_step_table_and_the_culprits_name_the_same_steps(d):
    steps_of = {culprit.rank: culprit.steps for culprit in d.stragglers.culprits}
    for before, step in pairwise([None, *d.steps]):
        named = steps_of.get(step.culprit, [step.step])
        if step.culprit is not None and step.step not in named and not (step.slow and before.step in named):
            yield step.step


def small_copies_cost_little_more_than_they_take(d):
    for f in d.findings:
        if f.code == "small_copies" and f.cost_ns > sum(row.busy_ns + 50_000 * row.count for row in d.copies):
            yield f.message


CHECKS = (
    parts_add_up,
    the_steps_and_the_rest_make_the_window,
    a_phase_is_the_mean_of_its_steps,
    a_finding_quotes_the_scenarios,
    no_narrower_change_saves_more,
    nothing_costs_or_saves_more_than_the_run,
    a_saving_above_the_cost_says_why,
    nobody_waits_longer_than_the_step,
    evidence_shows_a_difference,
    the_largest_comes_first,
    findings_have_evidence_and_come_by_their_gain,
    the_step_table_and_the_culprits_name_the_same_steps,
    small_copies_cost_little_more_than_they_take,
)
