"""How much of the capture went to useful steps, and model FLOPs utilisation."""

from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.options.request import Request
from commscope.result.schema import Efficiency, Phase


def diagnose_efficiency(
    run: RunTables, times: StepTimes, request: Request, step: Phase, hidden_saving_ns: int | None
) -> tuple[Efficiency, list[Note]]:
    """A stall between two steps lies in the later one, so the slow steps' excess holds the stalls too.

    MFU is of `step`, in which hiding all communication saves `hidden_saving_ns`.
    """
    total = int(times.duration_ns.sum()) if run.exposed_ranks else 0
    lost = int(times.excess_ns[times.slow].sum()) if total and times.judged.any() else None
    mfu, notes = None, []
    if request.flops_per_step and request.peak_tflops:
        if step.unit and step.duration_ns:
            devices = run.numbering.world_size or len(run.numbering.traced_ranks)
            step_s = step.duration_ns / 1e9
            mfu = float(request.flops_per_step / (step_s * devices * request.peak_tflops * 1e12))
            message = "MFU is above 100%. --flops-per-step is for all ranks together, and --peak-tflops for one device."
            notes.append(noted(NoteCode.MFU, message, mfu > 1))
        else:
            notes.append(noted(NoteCode.MFU, "MFU is unknown: it needs device timings and step markers."))
    hidden_saving = ratio(hidden_saving_ns, step.duration_ns)
    hidden = mfu / (1 - hidden_saving) if mfu and (hidden_saving or 0) < 1 and hidden_saving is not None else None
    fraction = None if lost is None else 1 - lost / total
    return Efficiency(effective_fraction=fraction, lost_ns=lost, mfu=mfu, mfu_comm_hidden=hidden), notes
