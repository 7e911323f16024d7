"""What one response is made of: reasoning, text and searches, then calls, then its ending."""

from attrs import frozen

from bridge.fronts.http.completion_request import ClientTool
from bridge.fronts.http.stops import Cut
from bridge.model.content import JsonObject
from bridge.model.events import Source, Text, Thinking, Usage
from bridge.model.failure import Failure
from bridge.model.json_text import encode_json


@frozen
class ClientCall:
    """A tool call as the client gets it."""

    id: str
    tool: ClientTool
    arguments: JsonObject

    @property
    def text(self) -> str:
        """The arguments as the OpenAI APIs carry them."""
        return self.arguments["input"] if self.tool.custom else encode_json(self.arguments)


@frozen
class Search:
    """A web search that the service has made."""

    id: str
    query: str
    sources: tuple[Source, ...]
    # Why it failed, by Anthropic's name for that.
    error: str | None = None


@frozen
class Summary:
    """What stands for the history from here on. It is a response's first piece."""

    text: str


@frozen
class Tokens:
    """One response's usage. `cached` is a part of `context`, and `reasoning` of `output`."""

    context: int
    output: int = 0
    cached: int = 0
    reasoning: int = 0


@frozen
class Finish:
    tokens: Tokens
    cut: Cut | None = None


# The pieces that come whole.
Item = ClientCall | Search | Summary
Piece = Text | Thinking | Item | Finish | Failure


class ResponseMeter:
    """Turns a run's usage into that of each response. Its ToolLoop owns it.

    Clients compact by the input tokens, so they are the context's size and never a sum.
    """

    def __init__(self) -> None:
        self._reported_output = 0
        self._responses = 0
        # The service's last figure for the context, and our estimate at that time.
        self._measured = self._estimated_then = 0

    def observe(self, usage: Usage | None, estimated_input: int) -> None:
        if usage and usage.context_tokens and usage.context_tokens != self._measured:
            self._measured, self._estimated_then = usage.context_tokens, estimated_input

    def count(self, usage: Usage | None, estimated_input: int, estimated_output: int) -> Tokens:
        """Return the usage of the response that ends now."""
        self.observe(usage, estimated_input)
        usage = usage or Usage()
        # Between checkpoints the tool results still make the context grow.
        context = self._measured + max(estimated_input - self._estimated_then, 0)
        counted = (usage.output_tokens or 0) - self._reported_output
        output = counted if counted > 0 else estimated_output
        self._reported_output += output
        self._responses += 1
        # These two are totals of the whole run, and say nothing about one response of several.
        if self._responses > 1:
            return Tokens(context, output)
        cached, reasoning = usage.cache_read_tokens or 0, usage.reasoning_tokens or 0
        return Tokens(context, output, min(cached, context), min(reasoning, output))
