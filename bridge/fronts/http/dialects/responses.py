"""Reads a request of OpenAI's Responses."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.compaction import USUAL_THRESHOLD
from bridge.fronts.http.completion_request import Compaction, CompletionRequest, qualified
from bridge.fronts.http.dialects import openai, parts, records
from bridge.fronts.http.dialects.base import Dialect
from bridge.fronts.http.dialects.draft import Draft, token_limit
from bridge.fronts.http.dialects.responses_writer import SEARCH_ID, CompactWriter, ResponsesWriter
from bridge.fronts.http.stops import Stops
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.http.table.common import WEB_TOOLS
from bridge.fronts.http.table.responses import (
    COMPACT,
    FOREIGN_CALLS,
    FOREIGN_RESULTS,
    REQUEST,
    RETOLD_ITEMS,
)
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject, Part, TextPart
from bridge.model.fingerprint import OWN_CALL_PREFIX

# OpenAI's ciphertext is a Fernet token.
_CIPHERTEXT = re.compile(r"gAAAAA[\w=-]{40,}")
_UNREADABLE = "another provider encrypted it, and only that provider can read it."


def _agents_words(part: Field) -> Part:
    """Observed: Codex puts a task here as the model wrote it, so ours is plain text."""
    text = part["encrypted_content"].read(str)
    return parts.left_out(part, _UNREADABLE) if _CIPHERTEXT.fullmatch(text) else TextPart(text)


_PARTS: parts.PartReaders = {
    "input_text": parts.text_part,
    "output_text": parts.text_part,
    "text": parts.text_part,
    "refusal": parts.refusal_part,
    "input_image": lambda part: parts.image(part["image_url"]),
    "input_file": openai.file_part,
    "encrypted_content": _agents_words,
    "input_audio": parts.unsupported_part,
}
_CALLS = ("function_call", "custom_tool_call")
_SEARCHES = ("tool_search_call", "tool_search_output")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_RECORDS = RETOLD_ITEMS | FOREIGN_CALLS | FOREIGN_RESULTS
_UPDATE = "configuration_update"
# The call id for a result that has none: a tool may report without having been called.
_NO_CALL = Field("call_none")


def _read_item(draft: Draft, item: Field) -> None:
    kind = item["type"].read(str, "message")
    if kind == "message":
        draft.say(item["role"].one_of(openai.ROLES), parts.content(item["content"], _PARTS))
    elif kind in _RESULTS:
        _read_result(draft, item)
    elif kind == "agent_message":
        speaker = f"From the agent {item['author'].name()} to {item['recipient'].name()}"
        draft.say("user", parts.content(item["content"], _PARTS), speaker)
    elif kind == "compaction":
        if (summary := records.unpacked(item["encrypted_content"])) is None:
            advice = "Send the messages that it stands for, or start a new conversation."
            raise item["encrypted_content"].error(f"{_UNREADABLE} {advice}")
        draft.compacted(summary)
    elif kind in _RECORDS:
        _read_record(draft, item, kind)
    elif kind == "current_time_reminder":
        draft.say("system", (TextPart(f"The time is {item['current_time'].read(str)}."),))
    elif kind in _SEARCHES:
        _read_search(draft, item)
    elif kind == "additional_tools":
        with draft.finding_tools():
            _read_tools(draft, item["tools"])
    elif kind in _CALLS:
        name = qualified(item["namespace"].read(str, ""), item["name"].name())
        if kind == "function_call":
            draft.call(item["call_id"], name, draft.arguments(item["arguments"]))
        else:
            draft.call(item["call_id"], name, {"input": item["input"].read(str, "")})


def _read_record(draft: Draft, item: Field, kind: str) -> None:
    """Read what a tool of the vendor's own design was asked, or gave."""
    # The output of a local shell has its call's id as its own.
    call, details = item["call_id" if item["call_id"].given else "id"], records.unlabelled(item)
    if kind in FOREIGN_CALLS:
        draft.call(call, kind.removesuffix("_call"), details.value)
    elif kind in FOREIGN_RESULTS:
        is_error = item["status"].read(str, "completed") != "completed"
        draft.result(call, records.record(details), is_error=is_error)
    elif call.read(str, "").startswith(SEARCH_ID + OWN_CALL_PREFIX):
        own = Field(call.value.removeprefix(SEARCH_ID))
        draft.call(own, "web_search", {"query": item["action"]["query"].read(str, "")})
        draft.result(own, records.record(details), is_error=item["status"].value == "failed")
    else:
        draft.retell("user" if kind == "mcp_approval_response" else "assistant", item)


def _read_result(draft: Draft, item: Field) -> None:
    said = parts.content(item["output"], _PARTS)
    is_error = item["status"].read(str, "completed") != "completed"
    if item["call_id"].given:
        draft.result(item["call_id"], said, is_error=is_error)
        return
    sender = qualified(item["namespace"].read(str, ""), item["name"].read(str, ""))
    said = (TextPart(f"[{sender}]: "), *said) if sender else said
    draft.result(_NO_CALL, said, is_error=is_error)


def _read_search(draft: Draft, item: Field) -> None:
    with draft.finding_tools() as names:
        _read_tools(draft, item["tools"])
    # A search that another provider ran on its own side has no call id.
    if item["call_id"].given and item["type"].value == "tool_search_call":
        draft.call(item["call_id"], "tool_search", draft.arguments(item["arguments"]))
    elif item["call_id"].given:
        found = f"These tools can now be called: {', '.join(names) or 'none'}."
        draft.result(item["call_id"], (TextPart(found),))


def _allows_any_page(search: Field) -> bool:
    """Only Codex gets this far with a narrower search, which it offers unasked."""
    is_live = search["external_web_access"].read(bool, True)
    return is_live and not search["filters"]["allowed_domains"].value


def _read_tools(draft: Draft, tools: Field, max_uses: int | None = None) -> None:
    for tool in tools.items():
        match tool["type"].read(str):
            case "function" | "custom":
                _read_tool(draft, tool)
            case "tool_search" if tool["execution"].value == "client":
                draft.search(tool)
            case "namespace":
                name, about = tool["name"].name(), tool["description"].read(str, "")
                note = about and f"About all the tools {qualified(name, '*')}: {about}"
                for n, member in enumerate(tool["tools"].items()):
                    # Only once, since the service limits the size of all the tools.
                    _read_tool(draft, member, name, "" if n else note)
            case hosted if hosted in WEB_TOOLS and _allows_any_page(tool):
                draft.offer_web(tool["user_location"], max_uses)
            case hosted if hosted in (*WEB_TOOLS, "image_generation"):
                draft.notices["hosted_tool_left_out"] = None


def _read_tool(draft: Draft, tool: Field, namespace: str | None = None, note: str = "") -> None:
    if tool["type"].one_of(openai.TOOL_TYPES) == "function":
        if tool["output_schema"].given:
            note = f"Its result fits: {parts.quoted(tool['output_schema'].value)}\n\n{note}"
        draft.function(tool, "parameters", namespace, note)
    else:
        draft.custom(tool, tool["format"], namespace, note)


def _read(store: ResponseStore, body: Field, budget: JsonBudget) -> CompletionRequest:
    items, trail = store.history(body, budget)
    draft = Draft(body, body["input"], budget)
    for wish in body["context_management"].items():
        threshold = token_limit(wish["compact_threshold"]) or USUAL_THRESHOLD
        draft.compaction = Compaction(threshold=threshold, goes_on=True)
    if items and items[-1]["type"].value == "compaction_trigger":
        draft.compaction = Compaction()
    return _read_items(draft, body, items, trail)


def _read_items(
    draft: Draft, body: Field, items: list[Field], trail: bytes | None = None
) -> CompletionRequest:
    _read_tools(draft, body["tools"], token_limit(body["max_tool_calls"]))
    draft.say("system", (TextPart(body["instructions"].read(str, "")),))
    effort, form = body["reasoning"]["effort"], body["text"]["format"]
    for item in items:
        _read_item(draft, item)
        if item["type"].value == _UPDATE and item["reasoning"]["effort"].given:
            effort = item["reasoning"]["effort"]
        if item["type"].value == _UPDATE and item["text"]["format"].given:
            form = item["text"]["format"]
    openai.read_format(draft, form, form)
    openai.read_tool_choice(draft, body["tool_choice"], lambda typed: typed)
    return draft.finish(
        effort=effort,
        fast=openai.fast_tier(body),
        parallel_calls=body["parallel_tool_calls"].read(bool, True),
        stop=Stops(max_tokens=openai.first_limit(body["max_output_tokens"])),
        trail=trail,
    )


def _read_compact(store: ResponseStore, body: Field, budget: JsonBudget) -> CompletionRequest:
    items, _ = store.history(Field(body.value | {"store": False}), budget)
    draft = Draft(body, body["input"], budget)
    draft.compaction = Compaction(kept=tuple(_kept(items)))
    return _read_items(draft, body, items)


def _kept(items: list[Field]) -> Iterator[JsonObject]:
    """Give what no summary stands for: the system prompt, and the tools that items have added."""
    leading = takewhile(lambda item: item["role"].value in ("system", "developer"), items)
    yield from (item.value for item in leading if item["type"].value != "additional_tools")
    for item in items:
        if item["type"].value in ("additional_tools", "tool_search_output"):
            yield {"type": "additional_tools", "role": "developer", "tools": item["tools"].value}


def responses_dialect(store: ResponseStore) -> Dialect:
    read, writer = partial(_read, store), partial(ResponsesWriter, store)
    return Dialect(REQUEST, read, writer, openai.error_body, openai.QUOTA_STATUS, stores=True)


def compact_dialect(store: ResponseStore) -> Dialect:
    """Return the dialect of `/responses/compact`."""
    read, writer = partial(_read_compact, store), partial(CompactWriter, store)
    return Dialect(COMPACT, read, writer, openai.error_body, openai.QUOTA_STATUS, stores=True)
