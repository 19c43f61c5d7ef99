"""What `explain` tells of an analysis: the hang, or one step."""

from __future__ import annotations

from msgspec import Struct, defstruct, structs

from commscope.base.errors import CommscopeError
from commscope.reports.terminal.hang import hang_write_up
from commscope.reports.terminal.postmortem import step_write_up
from commscope.reports.terminal.write_up import WriteUp
from commscope.result.report_data import Analysis
from commscope.result.schema import Explanation, Postmortem


class Explained(Struct, frozen=True):
    analysis: Analysis
    postmortem: Postmortem | None
    is_hang: bool
    write_up: WriteUp

    @staticmethod
    def of(analysis: Analysis, step: int | None, label: str) -> Explained:
        """`step` is the one that the analysis was asked to explain."""
        document = analysis.document
        postmortem = next(iter(document.postmortems), None)
        if document.hang and (step is None or postmortem is None):
            return Explained(analysis, postmortem, True, hang_write_up(document, document.hang))
        if postmortem:
            return Explained(analysis, postmortem, False, step_write_up(document, postmortem))
        advice = "`commscope analyze` shows what it does tell, and what to record"
        raise CommscopeError(f"{label}: shows no hang, and has no device timings to explain a step by; {advice}")

    def record(self) -> Struct:
        """The fields of the step's postmortem, if there is a step, and then the hang."""
        document = self.analysis.document
        step = structs.asdict(Explanation.of(document, self.postmortem)) if self.postmortem else {}
        fields = {**step, "hang": document.hang, "notes": document.notes}
        return defstruct("Stored", list(fields))(**fields)

    def html(self) -> str:
        from commscope.reports.html import render_postmortem, render_report

        if self.is_hang or not self.postmortem:
            return render_report(self.analysis)
        return render_postmortem(self.analysis, self.postmortem)
