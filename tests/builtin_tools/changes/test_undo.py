"""`track_changes` and `undo`, through the real command."""

import os
import shutil
import stat
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from tests.support.calls import SAY_DONE, git, lay_out, sleeper, until
from tests.support.host import Host, clean_environment
from tests.support.sdk_rig import SdkRig
from tests.support.sdk_runs import last_message
from tests.support.trees import tree_of

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
ALLOWED = {"read": "allow", "write": "allow", "shell": "allow"}


def builtin(name, **arguments):
    return {"do": "builtin", "name": name, "arguments": arguments}


def write(path, content="new\n"):
    return builtin("write", path=path, content=content)


def shell(command, **more):
    return builtin("shell", command=command, **more)


def tracked(workspace, **more):
    usual = {"workspace": str(workspace), "builtin_tools": ALLOWED, "sandbox": "off"}
    return usual | {"conversation": uuid.uuid4().hex, "track_changes": True} | more


def changes(events):
    return {each["path"]: each["kind"] for each in events.end["changes"]}


class Talk:
    """One tracked conversation."""

    def __init__(self, agent, workspace):
        self.agent, self.fields = agent, tracked(workspace)

    def turn(self, *steps, **more):
        return self.agent.play(*steps, SAY_DONE, **(self.fields | more)).events

    def undo(self, turn=1, host=None, **more):
        name = self.fields["conversation"]
        return (host or self.agent.host).request("undo", conversation=name, turn=turn, **more)

    def restored(self, turn=1, **more):
        events = self.undo(turn, **more)
        assert events.outcome == "completed", events.end
        return events.end["result"]["restored"]

    def refusal(self, code, turn=1, **more):
        events = self.undo(turn, **more)
        assert events.outcome == code, events.end
        return events.end["error"]["message"]

    def next_prompt(self, **more):
        run = self.agent.host.run(self.agent.script(), **(self.fields | more))
        assert run.outcome == "completed"
        return self.agent.fake.wait_idle()["runs"][-1]["prompt"]


@pytest.fixture
def talk(agent, workspace):
    return Talk(agent, workspace)


def test_an_undo_restores_every_byte_and_leaves_the_users_git_alone(talk, workspace, tmp_path):
    files = {"crlf.txt": "a\r\nb\r\n", "bin": b"\0\xff", "swap": "file", "tree/x": "x", "key": "k"}
    files |= {'-odd \n*"é': "odd", "inner/f": "nested", "built/kept": "committed", ".env": "A=1"}
    files |= {".gitattributes": "* text=auto filter=x\n", ".gitignore": ".env\nbuilt\nout\n"}
    lay_out(workspace, files | {"out/log": "ignored"})
    (workspace / "key").chmod(0o600)
    (workspace / "link").symlink_to("bin")
    for folder in (workspace, workspace / "inner"):
        git(folder, "init", "-q")
    git(workspace, "add", "-f", "built/kept", "crlf.txt")
    for setting in ("filter.x.clean", "filter.x.smudge", "core.fsmonitor"):
        git(workspace, "config", setting, f"touch {tmp_path}/ran")
    before = tree_of(workspace)
    command = """rm key swap link built/kept ./-odd*; mkdir -p swap/deep; echo y > swap/deep/y
        rm -r tree; ln -s .. tree; mv bin moved; echo z > inner/f; echo B > .env; mkdir empty"""
    events = talk.turn(write("crlf.txt"), write("out/log"), write("new/a"), shell(command))
    gone = ["key", "swap", "link", "built/kept", '-odd \n*"é', "tree/x", "bin"]
    expected = dict.fromkeys(gone, "deleted")
    expected |= dict.fromkeys(["new/a", "swap/deep/y", "tree", "moved"], "added")
    expected |= dict.fromkeys(["crlf.txt", "out/log", "inner/f", ".env"], "modified")
    assert (changes(events), events.notices) == (expected, [])
    assert talk.restored() == sorted(expected)
    assert tree_of(workspace) == before
    assert not (tmp_path / "ran").exists()
    assert talk.restored() == []


def test_a_sandboxed_command_that_keeps_size_and_time_is_seen(talk, workspace):
    lay_out(workspace, {"a": "one"})
    before = tree_of(workspace)
    command = "cp -p a b; printf two > a; touch -r b a; rm b"
    events = talk.turn(shell(command), sandbox="workspace", reply=lambda _: {"allow": True})
    assert (changes(events), events.notices) == ({"a": "modified"}, [])
    # With its old time, it may pass for a file that was moved in.
    assert (talk.restored(events.end["turn"], force=True), tree_of(workspace)) == (["a"], before)


def test_later_work_is_a_conflict_unless_forced(talk, workspace, tmp_path):
    lay_out(workspace, {"a": "old", "b": "old", "folder/c": "old"})
    before = tree_of(workspace)
    talk.turn(write("a"), write("b"), write("folder/c"))
    (workspace / "b").write_text("mine")
    (workspace / "folder").rename(tmp_path / "elsewhere")
    (workspace / "folder").symlink_to(tmp_path / "elsewhere")
    mine = tree_of(tmp_path)
    assert '"b", "folder", "folder/c".' in talk.refusal("conflict")
    assert tree_of(tmp_path) == mine
    assert talk.restored(force=True) == ["a", "b", "folder", "folder/c"]
    assert (tree_of(workspace), (tmp_path / "elsewhere/c").read_text()) == (before, "new\n")


@pytest.mark.parametrize("mine", ["other", "a"])
def test_what_the_user_does_while_a_permission_waits_is_theirs(talk, workspace, mine):
    lay_out(workspace, {"a": "old", "other": "old"})

    def reply(event):
        if "second" in event["detail"]:
            (workspace / mine).write_text("mine")
        return {"allow": True}

    steps = shell("echo first > a"), shell("echo second >> a")
    events = talk.turn(*steps, builtin_tools={"shell": "ask"}, reply=reply)
    assert changes(events) == {"a": "modified"}
    assert talk.undo().outcome == ("conflict" if mine == "a" else "completed")
    assert (workspace / mine).read_text().startswith("mine")


def test_what_has_no_copy_is_named(talk, workspace):
    lay_out(workspace, {".gitignore": "out\ncache\n", "out/x": "x", "a": "old", "huge": ""})
    os.truncate(workspace / "huge", 65 << 20)
    events = talk.turn(shell("mv huge big; mv out kept; mkdir cache; rm a"))
    assert events.notices == ["undo_incomplete"]
    assert 'no copy of "huge", "out"' in talk.refusal("conflict")
    (notice,) = talk.undo(force=True).of_type("notice")
    assert '"big", "cache", "huge", "kept", "out"' in notice["message"]
    assert all((workspace / name).exists() for name in ("a", "big", "kept/x"))


@pytest.mark.parametrize("command", ["echo more >> out/deep/er/x", "rm out/deep/er/x"])
def test_an_undo_names_an_ignored_folder_that_changed_deep_inside(talk, workspace, command):
    lay_out(workspace, {".gitignore": "out\ncache\n", "out/deep/er/x": "x", "cache/a/b": "b"})
    talk.turn(shell("true"))
    (workspace / "cache/a/b").write_text("mine, before")
    time.sleep(0.1)
    talk.turn(shell(command))
    time.sleep(0.1)
    (workspace / "cache/a/c").write_text("mine, after")
    (notice,) = talk.undo(2).of_type("notice")
    assert notice["message"].endswith('as they are: "out".')


def test_a_file_that_was_moved_in_is_not_deleted_unasked(talk, workspace, tmp_path):
    lay_out(workspace, {".gitignore": "out\n", "out/deep/x": "only", "a": "a", "b": "b"})
    lay_out(tmp_path / "downloads", {"y": "only too", "z": "and this"})
    for path in (*workspace.rglob("*"), *tmp_path.glob("downloads/*")):
        os.utime(path, (1, 1))
    first = f"mv out/deep/x x; mv {tmp_path}/downloads/y y; mv {tmp_path}/downloads/z .gitignore"
    talk.turn(shell(f"{first}; cp -p a copy; mv b moved"), shell("mv y renamed"))
    assert 'these here: ".gitignore", "renamed", "x".' in talk.refusal("conflict")
    assert (workspace / "x").read_text() == "only"
    assert talk.restored(force=True) == [".gitignore", "b", "copy", "moved", "renamed", "x"]


def test_an_undo_destroys_no_only_copy_and_says_where_each_is(talk, workspace, tmp_path):
    lay_out(workspace, {".gitignore": "out\n", "out/x": "only\n", "notes": "old"})
    lay_out(tmp_path, {"y": "only too\n"})
    moves = f"mv out/x x; mv {tmp_path}/y y; echo edited | tee -a x y"
    wait = "until grep -q mine notes; do sleep 0.02; done"
    run = talk.agent.start(shell(f"{moves}; {wait}"), SAY_DONE, **talk.fields)
    until((workspace / "x").exists)
    (workspace / "notes").write_text("mine")
    talk.agent.host.finish(run)
    events = talk.undo()
    kept = Path(events.end["result"]["kept"])
    assert (events.notices[-1], stat.S_IMODE(kept.stat().st_mode)) == ("undo_kept", 0o700)
    assert kept.name in events.of_type("notice")[-1]["message"]
    assert talk.undo().end["result"] == {"restored": []}
    talk.agent.host.request("conversation_delete", conversation=talk.fields["conversation"])
    texts = {each.name: each.read_text() for each in kept.iterdir()}
    assert texts == {"x": "only\nedited\n", "y": "only too\nedited\n", "notes": "mine"}


@pytest.mark.parametrize("then", [Talk.next_prompt, Talk.restored])
def test_a_turn_or_an_undo_removes_the_kept_files_that_have_expired(talk, then):
    talk.turn(write("a"))
    talk.turn(write("b"))
    kept = [Path(talk.undo(turn).end["result"]["kept"]) for turn in (1, 2)]
    for folder, days in zip(kept, (31, 29), strict=True):
        os.utime(folder, (0, time.time() - days * 24 * 3600))
    then(talk)
    assert [folder.exists() for folder in kept] == [False, True]


def test_a_pipe_and_the_mode_of_the_workspace_itself_are_undone(talk, workspace):
    mode = workspace.stat().st_mode
    assert changes(talk.turn(shell("mkdir d; mkfifo d/pipe; chmod 711 ."))) == {"d/pipe": "added"}
    assert (talk.restored(), tree_of(workspace), workspace.stat().st_mode) == (["d/pipe"], {}, mode)


def test_uncovering_an_ignored_folder_does_not_make_its_files_the_turns(talk, workspace):
    lay_out(workspace, {".gitignore": "out\n", "out/x": "x"})
    assert changes(talk.turn(shell("rm .gitignore"))) == {".gitignore": "deleted"}
    assert changes(talk.turn(shell("rm out/x"))) == {"out/x": "deleted"}
    assert (talk.restored(2), talk.restored(1)) == (["out/x"], [".gitignore"])


def test_hard_links_and_unsaved_text_come_back(talk, workspace):
    lay_out(workspace, {"a": "old", "b": "saved\r\n"})
    (workspace / "twin").hardlink_to(workspace / "a")
    talk.turn(write("a"), write("b"), buffers=[{"path": "b", "text": "unsaved\n"}])
    assert talk.restored() == ["a", "b"]
    assert (workspace / "twin").read_text() == "old"
    assert (workspace / "b").read_bytes() == b"unsaved\r\n"


def test_a_background_command_and_a_subagent_count(talk, workspace):
    late = shell("while [ ! -e a ]; do sleep 0.02; done; echo > late", background=True)
    task = builtin("subagent", subagent="helper", prompt=talk.agent.script(write("a"), SAY_DONE))
    wait = shell("while [ ! -e late ]; do sleep 0.02; done")
    helper = {"name": "helper", "description": "Helps.", "prompt": "Help."}
    events = talk.turn(late, task, wait, subagents=[helper])
    assert changes(events) == {"a": "added", "late": "added"}
    assert (talk.restored(), tree_of(workspace)) == (["a", "late"], {})


def test_turn_numbers_follow_the_conversation(talk, workspace):
    talk.refusal("not_found")
    talk.turn(write("a"))
    talk.turn(write("b"), track_changes=False)
    talk.turn(write("c"), history=[{"role": "user", "content": "Other words"}])
    for number in (0, 1, 3):
        talk.refusal("invalid_request", number)
    assert talk.restored(2) == ["c"]
    assert sorted(tree_of(workspace)) == ["a", "b"]


def test_a_retry_takes_its_turns_number_but_not_its_changes(talk, workspace):
    talk.turn(write("a"))
    talk.turn(write("b"))
    assert talk.turn(write("c"), after_turn=1).end["turn"] == 2
    assert (talk.restored(2), talk.restored(1)) == (["c"], ["a"])
    assert sorted(tree_of(workspace)) == ["b"]


def test_the_model_hears_of_an_undo_once(talk):
    talk.turn(write("a"))
    talk.restored()
    assert 'before that turn: "a"' in talk.next_prompt(track_changes=False)
    assert "undid" not in talk.next_prompt()
    name = talk.fields["conversation"]
    assert "undid" not in str(talk.agent.host.request("conversation_get", conversation=name))


def test_a_rebuilt_history_holds_the_undo(talk):
    talk.turn(write("a"))
    talk.restored()
    talk.next_prompt()
    talk.next_prompt(system="Another system prompt.")
    assert str(talk.agent.fake.wait_idle()["runs"][-1]).count("undid") == 1
    talk.agent.host.request("conversation_compact", conversation=talk.fields["conversation"])
    assert "undid" in talk.agent.fake.wait_idle()["runs"][-1]["prompt"]


def test_a_running_turn_is_busy_and_a_cancelled_one_is_undone(talk, workspace):
    host, (sleep, alive) = talk.agent.host, sleeper()
    run = talk.agent.start(shell(f"echo > a; {sleep}"), **talk.fields)
    until(alive)
    talk.refusal("busy")
    host.send("cancel", run)
    assert changes(host.finish(run)) == {"a": "added"}
    assert (talk.restored(), tree_of(workspace)) == (["a"], {})


@pytest.mark.parametrize("is_edited_later", [False, True])
def test_a_killed_turn_is_undone_after_a_restart(talk, workspace, tmp_path, is_edited_later):
    lay_out(workspace, {"a": "old", "b": "old", "c": "old"})
    before, (sleep, alive) = tree_of(workspace), sleeper()
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=talk.agent.fake.url)
    doomed, host = Host([], environment), Host([], environment)
    try:
        doomed.start(prompt=talk.agent.script(write("a"), shell(f"rm b; {sleep}")), **talk.fields)
        until(alive)
        doomed.process.kill()
        (stopped,) = until(lambda: list(tmp_path.glob("state/changes/*/stopped")))
        if is_edited_later:
            mine = workspace / "c"
            until(
                lambda: mine.write_text("mine") and mine.stat().st_ctime > stopped.stat().st_mtime
            )
            assert '"c".' in talk.refusal("conflict", host=host)
            assert (talk.restored(host=host, force=True), mine.read_text()) == (["a", "b"], "mine")
        else:
            assert (talk.restored(host=host), tree_of(workspace)) == (["a", "b"], before)
        kept = list((tmp_path / "state/changes").rglob("*"))
        assert not [each for each in kept if stat.S_IMODE(each.stat().st_mode) & 0o077]
        host.request("conversation_delete", conversation=talk.fields["conversation"])
        assert not list((tmp_path / "state/changes").iterdir())
    finally:
        doomed.close()
        host.close()


def test_a_hung_git_does_not_outlive_the_bridge(talk, workspace, tmp_path):
    sleep, alive = sleeper()
    hang = f'case "$*" in *fast-import*) {sleep};; esac\nexec {shutil.which("git")} "$@"'
    lay_out(tmp_path, {"bin/git": f"#!/bin/sh\n{hang}"})
    (tmp_path / "bin/git").chmod(0o700)
    lay_out(workspace, {"a": "old"})
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=talk.agent.fake.url)
    host = Host([], environment | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    try:
        host.start(prompt=talk.agent.script(write("a")), **talk.fields)
        until(alive)
        host.process.terminate()
        host.process.wait(30)
        until(lambda: not alive())
    finally:
        host.close()


def test_a_home_folder_is_not_copied(talk, workspace, tmp_path):
    lay_out(workspace, {"a": "old", ".mozilla/logins.json": "CANARY"})
    url, state = talk.agent.fake.url, tmp_path / "state"
    variables = {"CARET_BRIDGE_ENDPOINT": url, "CARET_BRIDGE_STATE_DIR": state}
    host = Host([], clean_environment(workspace, **variables))
    try:
        run = host.run(talk.agent.script(write("a"), shell("echo > b"), SAY_DONE), **talk.fields)
        assert (run.outcome, run.notices) == ("completed", ["undo_incomplete"])
        assert "home folder" in talk.refusal("conflict", host=host)
        assert talk.restored(host=host, force=True) == ["a"]
    finally:
        host.close()
    (store,) = state.glob("changes/**/HEAD")
    listing = ["git", "--git-dir", store.parent, "cat-file", "--batch-all-objects", "--batch"]
    copies = subprocess.check_output(listing)
    assert (b"old" in copies, b"CANARY" in copies) == (True, False)


def test_tools_that_the_host_runs_cannot_be_tracked(agent, workspace):
    run = agent.host.run(**tracked(workspace, builtin_tools={"write": "host"}))
    assert run.outcome == "invalid_request"


def test_a_turn_on_the_sdk_runtime_is_undone(workspace):
    fields = tracked(workspace)
    with SdkRig() as rig:
        events = rig.play([write("a"), shell("echo > b"), SAY_DONE], **fields)
        assert changes(events) == {"a": "added", "b": "added"}
        rig.host.request("undo", conversation=fields["conversation"], turn=1)
        assert tree_of(workspace) == {}
        assert rig.play([SAY_DONE], **fields).end["changes"] == []
        assert "undid" in str(last_message(rig))
