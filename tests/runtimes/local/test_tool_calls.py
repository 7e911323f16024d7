"""The service's calls into the client: each is answered once, and closed once."""

import json

from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery

TOOLS = [{"name": "weather"}, {"name": "time"}]
ECHO = {"do": "text", "text": "{{results}}"}


def last_run(fake):
    return fake.wait_idle()["runs"][-1]


def test_parallel_calls_go_out_at_once_and_come_back_in_any_order(backend, reuse):
    arguments = [{"n": 3, "id": "007", "x": [1.5, None, {"deep": True}]}, {}, {"city": "Oslo"}]
    calls = [{"name": "weather", "arguments": each, "call_id": "a\nb"} for each in arguments]
    fake = backend([{"do": "tools", "calls": calls}], allow_warnings=False)
    host = reuse(fake)
    run = host.start(prompt="hi", tools=TOOLS)
    first, second, third = (host.expect("tool_call", run) for _ in calls)
    seen = [call["arguments"] for call in (first, second, third)]
    assert json.dumps(seen, sort_keys=True) == json.dumps(arguments, sort_keys=True)
    host.send("tool_result", run, call=third["call"], content="sunny")
    host.send("tool_result", run, call=first["call"], content="broken", is_error=True)
    host.send("tool_result", run, call=first["call"], content="twice")
    host.send("tool_result", run, call=second["call"], content=[])
    assert host.finish(run).outcome == "completed"
    assert host.expect("refused")["error"]["code"] == "not_found"
    seen = last_run(fake)
    results = [(each["id"], each["kind"], each["text"]) for each in seen["tool_results"]]
    assert results == [(2, "success", "sunny"), (0, "error", "broken"), (1, "success", "")]
    assert [each["closes"] for each in seen["execs"]] == [1, 1, 1]


def test_a_probe_and_repeats_run_the_tool_once(backend, reuse):
    fake = backend([{"do": "tools", "probe": True, "repeat": 3}, "resend", ECHO])
    run = reuse(fake).run(tools=TOOLS, on_call=lambda _: "once")
    assert (len(run.of_type("tool_call")), run.outcome) == (1, "completed")
    assert [each["kind"] for each in last_run(fake)["tool_results"]] == ["approved", "success"]


def test_a_display_name_is_understood_and_an_unknown_tool_is_not_called(backend, reuse):
    calls = [{"name": "mcp_caret-bridge_time"}, {"name": "launch"}]
    fake = backend([{"do": "tools", "calls": calls}])
    run = reuse(fake).run(tools=TOOLS, on_call=lambda _: "noon")
    assert [call["name"] for call in run.of_type("tool_call")] == ["time"]
    assert {each["kind"] for each in last_run(fake)["tool_results"]} == {
        "tool_not_found",
        "success",
    }


def test_a_withdrawn_call_is_announced_and_its_late_result_refused(backend, reuse):
    fake = backend([{"do": "tools", "wait": False}, "abort", "tools"])
    host = reuse(fake)
    run = host.start(prompt="hi", tools=TOOLS)
    call = host.expect("tool_call", run)["call"]
    assert host.expect("call_cancelled", run)["call"] == call
    host.send("tool_result", run, call=call, content="late")
    assert host.expect("refused")["error"]["code"] == "not_found"
    assert host.finish(run, on_call=lambda _: "in time").outcome == "completed"
    assert [each["text"] for each in last_run(fake)["tool_results"]] == ["in time"]


def test_an_unreadable_image_in_a_result_costs_a_tool_error(backend, reuse, tmp_path):
    fake = backend(["tools"])
    missing = [{"type": "image", "path": str(tmp_path / "missing.png")}]
    run = reuse(fake).run(tools=TOOLS, on_call=lambda _: missing)
    assert (run.outcome, run.notices) == ("completed", ["unreadable_image"])
    assert last_run(fake)["tool_results"][0]["kind"] == "error"


def kinds(message, oneof):
    return [field.name for field in message.DESCRIPTOR.oneofs_by_name[oneof].fields]


def test_every_built_in_kind_gets_a_typed_answer_and_one_close(backend, reuse):
    known = [kind for kind in kinds(ExecServerMessage, "message") if kind != "mcp_args"]
    hook = {"args": {"request": {"stop": {}}}}
    steps = [{"do": "exec", "kind": k, **(hook if "hook" in k else {})} for k in known]
    fake = backend([*steps, {"do": "exec", "kind": 99}, {"do": "wait", "closes": True}])
    run = reuse(fake).run(tools=TOOLS)
    assert (run.outcome, run.of_type("tool_call")) == ("completed", [])
    execs = {each["kind"]: each for each in last_run(fake)["execs"]}
    assert {each["closes"] for each in execs.values()} == {1}
    assert {kind for kind, each in execs.items() if not each["results"]} == {"git_diff_request", 99}
    assert {kind for kind, each in execs.items() if each["throw"]} == {"git_diff_request", 99}
    assert len(execs["shell_stream_args"]["results"]) == 4
    assert "weather, time" in execs["read_args"]["results"][0]["read_result"]["rejected"]["reason"]
    (server,) = execs["mcp_state_exec_args"]["results"][0]["mcp_state_exec_result"]["success"][
        "servers"
    ]
    assert [tool["name"] for tool in server["tools"]] == ["weather", "time"]


def test_every_query_is_answered_and_none_approved(backend, reuse):
    fake = backend([{"do": "query", "kind": k} for k in [*kinds(InteractionQuery, "query"), 42]])
    assert reuse(fake).run().outcome == "completed"
    answers = {each["kind"]: json.dumps(each["answer"]) for each in last_run(fake)["queries"]}
    assert {kind for kind in answers if "reason" not in answers[kind]} == {
        "setup_vm_environment",
        42,
    }
    assert not [answer for answer in answers.values() if "approved" in answer]


def test_a_steer_in_a_tool_pause_is_delivered_once(backend, reuse):
    host = reuse(backend(["tools", {"do": "text", "text": "{{steers}}"}]))
    run = host.start(prompt="hi", tools=TOOLS)
    call = host.expect("tool_call", run)["call"]
    host.send("steer", run, text="in French")
    host.send("tool_result", run, call=call, content="ok")
    events = host.finish(run)
    assert events.text == "in French"
    assert events.of_type("steered") == [
        {"type": "steered", "id": run, "text": "in French", "outcome": "delivered"}
    ]


def test_a_steer_that_the_service_never_confirms_is_handed_back(backend, reuse):
    waits = {"do": "expect", "path": "steers", "at_least": 1, "within": 60}
    host = reuse(
        backend(
            {
                "steps": [waits, {"do": "text", "text": "Yes."}],
                "service": {"acknowledge_steers": False},
            }
        )
    )
    run = host.start(prompt="hi")
    host.send("steer", run, text="sent before the stream was open")
    events = host.finish(run)
    assert events.outcome == "completed"
    assert [event["outcome"] for event in events.of_type("steered")] == ["undelivered"]


def test_too_many_tools_and_a_refused_schema_are_named_as_the_cause(backend, reuse):
    fake = backend(
        {"service": {"refuse_combinators": True}, "steps": [{"do": "text", "text": "Yes."}]},
        allow_violations=True,
    )
    host = reuse(fake)
    many = host.run(tools=[{"name": f"t{number}"} for number in range(400)])
    assert (many.outcome, many.notices) == ("resource_exhausted", ["too_many_tools"])
    assert "too many tools: 400" in many.end["error"]["message"]

    innocent = {"name": "innocent", "input_schema": {"properties": {"oneOf": {"type": "string"}}}}
    guilty = {"name": "guilty", "input_schema": {"properties": {"a": {"anyOf": [{}]}}}}
    message = host.run(tools=[innocent, guilty]).end["error"]["message"]
    assert "guilty" in message
    assert "innocent" not in message
    assert host.run(tools=[innocent]).outcome == "completed"
