"""Writes an answer in the form of Anthropic's Messages."""

from bridge.fronts.http.completion_request import CompletionRequest
from bridge.fronts.http.dialects import records
from bridge.fronts.http.dialects.base import Prose, Writer, event
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.pieces import ClientCall, Finish, Item, Search, Summary, Tokens
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject
from bridge.model.events import Text, Thinking
from bridge.model.json_text import encode_json

SEARCH_ID = "srvtoolu_"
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
# Clients drop a thinking block that has no signature. Ours proves nothing, and is never read.
_SIGNATURE = "caret-bridge"


def error_body(problem: Problem) -> JsonObject:
    usual = "api_error" if problem.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(problem.status, usual)
    error: JsonObject = {"type": kind, "message": problem.message, "code": problem.code}
    if problem.param == "thread":
        # The SDK's tool runner asks for a thread by default. This code makes it do without.
        error["details"] = {"error_code": "thread_unsupported_request"}
    request_id = problem.request_id if problem.quotes_id else None
    return {"type": "error", "error": error, "request_id": request_id}


def _usage(tokens: Tokens) -> JsonObject:
    return {
        "input_tokens": tokens.context - tokens.cached,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": tokens.output,
    }


def _found(search: Search) -> JsonObject:
    """Return the block that follows a search's own."""
    pages = [
        {
            "type": "web_search_result",
            "title": page.title,
            "url": page.url,
            "encrypted_content": records.packed(page.excerpt),
        }
        for page in search.sources
    ]
    error = {"type": "web_search_tool_result_error", "error_code": search.error}
    block = {"type": "web_search_tool_result", "tool_use_id": SEARCH_ID + search.id}
    return block | {"content": error if search.error else pages}


def _block(block: Prose | Item) -> JsonObject:
    if isinstance(block, Search):
        use = {"type": "server_tool_use", "id": SEARCH_ID + block.id, "name": "web_search"}
        return use | {"input": {"query": block.query}}
    if isinstance(block, Summary):
        return {"type": "compaction", "content": block.text}
    if isinstance(block, ClientCall):
        name = block.tool.name
        return {"type": "tool_use", "id": block.id, "name": name, "input": block.arguments}
    if block.thinking:
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    return {"type": "text", "text": block.text}


class MessagesWriter(Writer):
    """Writes one answer as a message with content blocks. Its CompletionResponse owns it."""

    def __init__(self, request: CompletionRequest, body: Field) -> None:
        super().__init__(request, body)
        kind, display = (body["thinking"][name].read(str, "") for name in ("type", "display"))
        self._hides_thinking = kind == "disabled" or display == "omitted"
        # Each search has a second block, for its results.
        self._result_blocks = 0

    def _usage(self, tokens: Tokens) -> JsonObject:
        made = sum(not search.error for search in self.searches)
        used = {"server_tool_use": {"web_search_requests": made, "web_fetch_requests": 0}}
        return _usage(tokens) | (used if self.request.search else {})

    def _message(self, tokens: Tokens) -> JsonObject:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        blank: JsonObject = {"content": [], "stop_reason": None, "stop_sequence": None}
        return head | blank | {"model": self.request.model, "usage": self._usage(tokens)}

    def _stop(self, finish: Finish) -> JsonObject:
        reason, sequence = "tool_use" if self.calls else "end_turn", None
        if finish.cut:
            sequence = finish.cut.sequence
            reason = "stop_sequence" if sequence else "max_tokens"
        elif self.request.compaction and not self.request.compaction.goes_on:
            reason = "compaction"
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _about_block(self, stage: str, **fields: JsonObject) -> str:
        index = self.index + self._result_blocks
        return event({"type": f"content_block_{stage}", "index": index, **fields})

    def _delta(self, kind: str, **fields: str) -> str:
        return self._about_block("delta", delta={"type": f"{kind}_delta", **fields})

    def add(self, piece: Text | Thinking | Item | Finish) -> str:
        return "" if self._hides_thinking and isinstance(piece, Thinking) else super().add(piece)

    def start(self) -> str:
        message = self._message(Tokens(self.request.estimated_tokens))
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

    def _use(self, block: JsonObject) -> str:
        return (
            self._about_block("start", content_block=block | {"input": {}})
            + self._delta("input_json", partial_json=encode_json(block["input"]))
            + self._about_block("stop")
        )

    def call(self, call: ClientCall) -> str:
        return self._use(_block(call))

    def served(self, item: Search | Summary) -> str:
        if isinstance(item, Summary):
            start = self._about_block("start", content_block=_block(item) | {"content": None})
            return start + self._delta("compaction", content=item.text) + self._about_block("stop")
        use = self._use(_block(item))
        self._result_blocks += 1
        return (
            use + self._about_block("start", content_block=_found(item)) + self._about_block("stop")
        )

    def finish(self, finish: Finish) -> str:
        last = {"delta": self._stop(finish), "usage": self._usage(finish.tokens)}
        return event({"type": "message_delta", **last}) + event({"type": "message_stop"})

    def fail(self, problem: Problem) -> str:
        return event(error_body(problem))

    def whole(self, finish: Finish) -> JsonObject:
        content = []
        for block in self.blocks:
            content += (
                [_block(block), _found(block)] if isinstance(block, Search) else [_block(block)]
            )
        return self._message(finish.tokens) | {"content": content} | self._stop(finish)
