"""Python runs this at start-up in every process of a recorded job: launchers, workers and unrelated scripts alike.

It only waits for PyTorch to be imported. It must at least parse on an older Python than commscope's.
"""

import contextlib
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 10)  # commscope's own; the job may start older interpreters too


def _load_commscope() -> None:
    """By its path, since the job's environment may lack it and must not see the packages that lie beside it."""
    if "commscope" in sys.modules:
        return
    path = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location("commscope", path)
    sys.modules["commscope"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["commscope"])


def _attach() -> None:
    try:
        if sys.version_info < _OLDEST_PYTHON:
            raise RuntimeError("the job needs Python 3.10 or later")
        _load_commscope()
        from commscope.capture.follow.job import follow_job

        follow_job()
    except Exception as error:
        with contextlib.suppress(Exception):
            sys.stderr.write(f"commscope: warning: cannot profile this process ({error}); the job goes on\n")


class _AfterImport:
    """A finder that finds nothing itself. It stays until PyTorch is loaded, since many only ask whether it is there."""

    _is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(load, module)
        except Exception:  # the usual finders will meet the same, and say so in their own words
            return None
        finally:
            self._is_asking = False
        return spec

    def _load(self, load: Any, module: Any) -> None:
        load(module)
        if module.__name__ == "torch" and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # others may be going through it
            _attach()


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    if "torch" in sys.modules:  # by a .pth file
        _attach()
    else:
        sys.meta_path.insert(0, _AfterImport())
    _run_the_hidden_sitecustomize()
