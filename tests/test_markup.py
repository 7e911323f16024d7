"""Reasoning tags and tool-call markup in a model's output, split at every offset."""

from itertools import groupby

import pytest

from bridge.agent.markup import OutputSorter
from bridge.model.events import Notice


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
        ("a<thinking>b<c</thinking>d", [("Text", "a"), ("Thinking", "b<c"), ("Text", "d")]),
        ("<think>a</reasoning>b</think>", [("Thinking", "a</reasoning>b")]),
        ("<<think>x</think>", [("Text", "<"), ("Thinking", "x")]),
        ("<think>never closed", [("Thinking", "never closed")]),
        ("`a` <think>b</think>", [("Text", "`a` "), ("Thinking", "b")]),
        ("it`s\n<think>b</think>", [("Text", "it`s\n"), ("Thinking", "b")]),
        ("```\nx\n```\n<think>b</think>", [("Text", "```\nx\n```\n"), ("Thinking", "b")]),
        ("about ~5 <think>b</think>", [("Text", "about ~5 "), ("Thinking", "b")]),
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
    ],
)
def test_code_and_lookalikes_stay_text(text):
    for pieces in every_split(text):
        assert sort(pieces) == ([("Text", text)], 0), pieces


def test_an_answer_after_a_closing_tag_in_the_thinking_channel_is_text():
    for pieces in every_split("hmm</think>The <think> answer"):
        wanted = [("Thinking", "hmm"), ("Text", "The <think> answer")]
        assert sort(pieces, thinking=True) == (wanted, 0), pieces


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
