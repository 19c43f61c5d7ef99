import subprocess
import sys
from pathlib import Path

import pytest

from tests.capture.jobs import Jobs


@pytest.fixture(scope="session")
def fork_server(torch):
    command = [sys.executable, str(Path(__file__).with_name("forkserver.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server


@pytest.fixture
def jobs(fork_server, tmp_path):
    return Jobs(fork_server, tmp_path)
