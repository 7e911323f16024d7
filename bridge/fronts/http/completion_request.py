"""A request for an answer, in the terms that the three APIs share."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal

from attrs import frozen

from bridge.fronts.http.stops import Stops
from bridge.model.content import (
    AssistantMessage,
    JsonObject,
    JsonSchema,
    Message,
    Tool,
    ToolMessage,
    UserMessage,
    attachments_of,
    documents_of,
    estimate_tokens,
    images_of,
    text_of,
)
from bridge.model.fingerprint import message_marks
from bridge.model.requests import ParamValue
from bridge.model.workspace import Access

# About what providers charge for a picture of screen size, or for a page of a PDF.
_IMAGE_TOKENS = 1500
# A PDF that compresses its objects hides these, and counts as one page.
_PAGE = re.compile(rb"/Type ?/Page\b")
_MESSAGE_BYTES = 32

ToolKind = Literal["function", "custom", "search"]


def qualified(namespace: str | None, name: str) -> str:
    """Return a tool's name with its namespace in it, since the service has no namespaces."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


@frozen
class Strict:
    """The promise that a tool's arguments, or the answer, fit this schema."""

    schema: JsonSchema
    # Where the schema stands in the request, for errors.
    path: str


@frozen
class SearchOffer:
    """The request lets the service search the web."""

    # The answer counts only if it follows a search. The request then has no other tool.
    required: bool = False
    max_uses: int | None = None


@frozen
class Compaction:
    """The request asks for a summary of its history, which is to stand for that from then on."""

    instructions: str = ""
    # Below this many input tokens, the request is answered as usual. None compacts in any case.
    threshold: int | None = None
    # Whether the answer follows the summary in the same response.
    goes_on: bool = False
    # The items that the compacted history keeps ahead of the summary.
    kept: tuple[JsonObject, ...] = ()


@frozen
class ClientTool:
    """A tool of the client's. The model sees `tool`, and the rest says how to call the client."""

    tool: Tool
    name: str
    namespace: str | None = None
    # A custom tool takes free text, which the model gives as the argument `input`.
    # A search finds further tools.
    kind: ToolKind = "function"
    strict: Strict | None = None

    @property
    def length(self) -> int:
        """The length of the tool's declaration, in characters."""
        tool = self.tool
        return len(tool.name) + len(tool.description) + json_length(tool.input_schema)

    @property
    def custom(self) -> bool:
        return self.kind == "custom"


def _calls_of(message: Message) -> Iterator[str]:
    if isinstance(message, AssistantMessage):
        yield from (call.call for call in message.tool_calls)
    elif isinstance(message, ToolMessage):
        yield message.call


def json_length(value: object) -> int:
    """Return about the length of its JSON. To encode it would hold every thread up."""
    if isinstance(value, dict):
        return 2 + sum(len(key) + 4 + json_length(item) for key, item in value.items())
    if isinstance(value, list):
        return 2 + sum(1 + json_length(item) for item in value)
    return len(value) + 2 if isinstance(value, str) else 4


def estimate_message(message: Message) -> int:
    characters = len(text_of(message.content))
    if isinstance(message, AssistantMessage):
        characters += sum(len(c.name) + json_length(c.arguments) for c in message.tool_calls)
    pages = sum(len(_PAGE.findall(pdf.data)) or 1 for pdf in documents_of(message.content))
    return estimate_tokens(characters) + _IMAGE_TOKENS * (len(images_of(message.content)) + pages)


@frozen(kw_only=True)
class CompletionRequest:
    """One request. It lives as long as the run that last took it in."""

    model: str
    effort: str
    fast: bool
    system: str
    # Never empty. It ends in a user's message or in a tool's result.
    messages: tuple[Message, ...]
    # By the name that the model sees, and already narrowed by `tool_choice`.
    tools: dict[str, ClientTool]
    must_call: bool
    parallel_calls: bool
    stop: Stops
    stream: bool
    # The codes of notices about what the model does not get.
    notices: tuple[str, ...] = ()
    # The schema of a JSON answer.
    output: Strict | None = None
    search: SearchOffer | None = None
    compaction: Compaction | None = None
    # What the ResponseStore knows its input by, if its response is to be stored.
    trail: bytes | None = None

    def precompute(self) -> None:
        """Make every pass over the messages, so that the event loop has none to make."""
        _ = self.marks, self.mentions, self.identity, self.new_remarks, self.size

    @cached_property
    def marks(self) -> list[str]:
        """Item n is a fingerprint of the first n messages."""
        return message_marks(self.messages)

    @cached_property
    def identity(self) -> str:
        """A digest that two requests share if they ask for the same answer."""
        asked = self.model, self.model_params, self.stop, self.marks[-1], sorted(self.answered)
        tools = list(self.tools.values()), self.must_call, self.parallel_calls, self.search
        digest = hashlib.sha256(repr((asked, tools, self.output_schema)).encode())
        digest.update(self.system.encode())
        return digest.hexdigest()

    @cached_property
    def mentions(self) -> dict[str, int]:
        """For each call's id, the position of the first message about it."""
        backwards = reversed(list(enumerate(self.messages)))
        return {call: n for n, message in backwards for call in _calls_of(message)}

    @cached_property
    def news_start(self) -> int:
        """Where the messages after the model's last one begin."""
        said = [n for n, m in enumerate(self.messages) if isinstance(m, AssistantMessage)]
        return said[-1] + 1 if said else 0

    @cached_property
    def answered(self) -> set[str]:
        """The calls whose results come after the model's last message."""
        return {m.call for m in self.messages[self.news_start :] if isinstance(m, ToolMessage)}

    def first_mention(self, calls: Iterable[str]) -> int:
        """Return the position of the first message about any of these calls. One must exist."""
        return min(self.mentions[call] for call in calls if call in self.mentions)

    @property
    def demanded(self) -> list[str]:
        """The tools of which the model must call one."""
        return list(self.tools) if self.must_call else []

    @cached_property
    def new_remarks(self) -> list[UserMessage]:
        """What the user has said since the model's last message."""
        return [m for m in self.messages[self.news_start :] if isinstance(m, UserMessage)]

    @property
    def output_schema(self) -> JsonSchema | None:
        return self.output.schema if self.output else None

    @property
    def web_access(self) -> Access:
        """The policy of the `web` tools. To limit the searches, the Segment is asked about each."""
        if not self.search:
            return "deny"
        return "allow" if self.search.max_uses is None else "ask"

    @property
    def model_params(self) -> dict[str, ParamValue]:
        params: dict[str, ParamValue] = {"effort": self.effort} if self.effort else {}
        return params | ({"fast": True} if self.fast else {})

    @cached_property
    def size(self) -> int:
        """A rough measure, in bytes, of the time that a pass over the messages takes."""
        files = sum(len(part.data) for m in self.messages for part in attachments_of(m.content))
        return 4 * self.estimated_tokens + files + _MESSAGE_BYTES * len(self.messages)

    @cached_property
    def estimated_tokens(self) -> int:
        declared = sum(offered.length for offered in self.tools.values())
        spoken = sum(map(estimate_message, self.messages))
        return estimate_tokens(len(self.system) + declared) + spoken
