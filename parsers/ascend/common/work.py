"""Decides which of a device's tasks are work, and of what kind, so that nothing counts twice."""

import re

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, group_ids, ordinals, sum_by
from commscope.columnar.intervals import Cover
from commscope.model.events import Events
from commscope.model.kernels.classify import Classifier
from commscope.model.vocabulary import COMM, COMPUTE, COPY, FUSED, HOST, KINDS
from commscope.parsers.ascend.common.operations import graph_scope, operation_type
from commscope.parsers.common.classify_events import classify

COMMUNICATION_CORES = ("HCCL", "COMMUNICATION")
MC2_TRANSFER = "ascend-mc2-transfer"
_RESTATING_RULES = ("ascend-hccl", "ascend-aiv", MC2_TRANSFER)
_CORE_TYPE = re.compile(r"AI_|MIX_|KERNEL|DSA|DVPP")
_KERNEL_TYPE = re.compile(f"{_CORE_TYPE.pattern}|FFTS|MEMSET|Other")
_TASK_TYPE = re.compile(r"Other|[A-Z][A-Z\d]*(_[A-Z\d]+)+")  # as the runtime spells them
_BUILT_IN = Classifier()


def is_nameless(names: Labels, types: Labels) -> Array:
    """A task that is no framework's kernel is named by its type, or by the runtime's own word for it."""
    nameless: Array = _named_as_typed(names, types) | names.test(_TASK_TYPE.fullmatch)
    return nameless


def _named_as_typed(names: Labels, types: Labels) -> Array:
    both = Labels.concat([names, types]).rename(lambda text: re.sub(r"[^A-Z]|SQE$", "", text.upper())).codes
    same: Array = both[: len(names)] == both[len(names) :]
    return same


def classify_operations(operations: Events, classifier: Classifier) -> Events:
    # Overlapping slices, and some releases' tables, repeat rows.
    first = ordinals(operations.timeline, operations.name.codes, operations.start_ns, operations.group.codes) == 0
    operations = operations.take(first)
    names = operations.name.compact()
    found = classify(operations.replace(name=names.rename(operation_type)), _BUILT_IN, COMM)
    # A lane of operations holds communication, whatever a name there resembles.
    if not np.all(found.kind == COMM):
        plain = names.rename(lambda name: f"hcom_{operation_type(name)}")
        found = classify(operations.replace(name=plain), _BUILT_IN, COMM)
    annotation = found.annotation.otherwise(names.rename(graph_scope))
    return _with_user_rules(found.replace(name=names, annotation=annotation), classifier)


def _with_user_rules(events: Events, classifier: Classifier) -> Events:
    if not classifier.user_rules:
        return events
    chosen = events.name.test(classifier.user_rule)
    own = events.take(chosen)
    own = classify(own.replace(rule=Labels.repeat("user", len(own))), classifier, own.kind)
    return Events.concat([events.take(~chosen), own])


def classify_tasks(tasks: Events, types: Labels, operations: Events, classifier: Classifier) -> Events:
    """What is no work comes back as HOST."""
    by_type = types.map(_kind_of_type, COMPUTE)
    # Releases add types of control tasks. Unlike a kernel, such a task has no name but its type.
    is_bare = _named_as_typed(tasks.name, types) & ~types.test(_KERNEL_TYPE.match)
    stated = np.where(tasks.kind == COMPUTE, np.where(is_bare & (by_type == COMPUTE), HOST, by_type), tasks.kind)
    found = classify(tasks, _BUILT_IN, stated)
    named_as_work = found.rule.test(("ascend-copy", "ascend-fill").__contains__)
    kind = np.where((stated == HOST) & ~named_as_work, HOST, found.kind)
    kind[_serves_fused_kernel(found, types)] = HOST
    kind[_on_streams_of_operations(found, kind == COMPUTE, types, operations)] = HOST
    restates = (kind == COMM) & (found.rule.test(_RESTATING_RULES.__contains__) | (found.rule.codes < 0))
    # Where no operation stands for an AIV kernel or a transfer, the task is the only record of it and must stay.
    kept = ~(restates & ((_within_operations_ns(found, restates, operations) > 0) | (found.duration_ns == 0)))
    found = found.replace(
        kind=kind.astype(np.int8),
        op=np.where((kind == COMM) | (kind == FUSED), found.op, NONE).astype(np.int8),
        direction=np.where(kind == COPY, found.direction, NONE).astype(np.int8),
    )
    return _with_user_rules(found.take(kept), classifier)


def _kind_of_type(task_type: str) -> int:
    rule = _BUILT_IN.rule(task_type)
    return COMM if task_type in COMMUNICATION_CORES else KINDS.index(rule.kind) if rule else COMPUTE


def _serves_fused_kernel(tasks: Events, types: Labels) -> Array:
    """The other AI CPU tasks on the stream that carries a fused kernel's transfers."""
    carries = tasks.rule.test(MC2_TRANSFER.__eq__) & (tasks.stream.codes >= 0)
    if not carries.any():
        return carries
    stream, _ = group_ids(tasks.timeline, tasks.stream.codes)
    on_cpu = types.test(lambda name: "AICPU" in name.replace("_", ""))
    serves: Array = np.isin(stream, stream[carries]) & on_cpu & (tasks.kind == COMPUTE)
    return serves


def _on_streams_of_operations(tasks: Events, computes: Array, types: Labels, operations: Events) -> Array:
    """HCCL's side streams, whose tasks some releases tie to nothing and call `Other`. They run when operations do."""
    unknown = computes & (tasks.stream.codes >= 0) & tasks.name.test(_TASK_TYPE.fullmatch) & (tasks.rule.codes < 0)
    unknown &= ~types.test(_CORE_TYPE.match)
    if not unknown.any():
        return unknown
    stream, count = group_ids(tasks.timeline, tasks.stream.codes)
    within_ns = sum_by(stream, _within_operations_ns(tasks, unknown, operations), count)
    serves: Array = unknown & (2 * within_ns > sum_by(stream, tasks.duration_ns * computes, count))[stream]
    return serves


def _within_operations_ns(tasks: Events, asked: Array, operations: Events) -> Array:
    within = np.zeros(len(tasks), np.int64)
    for timeline in np.unique(tasks.timeline[asked]).tolist():
        own, rows = operations.take(operations.timeline == timeline), asked & (tasks.timeline == timeline)
        within[rows] = Cover.of(own.start_ns, own.end_ns).within(tasks.start_ns[rows], tasks.end_ns[rows])
    return within
