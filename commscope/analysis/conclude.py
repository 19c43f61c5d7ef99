"""From the figures of the whole run to its result: notes, logs, the verdict and the findings."""

from collections.abc import Sequence

from msgspec.structs import replace

from commscope.analysis.assemble import Context, assemble
from commscope.analysis.caveats import inference_notes, join_notes, limit_notes, serving_notes
from commscope.analysis.detail import chart_data
from commscope.analysis.detail.timelines.close_ups import with_examples
from commscope.analysis.diagnoses.efficiency import diagnose_efficiency
from commscope.analysis.findings.ranking import with_findings
from commscope.analysis.findings.stakes import Costs, Stakes, Views
from commscope.analysis.join.suspected_comm import suspicion_note
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.whatif.scenarios import HIDE_COMM
from commscope.analysis.whole_run import WholeRun
from commscope.model.log_records import LogRecords
from commscope.model.notes import merge_notes
from commscope.result.report_data import Analysis, Visuals
from commscope.result.schema import Document, Phase, RunInfo


def conclude(whole: WholeRun, context: Context, about: RunInfo, logs: Sequence[LogRecords]) -> Analysis:
    run, facts, request = whole.run, whole.facts, context.request
    document, costs, timelines = assemble(whole, context)
    named, means = costs.scenarios.named, whole.mean_steps(document)
    # The model's FLOPs are those of an ordinary step, unless a phase was asked for.
    step, basis = next((own for own in means if request.phase or own[0].phase is None), means[0])
    hidden = costs.savings.ns(HIDE_COMM, basis) if document.ops else 0
    efficiency, mfu_notes = diagnose_efficiency(run, whole.times, request, step, hidden)
    document = replace(document, run=about, efficiency=efficiency)
    notes = [
        *run.numbering.notes,
        *limit_notes(document, run),
        *(facts.reference.notes if facts.reference else ()),
        *facts.counts.notes(run),
        *join_notes(document.summary.start_skew_ns, facts.measures.hidden_barriers if facts.measures else 0),
        *serving_notes(document),
        *mfu_notes,
        suspicion_note(whole.suspects),
        *inference_notes(document, run, named),
    ]
    document = replace(document, notes=merge_notes(notes))
    if logs:
        from commscope.analysis.logs import add_logs

        document = add_logs(document, logs)
    if document.hang:  # a job that hung needs no tuning
        document = replace(document, advice=[])
    document, examples = with_findings(_views(whole, document, costs), of_lead_alone=request.phase is not None)
    visuals = Visuals(
        timelines=with_examples(whole.each, context.detail, timelines, examples),
        heat_map=chart_data.heat_map(run, whole.waits, named, whole.times),
        delay_bins=chart_data.delay_bins(facts.lengths.shown_delays_ns),
    )
    return Analysis(document, visuals)


def _views(whole: WholeRun, document: Document, costs: Costs) -> Views:
    phases = [Stakes(document, costs, *own, leads=not at) for at, own in enumerate(whole.mean_steps(document))]
    totals = Phase(
        exposed_comm_ns=document.summary.exposed_comm_ns, why_exposed=document.why_exposed, why_idle=document.why_idle
    )
    return Views(phases, Stakes(document, costs, totals, Basis.window(whole.run)))
