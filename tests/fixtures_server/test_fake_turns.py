"""The fake plays healthy turns, and reports what the client sent."""

import hashlib

import pytest

from bridge.pb.run_pb2 import AgentServerMessage
from bridge.testing import wire
from tests.fixtures_server.client import Http2Turn, run_request, tool

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 3},
        "unit": {"$ref": "#/$defs/unit"},
        "note": {"type": "string"},
    },
    "required": ["city", "days", "unit"],
    "$defs": {"unit": {"enum": ["C", "F"]}},
}
STEER = {"user_message_action": {"user_message": {"text": "go left", "message_id": "s"}}}


def kinds(turn):
    return [
        m.interaction_update.WhichOneof("message") or m.WhichOneof("message") for m in turn.messages
    ]


@pytest.mark.parametrize("tls", [False, True])
def test_the_default_scenario_calls_a_tool_and_ends_as_the_service_does(backend, tls):
    fake = backend(tls=tls, allow_warnings=False)
    turn = Http2Turn(fake).play(run_request("Oslo?", [tool("weather", WEATHER)]))

    assert all(words in turn.text for words in ("fake", "Oslo?", "ran weather"))
    call = turn.messages[kinds(turn).index("tool_call_started") + 1].exec_server_message.mcp_args
    arguments = {key: wire.decode_value(value) for key, value in call.args.items()}
    assert arguments == {"city": "example", "days": 3, "unit": "C"}
    assert kinds(turn)[-5:-3] == ["kv_server_message", "turn_ended"]
    assert kinds(turn)[-3:] == ["conversation_checkpoint_update"] * 3
    assert turn.end == {}


def test_the_report_shows_the_request_without_its_credential(backend):
    fake = backend()
    image = {"uuid": "u", "mime_type": "image/png", "data": bytes(range(256)) * 4096}
    request = run_request("x" * 5000, [tool("weather", WEATHER)], model="m")
    message = request["action"]["user_message_action"]["user_message"]
    message["selected_context"] = {"selected_images": [image]}
    Http2Turn(fake).play(request).reset()

    report = fake.wait_idle()
    (run,) = report["runs"]
    assert "secret-token" not in str(report)
    assert run["prompt"]["sha256"] == hashlib.sha256(b"x" * 5000).hexdigest()
    assert run["images"][0]["sha256"] == hashlib.sha256(image["data"]).hexdigest()
    assert run["tools"][0]["input_schema"] == WEATHER
    assert (run["model"], run["rules"]) == ("m", ["Be brief."])
    assert (run["ended"], run["closed"], run["reset_code"]) == ("end", "reset", 8)


def test_a_stream_and_a_socket_count_as_open_until_the_client_lets_go(backend):
    fake = backend()
    turn = Http2Turn(fake).play(run_request())
    assert fake.report()["open"] == {"sockets": 1, "streams": 1, "runs": 1}
    turn.half_close()
    assert fake.wait_idle()["open"]["sockets"] == 1
    turn.close()
    fake.wait_for(lambda report: report["open"]["sockets"] == 0)


def test_a_cancel_just_before_a_reset_is_recorded(backend):
    fake = backend(["heartbeats"])
    turn = Http2Turn(fake)
    turn.send(run_request=run_request())
    turn.next()
    turn.send(client_heartbeat={})
    turn.send(conversation_action={"cancel_action": {}})
    turn.reset()
    (run,) = fake.wait_idle()["runs"]
    assert (run["ended"], run["cancel_actions"], run["heartbeats"]) == ("cancelled", 1, 1)


def test_generated_text_is_what_the_manual_says(backend):
    size = 300_000
    fake = backend([{"do": "text", "text": "{{n}} ", "repeat": 12, "size": size}])
    turn = Http2Turn(fake).play(run_request())
    assert turn.text == "".join((f"{n} " * size)[:size] for n in range(12))


def test_output_waits_for_a_client_that_does_not_read(backend):
    fake = backend([{"do": "text", "text": "x", "size": 1 << 20, "repeat": 200}])
    turn = Http2Turn(fake)
    turn.send(run_request=run_request())
    turn.send(client_heartbeat={})
    fake.wait_for(lambda r: r["runs"][0]["heartbeats"] and r["runs"][0]["sent_bytes"])
    turn.reset()
    assert fake.wait_idle()["runs"][0]["sent_bytes"] < 2 << 20


def test_parallel_calls_may_be_answered_in_any_order_with_a_steer_between(backend):
    calls = [{"name": name} for name in "abc"]
    steps = [{"do": "tools", "calls": calls}, {"do": "text", "text": "{{results}}/{{steers}}"}]
    fake = backend(steps)
    turn = Http2Turn(fake)
    turn.send(run_request=run_request())
    asked = [turn.until("exec_server_message") for _ in calls]
    turn.send(conversation_action=STEER)
    for each in reversed(asked):
        turn.answer_exec(each)

    assert turn.play().text == "ran a\nran b\nran c/go left"
    assert "user_message_appended" in kinds(turn)
    assert [result["name"] for result in fake.report()["runs"][0]["tool_results"]] == list("cba")


def test_a_steer_can_be_left_unacknowledged(backend):
    fake = backend("steer-ignored")
    turn = Http2Turn(fake)
    turn.send(run_request=run_request(tools=[tool("a")]))
    turn.send(conversation_action=STEER)
    assert "user_message_appended" not in kinds(turn.play())
    assert fake.report()["runs"][0]["steers"][0]["acknowledged"] is False


def test_a_probe_comes_before_its_call_and_a_withdrawn_call_is_not_awaited(backend):
    fake = backend([{"do": "tools", "probe": True, "wait": False}, "abort", "wait"])
    turn = Http2Turn(fake)
    turn.send(run_request=run_request(tools=[tool("a")]))
    probe = turn.until("exec_server_message")
    turn.answer_exec(probe)
    call = turn.until("exec_server_message")
    assert probe.mcp_args.smart_mode_approval_only
    assert not call.mcp_args.smart_mode_approval_only
    assert turn.until("exec_server_control_message").abort.id == call.id
    assert turn.play().end == {}


def test_execs_and_queries_of_any_kind_are_sent_and_their_answers_kept(backend):
    extra = wire.field(500, b"more")
    fake = backend(
        [
            {"do": "exec", "kind": "read", "args": {"path": "a"}, "raw": wire.to_base64(extra)},
            {"do": "exec", "kind": 900},
            {"do": "query", "kind": "web_search"},
            {"do": "query", "kind": 901},
        ]
    )
    read = Http2Turn(fake).play(run_request()).messages[0].exec_server_message.read_args
    assert (read.path, wire.unknown_fields(read)) == ("a", {500: b"more"})
    (run,) = fake.report()["runs"]
    assert [(e["kind"], e["throw"]) for e in run["execs"]] == [("read_args", "no"), (900, "no")]
    assert [query["kind"] for query in run["queries"]] == ["web_search", 901]


def test_a_replayed_message_waits_for_its_answer(backend):
    recorded = AgentServerMessage(kv_server_message={"id": 7, "get_blob_args": {"blob_id": b"x"}})
    fake = backend(
        [
            {"do": "message", "base64": wire.to_base64(recorded.SerializeToString())},
            {"do": "expect", "path": "kv.0.id", "equals": 7, "within": 0},
            {"do": "kv_set", "data": "kept"},
            {"do": "kv_get", "data": "kept"},
        ]
    )
    assert Http2Turn(fake).play(run_request()).end == {}
    missed, _, found = fake.report()["runs"][0]["kv"][:3]
    assert (missed["found"], found["found"], found["size"]) == (False, True, 4)


@pytest.mark.parametrize("style", ["sha256", "opaque", "long"])
def test_the_model_knows_only_what_the_blobs_say(backend, style):
    steps = ["handshake", {"do": "text", "text": "{{recall}}"}]
    scenario = {"steps": steps, "service": {"blob_ids": style, "max_roots": 1}}
    first = Http2Turn(backend(scenario)).play(run_request("The harbour code is 4711."))
    question = run_request("What is the harbour code?", conversation_state=first.checkpoint)

    restarted = backend(scenario, allow_violations=True)
    assert Http2Turn(restarted, blobs=first.blobs).play(question).text.endswith("4711.")
    assert restarted.report()["runs"][0]["turns"] == ["The harbour code is 4711."]
    assert Http2Turn(restarted).play(run_request("Harbour code?")).text == "I was never told."
    lost = Http2Turn(restarted).play(question).error
    assert (lost["code"], lost["message"][:14]) == ("internal", "Blob not found")


def test_a_conversation_id_gets_stuck_and_a_new_one_works(backend):
    fake = backend("stuck-conversation")
    request = run_request()
    first = Http2Turn(fake).play(request)
    again = request | {"conversation_state": first.checkpoint}
    assert Http2Turn(fake, blobs=first.blobs).play(again).error["code"] == "resource_exhausted"
    renamed = run_request(conversation_state=first.checkpoint)
    assert Http2Turn(fake, blobs=first.blobs).play(renamed).end == {}


def test_attempts_start_again_once_a_turn_has_ended(backend):
    fake = backend("flaky")
    ends = [Http2Turn(fake).play(run_request()).end for _ in range(6)]
    assert [end == {} for end in ends] == [False, False, True] * 2


@pytest.mark.parametrize(
    ("scenario", "accepts_listed"), [("listed-ids-only", True), ("base-ids-only", False)]
)
def test_an_account_takes_one_form_of_a_model_id(backend, scenario, accepts_listed):
    fake = backend(scenario)
    chosen = {"model_id": "m", "parameters": [{"id": "effort", "value": "high"}]}
    listed = Http2Turn(fake).play(run_request(model="m-high"))
    base = Http2Turn(fake).play(run_request(model_details=None, requested_model=chosen))
    accepted, refused = (listed, base) if accepts_listed else (base, listed)
    assert (accepted.end, refused.error["code"]) == ({}, "not_found")


def test_a_model_refuses_combinators_but_not_a_property_of_that_name(backend):
    fake = backend("no-combinators")
    named = tool("a", {"properties": {"oneOf": {"type": "string"}}})
    used = tool("a", {"properties": {"x": {"oneOf": [{"type": "string"}]}}})
    assert Http2Turn(fake).play(run_request(tools=[named])).end == {}
    assert Http2Turn(fake).play(run_request(tools=[used])).error["code"] == "resource_exhausted"
