"""A loopback stand-in for the profiling endpoints of vLLM and SGLang, after their source. It serves no model."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from sample_traces.simulator import Serving, simulate


@dataclass
class StandIn:
    owner: str
    scratch: Path
    folder: Path | None = None  # vLLM's is fixed at launch, and with none it has no such endpoints
    key: str | None = None
    is_busy: bool = True  # or else its iterations never come, and only a stop ends the profile
    ranks: tuple[int, ...] = (0, 1)  # whose files this host sees
    statuses: dict[str, int] = field(default_factory=dict)  # that a path answers with, whatever is asked
    calls: list[str] = field(default_factory=list)
    is_profiling: bool = False

    def answer(self, path, body, authorization):
        self.calls.append(path)
        if self.key and authorization != f"Bearer {self.key}":
            return 401, {"error": f"Unauthorized: {authorization}"}
        if path in self.statuses:
            return self.statuses[path], {}
        if path == "/v1/models":
            return 200, {"data": [{"id": "model", "owned_by": self.owner}]}
        if self.owner == "vllm" and not self.folder:
            return 404, {"detail": "Not Found"}
        if path == "/start_profile":
            self.is_profiling = True
            self.folder = Path(body["output_dir"]) if self.owner == "sglang" else self.folder
            if self.is_busy:
                self._write(body["num_steps" if self.owner == "sglang" else "max_iterations"])
            return 200, {}
        if self.is_profiling:
            self._write(2)
            return 200, {}
        return (500 if self.owner == "sglang" else 200), {}

    def _write(self, steps):
        """The last rank's file is cut at first, as one is while it is written."""
        self.is_profiling = False
        run = simulate(Serving(server=self.owner, requests=1, decodes=steps - 1, layers=1))
        for rank, path in zip(self.ranks, run.write_kineto(self.scratch, self.ranks), strict=True):
            name = f"17.5-TP-{rank}.trace.json.gz" if self.owner == "sglang" else f"rank{rank}.17.pt.trace.json.gz"
            content, target = path.read_bytes(), self.folder / name
            target.write_bytes(content[:200] if rank else content)
            if rank:
                threading.Timer(0.7, target.write_bytes, [content]).start()

    def __enter__(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                status, reply = stand_in.answer(self.path, body, self.headers.get("Authorization"))
                self.send_response(status)
                self.send_header("Location", f"{stand_in.url}/elsewhere")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_GET = do_POST

            def log_message(self, *_):
                """Keeps the test's output clean."""

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
