"""Every kind of item that the SDKs let a history hold reaches the model, or has a reason not to."""

import base64
import itertools
import json
import typing

import pytest
from anthropic.types.beta import BetaContentBlockParam
from openai.types.beta import response_create_params as beta
from openai.types.responses import ResponseInputItemParam

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.dialects.messages import MESSAGES
from bridge.fronts.http.dialects.responses import responses_dialect
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.shared.fields import Field, FieldError
from bridge.fronts.shared.rules import Checker
from bridge.model.content import images_of
from tests.fronts.http.test_fields import leaves, members
from tests.support.api_talks import PNG, PNG_URL, SCHEMA, Chat, Messages, Responses
from tests.support.serve_rig import calls, say

ECHO = ("handshake", say("{{history}}\n{{prompt}}"))
NUMBERS = itertools.count()
# Members that say nothing to a model: ids, the record of who called, and the vendor's own proofs.
LABELS = {
    *("id", "call_id", "tool_use_id", "agent", "caller", "created_by", "toolset_name"),
    *("cache_control", "prompt_cache_breakpoint", "annotations", "logprobs", "citations"),
    *("encrypted_content", "encrypted_index", "encrypted_stdout", "fingerprint", "signature"),
}
# A kind that the model does not read, and why that loses nothing.
UNREAD = {
    "reasoning": "Past reasoning",
    "reasoning_deadline": "Past reasoning",
    "thinking": "Past reasoning",
    "redacted_thinking": "Past reasoning",
    "mcp_list_tools": "It lists tools that are no longer offered",
    "mcp_tool_listing": "It lists tools that are no longer offered",
    "fallback": "It says which model answered",
}
# These hold no words for a model, or need real data. Each has a test of its own.
TESTED_APART = {
    *("item_reference", "compaction", "compaction_trigger", "configuration_update"),
    *("additional_tools", "tool_search_output", "tool_addition", "tool_removal"),
    *("image", "document", "container_upload", "image_generation_call"),
}


def kinds_of(hint):
    for fields in filter(None, map(members, leaves(hint))):
        yield next(tag for tag in leaves(fields["type"]) if isinstance(tag, str)), fields


def sample(hint, words, name=""):
    """A value of the type's first form, with every member given and a new word in each string."""
    first = next(leaf for leaf in [*leaves(hint), dict] if leaf is not type(None))
    if fields := members(first):
        value = {key: sample(inner, words, key) for key, inner in fields.items()}
    elif first is str:
        value = f"word{next(NUMBERS)}x"
        words.append(value)
    else:
        value = {int: 1, float: 1.5, bool: False, dict: {}, object: {}}.get(first, first)
    if name in LABELS:
        words[:] = [word for word in words if word not in json.dumps(value)]
    return [value] if is_list(hint) else value


def is_list(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None or origin in (typing.Literal, dict):
        return False
    return getattr(origin, "__name__", "") in (
        "list",
        "Iterable",
        "SequenceNotStr",
        "Sequence",
    ) or (is_list(arguments[0]))


def read(api, item):
    dialect = MESSAGES if api is Messages else responses_dialect(ResponseStore())
    talk = api(None, "hi", ())
    talk.history.append({"role": "assistant", "content": [item]} if api is Messages else item)
    body = Field(talk.user("next").body())
    Checker("serve").check(body, dialect.fields)
    return dialect.read(body, JsonBudget())


BETA_ITEMS = members(beta.ResponseCreateParamsStreaming)["input"]
KINDS = [
    *((Responses, *each) for each in kinds_of(ResponseInputItemParam | BETA_ITEMS)),
    *((Messages, *each) for each in kinds_of(BetaContentBlockParam)),
]


def test_no_word_of_any_kind_of_item_is_lost():
    lost = {}
    for api, kind, fields in KINDS:
        if kind in TESTED_APART:
            continue
        words = []
        item = {name: sample(hint, words, name) for name, hint in fields.items()}
        if kind.endswith("_call_output") and "name" in item:
            # They repeat its call's.
            words = [word for word in words if word not in (item["name"], item["namespace"])]
        if kind == "tool_result":
            # A result that is still running needs a hosted tool, and is refused by name.
            item["status"] = "completed"
        said = repr(read(api, item).messages)
        if missing := [word for word in words if word not in said]:
            lost[kind] = missing, item
    assert {kind: lost[kind] for kind in lost.keys() - UNREAD.keys()} == {}
    assert TESTED_APART | UNREAD.keys() <= {kind for _, kind, _ in KINDS}


PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
SCREENSHOT = {"type": "computer_screenshot", "image_url": PNG_URL}


@pytest.mark.parametrize(
    ("api", "item"),
    [
        (Responses, {"type": "image_generation_call", "result": PNG}),
        (Responses, {"type": "computer_call_output", "call_id": "c", "output": SCREENSHOT}),
        (Messages, {"type": "mcp_tool_result", "tool_use_id": "c", "content": [PICTURE]}),
    ],
)
def test_a_picture_in_a_record_stays_a_picture(api, item):
    request = read(api, item)
    (image,) = itertools.chain(*(images_of(message.content) for message in request.messages))
    assert (image.data, request.notices) == (base64.b64decode(PNG), ())


def test_a_record_loses_its_ciphertext_but_no_text_that_looks_like_a_url():
    found = {"type": "web_search_result", "title": "data: rows", "encrypted_content": "hidden"}
    item = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [found]}
    said = repr(read(Messages, item).messages)
    assert ("data: rows" in said, "hidden" in said) == (True, False)


def test_a_file_in_the_vendors_container_leaves_a_note():
    request = read(Messages, {"type": "container_upload", "file_id": "f"})
    assert request.notices == ("attachment_left_out",)


def test_another_providers_compaction_is_refused_since_nobody_else_can_read_it():
    with pytest.raises(FieldError, match=r"input\[1\].encrypted_content: another provider"):
        read(Responses, {"type": "compaction", "encrypted_content": "gAAAAAB"})


def test_a_vendors_own_tool_and_the_old_form_of_a_call_reach_the_model(rig):
    responses, chat = Responses(rig.server, "hi"), Chat(rig.server, "hi")
    responses.history += [
        {"type": "local_shell_call", "id": "l", "call_id": "c", "action": {"command": ["w1"]}},
        {"type": "local_shell_call_output", "id": "c", "output": "w2"},
    ]
    chat.history += [
        {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a":"w1"}'}},
        {"role": "function", "name": "f", "content": "w2"},
    ]
    for talk in (responses, chat):
        said = talk.user(rig.script(*ECHO)).send().text
        assert ("w1" in said, "w2" in said, "interrupted" in said) == (True, True, False)


def from_agent(text):
    parts = [{"type": "encrypted_content", "encrypted_content": text}]
    return {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts}


def test_a_subagent_gets_its_task_unless_that_is_ciphertext(rig):
    talk = Responses(rig.server, "", ())
    talk.history = [from_agent("Count the files")]
    assert talk.send().text.endswith("[From the agent /root to /root/a]: \nCount the files")
    talk.history = [from_agent("gAAAAAB" + "x" * 90)]
    assert talk.raw().json["error"]["param"] == "input[0].content[0]"


def test_a_subagents_answer_joins_its_parents_run(rig):
    marker = rig.script(calls("a"), say("{{steers}}"))
    talk = Responses(rig.server, marker)
    talk.result(talk.send().calls[0], "waited").history.append(from_agent("Seven"))
    assert (talk.send().text.endswith("Seven"), len(rig.runs(marker))) == (True, 1)


def test_blocks_add_and_remove_tools(rig):
    def change(kind, name):
        return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}

    talk = Messages(rig.server, marker := rig.script("handshake", say("OK")), ("a", "b"))
    new = {"type": "tool_definition", "definition": talk.tool("c", SCHEMA)}
    changes = [change("removal", "a"), change("removal", "b"), change("addition", "b")]
    talk.history.append(
        {"role": "system", "content": [*changes, change("addition", "") | {"tool": new}]}
    )
    talk.send()
    assert [tool["name"] for tool in rig.runs(marker)[0]["tools"]] == ["b", "c"]


@pytest.mark.parametrize("kinds", [["removal"], ["removal", "addition"]])
def test_a_web_search_that_was_removed_can_be_added_again(kinds):
    search = {"type": "tool_reference", "name": "web_search"}
    changes = [{"type": f"tool_{kind}", "tool": search} for kind in kinds]
    talk = Messages(None, "hi", ())
    talk.history.append({"role": "system", "content": changes})
    tool = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    offer = MESSAGES.read(Field(talk.body(tools=[tool])), JsonBudget()).search
    assert (offer and offer.max_uses) == (2 if "addition" in kinds else None)
