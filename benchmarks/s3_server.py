"""A real S3 server on loopback, for the benchmarks and the tests."""

import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def keep_clients_on_loopback() -> None:
    """With keys at hand and an endpoint, the client asks no metadata service and no real store."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        AWS_ACCESS_KEY_ID=KEY_ID,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        FSSPEC_CONFIG_DIR=os.devnull,
    )


@contextmanager
def minio(program: str, folder: Path) -> Iterator[None]:
    """At the endpoint that clients have been given."""
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    settings = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [
        program,
        "server",
        "--quiet",
        "--address",
        endpoint.removeprefix("http://"),
        "--certs-dir",
        "certs",
        "s3",
    ]
    with subprocess.Popen(
        command, cwd=folder, env=settings | {"HOME": str(folder), "PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while not _answers(f"{endpoint}/minio/health/cluster"):
                assert server.poll() is None, "MinIO has ended"
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _answers(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
    except OSError:
        return False
    return True
