"""Runs real coding clients with a throw-away home. Call it inside `loopback_only`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.support.host import clean_environment

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
_INSTALLED = Path(__file__).parent / "node_modules"
# Each takes several seconds of CPU to start.
_PATIENCE = 150
_OPENCODE_OFF = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD CLAUDE_CODE EXTERNAL_SKILLS"
_PACKAGES = {"chat": "openai-compatible", "responses": "openai", "messages": "anthropic"}
_PI_APIS = {
    "chat": "openai-completions",
    "responses": "openai-responses",
    "messages": "anthropic-messages",
}
_OFFLINE = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF.split()} | {
    "npm_config_offline": "true",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
}
_CODEX_OFFLINE = """
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "workspace-write"
# Else it makes a /tmp/.git while a command runs, and other tests would be in a repository.
sandbox_workspace_write.exclude_slash_tmp = true
analytics.enabled = false
features.plugins = false
features.apps = false
"""
_CODEX_CONFIG = """
features.daemon_auto_start = false
model = "{model}"
model_provider = "caret-bridge"
model_context_window = 200000

[model_providers.caret-bridge]
name = "caret-bridge"
base_url = "{url}/v1"
env_key = "CARET_BRIDGE_TOKEN"
wire_api = "responses"
{provider}
"""


class Client:
    def __init__(self, folder, **variables):
        self.home, self.project = folder / "home", folder / "project"
        # In /tmp, clients that run side by side would share caches and unpacked libraries.
        private = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), folder / "tmp")
        for each in (self.home, self.project, folder / "tmp"):
            each.mkdir(exist_ok=True)
        self.environment = clean_environment(self.home, PWD=self.project, **private | variables)

    @property
    def command(self):
        return [next(_INSTALLED.glob(self.program))]

    def start(self, *arguments):
        return subprocess.Popen(
            [*self.command, *arguments],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def call(self, *arguments):
        with self.start(*arguments) as process:
            try:
                stdout, stderr = process.communicate(timeout=_PATIENCE)
            finally:
                process.kill()
        events = [json.loads(line) for line in stdout.split("\n") if line.startswith("{")]
        return SimpleNamespace(status=process.returncode, events=events, said=stdout + stderr)

    def run(self, *arguments):
        return self.call(*self.batch, *arguments)


class Opencode(Client):
    # npm installs the one build that fits the machine.
    program, batch = "opencode-linux-*/bin/opencode", ("run", "--format", "json")

    def __init__(self, folder, config, **variables):
        content = json.dumps({"share": "disabled", "enabled_providers": ["cursor"]} | config)
        super().__init__(folder, OPENCODE_CONFIG_CONTENT=content, **_OFFLINE, **variables)

    @classmethod
    def on(cls, server, folder, api="chat", model="auto"):
        """Without the plugin."""
        limit, kinds = {"context": 200000, "output": 32000}, {"input": ["text", "image"]}
        provider = {
            "npm": f"@ai-sdk/{_PACKAGES[api]}",
            "options": {"baseURL": f"{server.url}/v1", "apiKey": server.token},
            "models": {model: {"limit": limit, "modalities": kinds | {"output": ["text"]}}},
        }
        return cls(folder, {"model": f"cursor/{model}", "provider": {"cursor": provider}})


class Codex(Client):
    program, batch = ".bin/codex", ("exec", "--skip-git-repo-check", "--json")

    def __init__(self, server, folder, model="auto", provider=""):
        super().__init__(folder, CARET_BRIDGE_TOKEN=server.token)
        (self.home / ".codex").mkdir(exist_ok=True)
        config = _CODEX_CONFIG.format(model=model, url=server.url, provider=provider)
        (self.home / ".codex" / "config.toml").write_text(_CODEX_OFFLINE + config)


class ClaudeCode(Client):
    program = "@anthropic-ai/claude-code-linux-*/claude"
    batch = ("--output-format", "json", "--allowedTools", "Read,Edit,Write,Bash,Agent", "-p")


class Launched(Client):
    """A client that `caret-bridge launch` starts, with nothing set up but its being offline."""

    def __init__(self, name, folder, *flags, **variables):
        kind = {"claude": ClaudeCode, "codex": Codex, "opencode": Opencode}[name]
        path = f"{next(_INSTALLED.glob(kind.program)).parent}{os.pathsep}{os.environ['PATH']}"
        self._watched = folder / "requests.jsonl"
        super().__init__(folder, PATH=path, WATCH=self._watched, **_OFFLINE | variables)
        self.batch, self._words = kind.batch, ["launch", name, *map(str, flags), "--"]
        if name == "codex":
            (self.home / ".codex").mkdir(exist_ok=True)
            (self.home / ".codex" / "config.toml").write_text(_CODEX_OFFLINE)

    @property
    def command(self):
        return [sys.executable, Path(__file__).with_name("watched_bridge.py"), *self._words]

    @property
    def requests(self):
        return [json.loads(line) for line in self._watched.read_text().splitlines()]

    @property
    def refusals(self):
        return [(one["path"], one["refusal"]) for one in self.requests if "refusal" in one]


class NodeClient(Client):
    """One that needs a newer Node than Debian's."""

    def __init__(self, folder, settings_file, settings, **variables):
        node = next(_INSTALLED.glob("node-linux-*/bin"))
        path = f"{node}{os.pathsep}{os.environ['PATH']}"
        super().__init__(folder, PATH=path, DO_NOT_TRACK=1, **variables)
        (self.home / settings_file).parent.mkdir(parents=True, exist_ok=True)
        (self.home / settings_file).write_text(json.dumps(settings))


class Pi(NodeClient):
    program, batch = ".bin/pi", ("--provider", "cursor", "--model", "auto", "-p")

    @classmethod
    def on(cls, server, folder, api="chat"):
        provider = {
            "baseUrl": server.url if api == "messages" else f"{server.url}/v1",
            "api": _PI_APIS[api],
            "apiKey": server.token,
            "models": [{"id": "auto", "reasoning": True}],
        }
        settings = {"providers": {"cursor": provider}}
        return cls(folder, ".pi/agent/models.json", settings, PI_OFFLINE=1, PI_SKIP_VERSION_CHECK=1)


class QwenCode(NodeClient):
    program, batch = ".bin/qwen", ("--yolo", "-p")

    @classmethod
    def on(cls, server, folder, api="chat"):
        assert api == "chat"
        settings = {
            "security": {"auth": {"selectedType": "openai"}},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        account = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": server.token}
        return cls(folder, ".qwen/settings.json", settings, OPENAI_MODEL="auto", **account)


def tool(name, **arguments):
    return {"name": name, "arguments": arguments}


def batch(*made):
    return {"do": "tools", "calls": made}


def with_tools(*steps, otherwise=({"do": "text", "text": "A side answer"},)):
    """A scenario that plays the steps for a turn, and something else for a title or a summary."""
    return ["handshake", {"do": "if", "has_tools": True, "then": steps, "otherwise": otherwise}]


def turns(fake):
    return [run for run in fake.wait_idle()["runs"] if run["tools"]]


def builtin_results(run):
    """The last typed result of each exec after the handshake."""
    last = (each["results"][-1] for each in run["execs"][1:])
    return [next(v for name, v in result.items() if name.endswith("_result")) for result in last]
