"""`caret-bridge launch`, with a small program in each client's place."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.calls import until
from tests.support.host import COMMAND, PATIENCE, TOKEN, clean_environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The stand-in needs a #! line")

STAND_IN = """
import json, os, signal, sys, urllib.request

def ask(model):
    body = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
    headers = {"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"], "content-type": "application/json"}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    return json.load(reply)["content"][-1]["text"]

signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print(json.dumps({"words": sys.argv[1:], "variables": dict(os.environ), "pid": os.getpid()}))
for line in sys.stdin:
    print(ask(line.strip()))
sys.exit(7)
"""
IDS = "default claude-4.5-sonnet claude-4.6-sonnet claude-4.6-sonnet-thinking claude-5-sonnet-fast"
ACCOUNT = {
    "listing": {"rows": [{"id": name} for name in [*IDS.split(), "gpt-5.5"]]},
    "steps": [{"do": "text", "text": "{{model}}"}],
}


@pytest.fixture
def launch(tmp_path, backend):
    fake, folder = backend(ACCOUNT), tmp_path / "bin"
    for made in (folder, tmp_path / "tmp"):
        made.mkdir()
    for name in ("claude", "codex", "opencode"):
        (folder / name).write_text(f"#!{sys.executable} -u\n{STAND_IN}")
        (folder / name).chmod(0o755)

    @contextmanager
    def start(*words, **variables):
        usual = {"PATH": folder, "TMPDIR": tmp_path / "tmp", "CARET_BRIDGE_ENDPOINT": fake.url}
        environment = clean_environment(tmp_path, **usual | variables)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [COMMAND, "launch", *words]
        with subprocess.Popen(
            command, env=environment, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    yield start
    until(lambda: not list((tmp_path / "tmp").iterdir()))


def started(process):
    return json.loads(process.stdout.readline())


def runs_for(process, model):
    print(model, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def ended(process):
    return (*process.communicate(timeout=PATIENCE), process.returncode)


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_the_client_gets_its_words_a_window_and_no_credential_and_its_status_is_ours(launch, name):
    words = ["--model", "its own", "--help", "--", "--fake"]
    with launch(name, "--model", "gpt-5.5", "--context-limit", "123456", "--", *words) as process:
        given = started(process)
        assert ended(process) == ("", "", 7)
    variables = given["variables"]
    token = variables.get("CARET_BRIDGE_TOKEN") or variables["ANTHROPIC_AUTH_TOKEN"]
    assert given["words"][-5:] == words
    assert (token in str(given["words"]), TOKEN in str(given)) == (False, False)
    assert ("123456" in str(given), "gpt-5.5" in str(given)) == (True, True)


def test_claude_codes_ids_run_the_accounts_models_and_the_users_aliases_win(launch):
    expected = {
        "claude-sonnet-4-5-20250929": "claude-4.6-sonnet",
        "claude-4.5-sonnet": "claude-4.5-sonnet",
        "claude-3-5-haiku-latest": "gpt-5.5",
        "claude-opus-4-7": "claude-4.5-sonnet",
    }
    flags = ["--model", "gpt-5.5", "--model-alias", "*opus*=claude-4.5-sonnet"]
    with launch("claude", *flags, http_proxy="http://127.0.0.1:9", no_proxy="a.test") as process:
        variables = started(process)["variables"]
        assert {asked: runs_for(process, asked) for asked in expected} == expected
    assert variables["ANTHROPIC_DEFAULT_SONNET_MODEL"] == "claude-4.6-sonnet"
    assert variables["NO_PROXY"] == "a.test,127.0.0.1"


def test_the_users_settings_are_joined_to_ours_and_cannot_divert_the_token(launch, tmp_path):
    own = {"env": {"A": "1", "ANTHROPIC_BASE_URL": "other"}, "permissions": {"deny": ["Bash"]}}
    (tmp_path / "own.json").write_text(json.dumps(own), encoding="utf-8-sig")
    with launch("claude", "--", "--settings", tmp_path / "own.json", "-p") as process:
        given = started(process)
        _, path, *others = given["words"]
        joined = json.loads(Path(path).read_text())
    assert (others, joined["env"]["A"]) == (["-p"], "1")
    assert (
        joined["env"]["ANTHROPIC_BASE_URL"] == given["variables"]["ANTHROPIC_BASE_URL"] != "other"
    )
    assert joined["permissions"] == {"deny": ["Bash"], "disableAutoMode": "disable"}


def test_ctrl_c_is_the_clients_and_the_server_goes_on(launch):
    with launch("claude", "--fake") as process:
        started(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert "fake backend" in runs_for(process, "auto")
        assert ended(process) == ("", "", 7)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129), ("SIGKILL", -9)])
def test_the_client_ends_when_we_are_ended(launch, name, status):
    with launch("claude") as process:
        client = psutil.Process(started(process)["pid"])
        process.send_signal(getattr(signal, name))
        assert process.wait(PATIENCE) == status
        assert psutil.wait_procs([client], 0.1)[0] or process.stdout.read() == ""


@pytest.mark.parametrize(
    ("words", "variables", "status", "said"),
    [
        (["codex"], {"PATH": "/absent"}, 127, "npm install -g @openai/codex"),
        (["claude"], {"CURSOR_ACCESS_TOKEN": None}, 1, "caret-bridge login"),
        (["opencode"], {"OPENCODE_CONFIG_CONTENT": "[]"}, 2, "OPENCODE_CONFIG_CONTENT"),
        (["codex", "--model", "gtp-5.5"], {}, 2, "nearest known one is 'gpt-5.5'"),
        (["claude", "--", "--settings", "absent.json"], {}, 2, "cannot read"),
        (["claude", "--", '--settings={"env": 1}'], {}, 2, "form of Claude Code's"),
        (["claude", "--", '--settings={"permissions":{"deny":["Read(/a)"]}}'], {}, 2, "absolute"),
        (["codex", "--port", "8000"], {}, 2, "--port is for --print"),
        (["codex", "--print", "--", "exec"], {}, 2, "--print starts nothing"),
    ],
)
def test_what_keeps_a_client_from_starting_is_said_in_a_line(
    launch, words, variables, status, said
):
    with launch(*words, **variables) as process:
        stdout, stderr, code = ended(process)
    assert (stdout, code, said in stderr, stderr.count("\n")) == ("", status, True, 1), stderr


@pytest.mark.parametrize("flags", [["gpt-5.5-high"], ["new", "--model-alias", "new=new"]])
def test_an_unlisted_id_starts_if_it_adds_an_effort_or_the_user_insists(launch, flags):
    with launch("codex", "--model", *flags) as process:
        assert f'model="{flags[0]}"' in started(process)["words"]


def test_a_client_that_cannot_be_run_is_named(launch, tmp_path):
    (tmp_path / "bin" / "codex").write_text("#!/absent\n")
    with launch("codex") as process:
        _, stderr, status = ended(process)
    assert (status, "cannot run" in stderr) == (126, True)


@pytest.mark.parametrize(
    ("name", "parse"), [("claude", json.loads), ("codex", tomllib.loads), ("opencode", json.loads)]
)
def test_print_shows_a_file_and_a_server_that_fit_each_other(launch, name, parse):
    with launch(name, "--print", "--port", "8123", PATH="/absent") as process:
        stdout, _, status = ended(process)
    *_, serve, _, file = stdout.split("\n\n")
    assert (status, shlex.split(serve)[:4]) == (0, ["caret-bridge", "serve", "--port", "8123"])
    assert "http://127.0.0.1:8123" in str(parse(file))
    assert ("claude-*=auto" in serve) == (name == "claude")
