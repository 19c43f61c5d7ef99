"""An incident of a monitored run, written up for an incident report."""

from collections.abc import Mapping

from commscope.monitoring.schema import Moment, Status
from commscope.reports.monitoring import words
from commscope.reports.terminal.hang import hang_write_up
from commscope.reports.terminal.write_up import Section, WriteUp
from commscope.result.schema import Document

PENDING = "More logs or a trace are on their way, and may tell more."


def moment_write_up(status: Status, moment: Moment, hangs: Mapping[str, Document]) -> WriteUp:
    """`hangs` has, by incident, the analysis of what a hang or a failure has left."""
    incident, limits = moment.incident, [note.message for note in moment.notes if note.severity == "warning"]
    if incident is None:
        return WriteUp("No incident", moment.headline, [Section("Limits", limits)])
    facts = [f"{name}: {value}" for name, value in words.facts(incident)]
    files = [*filter(None, [words.files(incident)])]
    if (evidence := hangs.get(incident.id)) and evidence.hang:
        sections = [
            own for own in hang_write_up(evidence, evidence.hang).sections if own.title not in ("Facts", "Limits")
        ]
    else:
        sections = [
            Section("Evidence", incident.evidence),
            Section("Stack, outermost first", incident.stack),
            Section("Next step", [incident.next_step] * bool(incident.next_step)),
        ]
    return WriteUp(
        f"Postmortem of the {incident.kind} at {words.clock(incident.began_at)}",
        moment.headline,
        [
            Section("Facts", facts),
            *sections,
            Section("Files", files),
            Section("The run", [status.headline]),
            Section("Limits", [PENDING] * incident.pending + limits),
        ],
    )
