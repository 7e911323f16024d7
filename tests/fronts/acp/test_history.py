"""Titles, compacting and retrying."""

import pytest

from tests.support.acp_client import text

ROOMY = {"do": "text", "text": "Fine."}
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
    assert [command["name"] for command in client.commands] == ["compact", "retry"]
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


@pytest.mark.parametrize("words", [["/retry logic is broken"], ["Look:", "/compact"]])
def test_what_may_be_a_command_or_a_prompt_is_refused(client, session, words):
    refused = client.call("session/prompt", sessionId=session, prompt=list(map(text, words)))
    assert "is a command" in refused.error["message"]
    assert client.say(session, "/retry.py is broken").result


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
