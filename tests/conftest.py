"""Fixtures for what a fresh machine may lack. Each skips with a reason, except in this project's own CI."""

import importlib.util
import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks import s3_server

pytest.register_assert_rewrite("tests.variations")

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
s3_server.keep_clients_on_loopback()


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
def firefox():
    return require("firefox", shutil.which("firefox-esr") or shutil.which("firefox"), "needs firefox-esr on PATH")


@pytest.fixture(scope="session")
def prometheus():
    """The paths of the server and of the node exporter, as Debian names them."""
    paths = [shutil.which(name) for name in ("prometheus", "prometheus-node-exporter")]
    return require("prometheus", all(paths) and paths, "needs prometheus and prometheus-node-exporter on PATH")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Copies a file or a folder to a real S3 server, and gives its URL."""
    program = require("s3", shutil.which("minio"), "needs minio on PATH")
    require("s3", importlib.util.find_spec("s3fs"), "needs s3fs")
    import s3fs

    def upload(path):
        url = f"s3://traces/{uuid.uuid4().hex}/{path.name}"
        store.put(str(path), url, recursive=True, batch_size=8)
        return url

    with s3_server.minio(program, tmp_path_factory.mktemp("minio")):
        store = s3fs.S3FileSystem()
        store.mkdir("traces")
        yield upload
