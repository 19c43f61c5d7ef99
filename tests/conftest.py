"""Fixtures for what a fresh machine may lack. Each skips with a reason, except in this project's own CI."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.variations")

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def require(what, found, reason):
    if not found:
        (pytest.fail if what in os.environ.get("COMMSCOPE_TESTS_NEED", "").split(",") else pytest.skip)(reason)
    return found


@pytest.fixture(scope="session")
def samples():
    return ROOT / "sample_traces"


@pytest.fixture(scope="session")
def corpus():
    folder = ROOT.parent / "shared" / "corpus"
    require("corpus", folder.is_dir(), "needs the corpus of real traces in ../shared/corpus")
    return folder


@pytest.fixture(scope="session")
def torch():
    """Only checks that PyTorch is there: tests run it in child processes."""
    require("torch", importlib.util.find_spec("torch"), "needs PyTorch")


@pytest.fixture(scope="session")
def chromium():
    """The path of a Chromium for Playwright to drive."""
    return require("chromium", shutil.which("chromium") or shutil.which("chromium-browser"), "needs chromium on PATH")


@pytest.fixture(scope="session")
def prometheus():
    """The paths of the server and of the node exporter, as Debian names them."""
    paths = [shutil.which(name) for name in ("prometheus", "prometheus-node-exporter")]
    return require("prometheus", all(paths) and paths, "needs prometheus and prometheus-node-exporter on PATH")
