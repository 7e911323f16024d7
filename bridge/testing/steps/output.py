# ruff: noqa: RUF009 - `bounded` and `headers_field` make attrs fields
"""Steps that stream what the model says, and that end a turn in a way that Connect provides."""

import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import attrs
import trio
from google.protobuf.json_format import MessageToDict

from bridge.pb.errors_pb2 import ErrorDetails
from bridge.testing import memory, wire
from bridge.testing.call import RunCall
from bridge.testing.converter import bounded
from bridge.testing.options import headers_field
from bridge.testing.steps.base import FOREVER, MAX_INT32, MAX_UINT32, ScenarioStep
from bridge.testing.steps.tools import made_up_answer

_PACK_BYTES = 64 << 10
_BATCH_DELTAS = 1024
_PLACEHOLDERS: dict[str, Callable[[RunCall], str]] = {
    "prompt": lambda call: call.request.prompt,
    "model": lambda call: call.request.model,
    "rules": lambda call: "\n".join(call.request.rules),
    "results": lambda call: "\n".join(call.turn.results),
    "steers": lambda call: "\n".join(call.turn.steers),
    "history": memory.transcript,
    "recall": memory.recall,
    "known": memory.known,
    "json": lambda call: made_up_answer(call.request.prompt),
}


def _fill(template: str, call: RunCall) -> str:
    def value(match: re.Match[str]) -> str:
        return _PLACEHOLDERS[match[1]](call) if match[1] in _PLACEHOLDERS else match[0]

    return re.sub(r"\{\{(\w+)}}", value, template)


@attrs.frozen
class _Deltas(ScenarioStep):
    """What `text` and `thinking` share. `case` is the field number of their update."""

    text: str
    repeat: int = 1
    size: int | None = bounded(None, 1, 256 << 20)
    chunk: int | None = bounded(None, 1, MAX_INT32)
    packed: bool = False
    interval: float = 0

    case: ClassVar[int]

    def _texts(self, call: RunCall) -> Iterator[str]:
        # Split first, so that a {{n}} inside a prompt is left alone.
        parts = [_fill(part, call) for part in self.text.split("{{n}}")]
        for number in range(self.repeat):
            text = str(number).join(parts)
            if self.size and text:
                text = (text * (self.size // len(text) + 1))[: self.size]
            if self.chunk:
                yield from (text[at : at + self.chunk] for at in range(0, len(text), self.chunk))
            else:
                yield text

    def _frame(self, call: RunCall, text: str) -> bytes:
        if isinstance(self, Text):
            memory.note_text(call, text)
        delta = wire.field(1, text.encode(errors="replace"))
        return call.frame(wire.field(1, wire.field(self.case, delta)))

    async def play(self, call: RunCall) -> None:
        batch: list[bytes] = []
        size = 0
        for text in self._texts(call):
            batch.append(frame := self._frame(call, text))
            size += len(frame)
            if self.interval or size >= _PACK_BYTES or len(batch) >= _BATCH_DELTAS:
                await call.send_bytes([b"".join(batch)] if self.packed else batch)
                batch, size = [], 0
                await trio.sleep(self.interval)
        if batch:
            await call.send_bytes([b"".join(batch)] if self.packed else batch)


class Text(_Deltas):
    """Text deltas, each in a DATA frame of its own unless `packed`.

    `size` repeats and cuts each repetition to that many characters, and `chunk` then cuts it into
    deltas of that many.
    """

    case = 1


class Thinking(_Deltas):
    """Thinking deltas, likewise."""

    case = 4


@attrs.frozen
class Tokens(ScenarioStep):
    """Token deltas, which are progress without output."""

    count: int = bounded(1, 0, MAX_INT32)
    repeat: int = 1
    interval: float = 0

    async def play(self, call: RunCall) -> None:
        for _ in range(self.repeat):
            await call.update(token_delta={"tokens": self.count})
            await trio.sleep(self.interval)


@attrs.frozen
class Heartbeats(ScenarioStep):
    """Heartbeats: `count` of them, or without end. With `background`, later steps go on."""

    count: int | None = None
    interval: float = 0.1
    background: bool = False

    async def play(self, call: RunCall) -> None:
        if self.background:
            call.background.start_soon(self._beat, call)
        else:
            await self._beat(call)

    async def _beat(self, call: RunCall) -> None:
        left = FOREVER if self.count is None else self.count
        while left and not (call.over or call.sent_end_stream):
            await call.update(heartbeat={})
            await trio.sleep(self.interval)
            left -= 1


@attrs.frozen
class Checkpoint(ScenarioStep):
    """A checkpoint, with `pending` open calls. `save` first writes new messages as blobs."""

    save: bool = False
    pending: int = bounded(0, 0, 1000)
    used_tokens: int | None = bounded(None, 0, MAX_UINT32)
    max_tokens: int | None = bounded(None, 0, MAX_UINT32)

    async def play(self, call: RunCall) -> None:
        if self.save:
            await memory.save(call)
        await call.send(memory.checkpoint(call, self.pending, self.used_tokens, self.max_tokens))


@attrs.frozen
class TurnEnded(ScenarioStep):
    """Sends turn_ended, with the usage figures that are given."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    async def play(self, call: RunCall) -> None:
        await call.update(turn_ended=attrs.asdict(self))


@attrs.frozen
class End(ScenarioStep):
    """A clean end-stream. With `hold`, the response stays open and later steps are played."""

    hold: bool = False

    async def play(self, call: RunCall) -> None:
        await call.end_stream({}, self.hold)


@attrs.frozen
class Error(ScenarioStep):
    """An end-stream with an error, and the service's details if any of them is given.

    `name` and `number` are the error's enum, and `info` is a map. `debug` and `binary` say which
    forms of the details are sent.
    """

    code: str
    message: str = "Error"
    title: str | None = None
    detail: str | None = None
    name: str | None = None
    number: int | None = bounded(None, 0, MAX_INT32)
    retryable: bool | None = None
    info: dict[str, str] = attrs.Factory(dict)
    debug: bool = True
    binary: bool = True
    metadata: dict[str, tuple[str, ...]] | None = None
    hold: bool = False

    def _details(self) -> dict[str, Any]:
        explanation = ErrorDetails.Explanation(
            title=self.title,
            detail=self.detail,
            is_retryable=self.retryable,
            additional_info=self.info,
        )
        details: dict[str, Any] = {"type": "aiserver.v1.ErrorDetails", "value": ""}
        if self.binary:
            kind: Any = self.number
            encoded = ErrorDetails(error=kind, details=explanation).SerializeToString()
            details["value"] = wire.to_base64(encoded).rstrip("=")
        if self.debug:
            details["debug"] = {"details": MessageToDict(explanation)}
            details["debug"] |= {"error": self.name} if self.name else {}
        return details

    async def play(self, call: RunCall) -> None:
        error: dict[str, Any] = {"code": self.code, "message": self.message}
        given = self.title or self.detail or self.name or self.number or self.info
        if given or self.retryable is not None:
            error["details"] = [self._details()]
        metadata = {"metadata": self.metadata} if self.metadata else {}
        await call.end_stream({"error": error, **metadata}, self.hold)


@attrs.frozen
class Close(ScenarioStep):
    """Ends the HTTP response, with no end-stream of its own, and with `trailers` if given."""

    trailers: dict[str, str] = headers_field()

    async def play(self, call: RunCall) -> None:
        await call.close(self.trailers)


@attrs.frozen
class Finish(ScenarioStep):
    """Ends as the service does: KV sets, turn_ended, late checkpoints, a clean end-stream.

    `usage` has the fields of `turn_ended`, and is counted if absent.
    """

    usage: TurnEnded | None = None

    async def play(self, call: RunCall) -> None:
        await call.update(step_completed={})
        await memory.save(call, whole_turn=True)
        texts = [call.request.prompt, *(each.text for each in call.request.prepended)]
        counted = TurnEnded(
            input_tokens=memory.tokens(call.record.root_bytes + sum(map(len, texts))),
            output_tokens=memory.tokens(call.turn.output_characters),
        )
        await (self.usage or counted).play(call)
        # Captures show a transitional checkpoint first, and the final one repeated.
        final = memory.checkpoint(call)
        await call.send(memory.checkpoint(call, pending=1), final, final)
        await End().play(call)
