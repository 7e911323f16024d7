"""The reading of a Send's stream, and the batch of a step's calls, with no I/O."""

import json

import pytest

from bridge.model.content import Tool
from bridge.model.events import Text, Thinking, Usage
from bridge.model.failure import FailureError
from bridge.runtimes.sdk.batch import QUIET_SECONDS, Batch
from bridge.runtimes.sdk.options import Offer
from bridge.runtimes.sdk.reading import Reading


def update(kind, **fields):
    return {"interactionUpdate": {"type": kind, "update": fields}}


def message(kind, **fields):
    return {"sdkMessage": {"message": fields, "type": kind}}


def copy(text):
    return message("assistant", message={"content": [{"type": "text", "text": text}]})


def finished(**inner):
    return {"result": {"status": "RUN_LIFECYCLE_STATUS_FINISHED", "result": inner}}


def read(*messages):
    reading, events = Reading(Offer([Tool("lookup")]), "model"), []
    for each in messages:
        events += reading.read([json.dumps(each).encode()], 0)
    return reading, events + reading.flush()


@pytest.mark.parametrize("first", [0, 1, 2], ids=["deltas", "messages", "result"])
def test_the_first_form_of_the_text_is_its_only_source(first):
    reading, events = read(
        *[update("text-delta", text="Hi"), copy("Hi"), finished(result="Hi")][first:]
    )
    assert (events, reading.verdict([])) == ([Text("Hi")], None)


@pytest.mark.parametrize("between", ["tool-requests-listed", "step-started", "thinking-delta"])
def test_a_result_may_have_the_last_stretch_or_all_of_them_and_be_trimmed(between):
    texts = ["Let me look.", None, "\n", " It is \ud83d", "\ude00", " ", "here.", "\n"]
    deltas = [update("text-delta", text=text) if text else update(between) for text in texts]
    copies = [copy(text) for text in texts if text]
    last = "It is \U0001f600 here."
    for stream in (deltas, copies):
        for result in ("", last, f"\n {last}\n", f"Let me look.\n {last}"):
            assert read(*stream, finished(result=result))[0].verdict([]) is None
        for result in (last.replace(" h", "h"), f"{last} More.", "Let me look.", last[1:]):
            assert read(*stream, finished(result=result))[0].verdict([]).code == "protocol_error"


def test_a_character_that_is_split_between_deltas_is_joined_and_a_lone_half_replaced():
    _, events = read(*(update("text-delta", text=half) for half in ("a\ud83d", "\ude00", "\ud83d")))
    assert "".join(event.text for event in events) == "a\U0001f600\ufffd"


def test_reasoning_in_tags_is_thinking_and_a_subagents_output_is_no_text():
    nested = update("tool-call-delta", taskUpdate={"type": "text-delta", "text": "No"})
    _, events = read(update("text-delta", text="<think>Hm</think>Yes"), nested)
    assert events == [Thinking("Hm"), Text("Yes")]


def test_usage_is_a_marked_guess_then_the_sum_of_turns_then_the_results_total():
    tokens, ended = update("token-delta", tokens=3), update("turn-ended", usage={"inputTokens": 5})
    assert read(tokens)[0].usage == Usage(output_tokens=3, estimated=True)
    assert read(tokens, ended, ended)[0].usage.input_tokens == 10
    usage = read(ended, finished(usage={"inputTokens": "12", "totalTokens": "99"}))[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (12, 0, None)


def test_keepalives_unknown_kinds_and_odd_shapes_are_no_progress():
    odd = [{"interactionUpdate": 1}, {"sdkMessage": []}, update("text-delta", text=1)]
    reading, events = read({}, {"later": {}}, update("later"), message("status"), *odd)
    assert (reading.progress, events, reading.accepted) == (0, [], False)


@pytest.mark.parametrize(
    "shown",
    [
        update("partial-tool-call", toolCall={"type": "edit"}),
        update("tool-call-completed", toolCall={"type": "task"}),
        update("tool-call-started", toolCall={"type": "webFetch"}),
        update("tool-call-started", toolCall={"type": "mcp", "args": {"providerIdentifier": "x"}}),
        message("tool_call", name="shell"),
    ],
)
def test_any_sign_of_a_tool_that_is_off_fails(shown):
    with pytest.raises(FailureError, match="switched off"):
        read(shown)


def test_a_look_up_of_schemas_is_allowed_and_is_no_call():
    reading, _ = read(update("tool-call-started", toolCall={"type": "getMcpTools"}))
    assert reading.batch.expected(0) == 0


def test_a_true_count_ends_a_batch_at_once_and_one_with_look_ups_after_a_quiet():
    batch = Batch()
    batch.take_count(1)
    batch.begin("a", 0)
    assert (batch.is_whole, batch.expected(1.2)) == (False, 1)
    batch.take_count(2)
    assert (batch.is_whole, batch.expected(1.2), batch.expected(QUIET_SECONDS)) == (False, 1, 0)
    batch.begin("b", 1.2)
    assert (batch.is_whole, batch.expected(1.2)) == (True, 0)
