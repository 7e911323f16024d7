"""`previous_response_id`, item references and compaction."""

import json

import openai
import pytest
from anthropic.types import beta
from openai.types import responses

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.errors import RefusedError
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.shared.fields import Field
from bridge.model.failure import FailureError
from tests.fronts.http.test_published_types import check
from tests.support.api_talks import Messages, Responses
from tests.support.serve_rig import calls, say

ECHO = ("handshake", say("{{history}}\n{{prompt}}\n{{rules}}"))


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_goes_on_from_the_previous_response_on_one_run(rig, stream):
    marker = rig.script(calls("a"), calls("b"), say("{{results}}"))
    talk = Responses(rig.server, marker)
    answer = talk.create(talk.body(), stream)
    for result in "AB":
        output = {"type": "function_call_output", "call_id": answer.output[0].call_id}
        body = talk.body(input=[output | {"output": result}], previous_response_id=answer.id)
        answer = talk.create(body, stream)
    assert (answer.output_text, len(rig.runs(marker))) == ("A\nB", 1)


def test_two_answers_branch_from_one_response_without_its_instructions(rig):
    create = Responses(rig.server, "").client.responses.create
    first = create(model="auto", input="w1" + rig.script(say("w2")), instructions="w3")
    for own, other in (("w4", "w5"), ("w5", "w4")):
        answer = create(model="auto", input=own + rig.script(*ECHO), previous_response_id=first.id)
        heard = [word in answer.output_text for word in ("w1", "w2", own, "w3", other)]
        assert (heard, answer.previous_response_id) == ([True] * 3 + [False] * 2, first.id)


@pytest.mark.parametrize("stream", [False, True])
def test_references_stand_for_items(rig, stream):
    marker = rig.script(
        {"do": "thinking", "text": "Hm."}, say("So"), calls("a"), say("{{results}}")
    )
    talk = Responses(rig.server, marker)
    (call,) = talk.send(stream).calls
    talk.history[1:] = [{"type": "item_reference", "id": item["id"]} for item in talk.history[1:]]
    assert (talk.result(call, "A").send(stream).text, len(rig.runs(marker))) == ("A", 1)


def test_what_was_not_stored_is_named(rig):
    talk = Responses(rig.server, "hi", (), store=False)
    answer = talk.raw().json
    with pytest.raises(openai.BadRequestError) as previous:
        talk.create(talk.body(previous_response_id=answer["id"]), stream=True)
    item = talk.raw(input=[{"id": answer["output"][0]["id"]}]).json["error"]
    assert (previous.value.code, item["code"]) == ("previous_response_not_found", "item_not_found")


def turn(store, name, **body):
    items, trail = store.history(Field(body), JsonBudget())
    store.keep_response(name, trail, [{"id": f"msg_{name}"}])
    return items


def test_the_store_drops_what_is_longest_unused_and_keeps_a_repeated_item_once():
    store = ResponseStore(350_000)
    for name in "abc":
        turn(store, name, input=name * 100_000)
    for n in range(20):
        turn(store, f"again{n}", input="a" * 100_000)
    turn(store, "d", input="d" * 100_000)
    assert turn(store, "e", previous_response_id="c")[0].value["content"] == "c" * 100_000
    with pytest.raises(RefusedError, match="previous_response_id: not found"):
        turn(store, "f", previous_response_id="b")


def test_references_cannot_make_a_history_larger_than_a_body():
    store = ResponseStore()
    store.keep_item({"id": "msg_1", "content": "x" * 2**20})
    with pytest.raises(FailureError, match="over 64 MiB"):
        turn(store, "a", input=[{"id": "msg_1"}] * 65)


def long_talk(rig, api, *after):
    """Its summary is `w3`, and the run that starts from that summary plays the steps."""
    talk = api(rig.server, "w1 " * 400)
    talk.history.append({"role": "assistant", "content": "w2"})
    summary = "w3 " + rig.script(*after or ECHO)
    return talk.user(rig.script("handshake", say(summary))), summary


def heard(text):
    return [word for word in ("w0", "w1", "w2", "w3") if word in text]


def test_the_compact_route_gives_the_history_to_go_on_with(rig):
    talk, _ = long_talk(rig, Responses)
    talk.history.insert(0, {"role": "developer", "content": "w0"})
    compacted = talk.client.responses.compact(model="auto", input=talk.history)
    assert heard(json.dumps(rig.fake.report()["runs"][-1])) == ["w0", "w1", "w2"]
    talk.history = compacted.to_dict(warnings=False)["output"]
    check(responses.ResponseCompactionItem, talk.history[-1])
    assert heard(talk.user(rig.script(*ECHO)).send().text) == ["w0", "w3"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_trigger_gives_one_item_and_the_words_that_the_client_keeps_stay(rig, stream):
    talk, _ = long_talk(rig, Responses)
    talk.history.append({"type": "compaction_trigger"})
    (item,) = talk.create(talk.body(), stream).output
    talk.history[1:] = [item.to_dict()]
    assert heard(talk.user(rig.script(*ECHO)).send().text) == ["w1", "w3"]


def auto(value, **more):
    trigger = {"type": "input_tokens", "value": value}
    return {"edits": [{"type": "compact_20260112", "trigger": trigger, **more}]}


@pytest.mark.parametrize(
    "wish",
    [
        {"compaction": {"type": "summarize", "instructions": "In verse."}},
        {"context_management": auto(10, instructions="In verse.", pause_after_compaction=True)},
    ],
)
def test_messages_can_end_with_the_summary(rig, wish):
    talk, summary = long_talk(rig, Messages)
    check(beta.BetaMessage, talk.raw(**wish).json)
    check(
        beta.BetaRawMessageStreamEvent,
        *[e for e in talk.raw(stream=True, **wish).events if e["type"] != "ping"],
    )
    with talk.client.beta.messages.stream(**talk.body(**wish)) as events:
        answer = events.get_final_message()
    assert (answer.stop_reason, [block.content for block in answer.content]) == (
        "compaction",
        [summary],
    )
    assert "In verse." in rig.fake.report()["runs"][-1]["prompt"]
    talk.history.append({"role": "assistant", "content": answer.to_dict()["content"]})
    assert heard(talk.user(rig.script(*ECHO)).send().text) == ["w3"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [Responses, Messages])
def test_past_the_threshold_the_answer_follows_the_summary_and_its_loop_stays_on_one_run(
    rig, api, stream
):
    talk, summary = long_talk(rig, api, calls("a"), say("{{results}}"))
    wish = auto(250) if api is Messages else [{"type": "compaction", "compact_threshold": 250}]
    talk.fields["extra_body"] = {"context_management": wish}
    if api is Messages:
        talk.create = lambda body, stream: beta_message(talk.client, body, stream)
    assert [answer.text for answer in talk.loop(stream)] == ["", "A"]
    (run,) = rig.runs(summary)
    assert heard(json.dumps(run)) == ["w3"]


def beta_message(client, body, stream):
    if not stream:
        return client.beta.messages.create(**body)
    with client.beta.messages.stream(**body) as events:
        return events.get_final_message()


def test_below_the_threshold_nothing_is_compacted(rig):
    talk, summary = long_talk(rig, Messages)
    answer = talk.raw(context_management=auto(10_000)).json
    assert (answer["content"], answer["stop_reason"]) == (
        [{"type": "text", "text": summary}],
        "end_turn",
    )


def test_a_summary_that_fails_is_an_error_and_not_a_shorter_history(rig):
    talk = Responses(
        rig.server, rig.script(say("Half"), {"do": "error", "code": "permission_denied"})
    )
    assert rig.server.ask("/v1/responses/compact", talk.body()).status == 403


@pytest.mark.parametrize("steps", [[say(" \n")], ["handshake"]])
def test_a_blank_summary_is_an_error_and_not_an_empty_history(rig, steps):
    talk = Responses(rig.server, rig.script(*steps))
    assert rig.server.ask("/v1/responses/compact", talk.body()).status == 502


def test_a_summary_whose_turn_did_not_end_is_an_error_since_it_may_be_cut(rig):
    talk = Responses(rig.server, rig.script("handshake", say("Half"), "end"))
    answer = rig.server.ask("/v1/responses/compact", talk.body())
    assert answer.status == 502
    assert "may be cut" in answer.json["error"]["message"]


def test_compaction_in_mid_loop_frees_the_paused_run(rig):
    talk = Responses(rig.server, rig.script(calls("a"), say("Never")))
    talk.result(talk.send().calls[0], "A")
    assert rig.server.ask("/v1/responses/compact", talk.body()).status == 200
    assert rig.server.health()["pauses"] == 0
