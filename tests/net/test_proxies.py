import httpx2
import pytest
import trio
import trio.testing

from bridge.cli.wiring import open_bridge
from bridge.model.endpoint import Endpoint
from bridge.net.dial import Dialler
from bridge.net.proxy import proxy_for
from bridge.testing.tls import generated_context
from tests.support.network_rig import (
    NAME,
    SERVICE,
    connect_proxy,
    finish,
    outcome,
    settings_for,
    start_run,
)

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(("alpn", "transport"), [("h2", "h2"), ("http/1.1", "http/1.1")])
def test_login_exchange_listing_and_run_all_go_through_the_proxy(backend, spawn, alpn, transport):
    auth = {"check_tokens": True, "refresh_tokens": True}
    fake = backend({"auth": auth}, tls=True, alpn=alpn, names=(NAME,))
    with connect_proxy(fake, "dom\\me:p@ss/w:rd") as proxy:
        env = {
            "HTTPS_PROXY": f"http://dom%5Cme:p%40ss%2Fw:rd@{proxy.address}",
            "CURSOR_ACCESS_TOKEN": None,
        }
        host = spawn(None, "--endpoint", SERVICE, "--ca-file", fake.ca_file, env=env)
        login = host.request("login")
        assert login.outcome == "completed"
        assert login[0]["url"].startswith("https://cursor.com/loginDeepControl?challenge=")
        fake.expire_tokens()
        assert "stale" not in host.request("models").end["result"]
        assert host.run().outcome == "completed"
    report = fake.wait_idle()
    assert report["auth"]["exchanges"] == 1
    assert report["runs"][0]["transport"] == transport
    assert len(proxy.heads) == report["total"]["sockets"]
    for request in report["requests"]:
        assert request["headers"]["user-agent"].startswith("caret-bridge/")
        assert "proxy-authorization" not in request["headers"]


async def test_the_proxy_itself_may_speak_tls(backend, tmp_path):
    fake = backend(tls=True, names=(NAME,))
    with connect_proxy(fake, tls=generated_context(tmp_path / "proxy.pem", "none")) as proxy:
        environ = {"all_proxy": f"https://{proxy.address}", "SSL_CERT_FILE": fake.ca_file}
        settings = settings_for(SERVICE, tmp_path, ca_file=tmp_path / "proxy.pem")
        async with open_bridge(settings, environ | {"CURSOR_API_KEY": "key"}) as runtime:
            assert await outcome(start_run(runtime)) == "completed"
    assert len(proxy.heads) == 2


@pytest.mark.parametrize(
    ("url", "environ", "variable"),
    [
        (SERVICE, {}, None),
        (SERVICE, {"HTTPS_PROXY": PROXY}, "HTTPS_PROXY"),
        (SERVICE, {"HTTPS_PROXY": PROXY, "https_proxy": PROXY}, "https_proxy"),
        (SERVICE, {"HTTPS_PROXY": PROXY, "all_proxy": "socks5://unused"}, "HTTPS_PROXY"),
        (SERVICE, {"https_proxy": " ", "ALL_PROXY": "proxy.test:3128"}, "ALL_PROXY"),
        (SERVICE, {"HTTP_PROXY": PROXY}, None),
        ("https://localhost", {"ALL_PROXY": "socks5://unused"}, None),
        ("http://[::1]:8", {"HTTP_PROXY": PROXY}, None),
    ],
)
def test_which_variable_applies(url, environ, variable):
    proxy = proxy_for(environ, Endpoint.parse(url))
    assert (proxy and proxy.variable) == variable


def test_plain_http_takes_its_own_variable():
    environ = {"HTTP_PROXY": PROXY, "HTTPS_PROXY": "http://other.test"}
    assert proxy_for(environ, Endpoint(False, NAME, 80)).endpoint.host == "proxy.test"


@pytest.mark.parametrize(
    ("host", "exempting", "others"),
    [
        (
            "api.service.test",
            ["*", "service.test", ".Service.Test", "*.test", "a, api.service.test:443", "a test."],
            ["", ",", ".", "ice.test", "service.test:80", "x.api.service.test", "10.0.0.0/8", "["],
        ),
        ("192.0.2.7", ["*", "192.0.2.7", "192.0.2.0/24", "192.0.2.7:443"], ["2.7", "192.0.3.0/24"]),
        ("2001:db8::1", ["2001:db8::1", "[2001:DB8::1]:443", "2001:db8::/32"], ["[2001:db8::1]:1"]),
    ],
)
def test_no_proxy(host, exempting, others):
    for name in ("NO_PROXY", "no_proxy"):
        direct = [
            entry
            for entry in exempting + others
            if not proxy_for({"HTTPS_PROXY": PROXY, name: entry}, Endpoint(True, host, 443))
        ]
        assert direct == exempting


async def test_an_exempt_host_is_dialled_directly(backend, tmp_path):
    fake, dialled = backend(tls=True, names=(NAME,)), []

    async def connect(host, port):
        dialled.append((host, port))
        return await trio.open_tcp_stream("127.0.0.1", fake.port)

    environ = {"HTTPS_PROXY": PROXY, "NO_PROXY": NAME, "CURSOR_API_KEY": "key"}
    environ["SSL_CERT_FILE"] = fake.ca_file
    async with open_bridge(settings_for(SERVICE, tmp_path), environ, connect=connect) as runtime:
        assert await outcome(start_run(runtime)) == "completed"
    assert set(dialled) == {(NAME, 443)}


SECRET_PROXY = "http://someone:hunter2@proxy.test:3128"
CALLS = [
    ("auto", "CURSOR_ACCESS_TOKEN"),
    ("http1", "CURSOR_ACCESS_TOKEN"),
    ("h2", "CURSOR_API_KEY"),
]


@pytest.mark.parametrize(
    ("value", "answer", "cause"),
    [
        (SECRET_PROXY, ConnectionRefusedError(111, "no"), "proxy.test:3128 (HTTPS_PROXY) failed"),
        (SECRET_PROXY, b"HTTP/1.1 407 hunter2\r\n\r\n", "refused the user and password"),
        (SECRET_PROXY, b"HTTP/1.0 401 No\r\n\r\n", "refused the user and password"),
        (PROXY, b"HTTP/1.0 407 Who\n\n", "wants a password"),
        (SECRET_PROXY, b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 502 No\r\n\r\n", "tunnel (HTTP 502)"),
        (SECRET_PROXY, b"SSH-2.0-hunter2\r\n", "did not answer as an HTTP proxy"),
        (PROXY, b"HTTP/1.1 200 OK\r\n" + b"x" * 33_000, "did not answer as an HTTP proxy"),
        (SECRET_PROXY, b"HTTP/1.1 2", "closed the connection"),
        (SECRET_PROXY, None, "no answer within 0.1 s through the proxy"),
        ("socks5h://someone:hunter2@proxy.test", None, "HTTPS_PROXY names a SOCKS proxy"),
        ("http://someone:hunter2/x@proxy.test", None, "HTTPS_PROXY is not a proxy's URL"),
        ("http://hunter2:12#3@proxy.test", None, "HTTPS_PROXY is not a proxy's URL"),
        ("ftp://someone:hunter2@proxy.test", None, "HTTPS_PROXY is not a proxy's URL"),
        ("http://someone:hunter2@[::1", None, "HTTPS_PROXY is not a proxy's URL"),
        ("http://proxy.test:99999", None, "HTTPS_PROXY is not a proxy's URL"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_failing_proxy_is_named_and_never_bypassed(tmp_path, value, answer, cause):
    dialled, closed, timeout = [], [], 0.1 if "within" in cause else 60

    async def connect(host, port):
        dialled.append(host)
        if isinstance(answer, OSError):
            raise answer
        incoming = trio.testing.MemoryReceiveStream(close_hook=lambda: closed.append(host))
        if answer:
            incoming.put_data(answer)
            incoming.put_eof()
        return trio.StapledStream(trio.testing.MemorySendStream(), incoming)

    for transport, variable in CALLS:
        settings = settings_for(SERVICE, tmp_path, transport=transport, connect_timeout=timeout)
        environ = {"HTTPS_PROXY": value, variable: "a-credential"}
        async with open_bridge(settings, environ, connect=connect) as runtime:
            _, end = await finish(start_run(runtime))
        assert end.error.code == "connect_failed"
        assert cause in end.error.message
        assert "hunter2" not in end.error.message
        assert "someone" not in end.error.message
    assert set(dialled) == (set() if "HTTPS_PROXY " in cause else {"proxy.test"})
    assert isinstance(answer, OSError) or closed == dialled


async def test_the_web_client_lets_its_caller_vet_direct_connections_only(backend, tmp_path):
    fake, vetted = backend(tls=True, names=(NAME,)), []

    async def direct(host, port):
        vetted.append(host)
        raise PermissionError(13, "not allowed")

    with connect_proxy(fake) as proxy:
        environ = {"HTTPS_PROXY": proxy.address, "NO_PROXY": "other.test"}
        dialler = Dialler(
            settings_for(SERVICE, tmp_path, ca_file=tmp_path / fake.ca_file),
            environ,
            trio.open_tcp_stream,
        )
        async with dialler.web_client(direct=direct) as web:
            assert (await web.get(f"{SERVICE}/fake/report")).json()["total"]["sockets"] == 1
            with pytest.raises(httpx2.ConnectError, match=r"other\.test: permission denied"):
                await web.get("https://other.test/")
    assert vetted == ["other.test"]
