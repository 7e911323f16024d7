"""The fetch tool. Names resolve by a table, and every dial goes to the test's own server."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import trio
import trio.testing

from bridge.builtin_tools.fetch import Fetcher
from bridge.model.outcomes import ToolError
from bridge.model.settings import Settings
from bridge.net.dial import Dialler
from tests.support.calls import call, lay_out

PUBLIC = "93.184.216.34"
NAMES = {"public.test": [PUBLIC], "inner.test": ["10.0.0.5"], "mixed.test": [PUBLIC, "10.0.0.5"]}
JAPAN = "\u65e5\u672c"
SAVED = {
    "/header": ("text/plain; charset=Shift_JIS", JAPAN.encode("shift_jis")),
    "/meta": ("text/html", f'<meta charset="shift_jis">{JAPAN}'.encode("shift_jis")),
    "/mark": ("text/plain; charset=iso-8859-1", JAPAN.encode("utf-16")),
    "/long": ("text/plain", JAPAN.encode() * 200_000),
    "/undeclared": ("text/plain", JAPAN.encode("shift_jis")),
}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = 200, {"content-type": "text/plain; charset=latin-1"}, b"caf\xe9"
        if self.path.startswith("/to/"):
            status, headers = 302, {"location": unquote(self.path[4:])}
        elif self.path == "/loop":
            status, headers = 302, {"location": "/loop"}
        elif self.path == "/huge":
            headers, body = {"content-encoding": "gzip"}, gzip.compress(b"x" * 20_000_000)
        elif self.path == "/cut":
            headers, body = {"content-encoding": "gzip"}, gzip.compress(b"x" * 100_000)[:-20]
        elif self.path == "/members":
            headers, body = {"content-encoding": "gzip"}, gzip.compress(b"a") + gzip.compress(b"b")
        elif self.path == "/binary":
            body = b"\0\1"
        elif self.path in SAVED:
            kind, body = SAVED[self.path]
            headers = {"content-type": kind}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


class Network:
    def __init__(self, port):
        self._port = port
        self.dialled = []

    async def resolve(self, host):
        return NAMES.get(host, [host])

    async def connect(self, address, _port):
        self.dialled.append(address)
        return await trio.open_tcp_stream("127.0.0.1", self._port)

    async def fetch(self, url, allowed=(), **environ):
        dialler = Dialler(Settings(), environ, self.connect)
        return await Fetcher(dialler, allowed, self.resolve, self.connect).fetch(url)


@pytest.fixture
def network(port):
    return Network(port)


async def test_every_member_of_a_gzip_body_is_read(network):
    assert (await network.fetch("http://public.test/members")).text == "ab"


async def test_it_dials_the_address_that_it_vetted_and_follows_redirects(network):
    page = await network.fetch("http://public.test/to//page")
    assert (page.text, page.status, page.url) == ("caf\xe9", 200, "http://public.test/page")
    assert network.dialled == [PUBLIC] * 2


@pytest.mark.parametrize(
    "host",
    [
        "inner.test",
        "mixed.test",
        "127.0.0.1",
        "0.0.0.0",
        "169.254.1.1",
        "100.64.0.1",
        "224.0.0.1",
        "[::1]",
        "[fd00::1]",
        "[::ffff:10.0.0.5]",
        "[64:ff9b::a00:5]",
        "[2002:a00:5::]",
    ],
)
async def test_a_private_address_is_never_dialled_even_after_a_redirect(network, host):
    for url in (f"http://{host}/", f"http://public.test/to/http://{host}/"):
        with pytest.raises(ToolError, match="--fetch-allow"):
            await network.fetch(url)
    assert network.dialled == [PUBLIC]


async def test_nor_is_a_proxy_asked_for_one(network):
    with pytest.raises(ToolError, match="--fetch-allow"):
        await network.fetch("https://inner.test/", HTTPS_PROXY="http://proxy.test:1")
    assert network.dialled == []


@pytest.mark.parametrize("allowed", ["inner.test", "10.0.0.5", "10.0.0.0/8"])
async def test_the_user_can_allow_one(network, allowed):
    assert (await network.fetch("http://inner.test/", [allowed])).status == 200


async def test_a_page_is_cut_as_it_inflates(network):
    page = await network.fetch("http://public.test/huge")
    assert page.text == "x" * 2**20 + "\n[Cut at 1,048,576 bytes.]"


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("http://public.test/loop", "redirects more than 5"),
        ("http://public.test/binary", "not text"),
        ("http://public.test/cut", "ends too early"),
        ("http://public.test/to/ftp://public.test/a", "http or https"),
        ("public.test", "http or https"),
        ("http://public.test:99999", "http or https"),
    ],
)
async def test_what_cannot_be_fetched_is_a_tool_error(network, url, problem):
    with pytest.raises(ToolError, match=problem):
        await network.fetch(url)


async def test_a_silent_server_costs_a_bounded_time(network, autojump_clock):
    async def connect(*_):
        return trio.testing.memory_stream_pair()[0]

    network.connect = connect
    with pytest.raises(ToolError, match=r"more than 30 s|no answer in time"):
        await network.fetch("http://public.test/")


def test_a_run_fetches_from_loopback_only_with_the_flag(agent, equipped, port):
    step, tools = call("fetch", url=f"http://127.0.0.1:{port}/"), {"fetch": "allow"}
    assert "--fetch-allow" in agent.play(step, builtin_tools=tools).results[0]["error"]["reason"]
    assert equipped.play(step, builtin_tools=tools).results[0]["success"]["content"] == "caf\xe9"


async def test_a_page_is_decoded_as_it_declares_or_is_refused(network):
    for path in ("header", "meta", "mark", "long"):
        text = (await network.fetch(f"http://public.test/{path}")).text
        assert JAPAN in text
        assert "\ufffd" not in text
    with pytest.raises(ToolError, match="not valid UTF-8: line 1 has the byte 0x93"):
        await network.fetch("http://public.test/undeclared")


def test_a_denied_site_is_not_reached_by_a_redirect(equipped, port, workspace):
    lay_out(workspace, {".cursor/cli.json": '{"permissions": {"deny": ["WebFetch(localhost)"]}}'})
    step = call("fetch", url=f"http://127.0.0.1:{port}/to/http://localhost:{port}/")
    played = equipped.play(step, workspace=str(workspace), builtin_tools={"fetch": "allow"})
    assert "denied by WebFetch(localhost)" in played.results[0]["error"]["reason"]
