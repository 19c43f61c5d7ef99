"""Servers on loopback that hold traces: MinIO for S3, and a plain web server that can be made to fail."""

import http.server
import os
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager
from functools import partial

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def keep_clients_on_loopback(port):
    """With keys at hand and an endpoint, the client asks no metadata service and no real store."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID=KEY_ID,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        FSSPEC_CONFIG_DIR=os.devnull,
    )


@contextmanager
def minio(program, folder):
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
        command, cwd=folder, env=settings | {"HOME": str(folder)}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while not _answers(f"{endpoint}/minio/health/cluster"):
                assert server.poll() is None, "MinIO has ended"
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
    except OSError:
        return False
    return True


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        if not any(name in self.path for name in self.server.cut) or "Range" in self.headers:
            super().do_GET()
        elif file := self.send_head():
            with file:
                self.wfile.write(file.read(100))


@contextmanager
def web_server(folder):
    """Its `asked` lists what was fetched. Whole downloads of the names in its `cut` break off."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as server:
        server.asked, server.cut, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # a client that has read a file's head hangs up
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        yield server
        server.shutdown()
