"""A web server on loopback that can be made to fail."""

import http.server
import threading
from contextlib import contextmanager
from functools import partial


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
