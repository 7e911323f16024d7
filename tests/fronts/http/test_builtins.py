"""The agent's built-in calls go to the tools of a client that we know, or are refused.

The renderings are those of the real clients, which `tests/outside/` runs.
"""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.fronts.http.builtins.rewrites import as_edit
from tests.outside.clients import builtin_results
from tests.support.api_talks import PNG, Chat, Messages
from tests.support.calls import call
from tests.support.serve_rig import say


def takes(*names):
    return {"type": "object", "properties": {name: {} for name in names}}


TOOLS = {
    "read": takes("filePath", "offset", "limit"),
    "write": takes("filePath", "content"),
    "edit": takes("filePath", "oldString", "newString"),
    "bash": takes("command", "workdir", "timeout"),
    "grep": takes("pattern", "path"),
    "webfetch": takes("url"),
    "exec_command": takes("cmd", "workdir", "yield_time_ms", "max_output_tokens", "shell", "login"),
    "Read": takes("file_path", "offset", "limit"),
    "Bash": takes("command", "timeout"),
    "Glob": takes("pattern", "path"),
}
OPENCODE, CODEX = {"user-agent": "opencode/1.19.5"}, {"user-agent": "codex_exec/0.177.3"}
CLAUDE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
READ, WRITE = call("read", path="a"), call("write", path="a", file_text="two\n")
SHELL, GREP = call("shell", command="make"), call("grep", pattern="x")
EDITED = "Edit applied successfully."


def shown(lines, note="End of file - total 1 lines"):
    return f"<path>/a</path>\n<type>file</type>\n<content>\n{lines}\n\n({note})\n</content>"


def exited(code, output=""):
    return (
        f"Chunk ID: 5f\nWall time: 0.0 seconds\nProcess exited with code {code}\nOutput:\n{output}"
    )


def talk_of(rig, api, marker, headers, tools=TOOLS):
    talk = api(rig.server, marker, tools, headers)
    for tool in talk.fields["tools"]:
        tool.get("function", tool)["description"] = "Be aware: OS: linux, Shell: bash"
    return talk


def play(rig, steps, replies, headers=OPENCODE, api=Chat, tools=TOOLS):
    marker, replies = rig.script("handshake", *steps, say("done")), iter(replies)
    talk = talk_of(rig, api, marker, headers, tools)
    answers = talk.loop(result=lambda call: next(replies))
    made = [(each.name, each.arguments) for answer in answers for each in answer.calls]
    return made, builtin_results(*rig.runs(marker)), talk


def test_built_ins_become_opencodes_calls_and_get_typed_results(rig, api):
    steps = [READ, WRITE, call("shell", command="make", working_directory="/w")]
    made, results, talk = play(
        rig, steps, [shown("1: one"), EDITED, "built[exit code 0]\n"], api=api
    )
    assert made == [
        ("read", {"filePath": "a", "limit": 100_000}),
        ("edit", {"filePath": "a", "oldString": "one", "newString": "two"}),
        ("bash", {"command": '(\nmake\n) 2>&1; echo "[exit code $?]"', "workdir": "/w"}),
    ]
    read, _, shell = (result["success"] for result in results)
    assert (read["content"], read["total_lines"], shell["stdout"]) == ("one\n", 1, "built")
    talk.user(later := rig.script("handshake", say("OK"))).send()
    assert rig.runs(later)[0]["from_checkpoint"]


def test_a_slice_does_not_pass_for_the_end_of_the_file(rig):
    slice_ = shown("10: j\n11: k", "Showing lines 10-11 of 355. Use offset=12 to continue.")
    _, (result,), _ = play(rig, [call("read", path="a", offset=10, limit=2)], [slice_])
    assert result["success"] == {"path": "a", "content": "j\nk\n", "range_applied": True}


def test_an_image_that_chat_moves_goes_back_to_the_call_that_read_it(own_rig):
    # Built-in calls are not announced, so only the settle time makes a batch of them.
    rig = own_rig("--settle-time", 0.2)
    steps = [call("read", path=name) | {"wait": False} for name in ("a.png", "b.txt")]
    marker = rig.script("handshake", *steps, "wait", say("done"))
    talk = Chat(rig.server, marker, TOOLS, OPENCODE)
    picture, text = talk.send().calls
    talk.result(text, shown("1: b")).image_result(picture)
    talk.history[2:4] = reversed(talk.history[2:4])
    talk.send()
    first, second = (result["success"] for result in builtin_results(*rig.runs(marker)))
    assert (first["data"], second["content"]) == (PNG, "b\n")


@pytest.mark.parametrize(
    ("headers", "step", "rendering", "outcome"),
    [
        (OPENCODE, READ, shown("1: one", "Showing lines 1-1 of 9. Use offset=2"), "error"),
        (OPENCODE, READ, shown("1: one", "End of file - total 9 lines"), "error"),
        (OPENCODE, READ, shown("1: o... (line truncated to 2000 chars)"), "error"),
        (OPENCODE, READ, shown("1: caf\ufffd"), "error"),
        (OPENCODE, READ, "Image read successfully", "error"),
        (OPENCODE, READ, "The user rejected permission to use this specific tool call.", "error"),
        (OPENCODE, READ, "Tool not found", "error"),
        (OPENCODE, READ, "File not found: /a", "file_not_found"),
        (OPENCODE, WRITE, "Error: permission denied", "error"),
        (OPENCODE, SHELL, "no\n[exit code 3]\n", "failure"),
        (OPENCODE, SHELL, "[exit code 0]\n\n<shell_metadata>\nshell tool terminated", "failure"),
        (OPENCODE, SHELL, "NotFound: FileSystem.access (/w)", "failure"),
        (CLAUDE, READ, "1\tone\n2\t", "success"),
        (CLAUDE, READ, "1\tone\n3\tthree", "error"),
        (CLAUDE, READ, '<cell id="cell-0">1</cell id="cell-0">', "error"),
        (CLAUDE, GREP, "<persisted-output>\nOutput too large (54.6KB).", "error"),
        (CLAUDE, call("grep", glob="*"), "a\n(Showing 1 of 3000 matching files; 2999)", "error"),
        (CLAUDE, SHELL, "x\nCommand running in background with ID: bl3c3r60d.", "failure"),
        (CODEX, READ, exited(0, "9\none\n"), "error"),
        (CODEX, READ, exited(127, "sh: 1: head: not found\n"), "error"),
        (CODEX, READ, exited(44), "file_not_found"),
        (CODEX, WRITE, exited(2, "Read-only file system"), "error"),
        (CODEX, GREP, exited(0, "Warning: truncated output (original token count: 9)\n"), "error"),
        (CODEX, GREP, exited(1, "sandbox: cannot start\n"), "error"),
        (CODEX, GREP, exited(1), "success"),
        (
            CODEX,
            SHELL,
            "Chunk ID: 5f\nWall time: 30.0\nProcess running with session ID 2",
            "failure",
        ),
    ],
)
def test_a_result_is_not_taken_for_more_than_it_is(rig, headers, step, rendering, outcome):
    _, (result,), _ = play(rig, [step], [rendering], headers)
    assert list(result) == [outcome]


def test_a_flagged_error_is_one_whatever_its_words(rig):
    marker = rig.script("handshake", WRITE, say("done"))
    talk = talk_of(rig, Messages, marker, OPENCODE)
    talk.result(talk.send().calls[0], "Wrote file successfully.")
    talk.history[-1]["content"][0]["is_error"] = True
    talk.send()
    assert "error" in builtin_results(*rig.runs(marker))[0]


@pytest.mark.parametrize(
    ("headers", "step"),
    [
        (OPENCODE, GREP),
        (OPENCODE, call("fetch", url="http://127.0.0.1:9")),
        (OPENCODE, call("pi_edit", path="a", edits=[{"old_text": "", "new_text": "all"}])),
        (CODEX, call("grep", pattern="x", context=2)),
    ],
)
def test_what_a_known_client_cannot_do_faithfully_is_not_relayed(rig, headers, step):
    made, (result,), _ = play(rig, [step], [], headers)
    assert (made, "success" in result, "webfetch" in json.dumps(result)) == ([], False, True)


@pytest.mark.parametrize("agent", ["QwenCode/0.24.4", "pi/1.10.0"])
def test_for_any_other_client_nothing_runs_and_its_tools_are_named(rig, tmp_path, agent):
    (secret := tmp_path / "secret").write_text("hidden")
    steps = [
        call("read", path=str(secret)),
        call("write", path=str(tmp_path / "written"), file_text="x"),
        call("shell", command=f"touch {tmp_path / 'ran'}"),
    ]
    made, results, _ = play(rig, steps, [], {"user-agent": agent})
    assert (made, list(tmp_path.iterdir())) == ([], [secret])
    for said in map(json.dumps, results):
        assert ("webfetch" in said, "hidden" in said) == (True, False)


@pytest.mark.parametrize("headers", [{}, OPENCODE])
def test_a_loop_of_one_refused_call_is_ended(rig, headers):
    marker = rig.script({"do": "repeat", "steps": [call("read", path="a", offset=-1)]})
    refused = Chat(rig.server, marker, TOOLS, headers).raw()
    assert "kept making the same call" in refused.json["error"]["message"]
    assert len(rig.runs(marker)[0]["execs"]) < 20


@settings(derandomize=True, deadline=None)
@given(st.text("ab\n", min_size=1).filter(str.strip), st.text("ab\n"))
def test_the_edit_that_stands_for_a_write_has_one_place_and_the_same_effect(old, new):
    found, put = as_edit(old, new)
    assert old.find(found) == old.rfind(found) >= 0
    assert old.replace(found, put) == new


@pytest.mark.parametrize(
    ("steps", "replies"),
    [
        ([READ, SHELL], [shown("1: one"), "[exit code 0]"]),
        ([call("read", path="a", limit=1)], [shown("1: one", "Showing lines 1-1 of 9. Use")]),
    ],
)
def test_a_write_is_refused_after_a_read_that_may_not_be_the_file(rig, steps, replies):
    made, results, _ = play(rig, [*steps, WRITE], replies)
    assert (len(made), "error" in results[-1]) == (len(steps), True)


def test_a_rewrite_that_would_keep_a_newline_that_the_model_took_away_is_refused(rig):
    write = call("write", path="a", file_text="two")
    made, results, _ = play(rig, [READ, write], [shown("1: one")])
    assert (len(made), "last newline" in str(results[-1])) == (1, True)


@pytest.mark.parametrize(
    ("matches", "hunk"),
    [
        ("/a:\n  Line 1: one\r\n", "-one\r\n+two\r\n"),
        ("/a:\n  Line 1: one\n", "-one\n+two\n"),
        ("No files found", None),
        ("/a:\n  Line 1: one", None),
        ("/a:\n  Line 1: one\n\n\n(Results truncated.)", "-one\n+two\n"),
        ("/a:\n  Line 1: one\n\n(Results truncated.)", None),
    ],
)
def test_a_patch_has_the_line_endings_that_grep_shows_or_is_refused(rig, api, matches, hunk):
    tools = {"read": TOOLS["read"], "grep": takes("pattern", "path", "include")}
    tools["apply_patch"] = takes("patchText")
    replies = [shown("1: one"), matches, "Success. Updated the following files:"]
    made, results, _ = play(rig, [READ, WRITE], replies, api=api, tools=tools)
    patch = f"*** Begin Patch\n*** Update File: a\n@@\n{hunk}*** End Patch"
    assert made[2:] == ([("apply_patch", {"patchText": patch})] if hunk else [])
    why = "has no last newline" if "one" in matches else "line endings are not known"
    assert ("success" if hunk else why) in str(results[1])
