"""Simulated GPU jobs with plantable faults and known answers.

Nothing here imports commscope, so the answers are independent of the code that they check.
"""

from .faults import FasterOp, Fault, HostStall, HotExpert, SlowCopy, SlowDevice, SlowLink
from .run import Run, simulate, simulate_two_servers
from .spec import Job, Serving

__all__ = [
    "FasterOp",
    "Fault",
    "HostStall",
    "HotExpert",
    "Job",
    "Run",
    "Serving",
    "SlowCopy",
    "SlowDevice",
    "SlowLink",
    "simulate",
    "simulate_two_servers",
]
