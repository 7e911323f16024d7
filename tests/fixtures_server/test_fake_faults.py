"""Each fault appears on the wire as the manual says."""

import base64
import socket
import zlib

import h2.events
import pytest
import trio
import trio.testing

from bridge.pb.errors_pb2 import ErrorDetails
from bridge.pb.run_pb2 import AgentClientMessage
from bridge.testing import chaos, report
from bridge.testing.backend import FakeBackend
from bridge.testing.scenario import parse_scenario
from tests.fixtures_server import client
from tests.fixtures_server.client import Http2Turn, run_request, tool

HELLO = {"do": "text", "text": "Hello"}


@pytest.mark.parametrize(
    ("step", "over"),
    [
        ("close", "end"),
        ("reset", "reset"),
        ("drop", "eof"),
        ({"do": "drop", "reset": True}, "tcp reset"),
        ({"do": "goaway", "code": "INTERNAL_ERROR"}, "eof"),
    ],
)
@pytest.mark.parametrize("tls", [False, True])
def test_a_cut_comes_after_the_text_and_with_no_end_stream(backend, step, over, tls):
    heard = {"do": "expect", "path": "heartbeats", "at_least": 1, "within": 60}
    turn = Http2Turn(backend([HELLO, heard, step], tls=tls))
    turn.send(run_request=run_request())
    turn.next()
    turn.send(client_heartbeat={})
    turn.play()
    assert (turn.text, turn.end) == ("Hello", None)
    # OpenSSL may report a TCP reset as the end of the stream.
    assert turn.over == over or (tls and (over, turn.over) == ("tcp reset", "eof"))


def test_a_reset_carries_its_code(backend):
    turn = Http2Turn(backend("reset-calm")).play(run_request())
    assert turn.seen(h2.events.StreamReset)[0].error_code == 11


def test_the_stream_goes_on_after_a_graceful_goaway(backend):
    turn = Http2Turn(backend("graceful-goaway")).play(run_request())
    (goaway,) = turn.seen(h2.events.ConnectionTerminated)
    assert (goaway.error_code, goaway.last_stream_id) == (0, 1)
    assert (turn.text, turn.end) == ("The answer starts and ends.", {})


def test_an_error_has_both_forms_of_its_details(backend):
    error = Http2Turn(backend("model-blocked")).play(run_request()).error
    (details,) = error["details"]
    decoded = ErrorDetails.FromString(base64.b64decode(details["value"] + "=="))
    assert (decoded.error, decoded.details.title) == (58, "Model blocked")
    assert details["debug"]["details"]["title"] == "Model blocked"


def test_trailers_and_statuses_are_sent(backend):
    turn = Http2Turn(backend("grpc-trailer")).play(run_request())
    assert ("grpc-status", "13") in turn.seen(h2.events.TrailersReceived)[0].headers
    turn = Http2Turn(backend("http-429")).play(run_request())
    assert (turn.response[":status"], turn.response["retry-after"]) == ("429", "7")
    assert turn.drain() == b"Too many requests"


def test_splitting_and_gzip_change_the_frames_but_not_the_text(backend):
    turn = Http2Turn(backend(["gzip", {"do": "split", "size": 3}, HELLO])).play(run_request())
    assert max(len(event.data) for event in turn.seen(h2.events.DataReceived)) == 3
    assert turn.response["connect-content-encoding"] == "gzip"
    assert (set(turn.flags), turn.text) == ({1, 3}, "Hello")


@pytest.mark.parametrize(("packed", "frames"), [(False, 50), (True, 1)])
def test_deltas_go_one_a_frame_unless_packed(backend, packed, frames):
    steps = [HELLO | {"repeat": 50, "packed": packed}, "close"]
    turn = Http2Turn(backend(steps)).play(run_request())
    assert sum(bool(event.data) for event in turn.seen(h2.events.DataReceived)) == frames


def test_the_bomb_is_valid_gzip_of_a_valid_message(backend):
    turn = Http2Turn(backend([{"do": "gzip_bomb", "mebibytes": 5}, "close"]))
    turn.send(run_request=run_request())
    sent = turn.drain()
    assert len(sent) < 20_000 < len(zlib.decompress(sent[5:], 31))
    assert turn.play().text == "a" * (5 << 20)


@pytest.mark.parametrize(("steps", "answers"), [([], 1), (["ignore_pings"], 0)])
def test_pings_can_be_ignored(backend, steps, answers):
    heard = {"do": "expect", "path": "heartbeats", "at_least": 1, "within": 60}
    fake = backend([*steps, HELLO, heard])
    turn = Http2Turn(fake)
    turn.send(run_request=run_request())
    turn.next()
    turn.state.ping(b"12345678")
    turn.send(client_heartbeat={})
    assert len(turn.play().seen(h2.events.PingAckReceived)) == answers
    assert fake.report()["total"]["pings"] == 1


@pytest.mark.parametrize(
    ("fault", "start"), [("close", b""), ("garbage", b"\xff"), ("goaway", b"\0")]
)
def test_the_first_connections_can_fail_before_settings(backend, fault, start):
    fake = backend({"connections": {"fault": fault, "times": 1}})
    with Http2Turn(fake).socket as first:
        assert first.recv(1) == start
    assert Http2Turn(fake).play(run_request()).end == {}


async def test_withheld_credit_follows_a_virtual_clock_over_memory_streams(autojump_clock):
    fake = FakeBackend(parse_scenario({"connections": {"withhold_credit": 500}}))
    ours, theirs = trio.testing.memory_stream_pair()
    state = client.opened_stream()
    request = AgentClientMessage(run_request=run_request("x" * 100_000)).SerializeToString()
    for start in range(0, 60_000, 10_000):
        state.send_data(1, client.enveloped(request)[start : start + 10_000])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fake.serve_connection, theirs)
        await ours.send_all(state.data_to_send())
        while state.local_flow_control_window(1) < 10_000:
            state.receive_data(await ours.receive_some())
        assert trio.current_time() == 500
        await ours.aclose()
    assert fake.report()["open"] == {"sockets": 0, "streams": 0, "runs": 0}


async def test_leaving_listen_frees_the_port_and_keeps_the_callers_error():
    fake = FakeBackend(parse_scenario([]))
    urls = []

    async def fail_while_listening():
        async with fake.listen() as url:
            urls.append(url)
            raise KeyError("mine")

    with pytest.raises(KeyError):
        await fail_while_listening()
    with socket.socket() as successor:
        successor.bind(("127.0.0.1", int(urls[0].rpartition(":")[2])))


def test_chaos_tells_the_truth_about_each_seed_and_the_report_stays_bounded(backend, monkeypatch):
    monkeypatch.setattr(report, "KEPT_RUNS", 10)
    fake = backend()
    statuses = set()
    for seed in range(80):
        plan = chaos.plan(seed)
        assert plan == chaos.plan(seed)
        if "hang" in plan["steps"] or {"do": "drop", "reset": True} in plan["steps"]:
            continue
        turn = Http2Turn(fake)
        turn.send(run_request=run_request(f"[[scenario:chaos:{seed}]]", [tool("a")]))
        try:
            turn.play()
        except ValueError:
            turn.end = {"error": "not JSON"}
        turn.close()
        ended = any(m.interaction_update.HasField("turn_ended") for m in turn.messages)
        whole = turn.end == {} or (ended and turn.end is None and not turn.buffer)
        assert ("completed" if whole else "failed") == plan["outcome"]["status"], seed
        assert turn.text == plan["outcome"]["text"], seed
        statuses.add(plan["outcome"]["status"])
    assert statuses == {"completed", "failed"}
    assert len(fake.wait_idle()["runs"]) == 10


def test_each_run_of_chaos_names_its_seed(backend):
    fake = backend("chaos", seed=41)
    for _ in range(2):
        Http2Turn(fake).send(run_request=run_request())
    found = fake.wait_for(lambda r: all(r["runs"][n]["scenario"] for n in (0, 1)))
    assert {run["scenario"] for run in found["runs"]} == {"chaos:41", "chaos:42"}
