"""Titles, compacting, retrying and undoing."""

import shutil
from pathlib import Path

import pytest

from tests.support.acp_client import choose, text
from tests.support.calls import call

ROOMY = {"do": "text", "text": "Fine."}
NEEDS_GIT = pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
FULL = {"do": "error", "code": "resource_exhausted", "title": "Conversation too long"}


def load(client, session, folder):
    return client.call("session/load", sessionId=session, cwd=str(folder))


def titles(client, folder):
    return [it["title"] for it in client.call("session/list", cwd=str(folder)).result["sessions"]]


def test_a_title_can_be_set_before_a_turn_in_one_and_on_a_closed_session(client, session, folder):
    def rename(title, name=session):
        return client.call("session/set_title", sessionId=name, title=title)

    assert rename(" My \n plan ").result == {"title": "My plan"}
    client.say(session, "hi")
    assert titles(client, folder) == ["My plan"]
    client.begin(session, ROOMY, "hang")
    client.expect("session/update")
    renaming = client.start("session/set_title", sessionId=session, title="Midway")
    client.cancel(session)
    assert client.finish(renaming).result == {"title": "Midway"}
    client.call("session/close", sessionId=session)
    assert rename("Closed").result
    assert [rename(" ").error["code"], rename("a", "none").error["code"]] == [-32602, -32002]
    assert titles(client, folder) == ["Closed"]


def test_a_retry_replaces_the_last_answer(client, session, folder):
    assert [command["name"] for command in client.commands] == ["compact", "retry", "undo"]
    assert client.say(session, "/retry").error["code"] == -32602
    client.say(session, "one")
    client.say(session, "two")
    for _ in range(2):
        assert client.say(session, "/retry\n").result == {"stopReason": "end_turn"}
        assert client.last_run["prompt"].endswith("two")
    assert load(client, session, folder).said("user_message_chunk") == "onetwo"


def test_a_retry_of_a_prompt_that_was_not_stored_replaces_nothing(client, session, folder):
    client.say(session, "one")
    client.play(session, {"do": "error", "code": "permission_denied"})
    assert client.say(session, "/retry").error
    assert client.last_run["prompt"].endswith("]]")
    assert load(client, session, folder).said("user_message_chunk").startswith("one")


@pytest.mark.parametrize("words", [["/retry logic is broken"], ["Look:", "/compact"], ["/undo it"]])
def test_what_may_be_a_command_or_a_prompt_is_refused(client, session, words):
    refused = client.call("session/prompt", sessionId=session, prompt=list(map(text, words)))
    assert "is a command" in refused.error["message"]
    assert client.say(session, "/retry.py is broken").result


@pytest.fixture
def tracking(new_client):
    client = new_client("--track-changes", "--sandbox", "off")
    client.offer()
    return client


@NEEDS_GIT
def test_undo_puts_back_a_turns_files_and_says_where_the_others_are(tracking, folder):
    client, session = tracking, tracking.new(folder)
    client.handlers["session/request_permission"] = lambda _: choose("allow_once")
    assert "no turn yet" in client.say(session, "/undo").error["message"]
    (folder / "a").write_text("old")
    client.play(session, call("write", path="a", file_text="new"), ROOMY)
    client.play(session, call("shell", command="echo made> b"), ROOMY)
    assert load(client, session, folder).result
    said = client.say(session, "/undo").said()
    assert said.startswith('Undid turn 2: "b".')
    kept = Path(said.partition("days in ~")[2][1:-1])
    assert (client.environment["HOME"] / kept / "b").read_text() == "made\n"
    assert client.say(session, "/undo").said() == "Turn 2 has no file to put back."
    (folder / "a").write_text("mine")
    assert "`/undo 1 force`" in client.say(session, "/undo 1").error["message"]
    assert [client.say(session, f"/undo {n}").error["code"] for n in (0, 3)] == [-32602] * 2
    assert client.say(session, "/undo 1 force").result == {"stopReason": "end_turn"}
    assert {each.name: each.read_text() for each in folder.iterdir()} == {"a": "old"}


@NEEDS_GIT
def test_undo_names_a_file_that_the_editor_took_and_did_not_save(tracking, folder):
    client = tracking

    def write(params):
        if params["path"].endswith("saved"):
            Path(params["path"]).write_text(params["content"])
        return {}

    client.offer(fs={"writeTextFile": True})
    client.handlers["session/request_permission"] = lambda _: choose("allow_once")
    client.handlers["fs/write_text_file"] = write
    steps = [call("write", path=name, file_text="new") for name in ("saved", "buffer")]
    client.play(session := client.new(folder), *steps, ROOMY)
    done, left, _ = client.say(session, "/undo").said().split("\n\n")
    assert (done, left.partition(": ")[2]) == ('Undid turn 1: "saved".', '"buffer".')


@NEEDS_GIT
def test_a_turn_says_what_an_undo_will_leave(tracking, folder):
    tracking.handlers["session/request_permission"] = lambda _: choose("allow_once")
    (folder / ".gitignore").write_text("out\n")
    played = tracking.play(tracking.new(folder), call("shell", command="mkdir out"), ROOMY)
    assert '"out"' in played.said("agent_thought_chunk")


def test_no_file_is_copied_unless_the_user_asks_for_undo(new_client, folder):
    client = new_client("--sandbox", "off", "--allow", "shell")
    (folder / ".env").write_text("KEY=secret")
    played = client.play(session := client.new(folder), call("shell", command="exit 0"), ROOMY)
    assert [each["status"] for each in played.tools] == ["completed"]
    assert not Path(client.environment["CARET_BRIDGE_STATE_DIR"], "changes").exists()
    assert "--track-changes" in client.say(session, "/undo").error["message"]


def test_compact_says_so_and_keeps_the_transcript(client, session, folder):
    assert client.say(session, "/compact").error["code"] == -32602
    client.say(session, "one")
    assert client.say(session, "/compact").said() == "The conversation is compacted."
    client.offer(session={"compaction": {}})
    assert load(client, session, folder).said("user_message_chunk") == "one"
    client.say(session, "two")
    updates = client.say(session, "/compact").updates("compaction_update")
    assert [update["status"] for update in updates] == ["in_progress", "completed"]


def test_an_overflow_is_compacted_and_the_user_is_told(client, session):
    client.say(session, "one")
    assert "compacted" in client.play(session, FULL).said("agent_thought_chunk")
