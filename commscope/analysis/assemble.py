from commscope.analysis import tails, totals, traffic
from commscope.analysis.joined import Joined
from commscope.notes import merge_notes
from commscope.schema import Document
from commscope.visuals import Analysis


def assemble(run, request, info, detail, logs):
    joined = Joined.of(run)
    steps = totals.step_rows(joined)
    document = Document(
        run=info,
        summary=totals.summary(joined, steps),
        steps=steps,
        ranks=totals.rank_rows(joined, None),
        ops=traffic.op_rows(joined),
        groups=traffic.group_rows(joined),
        traffic=traffic.step_traffic(joined),
        stragglers=tails.straggler_tails(joined),
        clocks=joined.matching.clocks.records(run.ranks),
        notes=merge_notes([*run.identity.notes, *tails.matching_notes(joined)]),
    )
    if logs:
        from commscope.analysis.logs import add_logs

        document = add_logs(document, logs)
    return Analysis(document)
