import base64
import hashlib

import pytest

from tests.support.acp_client import choose, text
from tests.support.calls import call, query
from tests.support.pdfs import pdf

PNG = b"\x89PNG\r\n\x1a\n picture"
HELLO = {"do": "text", "text": "Hello"}


def is_text(message):
    return "agent_message_chunk" in str(message)


def test_thoughts_text_usage_and_title_come_before_the_response(client, session):
    usage = {"do": "checkpoint", "used_tokens": 1234, "max_tokens": 50000}
    turn = client.play(session, {"do": "thinking", "text": "Hm."}, HELLO, usage, "turn_ended")
    assert (turn.said("agent_thought_chunk"), turn.said()) == ("Hm.", "Hello")
    assert turn.updates("usage_update") == [
        {"sessionUpdate": "usage_update", "used": 1234, "size": 50000}
    ]
    assert turn.updates("session_info_update")[0]["title"].startswith("[[scenario:")
    assert turn.result == {"stopReason": "end_turn"}


def test_a_long_answer_arrives_whole_in_short_lines(client, session):
    turn = client.play(session, {"do": "text", "text": "\U0001f600", "size": 50000})
    assert turn.said() == "\U0001f600" * 50000
    assert max(len(update["content"]["text"]) for update in turn.updates("agent_message_chunk")) < (
        65536 / 12
    )


def test_images_and_resources_reach_the_service_and_are_replayed(client, session, folder):
    data = base64.b64encode(PNG).decode()
    uri = (folder / "a.py").as_uri()
    attached = {"type": "resource", "resource": {"uri": uri, "text": "unsaved = 1"}}
    image = {"type": "image", "mimeType": "image/png", "data": data}
    link = {"type": "resource_link", "name": "b c.py", "uri": "file:///w/b%20c.py#L3"}
    blob = {"type": "resource", "resource": {"uri": "file:///w/p.png", "blob": data}}
    prompt = [text("Look"), image, attached, link, blob]
    assert client.call("session/prompt", sessionId=session, prompt=prompt).result
    run = client.last_run
    assert [each["sha256"] for each in run["images"]] == [hashlib.sha256(PNG).hexdigest()] * 2
    assert "unsaved = 1" in run["prompt"]
    assert "[b c.py](/w/b c.py#L3)" in run["prompt"]
    loaded = client.call("session/load", sessionId=session, cwd=str(folder), mcpServers=[])
    assert [each["content"] for each in loaded.updates("user_message_chunk")][:3] == prompt[:3]


def test_the_system_prompt_model_and_mode_reach_the_service(client, folder):
    system = {"mode": "append", "content": [text("Be brief.")]}
    created = client.call("session/new", cwd=str(folder), mcpServers=[], systemPrompt=system).result
    session, (_, models) = created["sessionId"], created["configOptions"]
    assert [option["value"] for option in models["options"]][:2] == ["auto", "fake-fast"]
    chosen = client.call(
        "session/set_config_option", sessionId=session, configId="model", value="fake-fast"
    )
    assert [each["currentValue"] for each in chosen.result["configOptions"]] == [
        "agent",
        "fake-fast",
    ]
    client.say(session, "hi")
    in_agent_mode = client.last_run
    changed = client.call("session/set_mode", sessionId=session, modeId="ask")
    assert changed.updates("config_option_update")[0]["configOptions"][0]["currentValue"] == "ask"
    client.say(session, "hi")
    assert client.last_run["model"] == "fake-fast"
    assert client.last_run["mode"] != in_agent_mode["mode"]
    assert "Be brief." in str(client.last_run["rules"] + client.last_run["roots"])


@pytest.mark.parametrize(
    ("fault", "code", "reason"),
    [
        ("reset", -32603, "connection_lost"),
        ({"do": "error", "code": "resource_exhausted"}, -32603, "resource_exhausted"),
        ({"do": "error", "code": "unauthenticated"}, -32000, "unauthenticated"),
    ],
)
def test_a_failed_run_is_an_error_and_never_text(client, session, fault, code, reason):
    turn = client.play(session, HELLO, fault)
    assert (turn.said(), turn.error["code"], turn.error["data"]["code"]) == ("Hello", code, reason)
    assert client.say(session, "again").result == {"stopReason": "end_turn"}


@pytest.mark.parametrize("method", ["session/cancel", "$/cancel_request"])
def test_a_prompt_can_follow_a_cancel_without_waiting(client, session, method):
    first = client.begin(session, HELLO, "hang")
    client.until(is_text)
    client.send(method=method, params={"sessionId": session, "requestId": first})
    second = client.begin(session, {"do": "text", "text": "{{history}}"})
    assert client.finish(first).result == {"stopReason": "cancelled"}
    assert "assistant: Hello" in client.finish(second).said()
    assert client.fake.wait_idle()["runs"][-2]["ended"] == "cancelled"


def test_a_cancel_right_behind_its_prompt_is_not_lost(client, session):
    for _ in range(20):
        prompt = client.begin(session, "hang")
        client.cancel(session)
        assert client.finish(prompt).result == {"stopReason": "cancelled"}


def test_sessions_run_side_by_side(client, session, folder):
    stuck = client.begin(session, HELLO, "hang")
    client.until(is_text)
    other = client.new(folder)
    turn = client.say(other, "hi")
    assert {params["sessionId"] for params in turn.params("session/update")} == {other}
    closing = client.call("session/close", sessionId=session)
    assert {"jsonrpc": "2.0", "id": stuck, "result": {"stopReason": "cancelled"}} in closing
    assert client.say(session, "hi").error["code"] == -32002


def test_a_notice_goes_only_to_a_client_that_takes_them(client, session, folder):
    steps = HELLO, "turn_ended", "close"
    assert client.play(session, *steps).updates("notice") == []
    client.offer(session={"notices": {}})
    assert client.play(client.new(folder), *steps).updates("notice")[0]["severity"] == "info"


def test_a_plan_is_shown_and_only_the_user_leaves_plan_mode(client, session):
    client.call("session/set_mode", sessionId=session, modeId="plan")
    plan = query("create_plan", plan="# Fix it", todos=[{"content": "Look"}, {"content": "Mend"}])
    switch = query("switch_mode", target_mode_id="agent")
    answers = iter(["allow_once", "reject_once", "allow_once"])
    client.handlers["session/request_permission"] = lambda _: choose(next(answers))
    turn = client.play(session, plan, switch, HELLO)
    assert [entry["content"] for entry in turn.updates("plan")[0]["entries"]] == ["Look", "Mend"]
    assert "# Fix it" in turn.tools[0]["content"][0]["content"]["text"]
    assert turn.updates("current_mode_update") == []
    turn = client.play(session, switch, HELLO)
    assert turn.updates("current_mode_update")[0]["currentModeId"] == "agent"


def todos(call, merge, *items):
    tool = {"update_todos": {"args": {"todos": list(items), "merge": merge}}}
    update = {"call_id": call, "tool_call": tool}
    return [
        {"do": "message", "json": {"interaction_update": {kind: update}}}
        for kind in ("tool_call_started", "tool_call_completed")
    ]


def test_the_to_do_list_is_the_plan(client, session):
    first = todos("a", False, *({"id": n, "content": n.upper(), "status": 1} for n in "xyz"))
    second = todos("b", True, {"id": "x", "status": 3}, {"id": "z", "status": 4})
    entries = client.play(session, *first, *second, HELLO).updates("plan")[-1]["entries"]
    assert [(entry["content"], entry["status"]) for entry in entries] == [
        ("X", "completed"),
        ("Y", "pending"),
    ]


def test_a_question_is_a_form_where_the_client_has_them(client, session, folder):
    options = [{"id": "r", "label": "Red"}, {"id": "g", "label": "Green"}]
    one = {"id": "one", "prompt": "Which?", "options": options}
    ask = query("ask_question", questions=[one, one | {"id": "many", "allow_multiple": True}])
    assert client.play(session, ask, HELLO).params("elicitation/create") == []
    client.offer(elicitation={"form": {}})
    content = {"one": "g", "many": ["r", "g"]}
    client.handlers["elicitation/create"] = lambda _: {"action": "accept", "content": content}
    session = client.new(folder)
    client.play(session, ask, HELLO)
    answer = str(client.last_run["queries"][0]["answer"])
    assert "['g']" in answer
    assert "['r', 'g']" in answer
    content["one"] = "blue"
    client.play(session, ask, HELLO)
    assert "rejected" in str(client.last_run["queries"][0]["answer"])


def test_a_pdf_and_a_text_file_reach_the_service_and_are_replayed(client, session, folder):
    def blob(name, data):
        resource = {"uri": f"file:///w/{name}", "blob": base64.b64encode(data).decode()}
        return {"type": "resource", "resource": resource}

    prompt = [blob("a%20b.pdf", data := pdf("Sales rose")), blob("notes.txt", b"Call Ada")]
    assert client.call("session/prompt", sessionId=session, prompt=prompt).result
    [sent] = client.last_run["documents"]
    assert (sent["name"], sent["sha256"]) == ("a b.pdf", hashlib.sha256(data).hexdigest())
    assert "Call Ada" in client.last_run["prompt"]
    loaded = client.call("session/load", sessionId=session, cwd=str(folder), mcpServers=[])
    replayed = loaded.updates("user_message_chunk")[0]["content"]["resource"]
    assert base64.b64decode(replayed["blob"]) == data
    cut = client.call("session/prompt", sessionId=session, prompt=[blob("a.pdf", data[:99])])
    assert "prompt[0].resource.blob: it is a PDF whose end is missing" in cut.error["message"]


@pytest.mark.parametrize("lines", ["L3:4", "L3-4", "L3-L4"])
def test_a_selection_is_a_file_part_and_never_the_title(client, session, folder, lines):
    def selection(fragment):
        resource = {"uri": f"{(folder / 'a b.py').as_uri()}#{fragment}", "text": "x = 1"}
        return {"type": "resource", "resource": resource}

    page = {"type": "resource", "resource": {"uri": "zed:///agent/thread/1", "text": "Earlier"}}
    prompt = [selection(lines), page, text("Why?")]
    turn = client.call("session/prompt", sessionId=session, prompt=prompt)
    assert turn.updates("session_info_update")[0]["title"] == "Why?"
    assert 'a b.py" start_line="3" end_line="4">\nx = 1\n' in client.last_run["prompt"]
    loaded = client.call("session/load", sessionId=session, cwd=str(folder))
    replayed = [each["content"] for each in loaded.updates("user_message_chunk")]
    assert replayed == [selection("L3:4"), *prompt[1:]]


def test_text_that_is_not_its_range_is_named_by_its_uri(client, session, folder):
    resource = {"uri": f"{(folder / 'a').as_uri()}#L2", "text": "1\n2\n3\n"}
    prompt = [{"type": "resource", "resource": resource}]
    client.call("session/prompt", sessionId=session, prompt=prompt)
    assert 'a#L2">\n1\n2\n3\n' in client.last_run["prompt"]


def test_an_attached_secret_is_sent_only_after_a_permission(client, session, folder):
    resource = {"uri": (folder / ".env").as_uri(), "text": "KEY=made-up"}
    asked = {"sessionId": session, "prompt": [{"type": "resource", "resource": resource}]}
    client.handlers["session/request_permission"] = lambda _: choose("reject_once")
    turn = client.call("session/prompt", **asked)
    assert (turn.error["code"], turn.tools[0]["status"]) == (-32602, "failed")
    client.handlers["session/request_permission"] = lambda _: choose("allow_once")
    assert client.call("session/prompt", **asked).tools[0]["status"] == "completed"
    assert "KEY=made-up" in client.last_run["prompt"]


def test_chunks_share_an_id_until_another_message_begins(client, session):
    steps = {"do": "thinking", "text": "Hm."}, HELLO, HELLO, call("ls", path="."), HELLO
    chunks = client.play(session, *steps).updates("agent_thought_chunk", "agent_message_chunk")
    messages = {}
    for chunk in chunks + client.play(session, HELLO).updates("agent_message_chunk"):
        name = chunk["messageId"]
        messages[name] = messages.get(name, "") + chunk["content"]["text"]
    assert list(messages.values()) == ["Hm.", "HelloHello", "Hello", "Hello"]
