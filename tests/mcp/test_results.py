"""All that an MCP server returns or lists reaches the model, or is named in its place."""

import base64
import json
import sys
import time
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from bridge.system.awake import move_on_after_awake
from tests.support.calls import call, texts, until, use
from tests.support.mcp_server import PROGRAM, tool
from tests.support.pdfs import pdf

PNG = "iVBORw0KGgo="


def text(words):
    return {"type": "text", "text": words}


def encoded(data):
    return base64.b64encode(data).decode()


def serving(**results):
    given = {method.replace("_", "/"): result for method, result in results.items()}
    return {"a": PROGRAM | {"env": {"RESULTS": json.dumps(given)}}}


def result_for(agent, answer, servers=None):
    step = use("a_who", answer=json.dumps(answer))
    return agent.play(step, mcp_servers=servers or {"a": PROGRAM}).record["tool_results"][0]


@pytest.mark.parametrize(
    ("content", "data", "said"),
    [
        ([text("Found one.")], {"city": "Tromsø"}, 'Found one.\n{"city":"Tromsø"}'),
        ([text('{ "n": 1 }')], {"n": 1}, '{ "n": 1 }'),
        ([text("plain")], {"result": "plain"}, "plain"),
        (None, {"n": 1}, '{"n":1}'),
    ],
)
def test_structured_content_arrives_once(agent, content, data, said):
    answer = {"structuredContent": data} | ({"content": content} if content else {})
    assert result_for(agent, answer)["text"] == said


def test_every_type_of_content_is_shown_or_named(agent):
    link = {"uri": "note://l", "name": "L", "description": "A link", "mimeType": "a/b", "size": 3}
    resources = [
        {"uri": "note://t", "text": "words"},
        {"uri": "note://p", "mimeType": "image/png", "blob": PNG},
        {"uri": "note://j", "mimeType": "application/json", "blob": encoded('"é"'.encode())},
        {"uri": "note://x", "mimeType": "text/plain", "blob": encoded(b"\xe9")},
    ]
    content = [
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "image", "mimeType": "image/svg+xml", "data": encoded(b"<svg/>")},
        {"type": "image", "mimeType": "image/png", "data": "not base64!"},
        {"type": "audio", "mimeType": "audio/wav", "data": encoded(b"RIFF")},
        {"type": "video"},
        *({"type": "resource", "resource": each} for each in resources),
        {"type": "resource_link", **link},
    ]
    result = result_for(agent, {"content": content})
    *lines, last = result["text"].split("\n")
    assert lines == [
        "<svg/>",
        "[Data of image/png that is not valid base64.]",
        "[4 bytes of audio/wav, which cannot be shown.]",
        "[Malformed content of the type video.]",
        '[Resource: {"uri": "note://t"}]',
        "words",
        '[Resource: {"uri": "note://p", "mimeType": "image/png"}]',
        '[Resource: {"uri": "note://j", "mimeType": "application/json"}]',
        '"é"',
        '[Resource: {"uri": "note://x", "mimeType": "text/plain"}]',
        "[1 bytes of text/plain, which cannot be shown.]",
    ]
    assert json.loads(last.removeprefix("[Link to a resource: ")[:-1]) == link
    assert [image["mime_type"] for image in result["images"]] == ["image/png"] * 2


def test_an_answer_that_is_not_json_or_utf_8_fails_its_call_at_once(agent):
    steps = use("a_who", answer='{"content": [], "n": NaN}'), use("a_who", latin_1=True)
    assert texts(agent.play(*steps, mcp_servers={"a": PROGRAM})) == [
        f"The MCP server failed: its answer is not valid {what}." for what in ("JSON", "UTF-8")
    ]


@pytest.mark.parametrize(
    ("rule", "data", "is_error", "remark"),
    [
        ({"type": "string", "pattern": r"^\p{L}+$"}, {"n": "é"}, False, ""),
        ({"type": "integer"}, {"n": "1"}, True, "$.n: '1' is not of type 'integer'.]"),
        ({"pattern": "^(a+)+$"}, {"n": "a" * 64 + "!"}, True, "does not match '^(a+)+$'.]"),
        ({}, None, True, "it has no structuredContent.]"),
        ({"$ref": "other.json"}, {"n": 1}, False, "none is ever fetched.]"),
        ({"format": "date-time"}, {"n": "2026-01-01T10:00:00"}, False, ""),
        ({"pattern": "a(?!b)"}, {"n": "ab"}, False, "a backreference.]"),
    ],
)
def test_a_result_is_checked_against_its_output_schema_and_kept(
    agent, rule, data, is_error, remark
):
    listed = [tool("who", outputSchema={"type": "object", "properties": {"n": rule}})]
    answer = {"content": [text(json.dumps(data))]} | ({"structuredContent": data} if data else {})
    result = result_for(agent, answer, serving(tools_list={"tools": listed}))
    kept, _, said = result["text"].partition("\n")
    assert (json.loads(kept), result["is_error"], bool(said)) == (data, is_error, bool(remark))
    assert said.endswith(remark)


def test_every_page_of_tools_is_listed(agent):
    played = agent.play(mcp_servers={"a": PROGRAM | {"env": {"PAGES": "60"}}})
    assert [each["name"] for each in played.record["tools"]] == [f"a_t{n}" for n in range(1, 61)]
    assert played.events.notices == []


def test_a_list_that_never_ends_is_named(agent):
    played = agent.play(mcp_servers=serving(tools_list={"tools": [tool("t")], "nextCursor": "c"}))
    assert [each["name"] for each in played.record["tools"]] == ["a_t"]
    assert "its pages never end" in played.events.of_type("notice")[0]["message"]


def test_templates_malformed_resources_and_failed_servers_are_in_the_list(agent):
    template = {"uriTemplate": "note://{id}", "name": "N", "description": "By id."}
    servers = serving(
        resources_list={"resources": [{"uri": "note://a", "name": "A"}, {"uri": "note://b"}]},
        resources_templates_list={"resourceTemplates": [template]},
    )
    servers["b"] = {"command": "/no/such/program"}
    [listed] = agent.play(call("list_mcp_resources"), mcp_servers=servers).results
    sound, malformed, filled, failed = listed["success"]["resources"]
    assert (sound["uri"], malformed["uri"], filled["uri"]) == (
        "note://a",
        "note://b",
        "note://{id}",
    )
    assert filled["description"] == "A URI template (RFC 6570): fill it in to read it.\nBy id."
    assert (failed["server"], "No such file" in failed["description"]) == ("b", True)


def test_a_read_gives_all_its_contents(agent):
    contents = [
        {"uri": "note://p", "mimeType": "image/png", "blob": PNG},
        {"uri": "note://t", "text": "a caption"},
    ]
    step = call("read_mcp_resource", server="a", uri="note://d")
    [read] = agent.play(step, mcp_servers=serving(resources_read={"contents": contents})).results
    assert read["success"]["text"].split("\n") == [
        '[Resource: {"uri": "note://p", "mimeType": "image/png"}]',
        "[8 bytes of image/png. Read its URI alone to see it.]",
        '[Resource: {"uri": "note://t"}]',
        "a caption",
    ]


def names_in(state):
    return [each["name"] for each in state["success"]["servers"][0]["tools"]]


def test_a_tool_that_a_call_adds_is_offered_at_once_and_one_that_it_removes_is_not(agent, tmp_path):
    played = agent.play(
        use("a_who", to=["new", "hidden", "who"]),
        call("mcp_state"),
        use("a_new"),
        use("a_die"),
        mcp_servers={"a": PROGRAM | {"env": {"K": str(tmp_path)}}},
        disallowed_tools=["a/hidden"],
    )
    _, state, *_ = played.results
    assert names_in(state) == ["a_new", "a_who"]
    assert [each["kind"] for each in played.record["tool_results"]][1:] == [
        "success",
        "tool_not_found",
    ]


def test_a_change_between_calls_is_followed(agent, tmp_path):
    servers = {"a": PROGRAM | {"env": {"K": str(tmp_path)}}}
    change = use("a_who", to=["new", 7], change_when=str(tmp_path / "go"))
    steps = change, use("wait"), call("mcp_state")
    run = agent.start(*steps, mcp_servers=servers, tools=[{"name": "wait"}])
    waiting = agent.host.expect("tool_call", run)
    (tmp_path / "go").touch()
    # The malformed tool is there to show when the new list has arrived.
    assert "malformed" in agent.host.expect("notice", run)["message"]
    agent.host.send("tool_result", run, call=waiting["call"], content="")
    assert agent.host.finish(run).outcome == "completed"
    state = agent.fake.wait_idle()["runs"][-1]["execs"][-1]["results"][0]
    assert names_in(state["mcp_state_exec_result"]) == ["wait", "a_new"]


def test_a_server_of_the_newest_protocol_is_asked_for_its_changes(agent, tmp_path):
    program = str(Path(__file__).parents[1] / "support" / "mcp_modern.py")
    servers = {"a": {"command": sys.executable, "args": [program], "env": {"K": str(tmp_path)}}}
    played = agent.play(use("a_add", a=1), use("a_more", a=2), mcp_servers=servers)
    assert texts(played) == ["1", "2"]
    assert played.events.of_type("notice")[0]["message"].endswith("are left out: odd.")


async def test_a_jump_of_the_clock_counts_as_one_tick(mock_clock):
    async with move_on_after_awake(10) as patience:
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(3600)
        mock_clock.autojump_threshold = 0
        await trio.sleep_forever()
    assert patience.cancelled_caught
    assert 3609 < trio.current_time() < 3611


@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGSTOP")
def test_a_freeze_is_not_held_against_a_call(new_agent, tmp_path):
    with new_agent(tmp_path, "--mcp-timeout", "3") as agent:
        run = agent.start(use("a_who", after=str(tmp_path / "go")), mcp_servers={"a": PROGRAM})
        agent.host.expect("activity", run)
        agent.host.stats()
        (bridge := psutil.Process(agent.host.process.pid)).suspend()
        try:
            until(lambda: bridge.status() == psutil.STATUS_STOPPED)
            time.sleep(3.2)
        finally:
            bridge.resume()
        agent.host.stats()
        (tmp_path / "go").touch()
        assert agent.host.expect("activity", run)["status"] == "completed"


def test_a_pdf_in_a_result_reaches_the_model_as_its_text(agent):
    resource = {"uri": "a://b", "mimeType": "application/pdf", "blob": encoded(pdf("Sales rose"))}
    result = result_for(agent, {"content": [{"type": "resource", "resource": resource}]})
    assert ("Sales rose" in result["text"], result["is_error"]) == (True, False)
