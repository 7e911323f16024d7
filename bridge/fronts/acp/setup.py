"""What a session starts from: the command line's defaults, and what the client says."""

from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from bridge.fronts.acp.content import read_system_prompt
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject
from bridge.model.failure import FailureError
from bridge.model.requests import AUTO_MODEL
from bridge.model.workspace import Access, McpServer, Mode, SandboxMode

DEFAULT_ACCESS: Mapping[str, Access] = {
    "read": "allow",
    "write": "ask",
    "shell": "ask",
    "fetch": "ask",
    "web": "ask",
    "mcp": "ask",
}


@frozen(kw_only=True)
class Defaults:
    """What the command line says about every session."""

    access: Mapping[str, Access] = DEFAULT_ACCESS
    # Whether `mcp: ask` spares the tools that say that they only read.
    mcp_reads_unasked: bool = True
    model: str = AUTO_MODEL
    mode: Mode = "agent"
    sandbox: SandboxMode = "workspace"
    client_terminal: bool = True
    track_changes: bool = False
    ignored_fields: frozenset[str] = frozenset()


def _has(offered: Field, *path: str) -> bool:
    """Whether a capability is offered: as true, or as an object. A malformed one is not."""
    try:
        for name in path:
            offered = offered[name]
    except FailureError:
        return False
    return offered.value is True or isinstance(offered.value, dict)


@frozen(kw_only=True)
class ClientOffers:
    """The capabilities that the client named in `initialize`, as far as we use them."""

    reads: bool = False
    writes: bool = False
    terminal: bool = False
    terminal_login: bool = False
    notices: bool = False
    compaction: bool = False
    forms: bool = False
    urls: bool = False

    @classmethod
    def read(cls, offered: Field) -> "ClientOffers":
        return cls(
            reads=_has(offered, "fs", "readTextFile"),
            writes=_has(offered, "fs", "writeTextFile"),
            terminal=_has(offered, "terminal"),
            terminal_login=_has(offered, "auth", "terminal"),
            notices=_has(offered, "session", "notices"),
            compaction=_has(offered, "session", "compaction"),
            forms=_has(offered, "elicitation", "form"),
            urls=_has(offered, "elicitation", "url"),
        )


def _pairs(listed: Field) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in listed.items():
        value = pair["value"].read(str)
        if pairs.setdefault(name := pair["name"].name(), value) != value:
            raise pair["name"].error(f"{name[:80]!r} is given two values.")
    return pairs


def _server(server: Field, cwd: str) -> McpServer:
    given: JsonObject
    if server["type"].one_of(("stdio", "http", "sse"), "stdio") != "stdio":
        given = {"url": server["url"].name(), "headers": _pairs(server["headers"])}
    else:
        args = tuple(argument.read(str) for argument in server["args"].items())
        env = _pairs(server["env"])
        given = {"command": server["command"].name(), "args": args, "env": env, "cwd": cwd}
    try:
        return McpServer(**given)
    except FailureError as error:
        raise server.error(f"{error}.") from None


def read_folder(cwd: Field) -> str:
    if not Path(folder := cwd.name()).is_absolute() or "\0" in folder:
        raise cwd.error("must be an absolute path.")
    return folder


@frozen
class Setup:
    """The parameters with which the client opens one session."""

    cwd: str
    servers: dict[str, McpServer]
    # The system prompt, or None if the client gives none.
    system: str | None

    @classmethod
    def read(cls, params: Field) -> "Setup":
        cwd = read_folder(params["cwd"])
        servers: dict[str, McpServer] = {}
        for server in params["mcpServers"].items():
            if (name := server["name"].name()) in servers:
                raise server["name"].error(f"{name[:80]!r} is used more than once.")
            servers[name] = _server(server, cwd)
        return cls(cwd, servers, read_system_prompt(params["systemPrompt"]))
