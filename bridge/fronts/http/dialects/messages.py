"""Anthropic's Messages."""

from bridge.fronts.http.dialects import parts
from bridge.fronts.http.dialects.base import Dialect, Prose, Writer, event
from bridge.fronts.http.dialects.draft import Draft, stop_sequences, token_limit
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.inquiry import Inquiry
from bridge.fronts.http.pieces import Call, Finish, Tokens
from bridge.fronts.http.stops import Stops
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject, Part, TextPart, images_of, text_of
from bridge.model.events import Text, Thinking
from bridge.model.json_text import encode_json

UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "output_config.format": (),
    "output_format": (),
    "mcp_servers": ([],),
    "container": (),
    "inference_geo": ("global",),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_CHOICES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
# Reasoning, and what another provider did on its own side.
_IGNORED_BLOCKS = (
    "thinking",
    "redacted_thinking",
    "server_tool_use",
    "web_search_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
)
_ABOUT_DOCUMENT = ("title", "context")
# Clients drop a thinking block that has none. It proves nothing, and is never read.
_SIGNATURE = "caret-bridge"


def _image(block: Field) -> Part:
    source = block["source"]
    if source["type"].read(str) != "base64":
        return parts.left_out(source.error("expected base64. A URL or a file is never opened."))
    return parts.image(source["data"], source["media_type"].read(str, ""))


def _document(block: Field) -> Part:
    source = block["source"]
    head = "".join(f"{block[name].read(str)}\n" for name in _ABOUT_DOCUMENT if block[name].given)
    if source["type"].read(str) == "text":
        return TextPart(head + source["data"].read(str))
    if source["type"].value == "content":
        said = parts.content(source["content"], {"text": parts.text_part, "image": _image})
        if not images_of(said):
            return TextPart(head + text_of(said))
    return parts.unsupported_part(block)


def _search_result(block: Field) -> Part:
    found = text_of(parts.content(block["content"], {"text": parts.text_part}))
    return TextPart(f"[{block['title'].read(str)}]({block['source'].read(str)})\n{found}")


_PARTS: parts.PartReaders = {
    "text": parts.text_part,
    "image": _image,
    "document": _document,
    "search_result": _search_result,
    "tool_reference": lambda block: TextPart(f"Found the tool {block['tool_name'].name()}."),
}


def _read_message(draft: Draft, message: Field) -> None:
    role, blocks = message["role"].one_of(("user", "assistant", "system")), message["content"]
    if not isinstance(blocks.value, list):
        draft.say(role, parts.content(blocks, _PARTS))
        return
    for block in blocks.items():
        kind = block["type"].one_of((*_PARTS, "tool_use", "tool_result", *_IGNORED_BLOCKS))
        if kind in _PARTS:
            draft.say(role, (_PARTS[kind](block),))
        elif kind == "tool_use":
            draft.call(block["id"], block["name"].name(), parts.arguments(block["input"]))
        elif kind == "tool_result":
            said = parts.content(block["content"], _PARTS)
            status = block["status"].one_of(("completed", "failed"), "completed")
            is_error = block["is_error"].read(bool, status == "failed")
            draft.result(block["tool_use_id"], said, is_error=is_error)


def read(body: Field) -> Inquiry:
    body.refuse(UNSUPPORTED)
    draft = Draft(body, body["messages"])
    draft.say("system", parts.content(body["system"], {"text": parts.text_part}))
    for message in body["messages"].items():
        _read_message(draft, message)
    for tool in body["tools"].items():
        if not tool["type"].read(str, "").startswith("web_search_"):
            tool["type"].one_of(("custom",), "custom")
            examples = [f"Example: {encode_json(e.value)}" for e in tool["input_examples"].items()]
            draft.function(tool, "input_schema", note="\n".join(examples))
    choice = body["tool_choice"]
    kind = choice["type"].one_of(_CHOICES, "auto")
    draft.choose(_CHOICES[kind], [choice] if kind == "tool" else None)
    return draft.finish(
        effort=body["output_config"]["effort"],
        parallel_calls=not choice["disable_parallel_tool_use"].read(bool, False),
        stop=Stops(stop_sequences(body["stop_sequences"]), token_limit(body["max_tokens"])),
    )


def error_body(problem: Problem) -> JsonObject:
    usual = "api_error" if problem.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(problem.status, usual)
    error = {"type": kind, "message": problem.message, "code": problem.code}
    request_id = problem.request_id if problem.quotes_id else None
    return {"type": "error", "error": error, "request_id": request_id}


def _usage(tokens: Tokens) -> JsonObject:
    return {
        "input_tokens": tokens.context - tokens.cached,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": tokens.output,
    }


def _block(block: Prose | Call) -> JsonObject:
    if isinstance(block, Call):
        name = block.tool.name
        return {"type": "tool_use", "id": block.id, "name": name, "input": block.arguments}
    if block.thinking:
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    return {"type": "text", "text": block.text}


class MessagesWriter(Writer):
    def __init__(self, inquiry: Inquiry, body: Field) -> None:
        super().__init__(inquiry, body)
        kind, display = (body["thinking"][name].read(str, "") for name in ("type", "display"))
        self._hides_thinking = kind == "disabled" or display == "omitted"

    def _message(self, tokens: Tokens) -> JsonObject:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        blank: JsonObject = {"content": [], "stop_reason": None, "stop_sequence": None}
        return head | blank | {"model": self.inquiry.model, "usage": _usage(tokens)}

    def _stop(self, finish: Finish) -> JsonObject:
        reason, sequence = "tool_use" if self.calls else "end_turn", None
        if finish.cut:
            sequence = finish.cut.sequence
            reason = "stop_sequence" if sequence else "max_tokens"
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _about_block(self, stage: str, **fields: JsonObject) -> str:
        return event({"type": f"content_block_{stage}", "index": self.index, **fields})

    def _delta(self, kind: str, **fields: str) -> str:
        return self._about_block("delta", delta={"type": f"{kind}_delta", **fields})

    def add(self, piece: Text | Thinking | Call | Finish) -> str:
        return "" if self._hides_thinking and isinstance(piece, Thinking) else super().add(piece)

    def start(self) -> str:
        message = self._message(Tokens(self.inquiry.estimated_tokens))
        return event({"type": "message_start", "message": message})

    def keep_alive(self) -> str:
        return event({"type": "ping"})

    def open(self, prose: Prose) -> str:
        unsigned = {"signature": ""} if prose.thinking else {}
        return self._about_block("start", content_block=_block(prose) | unsigned)

    def delta(self, prose: Prose, text: str) -> str:
        kind = "thinking" if prose.thinking else "text"
        return self._delta(kind, **{kind: text})

    def close(self, prose: Prose, *, is_cut: bool) -> str:
        signature = self._delta("signature", signature=_SIGNATURE) if prose.thinking else ""
        return signature + self._about_block("stop")

    def call(self, call: Call) -> str:
        return (
            self._about_block("start", content_block=_block(call) | {"input": {}})
            + self._delta("input_json", partial_json=call.text)
            + self._about_block("stop")
        )

    def finish(self, finish: Finish) -> str:
        last = {"delta": self._stop(finish), "usage": _usage(finish.tokens)}
        return event({"type": "message_delta", **last}) + event({"type": "message_stop"})

    def fail(self, problem: Problem) -> str:
        return event(error_body(problem))

    def whole(self, finish: Finish) -> JsonObject:
        content = {"content": [_block(block) for block in self.blocks]}
        return self._message(finish.tokens) | content | self._stop(finish)


MESSAGES = Dialect(read, MessagesWriter, error_body, quota_status=402)
