"""Records traces from inside a job.

This package runs in the job's Python, which may have none of commscope's dependencies. So it imports only the standard
library, `commscope.base` and `commscope.steplog`, and reaches for PyTorch only when a profiler is due to start.
"""

from commscope.capture.library import Profile, profile

__all__ = ["Profile", "profile"]
