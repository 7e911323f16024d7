"""Reasoning tags and tool-call markup in a model's output, split at every offset."""

from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.model.events import Notice, Text, Thinking
from bridge.model.markup import OutputSorter

FINAL, END = "<\uff5cfinal\uff5c>", "<\uff5c/final\uff5c>"


def sort(pieces, thinking=False):
    sorter = OutputSorter()
    events = [event for piece in pieces for event in sorter.feed(piece, thinking=thinking)]
    events += sorter.flush()
    said = [event for event in events if not isinstance(event, Notice)]
    merged = [
        (kind.__name__, "".join(event.text for event in group))
        for kind, group in groupby(said, type)
    ]
    return merged, len(events) - len(said)


def every_split(text):
    yield list(text)
    for offset in range(len(text) + 1):
        yield [text[:offset], text[offset:]]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("<think>why</think>so", [("Thinking", "why"), ("Text", "so")]),
        ("\n <thinking>b<c</thinking>d", [("Thinking", "b<c"), ("Text", "d")]),
        ("<think>a</reasoning>b</think>", [("Thinking", "a</reasoning>b")]),
        ("<think>never closed</th", [("Thinking", "never closed</th")]),
        ("<think>a `</think>` b</think>c", [("Thinking", "a `</think>` b"), ("Text", "c")]),
        ("<think>it`s\n</think>b", [("Thinking", "it`s\n"), ("Text", "b")]),
        ("<think>```\n</think>\n```</think>b", [("Thinking", "```\n</think>\n```"), ("Text", "b")]),
        ("<think>a</think><think>b</think>", [("Thinking", "a"), ("Text", "<think>b</think>")]),
        ("<think>a</think>\n<|final|>b<|/final|>\n", [("Thinking", "a"), ("Text", "b")]),
        (f"{FINAL}a {END} b{END}", [("Text", f"a {END} b")]),
    ],
)
def test_tagged_reasoning_moves_to_thinking(text, wanted):
    for pieces in every_split(text):
        assert sort(pieces) == (wanted, 0), pieces


@pytest.mark.parametrize(
    "text",
    [
        "1 < 2 and <b>bold</b> <thin",
        "use `<think>` or ``a ` <think>`` here",
        "```xml\n<think>kept</think>\n<tool_call>\n```",
        "- ~~~\n  <think>kept</think>\n  ~~~\n",
        "````\n```\n<think>kept</think>\n```\n````",
        "a stray </think> stays",
        "Qwen opens with a <think> tag. Strip it.",
        '{"stop":"<think>"}',
        "<<think>x</think>",
        "  <thin",
        f"Composer writes {FINAL} and {END}",
    ],
)
def test_code_and_lookalikes_stay_text(text):
    for pieces in every_split(text):
        assert sort(pieces) == ([("Text", text)], 0), pieces


def test_an_answer_after_a_closing_tag_in_the_thinking_channel_is_text():
    for pieces in every_split("hmm</think>The <think> answer"):
        wanted = [("Thinking", "hmm"), ("Text", "The <think> answer")]
        assert sort(pieces, thinking=True) == (wanted, 0), pieces


def test_a_marked_answer_in_the_thinking_channel_streams_without_its_markers():
    for pieces in every_split(f"hmm</think>\n{FINAL}The answer{END}"):
        sorter = OutputSorter()
        early = [event for piece in pieces for event in sorter.feed(piece, thinking=True)]
        assert "".join(e.text for e in early if isinstance(e, Text)) == "The answer", pieces
        assert sorter.flush() == []


def test_thinking_that_mentions_a_closing_tag_stays_thinking_if_text_follows():
    for pieces in every_split("Strip </think> from it."):
        sorter = OutputSorter()
        events = [event for piece in pieces for event in sorter.feed(piece, thinking=True)]
        *thought, said = events + sorter.feed("Done.", thinking=False) + sorter.flush()
        assert said == Text("Done.")
        assert "".join(e.text for e in thought if isinstance(e, Thinking)) == "".join(pieces)


PIECES = ["a", " ", "\n", "`", "```", "~~~", "<", "<think>", "</think>", "<|final|>", "<|/final|>"]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*PIECES, "<tool_call"])).map("".join),
    st.booleans(),
    st.integers(1, 9),
)
def test_how_the_deltas_split_never_changes_the_result(text, thinking, size):
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert sort(pieces, thinking) == sort([text], thinking)
    assert sort(["An answer: ", *pieces])[0] == [("Text", f"An answer: {text}")]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name":"rm"}</tool_call> <tool_call>',
        'So: <function_calls><invoke name="rm">',
        "<|tool_calls_section_begin|>",
    ],
)
def test_call_markup_stays_text_and_draws_one_notice(text):
    for pieces in every_split(text):
        assert sort(pieces) == ([("Text", text)], 1), pieces
