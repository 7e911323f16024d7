"""The host's, built-in and MCP tools, as custom tools of the child."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from bridge.runtimes.sdk.callbacks import Callback, Callbacks
from bridge.runtimes.sdk.calls import _prepared
from tests.support.calls import lay_out, until
from tests.support.mcp_server import PROGRAM
from tests.support.sdk_runs import (  # noqa: F401
    IMAGE,
    PNG,
    RESULTS,
    builtin,
    calls,
    last_run,
    module_rig_fixture,
    rig_fixture,
    update,
)
from tests.support.steps import SAID, TEXT, TOOLS, do


def options(rig):
    return rig.fake.requests("CreateAgent")[-1]["options"]


def results(rig):
    return [(each["text"], each["is_error"]) for each in last_run(rig)["tool_results"]]


def test_custom_tools_come_with_mcp_alone_and_the_callback_is_set_once(rig):
    for _ in range(2):
        assert rig.play([calls("lookup"), RESULTS], lambda _: "found", tools=TOOLS).text == "found"
    assert options(rig)["tools"] == {"names": ["mcp"]}
    assert len(rig.fake.requests("SetToolCallback")) == 1


def test_an_error_goes_back_flagged_and_an_image_as_one(rig):
    run = rig.start([calls("lookup"), RESULTS], tools=TOOLS)
    call, content = (
        rig.host.expect("tool_call", run)["call"],
        [{"type": "text", "text": "No"}, IMAGE],
    )
    rig.host.send("tool_result", run, call=call, content=content, is_error=True)
    assert rig.host.finish(run).outcome == "completed"
    (result,) = last_run(rig)["tool_results"]
    assert (result["text"], result["is_error"], result["images"]) == ("No", True, 1)


def test_unsafe_and_clashing_names_are_mapped_back(rig, tmp_path):
    (tmp_path / "a").write_text("ours")
    tools = [{"name": name} for name in ("my tool/1", "my_tool_1", "read")]
    steps = [calls("my_tool_1_2"), calls("my_tool_1"), calls("read")]
    steps += [builtin("builtin_read", path="a"), RESULTS]
    fields = {"tools": tools, "workspace": str(tmp_path), "builtin_tools": {"read": "allow"}}
    events = rig.play(steps, lambda call: call["name"], **fields)
    assert events.text.split("\n") == ["my tool/1", "my_tool_1", "read", "ours"]


def test_text_comes_before_a_callback_that_overtakes_the_stream(rig):
    steps = [
        calls("lookup", announce=False, wait=False),
        do("delay", seconds=0.05),
        TEXT,
        do("wait"),
    ]
    events = rig.play(steps, lambda _: "found", tools=TOOLS)
    assert [event["type"] for event in events] == ["started", "text", "tool_call", "end"]


def test_a_repeated_callback_is_carried_out_once_and_a_reused_id_is_a_new_call(rig):
    same = [{"name": "lookup", "arguments": {}, "call_id": "a\nb"}]
    steps = [do("tools", calls=same, repeat=2), do("resend"), do("wait"), do("tools", calls=same)]
    answers = iter(["first", "second"])
    events = rig.play(steps, lambda _: next(answers), tools=TOOLS)
    assert events.outcome == "completed"
    assert len({call["call"] for call in events.of_type("tool_call")}) == 2
    assert results(rig) == [("first", False), ("second", False)]


def test_a_late_callback_gets_an_error_and_reaches_no_host(rig):
    events = rig.play({"sdk": {"late_callback": True}, "steps": [TEXT]}, tools=TOOLS)
    assert (events.outcome, events.of_type("tool_call")) == ("completed", [])
    until(lambda: rig.fake.report()["late_callbacks"])
    assert json.loads(rig.fake.report()["late_callbacks"][0]["body"])["result"]["isError"]


def test_a_closed_callback_withdraws_its_call(rig):
    steps = [calls("lookup", wait=False), do("delay", seconds=1), do("abort"), do("hang")]
    run = rig.start(steps, tools=TOOLS)
    assert (
        rig.host.expect("tool_call", run)["call"] == rig.host.expect("call_cancelled", run)["call"]
    )
    rig.host.send("cancel", run)
    assert rig.host.finish(run).outcome == "cancelled"


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_a_callback_without_the_token_is_refused(rig, headers):
    rig.play([TEXT], tools=TOOLS)
    url = urlsplit(rig.fake.requests("SetToolCallback")[0]["url"])
    assert url.hostname == "127.0.0.1"
    with closing(http.client.HTTPConnection(url.netloc, timeout=60)) as connection:
        connection.request(
            "POST", "/sdk.v1.SdkCustomToolCallbackService/CallCustomTool", "{}", headers
        )
        assert connection.getresponse().status == 401


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ({b"content-type": b"application/proto"}, 415),
        ({b"content-encoding": b"gzip"}, 501),
        ({b"content-type": b"Application/JSON; charset=utf-8"}, 200),
    ],
)
async def test_a_callback_in_another_form_is_refused_as_connect_asks(more, status):
    async def receive():
        return {"type": "http.request", "body": b"{}"}

    callbacks = Callbacks(None, None)
    token = f"Bearer {callbacks._token}".encode()
    headers = {b"authorization": token, b"content-type": b"application/json"} | more
    path = "/sdk.v1.SdkCustomToolCallbackService/CallCustomTool"
    scope = {"method": "POST", "path": path, "headers": headers.items()}
    assert (await callbacks._answer(scope, receive))[0] == status


def test_arguments_get_their_order_and_integers_back_and_lost_digits_are_refused(rig):
    schema = {"type": "object", "properties": {"z": {"type": "integer"}, "a": {"type": "object"}}}
    given = [{"a": '{"b":1}', "z": 3}, {"z": 2**60 + 1}]
    steps = [do("tools", calls=[{"name": "t", "arguments": each}]) for each in given]
    events = rig.play(steps, lambda _: "ok", tools=[{"name": "t", "input_schema": schema}])
    (call,) = events.of_type("tool_call")
    assert json.dumps(call["arguments"]) == '{"z": 3, "a": {"b": 1}}'
    assert "loses digits" in results(rig)[1][0]


@pytest.mark.parametrize(("allow", "text"), [(True, "new"), (False, "old")])
def test_a_write_under_ask_waits_for_the_hosts_word(rig, tmp_path, allow, text):
    (tmp_path / "a").write_text("old")
    fields = {"workspace": str(tmp_path), "builtin_tools": {"write": "ask"}}
    run = rig.start([builtin("write", path="a", content="new")], **fields)
    rig.host.send("answer", run, call=rig.host.expect("permission", run)["call"], allow=allow)
    assert rig.host.finish(run).outcome == "completed"
    assert ((tmp_path / "a").read_text(), results(rig)[0][1]) == (text, not allow)


def test_a_built_in_set_to_host_goes_to_the_host_behind_the_gate(rig, tmp_path):
    lay_out(tmp_path, {".cursorignore": "secret\n", "secret": "x", "a": "y"})
    steps = [builtin("read", path="a"), builtin("read", path="secret")]
    events = rig.play(
        steps, lambda _: "its", workspace=str(tmp_path), builtin_tools={"read": "host"}
    )
    (call,) = events.of_type("tool_call")
    assert (call["name"], call["arguments"], call["builtin"]) == ("read", {"path": "a"}, True)
    assert [is_error for _, is_error in results(rig)] == [False, True]


def test_a_read_image_reaches_the_model_and_bad_arguments_do_not_end_the_run(rig, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG + b"\0")
    steps = [
        builtin("read", pth="a"),
        builtin("shell", command="true"),
        builtin("read", path="a.png"),
    ]
    events = rig.play(steps, workspace=str(tmp_path), builtin_tools={"read": "allow"})
    assert events.outcome == "completed"
    got = [(each["is_error"], each["images"]) for each in last_run(rig)["tool_results"]]
    assert got == [(True, 0), (True, 0), (False, 1)]


def test_plan_mode_refuses_a_write_until_the_host_allows_a_switch(rig, tmp_path):
    steps = [builtin("write", path="a", content=""), builtin("switch_mode", mode="agent")]
    fields = {"mode": "plan", "builtin_tools": {"write": "allow", "plan": "ask"}}
    run = rig.start(
        [*steps, builtin("write", path="b", content="")], workspace=str(tmp_path), **fields
    )
    rig.host.send("answer", run, call=rig.host.expect("permission", run)["call"], allow=True)
    assert rig.host.finish(run).outcome == "completed"
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_a_model_that_keeps_making_a_refused_call_is_stopped(rig):
    events = rig.play([builtin("shell", command="ls")] * 14, tools=TOOLS)
    assert events.outcome == "limit_exceeded"


def test_an_mcp_server_is_called_by_our_client_and_not_passed_on(rig):
    events = rig.play([calls("box_who")], mcp_servers={"box": PROGRAM})
    assert [(each["name"], each["status"]) for each in events.of_type("activity")] == [
        ("box/who", "started"),
        ("box/who", "completed"),
    ]
    assert "mcpServers" not in options(rig)


def test_a_subagent_is_a_run_of_ours_and_cursors_task_tool_stays_off(rig):
    task = builtin("subagent", subagent="helper", prompt=rig.fake.marker([TEXT]))
    agents = [{"name": "helper", "description": "Helps", "prompt": "Help."}]
    assert rig.play([task, RESULTS], subagents=agents).text == SAID
    for request in rig.fake.requests("CreateAgent")[-2:]:
        assert "agents" not in request["options"]
        assert "task" in request["options"]["disallowedTools"]


def test_cursors_web_tools_are_on_only_under_allow_and_are_shown(rig):
    search = {"callId": "1", "toolCall": {"type": "webSearch", "args": {"searchTerm": "cats"}}}
    steps = [update("tool-call-started", **search), update("tool-call-completed", **search), TEXT]
    events = rig.play(steps, builtin_tools={"web": "allow"}, disallowed_tools=["web_fetch"])
    assert options(rig)["tools"] == {"names": ["webSearch"]}
    started, ended = events.of_type("activity")
    assert (started["arguments"], ended["status"]) == ({"query": "cats"}, "completed")
    assert rig.play(steps, builtin_tools={"web": "host"}).outcome == "protocol_error"


def test_web_fetches_that_a_denial_could_not_stop_are_refused(rig, tmp_path):
    lay_out(tmp_path, {".cursor/cli.json": '{"permissions":{"deny":["WebFetch(example.test)"]}}'})
    fields = {"workspace": str(tmp_path), "builtin_tools": {"web": "allow"}}
    assert "cli.json" in rig.play([TEXT], **fields).end["error"]["message"]
    assert rig.play([TEXT], disallowed_tools=["web_fetch"], **fields).outcome == "completed"


def test_a_large_integer_that_looks_round_is_refused_and_comes_whole_as_a_string(rig):
    exact = 1234567890123450001
    # As JavaScript writes the nearest double.
    callback = Callback("", "", "t", {"id": 1234567890123450000}, 0)
    schema = {"type": "object", "properties": {"id": {"type": "integer"}, "s": {"type": "string"}}}
    assert "loses digits" in _prepared(callback, schema)[1]
    steps = [builtin("t", id=str(exact), s=str(exact))]
    events = rig.play(steps, lambda _: "ok", tools=[{"name": "t", "input_schema": schema}])
    assert events.of_type("tool_call")[0]["arguments"] == {"id": exact, "s": str(exact)}
