"""Every setting, declared once.

Its flag, its variable, its key in the settings file and its rows in the manual come from here.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from attrs import field, fields, frozen

from bridge.model import setting_values as values
from bridge.model.endpoint import Endpoint
from bridge.model.limits import MIB
from bridge.model.quirks import Quirk
from bridge.model.requests import HomeRuntime
from bridge.model.wildcards import matches
from bridge.model.workspace import Access, Mode, SandboxMode

T = TypeVar("T")

CLOUD_ASK = "ask --cloud"
# The settings that list groups of tools, from the most lenient to the strictest.
GRANTS: tuple[Access, ...] = ("allow", "ask", "deny")

_ASK = ("ask", CLOUD_ASK)
_WITH_POLICY = ("ask", "acp")
_WITH_TOOLS = ("stdio", "ask", "acp", "doctor")
WITH_LOCAL_RUNS = (*_WITH_TOOLS, "serve", "launch")
_WITH_CALLS = (*WITH_LOCAL_RUNS, "login", "logout", "account", "models", "quota", "conversations")
_WITH_LOG = (*_WITH_CALLS, CLOUD_ASK, "cloud")


@frozen
class Declaration:
    """How one field of Settings is named, parsed and documented."""

    name: str
    default: object
    parse: Callable[[str], Any]
    # None for a switch, whose flag takes no value.
    metavar: str | None
    help: str
    # The commands that take its flag. It is empty for a setting that only says how, where or for
    # how long something is done, since a command that does no such thing loses nothing by it.
    only_for: tuple[str, ...]
    # Read when neither the flag nor our own variable is set.
    fallback_variable: str | None

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def off_flag(self) -> str | None:
        """The flag that overrides the variable and the file, if the setting is off by default."""
        if self.default or self.parse is values.port:
            return None
        return f"--{self.key[3:]}" if self.key.startswith("no-") else f"--no-{self.key}"

    @property
    def variable(self) -> str:
        return "CARET_BRIDGE_" + self.name.upper()

    @property
    def repeatable(self) -> bool:
        return isinstance(self.default, tuple)


def _setting(
    default: T,
    parse: Callable[[str], Any],
    metavar: str | None,
    help: str,
    only_for: tuple[str, ...] = (),
    fallback_variable: str | None = None,
) -> T:
    declared = (parse, metavar, help, only_for, fallback_variable)
    return field(default=default, metadata={"setting": declared})


def _seconds(default: float, help: str) -> float:
    return _setting(default, values.seconds, "SECONDS", help)


def _switch(help: str, only_for: tuple[str, ...] = ()) -> bool:
    return _setting(False, values.switch, None, help, only_for)


def _choice(default: T, words: tuple[str, ...], help: str, only_for: tuple[str, ...] = ()) -> T:
    return _setting(default, values.one_of(words), "|".join(words), help, only_for)


def _groups(help: str) -> tuple[str, ...]:
    return _setting((), values.tool_groups, "GROUP,...", help, _WITH_POLICY)


@frozen(kw_only=True, repr=False)
class Settings:
    """What one process was told at its start. The command line builds it, and it never changes.

    It has no repr, since a token or a header may be a secret.
    """

    # Once the settings are loaded, this is the file that was read, whether or not it was named.
    config: Path | None = _setting(
        None, values.path, "FILE", "The settings file, if not config.toml in the platform's place"
    )

    runtime: HomeRuntime = _choice(
        "local",
        get_args(HomeRuntime),
        "The route of a request that names none: the private endpoint, or Cursor's SDK Bridge",
        _WITH_CALLS,
    )
    sdk_bridge: Path | None = _setting(
        None,
        values.path,
        "PATH",
        "Cursor's cursor-sdk-bridge program, if not the one that is installed",
        fallback_variable="CURSOR_SDK_BRIDGE_BIN",
    )

    model: str | None = _setting(
        None,
        values.model_id,
        "ID",
        "The model, in place of auto, where neither a request nor its conversation names one. "
        "On ask, the flag also changes the conversation's",
        (*WITH_LOCAL_RUNS, CLOUD_ASK),
    )
    param: tuple[tuple[str, str], ...] = _setting(
        (), values.params, "NAME=VALUE", "A parameter of that model, such as effort=high", _ASK
    )
    system: str | None = _setting(None, values.unicode_text, "TEXT", "A system prompt", _ASK)
    mode: Mode = _choice("agent", get_args(Mode), "plan and ask are read-only", (*_ASK, "acp"))
    allow: tuple[str, ...] = _groups(f"Let the agent use these: {', '.join(values.TOOL_GROUPS)}")
    ask: tuple[str, ...] = _groups("Ask before each use of these tools")
    deny: tuple[str, ...] = _groups("Refuse these tools")
    sandbox: SandboxMode = _choice(
        "workspace",
        get_args(SandboxMode),
        "What confines commands. network adds the network",
        _WITH_POLICY,
    )
    no_client_terminal: bool = _switch(
        "Run unconfined commands in the bridge even if the client offers a terminal", ("acp",)
    )

    port: int = _setting(
        0,
        values.port,
        "PORT",
        "The port to listen on. 0 is any free one",
        ("serve", "launch", "fake-backend"),
    )
    host: str = _setting("127.0.0.1", values.host, "ADDRESS", "Where to listen", ("serve",))
    token: str | None = _setting(
        None,
        values.token,
        "TOKEN",
        "What clients send as their API key, in place of a new random one. Other users can see a "
        "flag, so prefer the variable or the file",
        ("serve",),
    )
    allow_host: tuple[str, ...] = _setting(
        (), values.words, "NAME", "Another name under which clients reach the server", ("serve",)
    )
    ignore_field: tuple[str, ...] = _setting(
        (),
        values.words,
        "NAME",
        "Ignore this unknown field of a request",
        ("serve", "launch", "acp"),
    )

    endpoint: Endpoint = _setting(
        Endpoint.parse("https://api2.cursor.sh"),
        Endpoint.parse,
        "URL",
        "Where logins, models and the account's config come from. http:// is for loopback only",
        fallback_variable="CURSOR_API_URL",
    )
    agent_endpoint: Endpoint | None = _setting(
        None,
        Endpoint.parse,
        "URL",
        "Where runs go, if not to the host that the service names",
        _WITH_CALLS,
    )
    cloud_endpoint: Endpoint = _setting(
        Endpoint.parse("https://api.cursor.com"), Endpoint.parse, "URL", "Where cloud runs go"
    )
    header: tuple[tuple[str, str], ...] = _setting(
        (), values.headers, "'NAME: VALUE'", "An extra header for every call to the service"
    )
    client_version: str = _setting(
        "cli-2026.09.28-64d2043",
        values.header_value,
        "VERSION",
        "The protocol level that the service asks for in x-cursor-client-version",
    )
    privacy_mode: bool = _setting(
        True,
        values.switch,
        "true|false",
        "The value of the privacy header, x-ghost-mode",
        _WITH_CALLS,
    )
    quirk: tuple[Quirk, ...] = _setting(
        (),
        values.quirks,
        "NAME",
        "Take this side of a disputed behaviour, in place of the default or a saved probe's",
    )
    model_alias: tuple[tuple[str, str], ...] = _setting(
        (),
        values.model_aliases,
        "PATTERN=ID",
        "Run this model for every id that matches. * is a wildcard, and the first match wins",
        (*WITH_LOCAL_RUNS, CLOUD_ASK, "models"),
    )
    context_limit: tuple[tuple[str, int], ...] = _setting(
        (),
        values.context_limits,
        "[MODEL=]TOKENS",
        "Report this context limit for the model",
        (*WITH_LOCAL_RUNS, "models"),
    )
    state_dir: Path | None = _setting(
        None, values.path, "DIR", "Where the bridge keeps its files, if not in the platform's place"
    )

    mirror: Path | None = _setting(
        None,
        values.path,
        "DIR",
        "Keep a copy of each conversation here, for other machines",
        (*_WITH_TOOLS, CLOUD_ASK, "cloud", "conversations"),
    )
    blob_memory: int = _setting(
        64 * MIB,
        values.count,
        "BYTES",
        "For the blobs in memory. serve's checkpoints may take four times as much again",
    )
    blob_entries: int = _setting(4096, values.count, "COUNT", "The most blobs in memory")
    blob_size: int = _setting(16 * MIB, values.count, "BYTES", "The largest blob")
    blob_idle: float = _seconds(900, "How long an unused blob stays in memory")

    transport: str = _choice(
        "auto",
        ("auto", "h2", "http1"),
        "What carries a run. auto takes HTTP/1.1 where HTTP/2 cannot be had",
    )
    ca_file: Path | None = _setting(
        None, values.path, "FILE", "Certificates to trust beside the system's, in PEM"
    )

    mcp_config: Path | None = _setting(
        None, values.path, "FILE", "MCP servers for every run, as JSON with mcpServers", _WITH_TOOLS
    )
    mcp_start_timeout: float = _seconds(30, "For an MCP server to start and list its tools")
    mcp_timeout: float = _seconds(300, "For an MCP server's answer to a call")
    shell_timeout: float = _seconds(600, "For a command that has no timeout of its own")
    sandbox_backend: str = _choice(
        "auto",
        ("auto", "bubblewrap", "landlock"),
        "What confines commands. auto takes the first that works",
        _WITH_TOOLS,
    )
    sandbox_hide: tuple[Path, ...] = _setting(
        (), values.paths, "PATH", "Hide this, too, from the built-in tools", _WITH_TOOLS
    )
    sandbox_allow: tuple[Path, ...] = _setting(
        (), values.paths, "PATH", "Let sandboxed commands read and write this", _WITH_TOOLS
    )
    sandbox_env: tuple[str, ...] = _setting(
        (),
        values.variable_names,
        "NAME",
        "Pass this variable on to sandboxed commands",
        _WITH_TOOLS,
    )
    fetch_allow: tuple[str, ...] = _setting(
        (),
        lambda text: tuple(word.strip().lower() for word in text.split(",")),
        "HOST_OR_NETWORK",
        "Let the fetch tool reach this private or loopback host, address or CIDR range",
        _WITH_TOOLS,
    )
    computer_command: str | None = _setting(
        None,
        str,
        "COMMAND",
        "The program that carries out computer use and screen recording",
        _WITH_TOOLS,
    )

    settle_time: float = _seconds(0.05, "serve: the wait for more calls of a batch")
    status_timeout: float = _seconds(45, "serve: the longest that a stream's HTTP status is held")
    keepalive_interval: float = _seconds(5, "serve: between keep-alives in a quiet stream")
    max_pauses: int = _setting(64, values.count, "COUNT", "serve: the most runs paused on tools")

    fake: bool = _switch("Use the embedded fake backend: no account and no network")
    scenario: str | None = _setting(None, str, "NAME_OR_FILE", "The fake backend's script")
    watch_stdin: bool = _switch(
        "Shut down when stdin ends", ("stdio", "acp", "serve", "fake-backend")
    )

    connect_timeout: float = _seconds(15, "For DNS, TCP, the proxy, TLS and the HTTP/2 handshake")
    heartbeat_interval: float = _seconds(5, "Between heartbeats to the service")
    ping_interval: float = _seconds(15, "The silence after which a PING is sent")
    ping_timeout: float = _seconds(10, "For any sign of life after a PING")
    first_progress_timeout: float = _seconds(180, "For a run's first progress")
    progress_timeout: float = _seconds(180, "For each further progress")
    tool_timeout: float = _seconds(1800, "For the host's answer to a call")
    run_timeout: float = _seconds(14400, "For a whole run that has no timeout of its own")
    cloud_timeout: float = _seconds(
        90, "For each answer of the cloud API, and for an outage in mid-run"
    )
    cloud_poll_interval: float = _seconds(5, "Between polls of the cloud API, over all runs")
    end_grace: float = _seconds(1, "For the stream's end once the turn has ended")
    retry_delay: float = _seconds(
        0.25, "Before a run's second attempt; twice that before its third"
    )

    log_level: str | None = _setting(
        None,
        values.one_of(["off", "error", "warning", "info", "debug"]),
        "LEVEL",
        "Log in JSON lines: off, error, warning, info or debug",
        _WITH_LOG,
    )
    log_file: Path | None = _setting(
        None,
        values.path,
        "FILE",
        "Log to this file in place of stderr; alone, it means info",
        _WITH_LOG,
    )
    record: Path | None = _setting(
        None,
        values.path,
        "FILE",
        "Save each run's frames as a scenario. The file holds content",
        WITH_LOCAL_RUNS,
    )

    @property
    def run_endpoint(self) -> Endpoint:
        return self.agent_endpoint or self.endpoint

    @property
    def grants(self) -> dict[str, Access]:
        """The access to each group of tools that is listed. Of two lists, the stricter wins."""
        return {group: access for access in GRANTS for group in getattr(self, access)}

    def real_model(self, asked: str) -> str:
        """Return the model that an alias stands for, or `asked` if it is no alias."""
        return next((real for alias, real in self.model_alias if matches(alias, asked)), asked)


def declarations() -> Iterator[Declaration]:
    for attribute in fields(Settings):
        yield Declaration(attribute.name, attribute.default, *attribute.metadata["setting"])
