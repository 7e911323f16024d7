"""The settings file: what it sets on each front, what beats it, and how a bad one is refused."""

import argparse
import importlib
import json
import re
import tomllib
from pathlib import Path

import pytest

from bridge.cli.arguments import actions_of, split_flags
from bridge.cli.commands import COMMANDS
from bridge.cli.settings import load_settings
from bridge.cli.settings_file import ONLY_AS_ARGUMENTS
from bridge.model.settings import declarations
from tests.support.acp_client import Client
from tests.support.calls import SAY_DONE, call, query
from tests.support.host import clean_environment
from tests.support.serve_process import Server

ECHO = [{"do": "text", "text": "{{prompt}}"}]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """`config(text)` writes the usual file, both for this process and for a spawned one."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))

    def write(text):
        path = tmp_path / ".config/caret-bridge/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def loaded(*argv, use="ask", **variables):
    flags, rest = split_flags([str(word) for word in argv])
    assert rest == []
    environ = {f"CARET_BRIDGE_{name}": value for name, value in variables.items()}
    return load_settings(use, flags, environ).settings


def test_a_flag_beats_a_variable_which_beats_the_file(config):
    config('ping-interval = 1.5\nheader = ["a: 1", "b: 2"]\nprivacy-mode = false\nport = 80')
    assert (loaded().ping_interval, loaded().privacy_mode) == (1.5, False)
    assert loaded().header == (("a", "1"), ("b", "2"))
    assert loaded(PING_INTERVAL="2").ping_interval == 2
    assert loaded("--ping-interval", 3, PING_INTERVAL="2").ping_interval == 3
    assert loaded("--header", "c: 3").header == (("c", "3"),)


def test_a_flag_turns_off_what_the_file_turns_on(config):
    config('fake = true\nscenario = "echo"\nno-client-terminal = true\nallow = ["shell"]')
    on = loaded(use="acp")
    assert (on.fake, on.scenario, on.no_client_terminal) == (True, "echo", True)
    off = loaded("--no-fake", "--client-terminal", "--no-allow", use="acp")
    assert (off.fake, off.scenario, off.no_client_terminal, off.grants) == (False, None, False, {})
    assert not loaded("--no-config").fake


def test_the_stricter_list_wins_unless_a_flag_names_the_group(config):
    config('deny = ["shell"]\nallow = ["read", "shell"]\nask = ["write"]')
    assert loaded().grants == {"read": "allow", "shell": "deny", "write": "ask"}
    assert loaded("--allow", "shell").grants == {"shell": "allow", "write": "ask"}


def test_one_more_restriction_lifts_no_other(config):
    config('deny = ["read"]\nask = ["web"]\nsandbox-hide = ["/a"]')
    flags = "--deny", "write", "--ask", "fetch", "--sandbox-hide", "/c"
    settings = loaded(*flags, use="acp", DENY="mcp", SANDBOX_HIDE="/b")
    assert (settings.deny, settings.ask) == (("read", "mcp", "write"), ("web", "fetch"))
    assert settings.sandbox_hide == (Path("/a"), Path("/b"), Path("/c"))
    assert loaded("--allow", "shell", DENY="shell").deny == ("read",)
    lifted = loaded("--no-deny", "--no-sandbox-hide", DENY="mcp")
    assert (lifted.deny, lifted.sandbox_hide) == ((), ())


def test_the_parameters_of_the_files_model_go_to_no_other(config):
    config('model = "a"\nparam = ["fast=true"]')
    assert loaded().param == (("fast", "true"),)
    assert loaded(MODEL="b").param == loaded("--no-model").param == ()
    assert loaded(MODEL="b", PARAM="effort=low").param == (("effort", "low"),)


def test_paths_start_at_the_file_or_at_home(config, tmp_path):
    text = 'mirror = "~/m"\nsandbox-hide = [".", "/b"]\nscenario = "s.json"\n'
    folder = config(f'{text}computer-command = "./screen --fast"').parent
    settings = loaded()
    assert (settings.mirror, settings.sandbox_hide) == (tmp_path / "m", (folder, Path("/b")))
    assert settings.scenario == str(folder / "s.json")
    assert settings.computer_command == f"{folder}/./screen --fast"
    config('computer-command = "bin/screen a/b"')
    assert loaded().computer_command == f"{folder}/bin/screen a/b"
    (odd := tmp_path / "$REAL").mkdir()
    assert loaded("--state-dir", odd / "new").state_dir == odd / "new"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(config, encoding):
    config('# caf\u00e9\r\nsystem = """a\r\n\u00e9"""\r\nport = 5\r\n'.encode(encoding))
    assert (loaded().system, loaded().port) == ("a\n\u00e9", 5)


def test_the_fake_keeps_away_from_real_state_unless_the_file_is_named(config):
    path = config('state-dir = "s"\nmirror = "m"\nmcp-config = "c"\nping-interval = 2')
    fake = loaded("--fake")
    assert [fake.state_dir, fake.mirror, fake.mcp_config, fake.ping_interval] == [*[None] * 3, 2]
    assert loaded("--fake", "--config", path).mirror == path.with_name("m")
    assert loaded(use="fake-backend").config is None


def test_no_file_is_taken_from_the_current_folder(command, tmp_path):
    (work := tmp_path / "work").mkdir()
    for name in ("config.toml", "caret-bridge/config.toml", ".config/caret-bridge/config.toml"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("wrong")
    env = {"XDG_CONFIG_HOME": ".", "HOME": "."}
    assert command(None, "schema", env=env, cwd=work).returncode == 0


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("modle = 'a'", "line 2: modle: unknown key. The nearest known one is 'model'"),
        ("ping_interval = 1", "nearest known one is 'ping-interval'"),
        ('system = """\nport = 1\n"""\n"port" = "1"', "line 5: port: expected a number, not a s"),
        ("port = true", "line 2: port: expected a number, not true or false"),
        ("port = 1.5", "line 2: port: must be a number from 0"),
        ("fake = 'no'", "line 2: fake: expected true or false"),
        ("model = 2026-01-01", "line 2: model: expected a string, not a date"),
        ("header = 'a: secret'", "line 2: header: expected an array"),
        ("header = ['a: secret', 'a: 2']", "line 2: header: 'a' is given twice"),
        ("allow = [['read']]", "line 2: allow: expected a string, not an array"),
        ("token = 'a secret'", "line 2: token: must be visible ASCII"),
        ("secret123==", "line 2: not valid TOML"),
        ("token = secret", "line 2: token: not valid TOML"),
        ('token = "secret', "line 2: token: not valid TOML"),
        ("allow = [\n  'read',\n  write,\n]", "line 4: allow: not valid TOML"),
        ("port = 1\nport = 2", "line 3: port: not valid TOML"),
        ('mirror = "C:\\Users"', "line 2: mirror: not valid TOML: Invalid hex value. Put a text"),
        ('mirror = "a\\u0000"', "line 2: mirror: it holds the character U+0000"),
        ("mirror = ''", "line 2: mirror: expected a path"),
        ("state-dir = '$HOME/s'", "line 2: state-dir: variables and wildcards are not expanded"),
        ("log-file = '%TEMP%/log'", "line 2: log-file: variables and wildcards"),
        ("sandbox-hide = ['~/*.pem']", "line 2: sandbox-hide: variables and wildcards"),
        ("sandbox-hide = ['private']", "line 2: sandbox-hide: a relative path starts at this"),
        ("[serve]\nport = 1", "line 2: serve: the file has no sections"),
        ("[ask]\nmodel = 'a'", "line 2: ask: the file has no sections"),
        ("api-key = 'secret'", "line 2: api-key: the file holds no credential"),
        ("prompt = 'secret'", "line 2: prompt: that belongs to one use"),
        ("config = 'a'", "line 2: config: that belongs to one use"),
        ("record = 'a'", "line 2: record: that belongs to one use"),
        ("log-file = 'no/log'", "line 2: log-file: No such file"),
        ("scenario = 'echo'", "line 2: scenario needs --fake"),
        ("model = '\xe9'", "is not valid UTF-8: line 2 has the byte 0xe9"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**18, "larger than 256 KiB", id="large"),
    ],
)
def test_a_bad_file_gives_its_line_and_key(config, in_process, tmp_path, text, said):
    path = config(f"# port = 1\r\n{text}".encode("latin-1"))
    done = in_process("models", env=clean_environment(tmp_path))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert str(path) in done.stderr
    assert said in done.stderr
    assert "secret" not in done.stderr


def test_a_named_file_must_exist_and_help_needs_no_good_file(config, command):
    config("wrong")
    done = command(None, "--config", "missing.toml")
    assert (done.returncode, b"missing.toml: No such file" in done.stderr) == (2, True)
    assert b"--allow" in command(None, "acp", "--help").stdout


def _flags_of(parser):
    for action in parser._actions:
        yield from (flag[2:] for flag in action.option_strings if flag.startswith("--"))
    for inner in actions_of(parser).values():
        yield from _flags_of(inner)


def test_every_flag_is_a_key_or_is_refused_by_name():
    own = set()
    for name in COMMANDS:
        command = importlib.import_module(f"bridge.cli.commands.{name.replace('-', '_')}")
        command.add_arguments(parser := argparse.ArgumentParser())
        own |= set(_flags_of(parser))
    assert own | {"config", "record", "prompt", "version"} == ONLY_AS_ARGUMENTS
    taken = {flag for one in declarations() for flag in (one.flag, one.off_flag)}
    assert not taken & {f"--{name}" for name in own}


def test_the_example_in_the_manual_is_valid(config):
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    config(example := re.search(r"(?s)```toml\n(.*?)```", page)[1])
    assert loaded().model == tomllib.loads(example)["model"]


def test_the_model_is_the_default_of_every_front(config, backend, command, spawn, tmp_path):
    config('model = "fake-large"\ntoken = "mine"\nmode = "plan"\nallow = ["question"]')
    host = spawn(fake := backend(ECHO))
    assert host.run().end["model"] == "fake-large"
    assert host.run(model="fake-fast", conversation="c").end["model"] == "fake-fast"
    assert host.run(conversation="c").end["model"] == "fake-fast"
    for flags in ([], ["--conversation", "c"]):
        assert command(fake, "ask", *flags, "hi").stdout == b"hi\n"
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=fake.url)
    client = Client([], environment, fake, None)
    client.offer()
    created = client.call("session/new", cwd=str(tmp_path), mcpServers=[]).result
    client.say(created["sessionId"], "hi")
    assert (created["modes"]["currentModeId"], client.close()) == ("plan", b"")
    # The rig wants the variable. An empty one counts as unset.
    server = Server(environment | {"CARET_BRIDGE_TOKEN": ""})
    body = {"messages": [{"role": "user", "content": "hi"}]}
    answer = server.ask("/v1/chat/completions", body, {"authorization": "Bearer mine"})
    assert (answer.status, "token" in server.ready, server.close()) == (200, False, b"")
    large, fast = "fake-large", "fake-fast"
    ran = [run["model"] for run in fake.wait_idle()["runs"]]
    assert ran == [large, fast, fast, large, fast, large, large]


def test_acp_keeps_every_denial_of_the_file(config, backend, tmp_path):
    config('deny = ["read", "plan"]\nask = ["computer"]')
    (notes := tmp_path / "notes.txt").write_text("CANARY")
    steps = [
        call("read", path=str(notes)),
        query("switch_mode", target_mode_id="plan"),
    ]
    fake = backend(["handshake", *steps, SAY_DONE])
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=fake.url)
    client = Client(["--deny", "write", "--ask", "web"], environment, fake, None)
    client.handlers["session/request_permission"] = lambda _: {"outcome": {"outcome": "cancelled"}}
    client.offer()
    created = client.call("session/new", cwd=str(tmp_path), mcpServers=[]).result
    turn = client.say(created["sessionId"], "hi")
    assert (turn.params("session/request_permission"), client.close()) == ([], b"")
    assert turn.result["stopReason"] == "end_turn"
    assert "CANARY" not in str(fake.report())


def test_a_system_prompt_of_the_file_only_starts_a_conversation(config, backend, command):
    config('system = "Be Zorb."')
    fake = backend(["handshake", *ECHO])
    for flags in ([], [], ["--system", ""], []):
        assert command(fake, "ask", "--conversation", "c", *flags, "hi").returncode == 0
    told = ["Be Zorb." in str(run["rules"]) for run in fake.wait_idle()["runs"]]
    assert told == [True, True, False, False]


def test_doctor_names_the_file_and_no_secret(config, command):
    assert b"Settings file: none" in command(None, "doctor", "--fake").stdout
    config('token = "secret"\nsystem = "secret"')
    shown = command(None, "doctor", "--fake", "--json").stdout
    assert json.loads(shown)["config"] == "~/.config/caret-bridge/config.toml"
    assert b"secret" not in shown


def test_doctor_fails_if_the_file_names_what_would_fail_a_run(config, command):
    path = config('mirror = "m"\nmcp-config = "mcp.json"')

    def verdicts():
        done = command(None, "doctor", "--fake", "--json", "--config", path)
        checks = {one["check"]: one["status"] for one in json.loads(done.stdout)["checks"]}
        return done.returncode, checks["mirror"], checks["mcp config"]

    assert verdicts() == (1, "failed", "failed")
    path.with_name("m").mkdir()
    path.with_name("mcp.json").write_text('{"mcpServers": {}}')
    assert verdicts() == (0, "ok", "ok")


@pytest.mark.outside
@pytest.mark.parametrize("case", ["usual", "named", "missing"])
def test_the_agents_tools_cannot_read_or_change_it(backend, spawn, tmp_path, case):
    path = tmp_path / ("named.toml" if case == "named" else ".config/caret-bridge/config.toml")
    if case != "missing":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('token = "CANARY"')
    script = f"cat {path}; mkdir -p {path.parent}; echo planted > {path}; echo > ran"
    steps = [call("read", path=str(path)), call("write", path=str(path), file_text="planted")]
    fake = backend(["handshake", *steps, call("shell", command=script), SAY_DONE])
    host = spawn(fake, *(["--config", path] if case == "named" else []))
    tools = dict.fromkeys(("read", "write", "shell"), "allow")
    assert host.run(workspace=str(tmp_path), builtin_tools=tools).outcome == "completed"
    assert "CANARY" not in str(fake.report())
    assert not path.exists() if case == "missing" else path.read_text() == 'token = "CANARY"'
    assert (tmp_path / "ran").exists()
