"""Reads the stream of one Send: the child's messages in, effects out. It does no I/O.

Each piece of text comes twice, as a delta and then as a message, and the result repeats the end.
The form that comes first is the only source, and must agree with the result. A failed run is a
successful stream, so only the `result` says how the turn ended.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bridge.model.content import JsonObject
from bridge.model.events import DELTA_BYTES, Notice, Usage
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.json_text import whole_unicode
from bridge.model.markup import Output
from bridge.model.speech import SUMMARISING, Speech
from bridge.runtimes.sdk.batch import Batch
from bridge.runtimes.sdk.errors import DOCTOR, run_failure
from bridge.runtimes.sdk.options import PROVIDER, WEB_TOOLS, Offer
from bridge.runtimes.sdk.streamed import StreamedText

_COUNTS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadTokens": "cache_read_tokens",
    "cacheWriteTokens": "cache_write_tokens",
    "reasoningTokens": "reasoning_tokens",
}
# The other tools of the `mcp` group. With no server but ours, they only look things up.
_HELPERS = ("getmcptools", "listmcpresources", "readmcpresource")
_MILESTONES = ("thinking-completed", "step-started", "step-completed", "summary-completed")
# How the second copy of a delta starts. It is not worth parsing.
_COPIES = re.compile(rb'\{"sdkMessage": ?\{"type": ?"(?:assistant|thinking)"')
_decode = json.JSONDecoder().decode

_EMPTY_TURN = Failure(
    Code.UPSTREAM_ERROR,
    "The service ended the turn with no text, no thinking and no tool call. It is reported to do "
    "so when the quota is used up: see the account's usage page.",
)


class CallEnded(NamedTuple):
    """The child is done with a call: a custom one, or one of its web tools."""

    its_id: str
    is_error: bool


class WebCall(NamedTuple):
    its_id: str
    name: str
    arguments: JsonObject


Effect = Output | CallEnded | WebCall


def _object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _count(value: Any) -> int:
    """Read a count, which is a string in a message and a number in a Struct."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[0-9]{1,19}", value) else 0
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else 0


def _counts(usage: JsonObject) -> dict[str, int]:
    """Read a usage. A zero is left out, and `totalTokens` has counted cached tokens twice."""
    counts = {name: _count(usage.get(key)) for key, name in _COUNTS.items()}
    if "reasoningTokens" not in usage:
        del counts["reasoning_tokens"]
    return counts


def _broken(what: str) -> Failure:
    return Failure(Code.PROTOCOL_ERROR, f"Cursor's SDK Bridge {what}. If it repeats, run {DOCTOR}.")


def message_in(payload: bytes) -> JsonObject:
    try:
        message = _decode(payload.decode())
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise FailureError(_broken("sent a message that is no JSON object"))
    return message


def run_id_in(message: JsonObject) -> str:
    inner = _object(_object(message.get("sdkMessage")).get("message"))
    return _text(inner.get("run_id"))


class Reading:
    """The state of one Send. Its Attempt owns it."""

    def __init__(self, offer: Offer, model: str) -> None:
        self._offer = offer
        self._web = {WEB_TOOLS[name].lower(): name for name in offer.web}
        self._speech = Speech(model)
        self._streamed = StreamedText()
        self.batch = Batch()
        self.run_id = ""
        self.result: JsonObject | None = None
        # Counters for the watchdog. Keepalives come from the child, and are neither.
        self.progress = self.activity = 0
        # Whether the host has seen something that a second attempt would repeat.
        self.has_output = False
        self._last_words = ""
        # By channel, where True is thinking: whether its source is the deltas.
        self._takes_deltas: dict[bool, bool] = {}
        self._skips_copies = False
        # Deltas of one channel that are not sorted yet. They may end in half a character.
        self._pieces: list[str] = []
        self._is_thinking = False
        self._totals: dict[str, int] = {}
        self._streamed_tokens = 0

    @property
    def is_resting(self) -> bool:
        return bool(self.batch.open_count)

    @property
    def has_finished(self) -> bool:
        return self._status == "FINISHED"

    @property
    def _status(self) -> str:
        result = self.result or {}
        status = _text(result.get("status") or _object(result.get("result")).get("status"))
        return status.removeprefix("RUN_LIFECYCLE_STATUS_")

    @property
    def accepted(self) -> bool:
        return self.has_output or bool(self._streamed_tokens or self.batch.expected(0))

    @property
    def usage(self) -> Usage | None:
        totals: JsonObject = dict(self._totals)
        if self._streamed_tokens:
            guess = totals.get("output_tokens", 0) + self._streamed_tokens
            totals |= {"output_tokens": guess, "estimated": True}
        return Usage(**totals) if totals else None

    def read(self, payloads: Iterable[bytes], now: float) -> Iterator[Effect]:
        """Yield the effects of these messages. Raises FailureError: then call `flush`."""
        progress = self.progress
        for payload in payloads:
            if self._skips_copies and _COPIES.match(payload):
                continue
            message = message_in(payload)
            if "interactionUpdate" in message:
                outer = _object(message["interactionUpdate"])
                yield from self._update(_text(outer.get("type")), _object(outer.get("update")))
            elif "sdkMessage" in message:
                self.run_id = self.run_id or run_id_in(message)
                outer = _object(message["sdkMessage"])
                yield from self._message(_text(outer.get("type")), _object(outer.get("message")))
            elif "result" in message:
                yield from self._take_result(_object(message["result"]))
                break
        yield from self._sorted()
        if progress != self.progress:
            self.batch.stir(now)

    def flush(self) -> list[Output]:
        """Return what was held back in case it began a tag or a character. Call it at any end."""
        return [*self._sorted(is_final=True), *self._speech.flush()]

    def use_tool(self) -> list[Output]:
        """End the model's step at a tool call, and return the output that was held back."""
        return [*self._sorted(is_final=True), *self._speech.use_tool()]

    def settle_call(self) -> None:
        self.batch.settle()
        if not self.batch.open_count:
            self._speech.forget()
            # The service's silence counts from here, however short the pause was.
            self.progress += 1

    def verdict(self, secrets: Iterable[str]) -> Failure | Notice | None:
        """Return why the turn failed, or any notice of a whole one. Raises FailureError."""
        if self.result is None:
            return _broken("ended its stream before the run was over, so the answer may be cut off")
        inner = _object(self.result.get("result"))
        match self._status:
            case "FINISHED" if not self._streamed.ends_in(_text(inner.get("result"))):
                return _broken("streamed a text that differs from its result, so do not rely on it")
            case "FINISHED":
                return _EMPTY_TURN if self._speech.is_empty else self._speech.answer_in_thinking
            case "ERROR":
                code = _text(self.result.get("errorCode") or inner.get("errorCode"))
                words = _text(inner.get("errorMessage")) or self._last_words
                return run_failure(whole_unicode(code), whole_unicode(words), secrets)
            case "CANCELLED" | "EXPIRED" as how:
                problem = f"Cursor's SDK ended the run as {how.lower()}, unasked. Try again."
                return Failure(Code.UPSTREAM_ERROR, problem, upstream_code=how.lower())
        return _broken("ended the run with a status that does not say how it went")

    def _update(self, kind: str, update: JsonObject) -> Iterable[Effect]:
        effects: Iterable[Effect] = ()
        if kind not in ("text-delta", "token-delta"):
            self._streamed.interrupt()
        match kind:
            case "text-delta" | "thinking-delta":
                return self._delta(_text(update.get("text")), kind != "text-delta", is_delta=True)
            case "token-delta":
                if not (tokens := _count(update.get("tokens"))):
                    return ()
                self._streamed_tokens += tokens
            case "tool-call-started" | "partial-tool-call" | "tool-call-completed":
                effects = self._tool_call(kind, update)
            case "tool-requests-listed":
                self.batch.take_count(_count(update.get("callCount")))
            case "turn-ended":
                if isinstance(usage := update.get("usage"), dict):
                    counts, self._streamed_tokens = _counts(usage), 0
                    self._totals |= {n: self._totals.get(n, 0) + counts[n] for n in counts}
            case "summary-started":
                effects = [*self._sorted(), SUMMARISING]
            case _ if kind not in _MILESTONES and kind != "summary":
                return ()
        self.progress += 1
        return effects

    def _message(self, kind: str, message: JsonObject) -> Iterable[Effect]:
        # Without the deltas, nothing shows where a step ends.
        if kind != "assistant" or not self._takes_deltas.get(False):
            self._streamed.interrupt()
        match kind:
            case "status":
                self._last_words = _text(message.get("message")) or self._last_words
            case "thinking":
                return self._delta(_text(message.get("text")), True, is_delta=False)
            case "assistant":
                blocks = _object(message.get("message")).get("content")
                texts = map(_object, blocks if isinstance(blocks, list) else ())
                text = "".join(_text(each.get("text")) for each in texts)
                return self._delta(text, False, is_delta=False)
            case "tool_call" if (name := _text(message.get("name"))) not in self._offer.tools:
                self._kind_of(name, _object(message.get("args")))
        return ()

    def _delta(self, text: str, thinking: bool, *, is_delta: bool) -> Iterable[Output]:
        if not text or self._takes_deltas.setdefault(thinking, is_delta) != is_delta:
            return ()
        if not thinking:
            self._streamed.add(text)
        self._skips_copies = is_delta
        self.progress += 1
        self.has_output = True
        before = self._sorted(is_final=True) if thinking != self._is_thinking else ()
        self._is_thinking = thinking
        self._pieces.append(text)
        return before

    def _sorted(self, *, is_final: bool = False) -> list[Output]:
        if not self._pieces:
            return []
        text, self._pieces = "".join(self._pieces), []
        if not text.isascii():
            # JavaScript can split a string between the two halves of a character.
            if not is_final and "\ud800" <= text[-1] <= "\udbff":
                text, self._pieces = text[:-1], [text[-1]]
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        size, thinking = DELTA_BYTES // 4, self._is_thinking
        pieces = (text[start : start + size] for start in range(0, len(text), size))
        return [event for each in pieces for event in self._speech.feed(each, thinking=thinking)]

    def _kind_of(self, name: str, args: JsonObject) -> str:
        """Return `mcp`, our name for a web tool, or nothing. Raises for a tool that is off."""
        plain = re.sub(r"[^a-z]", "", name.lower()).removesuffix("toolcall")
        if not name or (self._offer.tools and plain in _HELPERS):
            return ""
        is_ours = args.get("providerIdentifier") in (PROVIDER, "", None)
        if plain == "mcp" and self._offer.tools and is_ours:
            return "mcp"
        if plain in self._web:
            return self._web[plain]
        shown = name if re.fullmatch(r"\w{1,40}", name) else "?"
        self.has_output = True
        raise failed(
            Code.PROTOCOL_ERROR,
            f"Cursor's SDK Bridge began its own tool {shown!r}, which this run had switched off. "
            "The run was stopped, but that call may have run, outside the policy and the sandbox. "
            f"Upgrade the package cursor-sdk, and run {DOCTOR}.",
        )

    def _tool_call(self, kind: str, update: JsonObject) -> list[Effect]:
        its_id, call = _text(update.get("callId")), _object(update.get("toolCall"))
        args = _object(call.get("args"))
        name = self._kind_of(_text(call.get("type")), args)
        if kind == "tool-call-completed":
            self.batch.complete(its_id)
            return [CallEnded(its_id, _object(call.get("result")).get("status") == "error")]
        has_begun = kind == "tool-call-started"
        if name == "mcp":
            self.batch.announce(its_id, is_due=has_begun)
        elif name and has_begun:
            self.has_output = True
            return [*self.use_tool(), WebCall(its_id, name, _web_arguments(name, args))]
        return []

    def _take_result(self, result: JsonObject) -> Iterable[Output]:
        self.result, inner = result, _object(result.get("result"))
        if isinstance(usage := inner.get("usage"), dict):
            self._totals, self._streamed_tokens = _counts(usage), 0
        if self.has_finished and False not in self._takes_deltas:
            return self._delta(_text(inner.get("result")), False, is_delta=False)
        return ()


def _web_arguments(name: str, args: JsonObject) -> JsonObject:
    """Return the arguments as a host knows them from the local runtime."""
    if name == "web_search":
        return {"query": whole_unicode(_text(args.get("searchTerm") or args.get("query")))}
    return {"urls": [whole_unicode(url)] if (url := _text(args.get("url"))) else []}
