"""Reading and changing files, under the policy and inside the workspace."""

import base64
import os
import random
import stat
import tracemalloc

import pytest

from bridge.builtin_tools.files.tools import Files
from bridge.builtin_tools.paths import Workspace
from bridge.model.editor import Buffers, Editor
from bridge.model.limits import MIB
from bridge.model.operations import Acting, Delete, Read
from tests.support.calls import call, edit, git

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.fixture
def play(agent, workspace):
    def run(*steps, access="allow", **fields):
        tools = {"read": access, "write": access}
        return agent.play(*steps, **{"workspace": str(workspace), "builtin_tools": tools} | fields)

    return run


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_reads_give_ranges_and_binary_data(play, workspace):
    (workspace / "a").write_bytes("one\ntwo\x0c\u2028\nthree".encode())
    (workspace / "b.png").write_bytes(PNG)
    (workspace / "empty").touch()
    whole, ranged, last, image, empty, page = (
        result["success"]
        for result in play(
            call("read", path=str(workspace / "a")),
            call("read", path="a", offset=2, limit=1),
            call("read", path="a", offset=-1),
            call("read", path="b.png"),
            call("read", path="empty"),
            call("pi_read", path="a", limit=1),
        ).results
    )
    assert (whole["content"], whole["total_lines"]) == ("one\ntwo\x0c\u2028\nthree", 3)
    assert (ranged["content"], ranged["range_applied"]) == ("two\x0c\u2028\n", True)
    assert (last["content"], empty["content"]) == ("three", "")
    assert base64.b64decode(image["data"]) == PNG
    assert page["output"] == "one\n\n[Cut: lines 1-1 of 3. Go on with offset=2.]"


def test_an_edit_that_rests_on_a_cut_read_is_refused(play, workspace):
    (workspace / "big").write_text("line\n" * 1_000_000)
    read, write, page = play(
        call("read", path="big", tool_call_id="e"),
        call("write", path="big", file_text="line\n", tool_call_id="e"),
        call("pi_read", path="big"),
    ).results
    assert read["success"]["truncated"]
    assert "would lose the rest" in write["error"]["reason"]
    assert page["success"]["truncation"] == {"truncated": True}
    assert (workspace / "big").stat().st_size == 5_000_000


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        (b"", "utf-8", "\n"),
        (b"\xef\xbb\xbf", "utf-8", "\r\n"),
        (b"\xff\xfe", "utf-16-le", "\r\n"),
        (b"\xfe\xff", "utf-16-be", "\n"),
    ],
)
def test_a_change_keeps_mode_line_ends_mark_and_encoding(play, workspace, mark, encoding, end):
    for name in "ab":
        (workspace / name).write_bytes(mark + f"caf\xe9{end}old{end}".encode(encoding))
        (workspace / name).chmod(0o751)
    mode = stat.S_IMODE((workspace / "a").stat().st_mode)
    play(call("write", path="a", file_text="caf\xe9\nnew\n"), edit("b", ("\xe9\nold", "\xe9\nnew")))
    for name in "ab":
        assert (workspace / name).read_bytes() == mark + f"caf\xe9{end}new{end}".encode(encoding)
        assert stat.S_IMODE((workspace / name).stat().st_mode) == mode
    assert names_in(workspace) == ["a", "b"]


def test_writes_make_folders_and_a_deleted_link_spares_its_target(play, workspace):
    (workspace / "kept").write_text("x")
    (workspace / "link").symlink_to("kept")
    results = play(
        call("pi_write", path="a/b/c", content="hi"),
        call("write", path="d", file_bytes=base64.b64encode(PNG).decode()),
        call("delete", path="link"),
    ).results
    assert all("success" in result for result in results)
    assert ((workspace / "a/b/c").read_text(), (workspace / "d").read_bytes()) == ("hi", PNG)
    assert names_in(workspace) == ["a", "d", "kept"]


def test_parallel_edits_of_one_file_all_land(play, workspace):
    (workspace / "a").write_text("".join(f"<{n}>\n" for n in range(8)))
    play(*[edit("a", (f"<{n}>", f"[{n}]")) | {"wait": False} for n in range(8)], "wait")
    assert (workspace / "a").read_text() == "".join(f"[{n}]\n" for n in range(8))


def test_bad_calls_are_errors_that_the_model_can_read(play, workspace):
    (workspace / "a").write_text("x x y")
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    cases = [
        (call("read", path="nothing"), "file_not_found"),
        (call("delete", path="nothing"), "file_not_found"),
        (call("pi_read", path="nothing"), "No such file"),
        (call("read", path="."), "a folder"),
        (call("delete", path=""), "a folder"),
        (call("read", path="pipe"), "not a regular file"),
        (call("read", path="loop"), "loop of links"),
        (call("read", path="a\0"), "not a valid path"),
        (call("read", path="x" * 300), "too long"),
        (call("read", path="a", offset=9), "past the end"),
        (call("write", path="a/b"), "Not a directory"),
        (edit("a", ("x", "z")), "more than once"),
        (edit("a", ("q", "z")), "not in the file"),
        (edit("a", ("x y", "z"), ("y", "z")), "overlap"),
        (call("write", path="new/"), "names a folder"),
        (edit("a"), "No edits"),
    ]
    results = play(*[step for step, _ in cases]).results
    assert [
        (r, word) for r, (_, word) in zip(results, cases, strict=True) if word not in str(r)
    ] == []
    assert (workspace / "a").read_text() == "x x y"


def test_no_path_leads_out_of_the_workspace(play, workspace):
    outside = workspace.with_name("work-other")
    outside.mkdir()
    (outside / "secret").write_text("made-up secret")
    (workspace / "link").symlink_to(outside)
    (workspace / "dangling").symlink_to(outside / "new")
    (workspace / "loop").symlink_to("loop")
    paths = ["../work-other/secret", str(outside / "secret"), "link/secret", "loop/../link/secret"]
    kinds = ("read", "write", "delete", "ls", "grep", "pi_read", "pi_write", "pi_edit", "pi_find")
    steps = [call(kind, path=path) for path in paths for kind in kinds]
    played = play(*steps, call("write", path="dangling"), call("pi_grep", pattern="made-up"))
    assert [result for result in played.results[:-1] if "success" in result] == []
    assert "made-up secret" not in str(played.results)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {
        "secret": "made-up secret"
    }


def test_credentials_inside_the_workspace_stay_hidden(new_agent, tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/key").write_text("made-up secret")
    with new_agent(tmp_path) as agent:
        read, grep, ls = agent.play(
            call("read", path="~/.ssh/key"),
            call("pi_grep", pattern="made-up s[e]cret"),
            call("pi_ls"),
            workspace=str(tmp_path),
            builtin_tools={"read": "allow"},
        ).results
    assert "credentials" in read["rejected"]["reason"]
    assert grep["success"]["output"] == "No matches."
    assert ".ssh" not in ls["success"]["output"]


def test_credentials_are_hidden_however_they_are_named(new_agent, tmp_path):
    paths = ["key", "elsewhere/gh/hosts.yml", "real.json"]
    (tmp_path / "elsewhere/gh").mkdir(parents=True)
    for path in paths:
        (tmp_path / path).write_text('{"mcpServers": {}}')
    (tmp_path / "link.json").symlink_to("real.json")
    variables = {"CURSOR_API_KEY_FILE": " ~/key\n", "XDG_CONFIG_HOME": tmp_path / "elsewhere"}
    with new_agent(tmp_path, "--mcp-config", tmp_path / "link.json", **variables) as agent:
        results = agent.play(
            *[call("read", path=path) for path in paths],
            call("delete", path="link.json"),
            workspace=str(tmp_path),
            builtin_tools={"read": "allow", "write": "allow"},
        ).results
    assert [list(result) for result in results] == [["rejected"]] * 4


def test_a_permission_shows_the_diff_and_a_refusal_reaches_the_model(play, workspace):
    (workspace / "a").write_text("".join(f"{n}\n" for n in range(1, 21)))
    answers = iter([{"allow": False, "reason": "Not yet."}, {"allow": True}])
    played = play(*[edit("a", ("10\n", "ten\n"))] * 2, access="ask", reply=lambda _: next(answers))
    first, second = played.events.of_type("permission")
    diff = "--- a/a\n+++ b/a\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    assert (first["kind"], first["title"], first["detail"]) == ("write", "Edit a", diff)
    assert played.results[0] == {"rejected": {"reason": "The user refused this. Not yet."}}
    assert [(e["call"], e["status"], e.get("diff")) for e in played.events.of_type("activity")] == [
        (first["call"], "failed", None),
        (second["call"], "started", None),
        (second["call"], "completed", diff),
    ]


@pytest.mark.parametrize("meddling", ["typed", "linked"])
def test_what_changes_during_a_permission_is_not_overwritten(play, workspace, meddling):
    target = workspace / "a" if meddling == "typed" else workspace.parent / "outside"

    def meddle(_):
        target.write_text("the user's")
        if meddling == "linked":
            (workspace / "a").symlink_to(target)
        return {"allow": True}

    [result] = play(call("write", path="a", file_text="x"), access="ask", reply=meddle).results
    assert "success" not in result
    assert target.read_text() == "the user's"


@pytest.mark.parametrize("head", ["HEAD", "HEAD.moved"])
def test_gits_hooks_and_config_are_asked_about_even_when_writing_is_allowed(play, workspace, head):
    (workspace / ".git").mkdir()
    (workspace / ".git" / head).touch()
    (workspace / ".git/config").write_text(
        "[core]\n\thooksPath = .husky\n[include]\npath = ../more\n"
    )
    (workspace / "alias").symlink_to(".git")
    paths = [".git/hooks/pre-commit", "alias/config", ".husky/pre-push", "more", "x/y/.GIT/config"]
    steps = [call("write", path=path, file_text="x") for path in [*paths, ".gitignore"]]
    played = play(*steps, reply=lambda _: {"allow": False})
    assert [event["arguments"]["path"] for event in played.events.of_type("permission")] == paths
    assert names_in(workspace) == [".git", ".gitignore", "alias"]


def test_a_workspace_that_is_not_there_is_named(agent, workspace):
    end = agent.host.run(workspace=str(workspace / "no"), builtin_tools={"read": "allow"}).end
    assert end["error"]["message"] == "workspace: not a folder on the bridge's machine."


def test_a_call_that_the_bridge_ran_is_in_the_stored_conversation(play, agent, workspace):
    (workspace / "a").write_text("its text")
    play(call("pi_read", path="a"), conversation="with-a-read")
    messages = agent.host.request("conversation_get", conversation="with-a-read").end["result"][
        "messages"
    ]
    assert messages[1]["tool_calls"][0]["arguments"] == {"path": "a"}
    assert "its text" in str(messages[2])


@pytest.mark.parametrize(
    ("step", "after"),
    [
        (edit("a", ("a\nb\nc", "a\nb\nnew\nc")), "a\r\nb\nnew\nc\r\nd"),
        (edit("a", ("c", "c\nnew")), "a\r\nb\nc\r\nnew\r\nd"),
        (edit("a", ("\nd", "\nD")), "a\r\nb\nc\r\nD"),
        (call("write", path="a", file_text="a\nnew\nb\nc\nd"), "a\r\nnew\r\nb\nc\r\nd"),
    ],
)
def test_mixed_line_ends_stay_as_they_are(play, workspace, step, after):
    (workspace / "a").write_bytes(b"a\r\nb\nc\r\nd")
    play(step)
    assert (workspace / "a").read_bytes() == after.encode()


@pytest.mark.parametrize("before", ["1 2", None])
def test_an_edit_does_not_undo_one_that_came_after_its_read(play, workspace, before):
    if before:
        (workspace / "a").write_text(before)
    *_, first, second = play(
        call("read", path="a", tool_call_id="first", limit=100),
        call("read", path="a", tool_call_id="second"),
        call("write", path="a", file_text="one 2", tool_call_id="first"),
        call("write", path="a", file_text="1 two", tool_call_id="second"),
    ).results
    assert "success" in first
    assert "changed after this edit had read it" in second["error"]["reason"]
    assert (workspace / "a").read_text() == "one 2"


@pytest.mark.parametrize("place", ["linked", "main/sub"])
def test_hooks_are_asked_about_in_a_worktree_and_a_subfolder(play, workspace, place):
    main = workspace / "main"
    (main / "sub").mkdir(parents=True)
    git(main, "init")
    git(main, "commit", "--allow-empty", "-m", "Start")
    git(main, "config", "core.hooksPath", "sub/hooks")
    git(main, "worktree", "add", "../linked")
    hook = "sub/hooks/pre-commit" if place == "linked" else "hooks/pre-commit"
    played = play(
        call("write", path=hook),
        call("write", path="plain"),
        workspace=str(workspace / place),
        reply=lambda _: {"allow": False},
    )
    assert [list(result) for result in played.results] == [["rejected"], ["success"]]


def test_a_refusal_is_shown_without_the_advice_to_the_model(play):
    denied = play(call("shell", command=":"))
    read_only = play(call("delete", path="a"), mode="plan")
    assert "do not try it again" in denied.results[0]["rejected"]["reason"]
    assert [each.activities("failed")[0]["text"] for each in (denied, read_only)] == [
        "This run does not allow shell.",
        "The run is in plan mode, which is read-only.",
    ]


def test_a_huge_file_gives_no_false_ending(agent, workspace):
    (workspace / "a").write_bytes(b"a\n" * 20_000_000)
    (workspace / "wide").write_text("x" * 70_000)
    middle, ending, wide, deleted = agent.play(
        call("pi_read", path="a", offset=9_000_000, limit=1),
        call("pi_read", path="a", offset=-1),
        call("pi_read", path="wide"),
        call("delete", path="a"),
        workspace=str(workspace),
        builtin_tools={"read": "allow", "write": "allow"},
    ).results
    assert middle["success"]["output"].startswith("a\n\n[Cut: lines 9000000-9000000 of 16777216 or")
    assert "too large to read past line" in ending["error"]["reason"]
    assert wide["success"]["output"]["length"] == 2**16 + len("\n[Cut: a part of line 1 of 1.]")
    assert "success" in deleted


@pytest.mark.parametrize(
    ("operation", "copies"), [(Read("a", offset=9_000_000, limit=1), 3), (Delete("a"), 5)]
)
async def test_a_huge_file_takes_a_few_times_the_memory_of_its_loaded_part(
    workspace, operation, copies
):
    with (workspace / "a").open("wb") as file:
        file.write(b"a\n" * 20_000_000)
        file.truncate(400 * MIB)
    files = Files(Workspace(workspace, (), workspace.parent), Editor(), Buffers())
    propose = files.propose_read if isinstance(operation, Read) else files.propose_change
    tracemalloc.start()
    try:
        outcome = await (await propose(operation)).act(Acting("call", print, False))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert outcome.size == 400 * MIB
    assert peak < copies * 32 * MIB


def test_a_diff_turns_the_old_file_into_the_new(play, workspace, tmp_path):
    chance, files = random.Random(1), {}
    for name in map(str, range(30)):
        old = chance.choices(["a\n", "b\n", "ab\n", "\n"], k=chance.randrange(1, 20))
        at = chance.randrange(len(old) + 1)
        new = [*old[:at], chance.choice(["c", "c\n", "b\nc\n"]), *old[at + chance.randrange(3) :]]
        files[name] = "".join(old) + chance.choice(["", "z"]), "".join(new)
        (workspace / name).write_text(files[name][0])
    played = play(*[call("write", path=name, file_text=new) for name, (_, new) in files.items()])
    (tmp_path / "all.diff").write_text("".join(e["diff"] for e in played.activities("completed")))
    git(workspace, "apply", "--reverse", tmp_path / "all.diff")
    assert [(workspace / name).read_text() for name in files] == [old for old, _ in files.values()]
