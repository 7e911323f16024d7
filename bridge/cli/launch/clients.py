"""Each client's configuration for an account's models, and how it is given for one session.

The switches are those of Claude Code 2.1.358, Codex 0.177.3 and opencode 1.19.5.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from bridge.cli.arguments import UsageError
from bridge.cli.launch.claude_settings import take_settings
from bridge.model.content import JsonObject
from bridge.model.results import ModelRow

_PROVIDER = "caret-bridge"
TOKEN_VARIABLE = "CARET_BRIDGE_TOKEN"
_CLAUDE_TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_CLAUDE_FAMILIES = ("haiku", "sonnet", "opus", "fable")
_CLAUDE_USUAL_WINDOW = 200_000
# With one of these, Claude Code would go to another service, or send us the user's real key.
_CLAUDE_CLEARED = (
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
)
# opencode compacts when less than this is left of the context.
_OPENCODE_OUTPUT_TOKENS = 32_000


@frozen
class Account:
    """The models that a client is offered, and the one that it starts on."""

    models: Sequence[ModelRow]
    chosen: ModelRow


@frozen
class Session:
    """What one run of a client is given. `folder` is private, and is removed afterwards."""

    token: str = field(repr=False)
    folder: Path
    # The user's arguments for the client.
    words: Sequence[str] = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)


# The client's arguments, and the variables that are set for it.
Start = tuple[list[str], dict[str, str]]


@frozen
class Client:
    title: str
    package: str
    # Where the lasting configuration goes, and the variable in which it expects the token.
    file: str
    token_variable: str
    # Takes the server's URL.
    configure: Callable[[Account, str], JsonObject]
    as_file: Callable[[JsonObject], str]
    start: Callable[[JsonObject, Session], Start]
    # By pattern, the model that runs when the client asks for one of its maker's own ids.
    stand_ins: Callable[[Account], dict[str, str]] = lambda _: {}


def _as_json(config: JsonObject) -> str:
    return json.dumps(config, indent=2)


def _of_family(account: Account, family: str) -> str:
    """Return the account's newest model of a Claude family, in its plainest form.

    The chosen model stands for its own family, and for one that the account lacks.
    """

    def rank(row: ModelRow) -> tuple[bool, list[int], int]:
        version = [int(number) for number in re.findall(r"(?<!\d)\d\d?(?![\dkm])", row.id)]
        return not (row.max_mode or "fast" in row.id), version, -len(row.id)

    members = [row for row in account.models if family in row.id]
    if not members or account.chosen in members:
        return account.chosen.id
    return max(members, key=rank).id


def _claude_stand_ins(account: Account) -> dict[str, str]:
    by_family = {f"claude-*{family}*": _of_family(account, family) for family in _CLAUDE_FAMILIES}
    return by_family | {"claude-*": account.chosen.id}


def _claude_config(account: Account, url: str) -> JsonObject:
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_MODEL": account.chosen.id}
    for family in _CLAUDE_FAMILIES:
        variables[f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL"] = _of_family(account, family)
    window = account.chosen.context_limit
    variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(window)
    # For an id that it knows, it goes by Anthropic's window instead, which may be a million.
    if window <= _CLAUDE_USUAL_WINDOW:
        variables["CLAUDE_CODE_DISABLE_1M_CONTEXT"] = "1"
    if window != _CLAUDE_USUAL_WINDOW:
        variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(window)
    # A tool that is loaded in mid-turn would have the turn rebuilt.
    variables["ENABLE_TOOL_SEARCH"] = "false"
    # Auto mode has the server judge each command, which the bridge cannot do.
    return {"env": variables, "permissions": {"disableAutoMode": "disable"}}


def _start_claude(config: JsonObject, session: Session) -> Start:
    """The user's settings files beat the environment, so a file of ours has the variables too."""
    own, words = take_settings(session.words)
    route = dict.fromkeys(_CLAUDE_CLEARED, "") | {_CLAUDE_TOKEN_VARIABLE: session.token}
    route["ANTHROPIC_BASE_URL"] = config["env"]["ANTHROPIC_BASE_URL"]
    joined = {
        "env": config["env"] | own.get("env", {}) | route,
        "permissions": own.get("permissions", {}) | config["permissions"],
    }
    path = session.folder / "settings.json"
    path.write_text(_as_json(own | joined), encoding="utf-8")
    return ["--settings", str(path), *words], config["env"] | route


def _codex_config(account: Account, url: str) -> JsonObject:
    provider = {
        "name": _PROVIDER,
        "base_url": f"{url}/v1",
        "env_key": TOKEN_VARIABLE,
        "wire_api": "responses",
    }
    return {
        "model": account.chosen.id,
        "model_provider": _PROVIDER,
        "model_context_window": account.chosen.context_limit,
        "model_providers": {_PROVIDER: provider},
    }


def _assignments(table: JsonObject, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted keys of a table, each with its value in TOML."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


def _as_toml(config: JsonObject) -> str:
    return "\n".join(map(" = ".join, _assignments(config)))


def _start_codex(config: JsonObject, session: Session) -> Start:
    # Its daemon would outlive the server.
    pairs = _assignments(config | {"features": {"daemon_auto_start": False}})
    arguments = [word for pair in pairs for word in ("-c", "=".join(pair))]
    return [*arguments, *session.words], {TOKEN_VARIABLE: session.token}


def _opencode_model(row: ModelRow) -> JsonObject:
    output = min(_OPENCODE_OUTPUT_TOKENS, row.context_limit // 4)
    inputs = ["text", "pdf"] if row.images is False else ["text", "image", "pdf"]
    return {
        "name": row.name,
        "reasoning": bool(row.reasoning),
        "attachment": True,
        "limit": {"context": row.context_limit, "output": output},
        "modalities": {"input": inputs, "output": ["text"]},
    }


def _opencode_config(account: Account, url: str) -> JsonObject:
    provider = {
        "name": "Cursor (caret-bridge)",
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": f"{{env:{TOKEN_VARIABLE}}}"},
        "models": {row.id: _opencode_model(row) for row in account.models},
    }
    return {"model": f"{_PROVIDER}/{account.chosen.id}", "provider": {_PROVIDER: provider}}


def _start_opencode(config: JsonObject, session: Session) -> Start:
    name = "OPENCODE_CONFIG_CONTENT"
    try:
        own = json.loads(session.environment.get(name) or "{}")
        providers = own.get("provider", {}) | config["provider"]
    except (ValueError, AttributeError, TypeError):
        raise UsageError(f"{name} is not a JSON object, so it cannot be added to.") from None
    # The user's own list of providers would hide ours, and titles would go to another.
    only_ours = {"enabled_providers": [_PROVIDER], "small_model": config["model"]}
    content = json.dumps(own | config | only_ours | {"provider": providers})
    return [*session.words], {name: content, TOKEN_VARIABLE: session.token}


# By the name of the program.
CLIENTS = {
    "claude": Client(
        "Claude Code",
        "@anthropic-ai/claude-code",
        "~/.claude/settings.json",
        _CLAUDE_TOKEN_VARIABLE,
        _claude_config,
        _as_json,
        _start_claude,
        _claude_stand_ins,
    ),
    "codex": Client(
        "Codex",
        "@openai/codex",
        "~/.codex/config.toml, above its first [table]",
        TOKEN_VARIABLE,
        _codex_config,
        _as_toml,
        _start_codex,
        lambda account: {"codex-*": account.chosen.id},
    ),
    "opencode": Client(
        "opencode",
        "opencode-ai",
        "~/.config/opencode/opencode.json",
        TOKEN_VARIABLE,
        _opencode_config,
        _as_json,
        _start_opencode,
    ),
}
