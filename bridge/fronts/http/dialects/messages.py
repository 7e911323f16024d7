"""Reads a request of Anthropic's Messages."""

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.compaction import USUAL_THRESHOLD
from bridge.fronts.http.completion_request import ClientTool, Compaction, CompletionRequest
from bridge.fronts.http.dialects import parts, records
from bridge.fronts.http.dialects.base import Dialect
from bridge.fronts.http.dialects.draft import Draft, stop_sequences, token_limit
from bridge.fronts.http.dialects.messages_writer import SEARCH_ID, MessagesWriter, error_body
from bridge.fronts.http.stops import Stops
from bridge.fronts.http.table.messages import REQUEST, RETOLD_BLOCKS, SEARCH_TOOLS
from bridge.fronts.shared.fields import Field
from bridge.model.content import Content, Part, TextPart, text_of
from bridge.model.fingerprint import OWN_CALL_PREFIX
from bridge.model.retelling import text_file

_CHOICES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
# How Claude Code asks for a search. It shows the text of the answer as the search's results.
_SEARCH_PROMPT = "Perform a web search for the query: "
_TOOL_CHANGES = ("tool_addition", "tool_removal")


def _image(block: Field) -> Part:
    source = block["source"]
    if source["type"].read(str) != "base64":
        return parts.left_out(source, "expected base64. A URL or a file is never opened.")
    return parts.image(source["data"], source["media_type"].read(str, ""))


def _document(block: Field) -> Content:
    source, title = block["source"], block["title"].read(str, "")
    context = parts.content(block["context"], {})
    match source["type"].read(str):
        case "text":
            return (*context, text_file(title, source["data"].read(str)))
        case "base64":
            return (*context, parts.file(source["data"], title, source["media_type"].read(str, "")))
        case "content":
            said = parts.content(source["content"], {"text": parts.text_part, "image": _image})
            return (*parts.content(block["title"], {}), *context, *said)
    return (parts.left_out(source, parts.NEVER_OPENED),)


def _search_result(block: Field) -> Part:
    found = text_of(parts.content(block["content"], {"text": parts.text_part}))
    return TextPart(f"[{block['title'].read(str)}]({block['source'].read(str)})\n{found}")


_PARTS: parts.PartReaders = {
    "text": parts.text_part,
    "image": _image,
    "document": _document,
    "search_result": _search_result,
    "container_upload": lambda block: parts.left_out(block, parts.NEVER_OPENED),
    "tool_reference": lambda block: TextPart(f"Found the tool {block['tool_name'].name()}."),
}


def _read_record(draft: Draft, role: str, block: Field) -> None:
    is_use = block["type"].value == "server_tool_use"
    name = block["id" if is_use else "tool_use_id"].read(str, "")
    own = Field(name.removeprefix(SEARCH_ID))
    if not name.startswith(SEARCH_ID + OWN_CALL_PREFIX):
        draft.retell(role, block)
    elif is_use:
        draft.call(own, "web_search", draft.arguments(block["input"]))
    else:
        is_error = isinstance(block["content"].value, dict)
        draft.result(own, records.record(block["content"]), is_error=is_error)


def _read_message(draft: Draft, message: Field, changes: list[Field]) -> None:
    """Read a message. Its blocks that add or remove a tool go to `changes`."""
    role, blocks = message["role"].one_of(("user", "assistant", "system")), message["content"]
    if not isinstance(blocks.value, list):
        draft.say(role, parts.content(blocks, _PARTS))
        return
    for block in blocks.items():
        kind = block["type"].read(str)
        if kind in _PARTS:
            draft.say(role, parts.one_part(block, _PARTS))
        elif kind in RETOLD_BLOCKS:
            _read_record(draft, role, block)
        elif kind in _TOOL_CHANGES:
            changes.append(block)
        elif kind == "compaction" and block["content"].given:
            draft.compacted(block["content"].name())
            changes += block["tool_changes"].items()
        elif kind == "tool_use":
            draft.call(block["id"], block["name"].name(), draft.arguments(block["input"]))
        elif kind == "tool_result":
            said = parts.content(block["content"], _PARTS)
            is_error = block["is_error"].read(bool, False) or block["status"].value == "failed"
            draft.result(block["tool_use_id"], said, is_error=is_error)


def _read_tool(draft: Draft, tool: Field) -> None:
    if tool["type"].read(str, "") in SEARCH_TOOLS:
        draft.offer_web(tool["user_location"], token_limit(tool["max_uses"]))
        return
    examples = [f"Example: {parts.quoted(e.value)}" for e in tool["input_examples"].items()]
    draft.function(tool, "input_schema", note="\n".join(examples))


def _change_tools(draft: Draft, changes: list[Field]) -> None:
    removed: dict[str, ClientTool] = {}
    removed_web = None
    for change in changes:
        if (definition := change["tool"]["definition"]).given:
            with draft.finding_tools():
                _read_tool(draft, definition)
            continue
        name = change["tool"]["name"].name()
        if change["type"].value == "tool_addition" and name in removed:
            draft.restore(removed.pop(name))
        elif change["type"].value == "tool_removal" and (tool := draft.withdraw(name)):
            removed[name] = tool
        elif change["type"].value == "tool_removal" and name == "web_search":
            removed_web, draft.web = draft.web or removed_web, None
        elif name == "web_search":
            draft.web = draft.web or removed_web


def _choose(draft: Draft, body: Field) -> None:
    choice = body["tool_choice"]
    kind = choice["type"].one_of(_CHOICES, "auto")
    if kind == "tool" and draft.web and choice["name"].value == "web_search":
        draft.choose("required", [], web=True)
    else:
        draft.choose(_CHOICES[kind], [choice] if kind == "tool" else None)
    if draft.web and len(messages := body["messages"].items()) == 1:
        said = messages[0]["content"]
        texts = [b["text"] for b in said.items()] if isinstance(said.value, list) else [said]
        if any(text.read(str, "").startswith(_SEARCH_PROMPT) for text in texts):
            draft.require_search()


def _compaction(body: Field) -> Compaction | None:
    if body["compaction"].given:
        return Compaction(body["compaction"]["instructions"].read(str, ""))
    for edit in body["context_management"]["edits"].items():
        if edit["type"].value == "compact_20260112":
            return Compaction(
                edit["instructions"].read(str, ""),
                token_limit(edit["trigger"]["value"]) or USUAL_THRESHOLD,
                goes_on=not edit["pause_after_compaction"].read(bool, False),
            )
    return None


def read(body: Field, budget: JsonBudget) -> CompletionRequest:
    draft = Draft(body, body["messages"], budget)
    draft.say("system", parts.content(body["system"], {"text": parts.text_part}))
    messages, effort = body["messages"].items(), body["output_config"]["effort"]
    asked = (n for n, message in enumerate(messages) if message["role"].value == "user")
    last_asked = max(asked, default=0)
    changes: list[Field] = []
    for n, message in enumerate(messages):
        if n >= last_asked or message["clear_at"].value != "next_user_message":
            _read_message(draft, message, changes)
        if message["output_config"]["effort"].given:
            effort = message["output_config"]["effort"]
    for tool in body["tools"].items():
        _read_tool(draft, tool)
    _change_tools(draft, changes)
    _choose(draft, body)
    for form in (body["output_format"], body["output_config"]["format"]):
        if form.given and not form["schema"].given:
            raise form["schema"].error("missing.")
        if form.given:
            draft.answer_in(form["schema"])
    draft.compaction = _compaction(body)
    return draft.finish(
        effort=effort,
        fast=body["speed"] if body["speed"].value == "fast" else None,
        parallel_calls=not body["tool_choice"]["disable_parallel_tool_use"].read(bool, False),
        stop=Stops(stop_sequences(body["stop_sequences"]), token_limit(body["max_tokens"])),
    )


MESSAGES = Dialect(REQUEST, read, MessagesWriter, error_body, quota_status=402)
