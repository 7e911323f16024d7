"""Writes an answer in the form of OpenAI's Responses."""

from typing import Any

from bridge.fronts.http.completion_request import CompletionRequest, json_length
from bridge.fronts.http.dialects import openai, records
from bridge.fronts.http.dialects.base import Prose, Writer, event
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.pieces import ClientCall, Finish, Item, Search, Summary
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject
from bridge.model.limits import MIB

SEARCH_ID = "ws_"
# A response repeats some fields of its request, in every keep-alive too. Longer ones stay blank.
_MAX_ECHO = MIB // 4
# A response's status, by whether the token limit cut it. This API has no stop sequences.
_ENDED = {False: "completed", True: "incomplete"}
# The codes of a failed response that clients act on. Of the rest, only invalid_prompt stops Codex.
_KNOWN_CODES = ("context_length_exceeded", "insufficient_quota", "rate_limit_exceeded")


def _search(search: Search, *, done: bool) -> JsonObject:
    action: JsonObject = {"type": "search", "query": search.query, "queries": [search.query]}
    item: JsonObject = {"type": "web_search_call", "action": action}
    if done and search.error:
        item["status"] = "failed"
    elif done:
        action["sources"] = [{"type": "url", "url": page.url} for page in search.sources]
        item["results"] = [
            {"type": "text_result", "title": page.title, "url": page.url, "snippet": page.excerpt}
            for page in search.sources
        ]
    return item


def _part(prose: Prose) -> JsonObject:
    if prose.thinking:
        return {"type": "summary_text", "text": prose.text}
    return {"type": "output_text", "text": prose.text, "annotations": [], "logprobs": []}


class ResponsesWriter(Writer):
    """Writes one answer as a response with output items. Its CompletionResponse owns it."""

    def __init__(self, store: ResponseStore, request: CompletionRequest, body: Field) -> None:
        super().__init__(request, body)
        self._store = store
        self._sequence = -1
        blank: JsonObject = {
            "tool_choice": "auto",
            "metadata": {},
            "tools": [],
            "instructions": None,
            "previous_response_id": None,
            "text": {"format": {"type": "text"}},
        }
        self._echo: JsonObject = {
            name: given if (given := body[name].value) and json_length(given) <= _MAX_ECHO else none
            for name, none in blank.items()
        }
        self._echo["parallel_tool_calls"] = request.parallel_calls
        self._echo["max_output_tokens"] = body["max_output_tokens"].value

    def _event(self, kind: str, **fields: Any) -> str:
        self._sequence += 1
        return event({"type": kind, "sequence_number": self._sequence, **fields})

    def _response(self, status: str, **fields: Any) -> JsonObject:
        head = {"id": f"resp_{self.id}", "object": "response", "created_at": self.created}
        blank = dict.fromkeys(("error", "incomplete_details", "usage"))
        state = {"status": status, "model": self.request.model, "output": []}
        return head | blank | state | self._echo | fields

    def _item_id(self, block: Prose | Item, index: int) -> str:
        if isinstance(block, Search):
            return SEARCH_ID + block.id
        if isinstance(block, Summary):
            return f"cmp_{self.id}{index}"
        if isinstance(block, ClientCall):
            return f"{'ctc' if block.tool.custom else 'fc'}_{self.id}{index}"
        return f"{'rs' if block.thinking else 'msg'}_{self.id}{index}"

    def _item(self, index: int, status: str) -> JsonObject:
        block, done = self.blocks[index], status != "in_progress"
        item: JsonObject = {"id": self._item_id(block, index), "status": status}
        if isinstance(block, Search):
            return item | _search(block, done=done)
        if isinstance(block, Summary):
            summary = records.packed(block.text)
            return {"id": item["id"], "type": "compaction", "encrypted_content": summary}
        if isinstance(block, Prose):
            said = [_part(block)] if done else []
            if block.thinking:
                return item | {"type": "reasoning", "summary": said}
            return item | {"type": "message", "role": "assistant", "content": said}
        tool = block.tool
        if tool.kind == "search":
            item |= {"type": "tool_search_call", "execution": "client"}
            return item | {"call_id": block.id, "arguments": block.arguments}
        kind, key = ("custom_tool_call", "input") if tool.custom else ("function_call", "arguments")
        item |= {"type": kind, "call_id": block.id, "name": tool.name}
        item[key] = block.text if done else ""
        return item | ({"namespace": tool.namespace} if tool.namespace else {})

    def _item_event(self, status: str) -> str:
        kind = f"response.output_item.{'added' if status == 'in_progress' else 'done'}"
        item = self._item(self.index, status)
        if status != "in_progress" and self.request.trail is not None:
            # A client may refer to it though the stream fails later.
            self._store.keep_item(item)
        return self._event(kind, output_index=self.index, item=item)

    def _inside(self, kind: str, **fields: Any) -> str:
        """Return an event about the latest item."""
        item_id = self._item_id(self.blocks[-1], self.index)
        return self._event(f"response.{kind}", item_id=item_id, output_index=self.index, **fields)

    def _part_event(self, prose: Prose, stage: str) -> str:
        if prose.thinking:
            kind = f"reasoning_summary_part.{stage}"
            return self._inside(kind, summary_index=0, part=_part(prose))
        return self._inside(f"content_part.{stage}", content_index=0, part=_part(prose))

    def _text_event(self, prose: Prose, stage: str, **fields: str) -> str:
        if prose.thinking:
            return self._inside(f"reasoning_summary_text.{stage}", summary_index=0, **fields)
        return self._inside(f"output_text.{stage}", content_index=0, logprobs=[], **fields)

    def start(self) -> str:
        created = self._event("response.created", response=self._response("in_progress"))
        return created + self.keep_alive()

    def keep_alive(self) -> str:
        # Observed: a comment does not reset Codex's idle timer.
        return self._event("response.in_progress", response=self._response("in_progress"))

    def open(self, prose: Prose) -> str:
        return self._item_event("in_progress") + self._part_event(prose, "added")

    def delta(self, prose: Prose, text: str) -> str:
        return self._text_event(prose, "delta", delta=text)

    def close(self, prose: Prose, *, is_cut: bool) -> str:
        text = self._text_event(prose, "done", text=prose.text)
        return text + self._part_event(prose, "done") + self._item_event(_ENDED[is_cut])

    def call(self, call: ClientCall) -> str:
        if call.tool.kind == "search":
            return self._item_event("in_progress") + self._item_event("completed")
        if call.tool.custom:
            kind, whole = "custom_tool_call_input", {"input": call.text}
        else:
            kind, whole = "function_call_arguments", {"arguments": call.text}
        return (
            self._item_event("in_progress")
            + self._inside(f"{kind}.delta", delta=call.text)
            + self._inside(f"{kind}.done", name=call.tool.name, **whole)
            + self._item_event("completed")
        )

    def served(self, item: Search | Summary) -> str:
        stages = []
        if isinstance(item, Search):
            stages = ["in_progress", "searching", *([] if item.error else ["completed"])]
        return (
            self._item_event("in_progress")
            + "".join(self._inside(f"web_search_call.{stage}") for stage in stages)
            + self._item_event("completed")
        )

    def finish(self, finish: Finish) -> str:
        return self._event(f"response.{_ENDED[bool(finish.cut)]}", response=self.whole(finish))

    def fail(self, problem: Problem) -> str:
        # Observed: opencode and the SDK act on the nested error, and Codex on the failed response.
        error = openai.error_body(problem)["error"]
        general = "server_error" if problem.retryable else "invalid_prompt"
        final = {"code": problem.code if problem.code in _KNOWN_CODES else general}
        failed = self._response("failed", error=final | {"message": problem.message})
        flat = {"code": problem.code, "message": problem.message, "param": problem.param}
        announced = self._event("error", **flat, error=error)
        return announced + self._event("response.failed", response=failed)

    def whole(self, finish: Finish) -> JsonObject:
        status = _ENDED[bool(finish.cut)]
        output = [
            self._item(index, status if index == self.index else "completed")
            for index in range(len(self.blocks))
        ]
        if self.request.trail is not None:
            self._store.keep_response(f"resp_{self.id}", self.request.trail, output)
        usage = openai.usage(finish.tokens, "input", "output")
        why = finish.cut and {"reason": "max_output_tokens"}
        return self._response(status, output=output, usage=usage, incomplete_details=why)


class CompactWriter(ResponsesWriter):
    """Writes the answer of `/responses/compact`: the history to send from now on."""

    def whole(self, finish: Finish) -> JsonObject:
        response = super().whole(finish)
        kept = self.request.compaction.kept if self.request.compaction else ()
        compacted = {"object": "response.compaction", "output": [*kept, *response["output"]]}
        return {name: response[name] for name in ("id", "created_at", "usage")} | compacted
