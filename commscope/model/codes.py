"""Every code of a note or a finding. The stored result holds their values, so a value never changes."""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal

Severity = Literal["info", "warning"]
"""A `warning` may change a figure; an `info` does not."""


class Concern(Enum):
    """A figure of the result. Reports show a note beside the figure that it concerns, and link a finding to it."""

    EXPOSURE = auto()
    IDLE = auto()
    DELAY = auto()
    STEPS = auto()
    CLOCKS = auto()
    BANDWIDTH = auto()
    SAVINGS = auto()
    EXPERTS = auto()
    COPIES = auto()
    LINKS = auto()
    SKEW = auto()
    HANG = auto()


class NoteCode(str, Enum):
    """The code, its usual severity, and the figures that it concerns. With none listed, it may concern any."""

    severity: Severity
    concerns: tuple[Concern, ...]

    def __new__(cls, code: str, severity: Severity, *concerns: Concern) -> NoteCode:
        member = str.__new__(cls, code)
        member._value_, member.severity, member.concerns = code, severity, concerns
        return member

    # Reading files
    REPAIRED = "repaired", "info"
    TRUNCATED = "truncated", "warning"
    OPEN_ENDED = "open_ended", "info"
    UNREADABLE = "unreadable", "warning"
    SKIPPED_FILES = "skipped_files", "info"
    ENCODING = "encoding", "info"
    DROPPED_EVENTS = "dropped_events", "warning"
    CLIPPED_EVENTS = "clipped_events", "warning"
    OVERLONG_EVENT = "overlong_event", "warning"
    UNFINISHED_SPAN = "unfinished_span", "warning"
    ROUNDED_TIMES = "rounded_times", "warning"
    EDITED_EXPORT = "edited_export", "warning"
    UNKNOWN_OP = "unknown_op", "info"
    ASCEND_FALLBACK = "ascend_fallback", "warning"
    VENDOR_TOTALS = "vendor_totals", "warning"

    # What was recorded
    NO_DEVICE_WORK = "no_device_work", "warning", Concern.EXPOSURE
    NO_COMM_KERNELS = "no_comm_kernels", "warning", Concern.EXPOSURE
    NO_COMPUTE = "no_compute", "warning", Concern.EXPOSURE
    SUSPECTED_COMM = "suspected_comm", "warning", Concern.EXPOSURE
    INFERRED_COMM = "inferred_comm", "info", Concern.EXPOSURE
    INFERRED_WAITS = "inferred_waits", "info", Concern.EXPOSURE
    UNSEEN_WAITS = "unseen_waits", "warning", Concern.EXPOSURE
    MISSING_KERNELS = "missing_kernels", "warning", Concern.EXPOSURE
    CAPPED_TRACE = "capped_trace", "warning", Concern.EXPOSURE
    COMM_ONLY = "comm_only", "warning", Concern.EXPOSURE
    OPAQUE_GRAPHS = "opaque_graphs", "warning", Concern.EXPOSURE
    UNKNOWN_NAMES = "unknown_names", "warning", Concern.EXPOSURE
    FUSED = "fused", "warning", Concern.EXPOSURE
    HIDDEN_TRANSFERS = "hidden_transfers", "warning", Concern.EXPOSURE, Concern.EXPERTS
    ASYNC_COLLECTIVES = "async_collectives", "info", Concern.EXPOSURE
    CPU_RUN = "cpu_run", "info", Concern.EXPOSURE
    GLOO_ON_DEVICE = "gloo_on_device", "info", Concern.EXPOSURE
    UNKNOWN_STREAM_WAITS = "unknown_stream_waits", "info", Concern.SAVINGS
    UNKNOWN_SIZES = "unknown_sizes", "info", Concern.BANDWIDTH
    REFERENCE = "reference", "warning", Concern.BANDWIDTH
    LINKS_ASSUMED = "links_assumed", "info", Concern.LINKS
    LINKS_LEFT_OUT = "links_left_out", "info", Concern.LINKS

    # Ranks, captures and steps
    RANK_GUESSED = "rank_guessed", "info"
    OTHER_DEVICE = "other_device", "info"
    PROCESSES_JOINED = "processes_joined", "warning"
    CAPTURES = "captures", "info"
    DUPLICATE_CAPTURE = "duplicate_capture", "warning"
    SEVERAL_JOBS = "several_jobs", "info"
    RESTARTED = "restarted", "info"
    MIXED_RUNS = "mixed_runs", "warning"
    MISSING_RANKS = "missing_ranks", "warning", Concern.DELAY
    SINGLE_RANK = "single_rank", "info"
    NO_STEPS = "no_steps", "info"
    SLICED = "sliced", "info"
    STEPS_ALIGNED = "steps_aligned", "info", Concern.STEPS
    NO_STEP_MARKER = "no_step_marker", "warning", Concern.STEPS
    NO_LAUNCH = "no_launch", "info"

    # Matching and blame
    UNMATCHED = "unmatched", "info", Concern.DELAY
    GROUP_ASSUMED = "group_assumed", "info", Concern.DELAY
    GROUP_INFERRED = "group_inferred", "info"
    AMBIGUOUS_GROUP = "ambiguous_group", "warning", Concern.DELAY
    SHARED_GROUP_NAME = "shared_group_name", "warning", Concern.DELAY
    SHORT_GROUP_IDS = "short_group_ids", "info"
    UNALIGNED_CLOCKS = "unaligned_clocks", "info", Concern.CLOCKS
    START_SKEW = "start_skew", "warning", Concern.DELAY
    HIDDEN_BARRIER = "hidden_barrier", "info"
    CULPRIT_INFERRED = "culprit_inferred", "info", Concern.DELAY
    UNEXPLAINED_IDLING = "unexplained_idling", "warning", Concern.DELAY
    REPLAY_ERROR = "replay_error", "warning", Concern.SAVINGS
    MFU = "mfu", "warning", Concern.SAVINGS
    PROJECTION = "projection", "warning"

    # Logs
    LOGS_ONLY = "logs_only", "info", Concern.EXPOSURE
    LOGS_MERGED = "logs_merged", "info"
    PARTIAL_LOG = "partial_log", "info"
    NO_CALLS = "no_calls", "info"
    NO_TIMESTAMPS = "no_timestamps", "info"
    UNKNOWN_GROUPS = "unknown_groups", "info"
    ENQUEUE_SKEW = "enqueue_skew", "info", Concern.SKEW
    MISMATCHED_CALLS = "mismatched_calls", "warning"
    PENDING_WORK = "pending_work", "info"
    UNEVEN_LOGS = "uneven_logs", "warning"
    UNKNOWN_ERROR = "unknown_error", "warning", Concern.HANG
    TASK_FAILED = "task_failed", "info"

    # Comparing runs
    HANG = "hang", "warning"
    UNKNOWN_EXPOSURE = "unknown_exposure", "warning"
    OTHER_WORLD_SIZE = "other_world_size", "warning"
    OTHER_RANKS = "other_ranks", "warning"
    OTHER_STEPS = "other_steps", "warning"
    OTHER_PHASES = "other_phases", "warning"
    OTHER_PROMPTS = "other_prompts", "warning"
    FIXED_LENGTH = "fixed_length", "warning"
    OUTSIDE_STEPS = "outside_steps", "warning"
    WARMUP_STEPS = "warmup_steps", "info"
    PARTIAL_STEPS = "partial_steps", "info"
    SLOW_STEPS_SET_ASIDE = "slow_steps_set_aside", "warning"
    RUN_VARIANCE_UNKNOWN = "run_variance_unknown", "warning"
    SHORT_HISTORY = "short_history", "warning"
    RUN_ORDER = "run_order", "warning"
    MIN_CHANGE = "min_change", "info"
    NO_REGRESSION_CHECK = "no_regression_check", "warning"
    SAVED_AS_IS = "saved_as_is", "warning"


class FindingCode(str, Enum):
    """The code, and the figure that is its evidence. Findings are ranked by cost, so they have no severity."""

    concern: Concern

    def __new__(cls, code: str, concern: Concern) -> FindingCode:
        member = str.__new__(cls, code)
        member._value_, member.concern = code, concern
        return member

    HANG = "hang", Concern.HANG
    STRAGGLER = "straggler", Concern.DELAY
    IMBALANCE = "imbalance", Concern.DELAY
    SLOW_STEP = "slow_step", Concern.STEPS
    SLOW_LINK = "slow_link", Concern.LINKS
    BELOW_REFERENCE = "below_reference", Concern.BANDWIDTH
    PIPELINE_BUBBLE = "pipeline_bubble", Concern.LINKS
    EXPERT_IMBALANCE = "expert_imbalance", Concern.EXPERTS
    EXPOSED_COMM = "exposed_comm", Concern.EXPOSURE
    SMALL_COLLECTIVES = "small_collectives", Concern.BANDWIDTH
    EXPOSED_H2D = "exposed_h2d", Concern.COPIES
    EXPOSED_D2H = "exposed_d2h", Concern.COPIES
    SMALL_COPIES = "small_copies", Concern.COPIES
    OVERLAP_COST = "overlap_cost", Concern.EXPOSURE
    IDLE = "idle", Concern.IDLE
    QUEUED_WORK = "queued_work", Concern.IDLE


def concerns_of(code: str) -> tuple[Concern, ...]:
    """Of a note's code. One from a later release has none."""
    return next((known.concerns for known in NoteCode if known == code), ())
