"""Which requests continue an upstream conversation, and the usage that clients compact by."""

import json

import pytest

from tests.support.api_talks import Chat
from tests.support.serve_rig import calls, say

PLAIN = ("handshake", say("OK"))
SESSION = {"x-session-id": "one"}


def turn(rig, talk, **changes):
    marker = rig.script(*PLAIN)
    answer = talk.user(marker).send(**changes)
    return rig.runs(marker)[0] | {"usage": answer.usage}


def test_a_summary_replaces_the_history_and_usage_falls(rig, api):
    talk = api(rig.server, "old words " * 200, headers=SESSION)
    runs = [turn(rig, talk) for _ in range(10)]
    assert {run["conversation_id"] for run in runs} == {runs[0]["conversation_id"]}
    assert [run["from_checkpoint"] for run in runs] == [False] + [True] * 9
    talk.history = [{"role": "user", "content": "summary"}, {"role": "assistant", "content": "OK"}]
    after = turn(rig, talk)
    roots = json.dumps(after["prepended"])
    assert ("summary" in roots, "old words" in roots) == (True, False)
    assert after["usage"][0] < runs[-1]["usage"][0] / 2


def test_an_answer_that_no_context_holds_is_not_built_on(rig):
    talk = Chat(rig.server, rig.script("handshake", say("x", size=2**20, repeat=5)))
    talk.send()
    after = turn(rig, talk)
    assert (after["from_checkpoint"], after["root_bytes"] <= 2**19) == (False, True)


def test_an_edit_of_an_early_message_reaches_the_model(rig, api):
    talk = api(rig.server, "my name is Ann")
    turn(rig, talk), turn(rig, talk)
    talk.history[0]["content"] = "my name is Bo"
    roots = json.dumps(turn(rig, talk)["prepended"])
    assert ("is Bo" in roots, "is Ann" in roots) == (True, False)


def test_an_edit_during_a_pause_reaches_the_model_at_once(own_rig):
    rebuilt = {"do": "if", "action": "resume", "then": [say("{{history}}")]}
    rig = own_rig(scenario=["handshake", rebuilt | {"otherwise": [calls("a"), say("Stale")]}])
    talk = Chat(rig.server, "my name is Ann")
    talk.result(talk.send().calls[0], "A").history[0]["content"] = "my name is Bo"
    said = talk.send().text
    assert ("is Bo" in said, "is Ann" in said) == (True, False)


def test_a_compaction_that_keeps_the_open_call_rebuilds_the_run(rig):
    talk = Chat(rig.server, "old words")
    turn(rig, talk)
    talk.result(talk.user(rig.script("handshake", calls("a"))).send().calls[0], "A")
    talk.history[:-2] = [{"role": "user", "content": "summary"}]
    talk.loop()
    assert "old words" not in json.dumps(rig.fake.report()["runs"][-1]["prepended"])


@pytest.mark.parametrize("mark", [{}, {"x-caret-bridge-kind": "title"}])
def test_a_side_request_disturbs_neither_a_pause_nor_a_checkpoint(rig, mark):
    talk = Chat(rig.server, "hi", headers=SESSION)
    first = turn(rig, talk)

    def side_request():
        side = Chat(rig.server, "", (), SESSION | mark)
        side.history = list(talk.history)
        assert turn(rig, side)["conversation_id"] != first["conversation_id"]

    side_request()
    marker = rig.script("handshake", calls("a"), say("Got {{results}}"))
    talk.result(talk.user(marker).send().calls[0], "A")
    side_request()
    assert talk.send().text == "Got A"
    (run,) = rig.runs(marker)
    assert (run["conversation_id"], run["from_checkpoint"]) == (first["conversation_id"], True)


def test_two_branches_of_one_history_each_see_only_their_own(rig):
    left = Chat(rig.server, "trunk")
    turn(rig, left)
    right = Chat(rig.server, "")
    right.history = list(left.history)
    turn(rig, left.user("went-left")), turn(rig, right.user("went-right"))
    for talk, own, other in [(left, "went-left", "went-right"), (right, "went-right", "went-left")]:
        roots = json.dumps(turn(rig, talk)["roots"])
        assert (own in roots, other in roots) == (True, False)


def test_usage_is_the_contexts_size_and_never_the_runs_sum(rig, api):
    marker = rig.script(
        {"do": "checkpoint", "used_tokens": 5000},
        {"do": "tokens", "count": 30},
        calls("a"),
        calls("b"),
        {"do": "turn_ended", "input_tokens": 990_000, "output_tokens": 500},
        {"do": "checkpoint", "used_tokens": 7000},
    )
    first, second, last = api(rig.server, marker).loop(True, lambda call: "word" * 1000)
    assert first.usage == (5000, 30)
    assert 6000 <= second.usage[0] < 6100
    assert last.usage == (7000, 500 - 30 - second.usage[1])
