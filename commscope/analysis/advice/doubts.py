"""Why a saving may not come true, in clauses short enough to follow it in a next step."""

from enum import Enum


class Assumption(Enum):
    """It makes a saving an estimate. Its words follow "if"."""

    ONE_STEP = "other steps are like this one"
    WORKERS_SCALE = "loading speeds up with each worker"
    SYNCS_CAN_GO = "the program can do without them"
    FRAGMENTED = "memory is fragmented, not full"
    HOST_IS_SLOW = "the host is as slow without the profiler"
    EVEN_GRADIENTS = "no one gradient fills most of a bucket"
    STEADY_GRADIENTS = "gradients come at a steady pace"
    BYTES_DECIDE = "bytes set their time, not latency"
    SAME_PACE = "they do not slow the compute beside them"
    HALF_THE_TIME = "half the work takes half the time; it can lose"


class Risk(Enum):
    """What could eat a saving, which is then only a bound."""

    NO_PEERS = "waits for untraced ranks count too"
    NO_LAUNCHES = "the host may not keep up"
    SLOWER_COMPUTE = "compute may slow beside them"
    SLOWER_HALVES = "halves compute slower, and can lose it all"
    PROFILER = "the profiler widens these gaps"
    MOVING_LOAD = "the hot experts may change"
