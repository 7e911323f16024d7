"""MCP servers over HTTP that restart, refuse us or say too much."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.workspace.calls import texts, use
from tests.workspace.mcp_server import answer_to


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        asked = request.get("params", {}).get("arguments", {})
        if self.headers["authorization"] != "Bearer made-up":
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

    def reply(self, status, body="", kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("mcp-session-id", str(self.server.session))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def play(agent):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def run(*steps, key="made-up"):
            url, headers = (
                f"http://127.0.0.1:{server.server_port}/",
                {"Authorization": f"Bearer {key}"},
            )
            return agent.play(*steps, mcp_servers={"a": {"url": url, "headers": headers}})

        yield run
        server.shutdown()


def test_a_forgotten_session_costs_one_call(play):
    played = play(use("a_who", restart=1), use("a_who"), use("a_who"))
    assert "forgotten the session" in texts(played)[1]
    assert [result["is_error"] for result in played.record["tool_results"]] == [False, True, False]


def test_a_refused_credential_is_named(play):
    [notice] = play(key="wrong").events.of_type("notice")
    assert "401" in notice["message"]


def test_a_large_answer_arrives_and_an_endless_one_is_ended(play):
    large, endless = texts(play(use("a_flood", stream=True), use("a_who", padding=40 * 2**20)))
    assert large["length"] > 500_000
    assert "more than 32 MiB" in endless
