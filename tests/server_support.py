"""A file server on loopback that can fail as real ones do."""

import contextlib
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.server.root / self.path.lstrip("/")
        server.requests.append((self.path, self.headers["Range"]))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault or 404)
            return
        content = path.read_bytes()
        tag, asked = hashlib.sha256(content[:4096]).hexdigest(), self.headers["Range"]
        is_partial = asked and fault != "no ranges" and self.headers["If-Range"] in (None, tag)
        start = int(re.search(r"\d+", asked)[0]) if is_partial else 0
        self.send_response(206 if is_partial else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(content) - start)
        if is_partial:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        if isinstance(fault, threading.Event):
            fault.wait(30)
        self.wfile.write(content[start : start + 1000] if fault == "cut" else content[start:])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(root):
    """Each request takes the next of `faults`: a status, 'cut', 'no ranges', or an Event."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.root, server.requests, server.faults = root, [], []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        yield server
        server.shutdown()
