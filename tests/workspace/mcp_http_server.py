"""The server of mcp_server.py on streamable HTTP, in a thread."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.workspace.mcp_server import answer_to

CREDENTIAL = "Bearer made-up"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        asked = request.get("params", {}).get("arguments", {})
        self.server.heard.append(request["method"])
        self.server.answering.wait()
        if self.headers["authorization"] != CREDENTIAL:
            self.reply(401)
        elif self.headers["mcp-session-id"] not in (None, str(self.server.session)):
            self.reply(404)
        elif "id" not in request:
            self.reply(202)
        elif asked.get("stream"):
            self.reply(200, f"data: {answer_to(request)}\n\n", "text/event-stream")
        else:
            padding = " " * asked.get("padding", 0)
            self.server.session += asked.get("restart", 0)
            self.reply(200, answer_to(request) + padding)

    def do_DELETE(self):
        self.server.farewells.append(self.headers)
        self.server.answering.wait()
        self.reply(200)

    def reply(self, status, body="", kind="application/json"):
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("mcp-session-id", str(self.server.session))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def http_server():
    """Clear its `answering` to make it hang."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.session, server.heard, server.farewells = 0, [], []
        server.answering = threading.Event()
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()
