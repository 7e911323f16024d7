"""Unsaved buffers take the place of files, and file parts bring files into a prompt."""

import shutil

import pytest

from tests.support.calls import SAY_DONE, call, edit, lay_out

TOOLS = {"read": "allow", "write": "allow", "shell": "allow"}


@pytest.fixture
def play(agent, workspace):
    def run(*steps, buffers=None, **fields):
        given = [{"path": path, "text": text} for path, text in (buffers or {}).items()]
        usual = {"workspace": str(workspace), "builtin_tools": TOOLS, "sandbox": "off"}
        return agent.play(*steps, buffers=given, **usual | fields)

    return run


def said(played):
    return [each.get("text") for each in played.activities("completed")]


def test_an_edit_saves_the_buffer_as_the_file_was_saved(play, workspace):
    lay_out(workspace, {"a": b"\xef\xbb\xbfsaved\r\n"})
    (workspace / "link").symlink_to("a")
    steps = edit("./a", ("two", "2")), call("shell", command="echo 3 > a"), call("read", path="a")
    played = play(call("read", path="a"), steps[0], buffers={"link": "one\ntwo\n"})
    assert said(played)[0] == "one\r\ntwo\r\n"
    assert (workspace / "a").read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n"
    done = played.activities("completed")[1]
    assert (done["old_text"], done["new_text"]) == ("one\r\ntwo\r\n", "one\r\n2\r\n")
    # Once it is saved, the buffer does not hide a command's change.
    assert said(play(*steps, buffers={str(workspace / "a"): "two"}))[-1] == "3\n"


@pytest.mark.parametrize("before", [{"a": "saved\n"}, {}])
def test_a_buffer_neither_hides_nor_overwrites_a_later_change_on_disk(play, workspace, before):
    lay_out(workspace, before)
    steps = call("read", path="a"), edit("a", ("typed", "x")), call("delete", path="a")
    played = play(call("shell", command="echo new> a"), *steps, buffers={"a": "typed\n"})
    assert ["changed on disk" in each["text"] for each in played.activities("failed")] == [True] * 3
    assert (workspace / "a").read_text() == "new\n"


def test_a_search_fails_where_a_buffer_that_conflicts_would_decide_it(play, workspace):
    lay_out(workspace, {"a": "saved\n", "b": "other typed\n", ".gitignore": "out\n"})
    refused = [{"pattern": "typed"}, {"pattern": "new"}, {"pattern": "none", "path": "a"}]
    answered = [{"pattern": "other"}, {"pattern": "typed", "glob": "b"}]
    steps = [call("pi_grep", **each) for each in refused + answered]
    command = call("shell", command="echo new > a && echo other > out")
    played = play(command, *steps, buffers={"a": "typed\n", "out": "other too\n"})
    failures = [each["text"] for each in played.activities("failed")]
    assert [text.startswith("a has changed on disk") for text in failures] == [True] * 3
    assert said(played)[1:] == ["b:1:other typed"] * 2


def test_a_buffer_that_is_or_gets_saved_is_no_conflict(play, workspace):
    lay_out(workspace, {"a": b"same\r\n", "b": "old\n"})
    steps = call("shell", command="echo new > a; echo typed > b"), call("read", path="a")
    played = play(*steps, edit("b", ("typed", "x")), buffers={"a": "same\n", "b": "typed\n"})
    assert (said(played)[1], (workspace / "b").read_text()) == ("new\n", "x\n")


def test_a_buffer_needs_no_file(play, workspace):
    steps = call("read", path="empty"), edit("new/a", ("x", "y")), call("delete", path="gone")
    played = play(
        *steps, call("read", path="gone"), buffers={"empty": "", "new/a": "x", "gone": "x"}
    )
    assert [each["name"] for each in played.activities("failed")] == ["read"]
    assert [path.name for path in workspace.iterdir()] == ["new"]
    assert (workspace / "new/a").read_text() == "y"


def test_a_buffer_of_another_encoding_is_read_but_not_saved(play, workspace):
    lay_out(workspace, {"a": b"caf\xe9"})
    played = play(call("read", path="a"), edit("a", ("caf", "th")), buffers={"a": "café!"})
    assert (said(played), (workspace / "a").read_bytes()) == (["café!"], b"caf\xe9")


@pytest.mark.parametrize("program", ["plain", pytest.param("rg", marks=pytest.mark.outside)])
def test_searches_and_listings_see_buffers(new_agent, tmp_path, workspace, program):
    (home := tmp_path / "home").mkdir()
    if program == "rg":
        (home / "rg").symlink_to(shutil.which("rg"))
    files = {"a.py": "pin saved\n", "b.py": "pin\n", "c.py": "pin\n", ".gitignore": "out/\n"}
    lay_out(workspace, files | {".cursorignore": "private\n"})
    texts = dict.fromkeys(("new/d.ts", "out/e", ".env", "private"), "pin\n")
    texts |= {"a.py": "\npin unsaved\n", "c.py": ""}
    steps = [
        call("pi_grep", pattern="pin"),
        call("pi_grep", pattern="pin", glob="*.ts"),
        call("pi_grep", pattern="pin", path="new/d.ts"),
        call("pi_find", pattern="*", path="new"),
        call("pi_ls", path="."),
        call("pi_ls", path="new"),
    ]
    with new_agent(home, PATH=home) as agent:
        played = agent.play(
            *steps,
            workspace=str(workspace),
            builtin_tools=TOOLS,
            buffers=[{"path": path, "text": text} for path, text in texts.items()],
        )
    assert said(played) == [
        "a.py:2:pin unsaved\nb.py:1:pin\nnew/d.ts:1:pin",
        "new/d.ts:1:pin",
        "new/d.ts:1:pin",
        "new/d.ts",
        ".cursorignore\n.env\n.gitignore\na.py\nb.py\nc.py\nnew/",
        "d.ts",
    ]


def test_a_follow_up_sets_and_drops_buffers_for_subagents_too(agent, workspace):
    lay_out(workspace, {"a": "saved a", "b": "saved b"})
    task = agent.script(call("read", path="a"), call("read", path="b"), SAY_DONE)
    host, run = (
        agent.host,
        agent.start(
            call("subagent", subagent_type="helper", prompt=task),
            workspace=str(workspace),
            builtin_tools={"read": "ask"},
            subagents=[{"name": "helper", "description": "Helps", "prompt": "Help."}],
            buffers=[{"path": "a", "text": "old"}, {"path": "b", "text": "old"}],
        ),
    )
    host.send("buffer", run, path="./b")
    asked = host.expect("permission", run)
    host.send("buffer", run, path="../outside", text="x")
    assert host.expect("refused")["error"]["code"] == "invalid_request"
    host.send("buffer", run, path=str(workspace / "a"), text="new a")
    host.send("answer", run, call=asked["call"], allow=True, remember="run")
    events = host.finish(run).of_type("activity")
    reads = [each for each in events if (each["name"], each["status"]) == ("read", "completed")]
    assert [each["text"] for each in reads] == ["new a", "saved b"]


def file(path, **fields):
    return {"type": "file", "path": path, **fields}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": [file("none")]}, "No such file"),
        ({"prompt": [file("../a")]}, "outside the workspace"),
        ({"prompt": [file("sub")]}, "a folder"),
        ({"prompt": [file("binary")]}, "not text"),
        ({"prompt": [file("a", start_line=0)]}, "count from 1"),
        ({"prompt": [file("a", start_line=2, end_line=1)]}, "before start_line"),
        ({"prompt": [file("a", end_line=3)]}, "it has 2 lines"),
        ({"prompt": [file("private")]}, ".cursorignore"),
        ({"prompt": [file("link", text="given")]}, ".cursorignore"),
        ({"prompt": [file("a")], "workspace": None}, "no workspace"),
        ({"history": [{"role": "user", "content": [file("private")]}]}, ".cursorignore"),
        ({"history": [{"role": "user", "content": [file("private", text="")]}]}, ".cursorignore"),
        ({"prompt": [file("private#L0:3", text="given")]}, ".cursorignore"),
        ({"prompt": [file("a", text="1\n2\n", start_line=2, end_line=2)]}, "more lines"),
        ({"buffers": [{"path": "../a", "text": ""}]}, "outside the workspace"),
        ({"buffers": [{"path": "sub", "text": ""}]}, "not a regular file"),
        ({"buffers": [{"path": "a/b", "text": ""}]}, "folder is a file"),
        ({"buffers": [{"path": "a", "text": ""}, {"path": "./a", "text": "x"}]}, "another buffer"),
    ],
)
def test_bad_context_is_refused_and_changes_nothing(agent, workspace, fields, cause):
    files = {"a": "1\n2\n", "sub/b": "", "binary": "\0", "private": "", ".cursorignore": "private"}
    lay_out(workspace, files)
    if "'link'" in str(fields):
        (workspace / "link").symlink_to("private")
    name = str(workspace)
    run = agent.host.run(**{"workspace": name, "conversation": name} | fields)
    assert (len(run), run.outcome) == (1, "invalid_request")
    assert cause in run.end["error"]["message"]
    assert agent.host.request("conversation_get", conversation=name).outcome == "not_found"


def test_a_selection_is_read_from_the_buffer_and_stored_as_a_part(agent, workspace):
    lay_out(workspace, {"a": "saved\n"})
    words = {"type": "text", "text": agent.script({"do": "text", "text": "{{prompt}}"})}
    part, name = file("a", start_line=2, end_line=3), str(workspace)
    buffers = [{"path": "a", "text": "1\n2\n3\n4\n"}]
    run = agent.host.run([part, words], workspace=name, conversation=name, buffers=buffers)
    assert '<file path="a" start_line="2" end_line="3">\n2\n3\n\n</file>' in run.text
    stored = agent.host.request("conversation_get", conversation=name).end["result"]
    assert stored["messages"][0]["content"] == [part | {"text": "2\n3\n"}, words]
    assert stored["title"] == words["text"]


@pytest.mark.parametrize("allow", [True, False])
@pytest.mark.parametrize("part", [file(".env"), file(".env", text="KEY=1")])
def test_a_secret_file_is_sent_only_with_leave(agent, workspace, part, allow):
    lay_out(workspace, {".env": "KEY=1"})
    words = {"type": "text", "text": agent.script({"do": "text", "text": "{{prompt}}"})}
    run = agent.host.start(prompt=[part, words], workspace=str(workspace))
    asked = agent.host.expect("permission", run)
    agent.host.send("answer", run, call=asked["call"], allow=allow)
    events = agent.host.finish(run)
    assert events.outcome == ("completed" if allow else "invalid_request")
    assert ("KEY=1" in events.text, bool(events.of_type("started"))) == (allow, allow)


def test_a_secret_that_the_model_has_answered_is_not_asked_about_again(play):
    sent = {"role": "user", "content": [file(".env", text="KEY=1")]}
    assert play(history=[sent, {"role": "assistant", "content": "Seen."}]).events.text == "Done."


def test_a_file_in_a_tool_result_goes_through_the_gate(play, workspace):
    lay_out(workspace, {"a": "its text", "private": "hidden", ".cursorignore": "private"})
    steps = [
        {"do": "tools", "calls": [{"name": "t", "arguments": {"p": p}}]} for p in ("a", "private")
    ]
    played = play(
        *steps, tools=[{"name": "t"}], reply=lambda it: {"content": [file(it["arguments"]["p"])]}
    )
    given, refused = (result["text"] for result in played.record["tool_results"])
    assert "its text" in given
    assert ".cursorignore" in refused
