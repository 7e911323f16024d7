"""What becomes of each parameter of ACP's requests. The check and the manual come from here."""

from collections.abc import Mapping
from functools import partial

from bridge.fronts.shared.rules import Checker, Kinds, Shape, holding, honoured, ignored, refused

# False asks for nothing.
_refused = partial(refused, unless=(False,))

_LABEL = "It only describes the content, or says how to display it"
_PAIR = honoured("name value")
_ANNOTATED = holding(
    "annotations",
    honoured("audience", "A block that is not for the `assistant` is refused")
    | ignored("lastModified priority", _LABEL),
)
_TEXT = holding("text", honoured("text") | _ANNOTATED)
_BLOCKS = Kinds(
    _TEXT
    | holding("image", honoured("data mimeType") | ignored("uri", _LABEL) | _ANNOTATED)
    | holding(
        "resource_link",
        honoured("name uri title description", "As a link in the text, and not read")
        | ignored("mimeType size", _LABEL)
        | _ANNOTATED,
    )
    | holding(
        "resource",
        _ANNOTATED
        | holding(
            "resource",
            honoured("text")
            | honoured("uri", "It names the text. `#L3:7` gives the lines of a file")
            | honoured("blob", "Text, or a PDF, PNG, JPEG, GIF or WebP. Any other is refused")
            | ignored("mimeType", "The bytes decide"),
        ),
    )
    | _refused("audio", "Send its transcript")
)
_SERVERS = Kinds(
    holding("stdio", honoured("name command args") | holding("env", _PAIR))
    | holding("http sse", honoured("name url") | holding("headers", _PAIR))
    | _refused("acp", "Offer the server over stdio or HTTP"),
    default="stdio",
)
_SYSTEM_BLOCKS = Kinds(_TEXT | _refused("image audio resource_link resource", "Use text"))
_SESSION = honoured("sessionId")
_SETUP = (
    honoured("cwd")
    | holding("mcpServers", _SERVERS)
    | holding(
        "systemPrompt",
        honoured("mode", "Only `append`") | holding("content", _SYSTEM_BLOCKS),
    )
    | _refused("additionalDirectories", "A session has only its cwd")
    | _refused("configOptions", "Use session/set_config_option")
)
# These say what the model is given, or what is listed, so an unknown field is refused.
CLOSED: Mapping[str, Shape] = {
    "session/new": _SETUP,
    "session/load": _SESSION | _SETUP,
    "session/resume": _SESSION | _SETUP,
    "session/prompt": _SESSION
    | holding("prompt", _BLOCKS)
    | ignored("messageId", "It only labels the message"),
    "session/list": honoured("cwd cursor") | _refused("archived", "No session is archived"),
}
# Each of these does one thing, whatever else is said.
OPEN: Mapping[str, Shape] = {
    "initialize": honoured("protocolVersion", "The answer names version 1")
    | honoured("clientCapabilities", "They are offers, and the bridge uses those that it knows")
    | ignored("clientInfo", "Every client is served alike"),
    "authenticate": honoured("methodId"),
    "auth/status": {},
    "logout": {},
    "session/set_title": _SESSION | honoured("title"),
    "session/set_mode": _SESSION | honoured("modeId"),
    "session/set_config_option": _SESSION
    | honoured("configId value type", "No option takes a boolean"),
    "session/close": _SESSION,
    "session/delete": _SESSION,
    "session/cancel": _SESSION,
    "$/cancel_request": honoured("requestId"),
}


def params_checker(harmless: frozenset[str]) -> Checker:
    """Return the check for CLOSED. `_meta` always passes, as the spec lets no one rely on it."""
    return Checker("acp", harmless | {"_meta"}, blank=(None, [], {}))
