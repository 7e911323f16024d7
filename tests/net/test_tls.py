import pytest
import trio
import trio.testing

from bridge.cli.wiring import open_bridge
from bridge.net.dial import Dialler
from bridge.testing.tls import generated_context
from tests.support.network_rig import SERVICE, finish, settings_for, start_run

TOKEN = {"CURSOR_ACCESS_TOKEN": "a-token"}


async def failure(url, folder, environ):
    async with open_bridge(settings_for(url, folder), environ) as runtime:
        _, end = await finish(start_run(runtime))
    assert end.error.code == "connect_failed"
    return end.error.message


@pytest.mark.parametrize("credential", [TOKEN, {"CURSOR_API_KEY": "a-key"}])
async def test_an_unknown_authority_gets_no_request(backend, tmp_path, credential):
    fake = backend(tls=True)
    message = await failure(fake.url, tmp_path, credential)
    assert "certificate is not trusted" in message
    assert "--ca-file" in message
    assert fake.report()["requests"] == []


async def test_a_trusted_certificate_for_another_name_is_refused(backend, tmp_path):
    fake = backend(tls=True, names=("other.test",))
    message = await failure(fake.url, tmp_path, TOKEN | {"SSL_CERT_FILE": fake.ca_file})
    assert "mismatch" in message
    assert "--ca-file" not in message


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "no such file"), ("text", "no certificate in PEM"), (".", "not a file")],
)
async def test_a_bad_ssl_cert_file_is_named(backend, tmp_path, name, cause):
    (tmp_path / "text").write_text("not a certificate")
    environ = TOKEN | {"SSL_CERT_FILE": str(tmp_path / name)}
    message = await failure(backend(tls=True).url, tmp_path, environ)
    assert f"SSL_CERT_FILE names {tmp_path / name}" in message
    assert cause in message


def test_a_bad_ca_file_stops_the_start(command, tmp_path):
    (tmp_path / "ca.pem").write_bytes(b"")
    done = command(None, "--ca-file", tmp_path / "ca.pem")
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"--ca-file names" in done.stderr
    assert b"no certificate in PEM" in done.stderr


async def test_the_last_bytes_of_a_peer_outlive_a_failed_write(tmp_path):
    context = generated_context(tmp_path / "ca.pem", "none", ["service.test"])
    ours, theirs = trio.testing.memory_stream_pair()
    words, received = b"last words " * 10_000, b""

    async def connect(host, port):
        return ours

    async def serve():
        await trio.SSLStream(theirs, context, server_side=True).send_all(words)

    async def refuse():
        raise trio.BrokenResourceError

    settings = settings_for(SERVICE, tmp_path, ca_file=tmp_path / "ca.pem")
    async with trio.open_nursery() as tasks:
        tasks.start_soon(serve)
        wire, _ = await Dialler(settings, {}, connect).dial(settings.endpoint, ["h2"])
    ours.send_stream.send_all_hook = refuse
    await wire.send_all(b"too late")
    while len(received) < len(words):
        received += await wire.receive_some()
    assert received == words
    # The peer's side never closes here, so only the failed write can end this.
    with pytest.raises(trio.BrokenResourceError):
        await wire.receive_some()


@pytest.mark.parametrize("transport", ["h2", "http1"])
def test_an_answer_cut_off_during_our_upload_is_delivered(backend, spawn, transport):
    steps = [
        {"do": "kv_set", "id": "big", "size": 2 << 20},
        {"do": "kv_get", "id": "big", "wait": False},
        {"do": "text", "text": "{{n}} ", "repeat": 3000},
        "drop",
    ]
    fake = backend({"connections": {"window": 16 << 20}, "steps": steps}, tls=True)
    run = spawn(fake, "--transport", transport, "--heartbeat-interval", "0.002").run()
    assert run.outcome == "connection_lost"
    assert run.text == "".join(f"{n} " for n in range(3000))
