"""What `--label` stores, in a trace or in a result; and the names of what else `record` leaves for its readers."""

from collections.abc import Iterable

from commscope.base.errors import CommscopeError

LABELS_KEY = "commscope_labels"  # at the top level of a trace
JOB_KEY = "commscope_job"  # likewise
KINETO_SUFFIX = ".pt.trace.json.gz"
STEPS_SUFFIX, STEPS_KEY = ".unprofiled.json", "commscope_unprofiled_ns"  # a file beside a trace, and its one key


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """From `--label KEY=VALUE`. A value may hold `=`; a key that is repeated takes its last value."""
    labels = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise CommscopeError(f"--label: {pair!r} is not usable; give KEY=VALUE, such as commit=1a2b3c")
        labels[key.strip()] = value
    return labels
