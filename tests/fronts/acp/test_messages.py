"""A malformed message gets its JSON-RPC error, and the agent goes on."""

import json
import random
from pathlib import Path

import pytest

from bridge.fronts.acp.params import CLOSED
from bridge.model.limits import MAX_LINE_BYTES
from tests.support.acp_client import text
from tests.support.calls import call

BAD_LINES = [
    (b"{nope", None, -32700),
    (b"\xff\xfe", None, -32700),
    (b'{"jsonrpc":"2.0","id":7,"method":"logout","params":NaN}', None, -32700),
    (b"[]", None, -32600),
    (b'[{"jsonrpc":"2.0","id":7,"method":"logout"}]', None, -32600),
    (b"42", None, -32600),
    (b"{}", None, -32600),
    (b'{"id":"a","method":"logout"}', "a", -32600),
    (b'{"jsonrpc":"1.0","id":"a","method":"logout"}', "a", -32600),
    (b'{"jsonrpc":"2.0","id":"a"}', "a", -32600),
    (b'{"jsonrpc":"2.0","id":"a","method":5}', "a", -32600),
    (b'{"jsonrpc":"2.0","id":[],"method":"logout"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":1.5,"method":"logout"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":7.0,"method":"_other"}', 7, -32601),
    (b'{"jsonrpc":"2.0","id":true,"method":"logout"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":"a","params":' + b"[" * 5000 + b"]" * 5000 + b"}", "a", -32600),
    (b'{"jsonrpc":"2.0","id":"a","method":"session/fork"}', "a", -32601),
    (b'{"jsonrpc":"2.0","id":null,"method":"_other"}', None, -32601),
    (b'{"jsonrpc":"2.0","id":"a","method":"session/new"}', "a", -32602),
    (b'{"jsonrpc":"2.0","id":"a","method":"initialize","params":[1]}', "a", -32602),
]


def test_a_bad_line_gets_its_error(client, session):
    for line, request_id, code in BAD_LINES:
        client.write(line + b"\n")
        answer = client.receive()
        assert (answer["id"], answer["error"]["code"]) == (request_id, code), line[:80]
    assert client.say(session, "hi").result == {"stopReason": "end_turn"}


def test_a_line_past_the_limit_is_refused_by_its_id(client):
    head = b'{"jsonrpc":"2.0","id":"big","method":"session/prompt","params":"'
    client.write(head + b"x" * MAX_LINE_BYTES + b'"}\n')
    assert "64 MiB" in client.finish("big").error["message"]
    assert client.offer()["protocolVersion"] == 1


def test_notifications_and_stray_responses_get_no_answer(client):
    client.send(method="session/cancel", params={"sessionId": "unknown"})
    client.send(method="session/cancel", params=5)
    client.send(method="$/cancel_request", params={"requestId": {}})
    client.send(method="_unknown")
    client.send(id=10**6, result={})
    client.send(id=[], error=3)
    assert len(client.call("session/list")) == 1


FOR_THE_USER = {"annotations": {"audience": ["user"]}}
DEEP = "[" * 300 + "]" * 300


@pytest.mark.parametrize(
    ("answer", "is_written"),
    [
        ('.0,"result":{"outcome":{"outcome":"selected","optionId":"allow_once"}}', True),
        (f',"result":{DEEP}', False),
        (f',"error":{DEEP}', False),
    ],
    ids=["id with a point", "deep result", "deep error"],
)
def test_an_odd_response_still_settles_its_request(client, session, folder, answer, is_written):
    prompt = client.begin(session, call("write", path="a", file_text="new"), "turn_ended")
    asked = client.expect("session/request_permission")
    client.write(f'{{"jsonrpc":"2.0","id":{asked["id"]}{answer}}}\n'.encode())
    turn = client.finish(prompt)
    assert not [message for message in turn if "error" in message]
    assert (folder / "a").exists() == is_written


def taken_by(method, **params):
    return {name: value for name, value in params.items() if name in CLOSED.get(method, params)}


def server(**fields):
    return {"mcpServers": [{"name": "s", **fields}]}


@pytest.mark.parametrize(
    ("method", "params", "named"),
    [
        ("initialize", {"protocolVersion": "1"}, "protocolVersion"),
        ("authenticate", {"methodId": "other"}, "methodId"),
        ("session/new", {"cwd": "relative"}, "absolute"),
        ("session/new", {"cwd": str(Path("/no/such/folder").absolute())}, "no such folder"),
        ("session/new", {"additionalDirectories": ["/"]}, "additionalDirectories"),
        ("session/new", server(), "mcpServers[0].command"),
        ("session/new", server(type="acp", url="http://127.0.0.1:9"), "'acp' is not supported"),
        ("session/new", server(type="http", url="ftp://127.0.0.1"), "mcpServers[0]: url must"),
        ("session/new", {"systemPrompt": {"mode": "override", "content": []}}, "systemPrompt.mode"),
        ("session/new", {"configOptions": {"mode": "ask"}}, "configOptions: not supported"),
        ("session/new", server(command="a", cwd="/"), "mcpServers[0].cwd: unknown"),
        ("session/new", server(command="a", env=[{"name": "A", "value": v} for v in "12"]), "two"),
        ("session/prompt", {"prompt": [text("hi")], "model": "x"}, "params.model: unknown"),
        ("session/prompt", {"prompt": [text("hi") | FOR_THE_USER]}, "audience"),
        ("session/list", {"archived": True}, "archived"),
        ("session/list", {"cursor": "made up"}, "cursor"),
        ("session/prompt", {"prompt": []}, "prompt"),
        ("session/prompt", {"prompt": "hi"}, "expected a list"),
        ("session/prompt", {"prompt": [{"type": "audio", "data": "AA=="}]}, "'audio'"),
        ("session/prompt", {"prompt": [{"type": "image", "mimeType": "a", "data": "!"}]}, "base64"),
        ("session/set_mode", {"modeId": "wild"}, "modeId"),
        ("session/set_config_option", {"configId": "colour", "value": "red"}, "configId"),
        ("session/set_config_option", {"configId": "model", "value": "absent"}, "no model"),
    ],
)
def test_bad_params_are_named(client, session, folder, method, params, named):
    error = client.call(
        method, **taken_by(method, sessionId=session, cwd=str(folder)) | params
    ).error
    assert error["code"] == -32602
    assert named in error["message"]


def test_an_unknown_session_is_not_found(client, folder):
    for method in (f"session/{name}" for name in ("prompt", "load", "resume", "close", "set_mode")):
        params = taken_by(method, sessionId="unknown", cwd=str(folder), prompt=[text("hi")])
        assert client.call(method, **params).error["code"] == -32002


def test_an_open_id_and_a_second_prompt_are_refused(client, session):
    prompt = client.begin(session, "hang")
    client.send(id=prompt, method="session/list")
    assert client.finish(prompt).error["code"] == -32600
    assert client.say(session, "again").error["data"]["code"] == "busy"
    client.send(method="$/cancel_request", params={"requestId": prompt})
    assert client.finish(prompt).result == {"stopReason": "cancelled"}


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def test_no_wrong_value_anywhere_is_an_internal_error(client, session, folder):
    link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    blob = {"type": "resource", "resource": {"uri": "u", "blob": "aGk="}}
    remote = {"type": "http", "name": "s", "url": "x", "headers": [{"name": "a", "value": "b"}]}
    requests = {
        "initialize": {"protocolVersion": 1, "clientCapabilities": {"fs": {"readTextFile": True}}},
        "session/new": {"cwd": str(folder), "mcpServers": [remote]},
        "session/load": {"sessionId": session, "cwd": str(folder)},
        "session/list": {"cwd": str(folder), "cursor": "YWZ0ZXIg"},
        "session/delete": {"sessionId": "unknown"},
        "session/set_config_option": {"sessionId": session, "configId": "mode", "value": "ask"},
        "session/prompt": {"sessionId": "unknown", "prompt": [text("hi"), link, blob]},
    }
    wrong = [None, True, -1, 1.5, "", "\0", "\ud800", "//[", "x" * 5000, [], [None], {}, {"a": 1}]
    draw = random.Random(1)
    for _ in range(500):
        method = draw.choice(list(requests))
        params = json.loads(json.dumps(requests[method]))
        holder, key = draw.choice(list(_places(params)))
        holder[key] = draw.choice(wrong)
        answer = client.call(method, **params)[-1]
        assert answer.get("error", {}).get("code") != -32603, (method, params, answer)
