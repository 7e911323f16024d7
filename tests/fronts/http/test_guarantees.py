"""A required call and strict arguments are checked, and an answer is never only out of sight."""

import socket

import pytest

from bridge.fronts.http import strict
from bridge.fronts.http.completion_request import Strict
from bridge.fronts.shared.fields import FieldError
from tests.support.api_talks import SDK_ERRORS, Chat, Messages, Responses
from tests.support.serve_rig import calls, say

LETTER = {
    "type": "object",
    "properties": {"key": {"$ref": "#/$defs/letter"}},
    "required": ["key"],
    "additionalProperties": False,
    "$defs": {"letter": {"type": "string", "pattern": r"^\p{Ll}$"}},
}
THOUGHT = {"do": "thinking", "text": "It is four.", "chunk": 4}


def choose(talk, mode):
    as_messages = {"type": {"required": "any"}.get(mode, mode)}
    talk.fields["tool_choice"] = as_messages if isinstance(talk, Messages) else mode
    return talk


def strict_talk(api, server, prompt, schema=LETTER):
    talk = api(server, prompt, {"lookup": schema})
    tool = talk.fields["tools"][0]
    tool.get("function", tool)["strict"] = True
    return talk


def once_told(then, otherwise):
    return {"do": "if", "prompt_contains": "no tool call", "then": then, "otherwise": otherwise}


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_omits_a_required_call_is_told_and_tries_again(rig, api, stream):
    obeys = [say("Looking."), calls("a"), say("Got {{results}}")]
    marker = rig.script("handshake", once_told(obeys, [say("I would rather chat.")]))
    talk = choose(api(rig.server, marker), "required")
    answer = talk.send(stream)
    assert (answer.text, answer.stop, len(answer.calls)) == ("Looking.", api.calling, 1)
    assert choose(talk, "auto").result(answer.calls[0], "A").send(stream).text == "Got A"
    assert len(rig.runs(marker)) == 2
    later = talk.user(rig.script("handshake", say("{{history}}"))).send().text
    assert ("Got A" in later, "rather chat" in later, "discarded" in later) == (True, False, False)


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_never_calls_fails_the_request(rig, api, stream):
    marker = rig.script(say("No."))
    with pytest.raises(SDK_ERRORS, match="tool_choice requires a tool call"):
        choose(api(rig.server, marker), "required").send(stream)
    assert len(rig.runs(marker)) == 3


@pytest.mark.parametrize("first", ["auto", "required"])
def test_a_call_is_required_in_the_middle_of_a_loop_too(rig, first):
    talk = choose(Chat(rig.server, rig.script(calls("a"), say("Enough."))), first)
    failed = choose(talk.result(talk.send().calls[0], "A"), "required").raw()
    assert (failed.status, failed.json["error"]["code"]) == (502, "upstream_error")


def test_a_call_that_waited_its_turn_is_not_handed_out_once_calls_are_forbidden(rig):
    talk = Chat(rig.server, rig.script(calls("a", "b")), parallel_tool_calls=False)
    assert choose(talk.result(talk.send().calls[0], "A"), "none").send().calls == []


def test_a_stop_cuts_the_text_before_a_required_call_and_keeps_the_call(rig):
    marker = rig.script(say("One. Two.", chunk=2), calls("a"), say("OK"))
    talk = choose(Chat(rig.server, marker, stop=" Two"), "required")
    answer = talk.send()
    assert (answer.text, answer.stop) == ("One.", "tool_calls")
    choose(talk, "auto").result(answer.calls[0], "A").send()


def test_arguments_that_break_a_strict_schema_go_back_to_the_model(rig, api):
    # Three in one batch are one try.
    marker = rig.script(calls("A", 1, "bb"), calls("é", "C"), say("OK"))
    first, _ = strict_talk(api, rig.server, marker).loop(stream=True)
    assert [call.arguments for call in first.calls] == [{"key": "é"}]
    results = rig.runs(marker)[0]["tool_results"]
    assert [result["is_error"] for result in results] == [True] * 4 + [False]
    assert "$.key: 1 is not of type 'string'" in results[1]["text"]


def test_a_model_that_never_fits_fails_the_request_and_its_words_stay_private(rig, api):
    marker = rig.script({"do": "repeat", "steps": [calls("SECRET")]})
    failed = strict_talk(api, rig.server, marker).raw()
    assert (failed.status, "'lookup'" in failed.text, "SECRET" in failed.text) == (502, True, False)
    assert len(rig.runs(marker)[0]["tool_results"]) == 2


def test_without_strict_any_arguments_pass(rig):
    talk = Chat(rig.server, rig.script(calls("ABC"), say("OK")), {"lookup": LETTER})
    assert talk.loop()[0].calls[0].arguments == {"key": "ABC"}


def test_a_custom_tool_gets_only_text_that_fits_its_regular_expression(rig):
    tries = [{"other": "12"}, {"input": "12x"}, {"input": "12"}]
    marker = rig.script(*({"do": "tools", "calls": [{"arguments": one}]} for one in tries))
    grammar = {"type": "grammar", "syntax": "regex", "definition": r"\d+|none"}
    talk = Responses(rig.server, marker, ())
    talk.fields["tools"] = [{"type": "custom", "name": "count", "format": grammar}]
    (made,) = talk.raw().json["output"]
    assert made["input"] == "12"
    talk.history.append(made)
    talk.user(rig.script(say("OK"))).send()


def test_a_schema_that_cannot_be_checked_is_refused_and_no_ref_is_fetched(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        remote = f"http://127.0.0.1:{listener.getsockname()[1]}/s.json"
        for schema, why in [
            ({"properties": {"a": {"$ref": remote}}}, "none is ever fetched"),
            ({"$schema": remote}, "no known draft"),
            ({"type": "objekt"}, "not a valid JSON Schema at $.type"),
            ({"properties": {"a": {"pattern": "(?!a)"}}}, "lookaround"),
            ({"patternProperties": {"a": {}}, "unevaluatedProperties": False}, "patternProperties"),
            ({"description": "x" * 300_000}, "256 KiB"),
        ]:
            error = strict_talk(Chat, rig.server, "hi", schema).raw().json["error"]
            assert (error["param"], why in error["message"]) == (
                "tools[0].function.parameters",
                True,
            )
        with pytest.raises(BlockingIOError):
            listener.accept()


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"format": "date-time"}, "2026-01-02T03:04:05Z", "2026-01-02"),
        ({"format": "date-time"}, "2026-01-02t03:04:05.1+01:00", "20260102T0304Z"),
        ({"format": "date-time"}, "2016-12-31T23:59:60Z", "2026-02-30T03:04:05Z"),
        ({"format": "time"}, "03:04:05Z", "3 pm"),
        ({"format": "duration"}, "P1DT30M", "30 minutes"),
        ({"format": "duration"}, "P2W", "P1DT"),
        ({"format": "hostname"}, "db-1.example.test", "https://example.test"),
        ({"format": "uri"}, "https://example.test/a%20b?c=d#e", "example.test/a"),
        ({"format": "uri"}, "urn:isbn:1", "https://example.test/100%"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 5}, 1e21, 12),
        ({"type": "string", "nullable": True}, None, 1),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        # Python's own engine would take years, also after the way back through `$schema`.
        ({"anyOf": [{"$ref": "#"}], "pattern": "^(a+)+$"}, {"a": {}}, {"a": "a" * 80 + "!"}),
    ],
)
def test_what_a_schema_allows(schema, good, bad):
    promise = Strict(DRAFT_7 | {"properties": {"a": schema}}, "tool")
    strict.vet_schemas([promise])
    assert strict.misfit(promise, {"a": good}) is None
    assert strict.misfit(promise, {"a": bad}).startswith("$.a")


def test_a_check_without_end_is_ended(monkeypatch):
    monkeypatch.setattr(strict.schemas, "_CHECK_SECONDS", 0.05)
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    for schema in ({"$ref": "#"}, {"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}}):
        with pytest.raises(FieldError, match="cannot be checked"):
            strict.misfit(Strict(schema, "tool"), {})


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_is_all_reasoning_comes_as_text_too(rig, api, stream):
    hidden = {"thinking": {"type": "disabled"}} if api is Messages else {}
    answer = api(rig.server, rig.script(THOUGHT), **hidden).send(stream)
    assert (answer.text, answer.stop) == ("It is four.", api.done)


def test_but_not_reasoning_that_leads_to_text_or_to_a_call(rig):
    answers = Chat(rig.server, rig.script(THOUGHT, calls("a"), THOUGHT, say("4"))).loop()
    assert [answer.text for answer in answers] == ["", "4"]


@pytest.mark.parametrize("status", [None, "completed", "incomplete", "in_progress"])
def test_a_result_that_is_not_completed_is_no_success(rig, status):
    talk = Responses(rig.server, marker := rig.script(calls("a"), say("OK")))
    (made,) = talk.raw().json["output"]
    result = {"type": "function_call_output", "call_id": made["call_id"], "output": "Half"}
    talk.history += [made, result | {"status": status}]
    assert talk.raw().status == 200
    (result,) = rig.runs(marker)[0]["tool_results"]
    assert (result["text"], result["is_error"]) == ("Half", status not in (None, "completed"))
