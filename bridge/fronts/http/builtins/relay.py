"""One built-in call in a client's terms, and the way back."""

from collections.abc import Callable

from bridge.fronts.http.inquiry import ClientTool
from bridge.model.content import JsonObject
from bridge.model.frozen import frozen


class UnmappableError(Exception):
    """The client's tools cannot do this faithfully. The model reads the reason."""


class ToolFailedError(Exception):
    """The client's tool ran, and failed with these words."""


@frozen
class Relay:
    tool: ClientTool
    arguments: JsonObject
    # From the tool's text to that of the built-in. It may raise either error above.
    read_back: Callable[[str], str] = str
