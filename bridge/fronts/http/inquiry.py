"""A request for an answer, in the terms that the three APIs share."""

from collections.abc import Container, Iterator
from functools import cached_property
from typing import Literal

from bridge.fronts.http.stops import Stops
from bridge.model.content import (
    AssistantMessage,
    Message,
    Tool,
    ToolMessage,
    UserMessage,
    estimate_tokens,
    images_of,
    text_of,
)
from bridge.model.efforts import split_effort
from bridge.model.frozen import frozen
from bridge.model.json_text import encode_json
from bridge.model.requests import AUTO_MODEL, ParamValue

# About what providers charge for a picture of screen size.
_IMAGE_TOKENS = 1500

ToolKind = Literal["function", "custom", "search"]


def qualified(namespace: str | None, name: str) -> str:
    """The service has no namespaces, so they go into the tool's name."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


@frozen
class ClientTool:
    """`tool` is what the model sees; the rest is how the client wants to be called."""

    tool: Tool
    name: str
    namespace: str | None = None
    # A custom tool takes free text, which the model gives as the argument `input`.
    # A search finds further tools.
    kind: ToolKind = "function"

    @property
    def custom(self) -> bool:
        return self.kind == "custom"


def _calls_of(message: Message) -> Iterator[str]:
    if isinstance(message, AssistantMessage):
        yield from (call.call for call in message.tool_calls)
    elif isinstance(message, ToolMessage):
        yield message.call


def estimate_message(message: Message) -> int:
    characters = len(text_of(message.content))
    if isinstance(message, AssistantMessage):
        characters += sum(len(c.name) + len(encode_json(c.arguments)) for c in message.tool_calls)
    return estimate_tokens(characters) + _IMAGE_TOKENS * len(images_of(message.content))


@frozen(kw_only=True)
class Inquiry:
    model: str
    effort: str
    system: str
    # Never empty. It ends in a user's message or in a tool's result.
    messages: tuple[Message, ...]
    # By the name that the model sees, and already narrowed by `tool_choice`.
    tools: dict[str, ClientTool]
    must_call: bool
    parallel_calls: bool
    stop: Stops
    stream: bool

    @cached_property
    def news_start(self) -> int:
        """Where the messages after the model's last one begin."""
        said = [n for n, m in enumerate(self.messages) if isinstance(m, AssistantMessage)]
        return said[-1] + 1 if said else 0

    @property
    def new_results(self) -> list[ToolMessage]:
        return [m for m in self.messages[self.news_start :] if isinstance(m, ToolMessage)]

    def first_mention(self, calls: Container[str]) -> int:
        """The position of the first message about one of these calls. There must be one."""
        about = (any(call in calls for call in _calls_of(m)) for m in self.messages)
        return next(n for n, is_about in enumerate(about) if is_about)

    @property
    def demanded(self) -> list[str]:
        """The tools of which the model must call one."""
        return list(self.tools) if self.must_call else []

    @property
    def new_remarks(self) -> list[UserMessage]:
        return [m for m in self.messages[self.news_start :] if isinstance(m, UserMessage)]

    @property
    def call_ids(self) -> list[str]:
        return [call for message in self.messages for call in _calls_of(message)]

    @property
    def model_params(self) -> dict[str, ParamValue]:
        # Clients send an effort by default, and it must not fight the one that the user picked.
        decided = self.model == AUTO_MODEL or split_effort(self.model)
        return {"effort": self.effort} if self.effort and not decided else {}

    @cached_property
    def estimated_tokens(self) -> int:
        tools = (offered.tool for offered in self.tools.values())
        declared = sum(len(t.name + t.description + encode_json(t.input_schema)) for t in tools)
        spoken = sum(map(estimate_message, self.messages))
        return estimate_tokens(len(self.system) + declared) + spoken
