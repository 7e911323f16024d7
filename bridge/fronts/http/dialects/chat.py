"""OpenAI's Chat Completions."""

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.completion_request import CompletionRequest
from bridge.fronts.http.dialects import openai, parts
from bridge.fronts.http.dialects.base import Dialect, Prose, Writer
from bridge.fronts.http.dialects.draft import Draft, stop_sequences
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.pieces import ClientCall, Finish
from bridge.fronts.http.stops import AT_LIMIT, Stops
from bridge.fronts.http.table.chat import REQUEST
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject, Part
from bridge.model.json_text import encode_json


def _image(part: Field) -> Part:
    source = part["image_url"]
    return parts.image(source if isinstance(source.value, str) else source["url"])


_PARTS: parts.PartReaders = {
    "text": parts.text_part,
    "image_url": _image,
    "refusal": parts.refusal_part,
    "input_audio": parts.unsupported_part,
    "file": lambda part: openai.file_part(part["file"]),
}


def _details(typed: Field) -> Field:
    return typed[typed["type"].read(str, "function")]


def _read_message(draft: Draft, message: Field, old_call: Field) -> None:
    """`old_call` is the id of the latest call in the API's old form, which has none."""
    role = message["role"].one_of((*openai.ROLES, "tool", "function"))
    said = parts.content(message["content"], _PARTS)
    if role in ("tool", "function"):
        draft.result(message["tool_call_id"] if role == "tool" else old_call, said)
        return
    if message["refusal"].given:
        said += (parts.refusal_part(message),)
    draft.say(role, said, message["name"].read(str, ""))
    if (old := message["function_call"]).given:
        draft.call(old_call, old["name"].name(), draft.arguments(old["arguments"]))
    for call in message["tool_calls"].items():
        if call["type"].one_of(openai.TOOL_TYPES, "function") == "custom":
            given = {"input": call["custom"]["input"].read(str, "")}
        else:
            given = draft.arguments(call["function"]["arguments"])
        draft.call(call["id"], _details(call)["name"].name(), given)


def read(body: Field, budget: JsonBudget) -> CompletionRequest:
    draft = Draft(body, body["messages"], budget)
    old_calls = 0
    for message in body["messages"].items():
        old_calls += message["function_call"].given
        _read_message(draft, message, Field(f"function_{old_calls}"))
    for tool in body["tools"].items():
        if tool["type"].one_of(openai.TOOL_TYPES, "function") == "custom":
            draft.custom(tool["custom"], tool["custom"]["format"]["grammar"])
        else:
            draft.function(tool["function"], "parameters")
    openai.read_tool_choice(draft, body["tool_choice"], _details)
    if (search := body["web_search_options"]).given:
        draft.offer_web(search["user_location"]["approximate"])
        # This API has no way to show that an answer came without a search.
        draft.require_search()
    openai.read_format(draft, body["response_format"], body["response_format"]["json_schema"])
    limit = openai.first_limit(body["max_completion_tokens"], body["max_tokens"])
    effort = body["reasoning_effort"]
    return draft.finish(
        effort=effort if effort.given else body["reasoning"]["effort"],
        fast=openai.fast_tier(body),
        parallel_calls=body["parallel_tool_calls"].read(bool, True),
        stop=Stops(stop_sequences(body["stop"]), limit),
    )


def _data(value: JsonObject) -> str:
    return f"data: {encode_json(value)}\n\n"


def _call(call: ClientCall) -> JsonObject:
    kind, key = ("custom", "input") if call.tool.custom else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.tool.name, key: call.text}}


def _usage(finish: Finish) -> JsonObject:
    return openai.usage(finish.tokens, "prompt", "completion")


class ChatWriter(Writer):
    """Writes one answer as a completion with a single choice. Its CompletionResponse owns it."""

    def __init__(self, request: CompletionRequest, body: Field) -> None:
        super().__init__(request, body)
        self._wants_usage = body["stream_options"]["include_usage"].read(bool, False)
        self._head = {"id": f"chatcmpl-{self.id}", "created": self.created, "model": request.model}
        self._chunk_head = self._head | {"object": "chat.completion.chunk"}
        if self._wants_usage:
            self._chunk_head["usage"] = None
        # The JSON before and after a delta's text, which is encoded once and not for each delta.
        self._around = {
            thinking: self._chunk({key: ""}).rpartition('""')[::2]
            for thinking, key in enumerate(("content", "reasoning_content"))
        }

    def _chunk(self, delta: JsonObject, reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _data({**self._chunk_head, "choices": [choice]})

    def _reason(self, finish: Finish) -> str:
        if finish.cut == AT_LIMIT:
            return "length"
        return "tool_calls" if self.calls else "stop"

    def _said(self, *, thinking: bool) -> str:
        prose = (block for block in self.blocks if isinstance(block, Prose))
        return "".join(block.text for block in prose if block.thinking == thinking)

    def _annotations(self) -> JsonObject:
        """Cite each page that was found: where the text has its URL, or else with no span."""
        pages = {page.url: page.title for search in self.searches for page in search.sources}
        text, cited = self._said(thinking=False) if pages else "", []
        for url, title in pages.items():
            start = text.find(url)
            span = {"start_index": max(start, 0), "end_index": 0 if start < 0 else start + len(url)}
            cited.append(
                {"type": "url_citation", "url_citation": {"url": url, "title": title} | span}
            )
        return {"annotations": cited} if cited else {}

    def start(self) -> str:
        return self._chunk({"role": "assistant", "content": ""})

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def delta(self, prose: Prose, text: str) -> str:
        before, after = self._around[prose.thinking]
        return f"{before}{encode_json(text)}{after}"

    def call(self, call: ClientCall) -> str:
        return self._chunk({"tool_calls": [{"index": len(self.calls) - 1, **_call(call)}]})

    def finish(self, finish: Finish) -> str:
        counted = {**self._chunk_head, "choices": [], "usage": _usage(finish)}
        tail = _data(counted) if self._wants_usage else ""
        head = self._chunk(cited) if (cited := self._annotations()) else ""
        return f"{head}{self._chunk({}, self._reason(finish))}{tail}data: [DONE]\n\n"

    def fail(self, problem: Problem) -> str:
        return _data(openai.error_body(problem))

    def whole(self, finish: Finish) -> JsonObject:
        text = self._said(thinking=False) or (None if self.calls else "")
        message: JsonObject = {"role": "assistant", "content": text, "refusal": None}
        message |= self._annotations()
        if reasoning := self._said(thinking=True):
            message["reasoning_content"] = reasoning
        if self.calls:
            message["tool_calls"] = [_call(call) for call in self.calls]
        reason = self._reason(finish)
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        answer = {"object": "chat.completion", "choices": [choice], "usage": _usage(finish)}
        return self._head | answer


CHAT = Dialect(REQUEST, read, ChatWriter, openai.error_body, openai.QUOTA_STATUS)
