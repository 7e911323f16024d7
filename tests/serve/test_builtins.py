"""The agent's built-in calls go to the client's tools, or are refused. None runs here."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.fronts.http.builtins.by_tool import as_edit
from tests.outside.clients import builtin_results
from tests.serve.rig import say
from tests.serve.talks import PNG, Chat
from tests.workspace.calls import call

OPENCODE = {"user-agent": "opencode/1.19.5"}


def takes(*required, optional=()):
    properties = {name: {"type": "string"} for name in (*required, *optional)}
    return {"type": "object", "properties": properties, "required": required}


TOOLS = {
    "read_file": takes("path"),
    "Write": takes("file_path", "content"),
    "bash": takes("command", "description", optional=["workdir"]),
    "grep": takes("pattern", optional=["path", "include"]),
    "list_dir": takes("path"),
    "webfetch": takes("url"),
}


def shown(lines, note):
    return f"<path>/a</path>\n<type>file</type>\n<content>\n{lines}\n\n({note})\n</content>"


def play(rig, api, steps, replies, tools=TOOLS, headers=None):
    marker, replies = rig.script("handshake", *steps, say("done")), iter(replies)
    talk = api(rig.server, marker, tools, headers)
    answers = talk.loop(result=lambda call: next(replies))
    made = [(each.name, each.arguments) for answer in answers for each in answer.calls]
    return made, builtin_results(*rig.runs(marker)), talk


def test_built_ins_become_the_clients_calls_and_get_typed_results(rig, api):
    steps = [
        call("read", path="a"),
        call("write", path="a", file_text="new\n"),
        call("shell", command="make", working_directory="/w"),
        call("grep", pattern="x", glob="*.py", case_insensitive=True),
        call("ls", path="/w"),
        call("fetch", url="https://example.invalid"),
    ]
    replies = ["old\r\n", "ok", "built", "a.py:3:x = 1", "a.py", "<p>"]
    made, results, talk = play(rig, api, steps, replies)
    assert made == [
        ("read_file", {"path": "a"}),
        ("Write", {"file_path": "a", "content": "new\n"}),
        ("bash", {"command": "make", "workdir": "/w", "description": "Asked for by the model"}),
        ("grep", {"pattern": "(?i)x", "include": "*.py", "path": "."}),
        ("list_dir", {"path": "/w"}),
        ("webfetch", {"url": "https://example.invalid"}),
    ]
    read, _, shell, found, _, fetched = (result["success"] for result in results)
    assert (read["content"], shell["stdout"], fetched["content"]) == ("old\r\n", "built", "<p>")
    assert '"line_number": 3' in json.dumps(found)
    talk.user(later := rig.script("handshake", say("OK"))).send()
    assert rig.runs(later)[0]["from_checkpoint"]


def test_a_range_and_a_folder_are_kept_for_tools_that_take_neither(rig):
    steps = [
        call("read", path="a", offset=2, limit=1),
        call("shell", command="ls # x", working_directory="it's"),
    ]
    tools = {"read": takes("path"), "bash": takes("command")}
    made, (read, _), _ = play(rig, Chat, steps, ["a\nb\nc", ""], tools)
    assert read["success"]["content"] == "b\n"
    assert made[1][1] == {"command": "cd -- 'it'\"'\"'s' && {\nls # x\n}"}


def test_an_image_that_chat_moves_goes_back_to_the_call_that_read_it(own_rig):
    # Built-in calls are not announced, so only the settle time makes a batch of them.
    rig = own_rig("--settle-time", 0.2)
    steps = [call("read", path=name) | {"wait": False} for name in ("a.png", "b.txt")]
    marker = rig.script("handshake", *steps, "wait", say("done"))
    talk = Chat(rig.server, marker, TOOLS, OPENCODE)
    picture, text = talk.send().calls
    talk.result(text, shown("1: b", "End of file - total 1 lines")).image_result(picture)
    talk.history[2:4] = reversed(talk.history[2:4])
    talk.send()
    first, second = (result["success"] for result in builtin_results(*rig.runs(marker)))
    assert (first["data"], second["content"]) == (PNG, "b\n")


@pytest.mark.parametrize(
    ("headers", "rendering"),
    [
        ({}, "     1\tone\n     2\ttwo"),
        ({}, "Error: permission denied"),
        ({}, "one\n\n[Showing lines 1-1 of 9. Use offset=2 to continue.]"),
        (OPENCODE, shown("1: one", "Showing lines 1-1 of 9. Use offset=2 to continue.")),
        (OPENCODE, shown("1: o... (line truncated to 2000 chars)", "End of file - total 1 lines")),
        (OPENCODE, "The user rejected permission to use this specific tool call."),
    ],
)
def test_a_rendering_never_passes_for_the_file(rig, headers, rendering):
    _, (result,), _ = play(rig, Chat, [call("read", path="a")], [rendering], headers=headers)
    assert "error" in result


@pytest.mark.parametrize("tools", [{"lookup": takes("key")}, {"grep": takes("pattern")}])
def test_without_a_match_nothing_runs_and_the_alternatives_are_named(rig, tmp_path, tools):
    (secret := tmp_path / "secret").write_text("hidden")
    steps = [
        call("read", path=str(secret)),
        call("write", path=str(tmp_path / "written"), file_text="x"),
        call("shell", command=f"touch {tmp_path / 'ran'}"),
    ]
    made, results, _ = play(rig, Chat, steps, [], tools)
    assert (made, list(tmp_path.iterdir())) == ([], [secret])
    for said in map(json.dumps, results):
        assert (next(iter(tools)) in said, "hidden" in said) == (True, False)


@pytest.mark.parametrize("tools", [{"lookup": takes("key")}, {"grep": takes("pattern")}])
def test_a_loop_of_one_refused_call_is_ended(rig, tools):
    marker = rig.script({"do": "repeat", "steps": [call("read", path="a")]})
    refused = Chat(rig.server, marker, tools).raw()
    assert "kept making the same call" in refused.json["error"]["message"]
    assert len(rig.runs(marker)[0]["execs"]) < 20


@settings(derandomize=True, deadline=None)
@given(st.text("ab\n", min_size=1).filter(str.strip), st.text("ab\n"))
def test_the_edit_that_stands_for_a_write_has_one_place_and_the_same_effect(old, new):
    found, put = as_edit(old, new)
    assert old.find(found) == old.rfind(found) >= 0
    assert old.replace(found, put) == new


def test_a_write_after_a_command_does_not_trust_an_earlier_read(rig):
    tools = TOOLS | {"edit": takes("path", "old_string", "new_string")}
    read, write = call("read", path="a"), call("write", path="a", file_text="two\n")
    steps = [read, write, read, call("shell", command="echo more >> a"), write]
    file, wrote = shown("1: one", "End of file - total 1 lines"), "Wrote file successfully."
    made, _, _ = play(rig, Chat, steps, [file, wrote, file, "", wrote], tools, OPENCODE)
    assert [name for name, _ in made] == ["read_file", "edit", "read_file", "bash", "Write"]
