"""How to read a trace. Small and picklable: it travels to every worker."""

import re

from msgspec import Struct

from commscope.model.kernels.classify import Classifier


class ReadOptions(Struct, frozen=True):
    classifier: Classifier = Classifier()
    step_marker: re.Pattern[str] | None = None
    jobs: int = 1  # processes that one source may use
