"""What every dialect provides, and the bookkeeping of an answer's blocks."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from attrs import define, field, frozen

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.completion_request import CompletionRequest
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.pieces import ClientCall, Finish, Item, Search, Summary
from bridge.fronts.shared.fields import Field
from bridge.fronts.shared.rules import Shape
from bridge.model.content import JsonObject
from bridge.model.events import Text, Thinking
from bridge.model.json_text import encode_json


def event(data: JsonObject) -> str:
    """Return a server-sent event that is named for its type."""
    return f"event: {data['type']}\ndata: {encode_json(data)}\n\n"


@define
class Prose:
    """A stretch of text or of reasoning."""

    thinking: bool
    deltas: list[str] = field(factory=list)

    @property
    def text(self) -> str:
        return "".join(self.deltas)


class Writer(ABC):
    """Writes one answer in one API's form. It lives as long as its CompletionResponse.

    `add` gathers the pieces into blocks, and calls the methods that a dialect defines. Those that
    return a string return server-sent events, for a stream.
    """

    def __init__(self, request: CompletionRequest, body: Field) -> None:
        self.request = request
        self.id = secrets.token_hex(12)
        self.created = int(time.time())
        self.blocks: list[Prose | Item] = []
        self._open: Prose | None = None

    @property
    def index(self) -> int:
        """The position of the latest block."""
        return len(self.blocks) - 1

    @property
    def calls(self) -> list[ClientCall]:
        return [block for block in self.blocks if isinstance(block, ClientCall)]

    @property
    def searches(self) -> list[Search]:
        return [block for block in self.blocks if isinstance(block, Search)]

    def add(self, piece: Text | Thinking | Item | Finish) -> str:
        if isinstance(piece, Finish):
            return self._end_prose(is_cut=bool(piece.cut)) + self.finish(piece)
        if isinstance(piece, Item):
            closing = self._end_prose()
            self.blocks.append(piece)
            if isinstance(piece, ClientCall):
                return closing + self.call(piece)
            return closing + (self.served(piece) if self.request.stream else "")
        thinking, opening = isinstance(piece, Thinking), ""
        if self._open is None or self._open.thinking != thinking:
            opening = self._end_prose()
            self._open = Prose(thinking)
            self.blocks.append(self._open)
            opening += self.open(self._open)
        self._open.deltas.append(piece.text)
        return opening + self.delta(self._open, piece.text) if self.request.stream else ""

    def _end_prose(self, *, is_cut: bool = False) -> str:
        prose, self._open = self._open, None
        return self.close(prose, is_cut=is_cut) if prose and self.request.stream else ""

    def open(self, prose: Prose) -> str:
        return ""

    def close(self, prose: Prose, *, is_cut: bool) -> str:
        return ""

    def served(self, item: Search | Summary) -> str:
        """Return the events of what the server has done by itself."""
        return ""

    @abstractmethod
    def start(self) -> str: ...

    @abstractmethod
    def keep_alive(self) -> str: ...

    @abstractmethod
    def delta(self, prose: Prose, text: str) -> str: ...

    @abstractmethod
    def call(self, call: ClientCall) -> str: ...

    @abstractmethod
    def finish(self, finish: Finish) -> str: ...

    @abstractmethod
    def fail(self, problem: Problem) -> str: ...

    @abstractmethod
    def whole(self, finish: Finish) -> JsonObject:
        """Return the body for a client that did not ask for a stream."""


@frozen
class Dialect:
    """One API. `read` is given only a body that has passed the check against `fields`."""

    fields: Shape
    read: Callable[[Field, JsonBudget], CompletionRequest]
    writer: Callable[[CompletionRequest, Field], Writer]
    error_body: Callable[[Problem], JsonObject]
    # What this API's own service answers when the money has run out.
    quota_status: int
    # Whether a short body can name a long history, which the server has stored.
    stores: bool = False
