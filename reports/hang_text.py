"""The parts of a hang's account that every report words alike."""

from collections import defaultdict

from commscope.result.schema import Document, Hang, HangStack, HangWait
from commscope.result.units import rank_list

_MOST_FRAMES = 12  # the innermost; the JSON has more
_MOST_HOSTS = 8


def alike_waits(hang: Hang) -> list[list[HangWait]]:
    """Ranks that wait alike go together, so that the odd ones stand out. Those with a suspect come first."""
    alike = defaultdict(list)
    for wait in hang.waits:
        alike[tuple(wait.waits_for), wait.group, wait.op, wait.seq].append(wait)
    suspects = set(hang.suspects)
    return sorted(alike.values(), key=lambda waits: suspects.isdisjoint([waits[0].rank, *waits[0].waits_for]))


def whereabouts(document: Document, hang: Hang) -> str:
    """Of the suspects: their hosts, and the device and log file of each, as far as those are known."""
    suspects = set(hang.suspects)
    hosts = sorted({rank.host for rank in document.ranks if rank.host and rank.rank in suspects})
    parts = [f"on {', '.join(hosts[:_MOST_HOSTS])}{' and others' * (len(hosts) > _MOST_HOSTS)}"] * bool(hosts)
    for place in hang.places:
        own = [f"device {place.device}"] * (place.device is not None) + [f"log {place.log_file}"] * bool(place.log_file)
        parts += [f"rank {place.rank}: " * (len(suspects) > 1) + ", ".join(own)] * bool(own)
    return ("; " if len(suspects) > 1 else ", ").join(parts)


def stack_title(stack: HangStack) -> str:
    return f"Stack of {rank_list(stack.ranks)}, innermost first"


def stack_lines(stack: HangStack) -> list[str]:
    frames, more = stack.frames[::-1], len(stack.frames) - _MOST_FRAMES
    return frames[:_MOST_FRAMES] + [f"and {more} more"] * (more > 0)
