"""The folder that tools/build.py makes does all that the installed command does.

It is built once for all workers. Set BUILT_FOLDER to test one that you have built already.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from bridge.testing.scenario import scenario_names
from tests.support import serve_process
from tests.support.calls import SAY_DONE, Agent, lay_out, texts, use
from tests.support.host import PATIENCE, Host, Piped, clean_environment
from tests.support.mcp_http_server import CREDENTIAL, http_server
from tests.support.mcp_server import PROGRAM
from tests.support.pdfs import document, pdf
from tests.support.steps import do
from tests.support.threaded_backend import ThreadedBackend

pytestmark = [pytest.mark.outside, pytest.mark.timeout(1200)]
ROOT = Path(__file__).parent.parent.parent
ALLOWED = {"builtin_tools": dict.fromkeys(("read", "write", "shell", "mcp"), "allow")}
GREP = do("builtin", name="grep", arguments={"pattern": "n[e]+dle"})
USERS = {"LD_LIBRARY_PATH": "/users/own", "VIRTUAL_ENV": "/users/venv"}


def shell(command):
    return do("builtin", name="shell", arguments={"command": command})


def of_freezing(variables):
    """Those of a child's variables that PyInstaller sets or removes."""
    touched = re.compile("LD_|_PYI|PYINSTALLER|VIRTUAL_ENV")
    return {name: text for name, text in variables.items() if touched.match(name)}


def printed_variables(text):
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The command, in a folder that has been moved since it was built."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    moved = shared / "a plügin" / "caret-bridge"
    with FileLock(shared / "build.lock"):
        if not moved.exists():
            moved.parent.mkdir(exist_ok=True)
            if given := os.environ.get("BUILT_FOLDER"):
                shutil.copytree(given, moved, symlinks=True)
            else:
                earlier = {
                    "caret-bridge/_internal/files.txt": "_internal\n_internal/files.txt\nold"
                }
                lay_out(out := shared / "out", {**earlier, "caret-bridge/old": "", "mine": ""})
                subprocess.run([sys.executable, ROOT / "tools/build.py", "--out", out], check=True)
                assert not (out / "caret-bridge/old").exists()
                (out / "caret-bridge").rename(moved)
                assert [path.name for path in out.iterdir()] == ["mine"]
    return moved / "caret-bridge"


@pytest.fixture
def workspace(tmp_path):
    # The bridge's programs run here, and must import nothing from it.
    wrong = dict.fromkeys(("bridge.py", "json.py", "runpy.py"), "raise SystemExit('wrong module')")
    lay_out(tmp_path / "work", {"café.txt": "a needle, déjà vu\n", **wrong})
    return tmp_path / "work"


@pytest.fixture
def bare(tmp_path):
    """Flags that keep a bridge with no variables on the fake, and out of the real home."""
    (tmp_path / "config.toml").touch()
    return ["--fake", "--state-dir", tmp_path / "state", "--config", tmp_path / "config.toml"]


@pytest.fixture
def run(built, tmp_path):
    def to_its_end(*arguments, status=0, **variables):
        environment = clean_environment(tmp_path, **variables)
        options = {"input": "", "capture_output": True, "encoding": "utf-8", "cwd": tmp_path}
        done = subprocess.run([built, *arguments], env=environment, timeout=PATIENCE, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return to_its_end


@pytest.fixture
def start(built, tmp_path):
    """`start(*flags, **variables)` gives an Agent on the built command."""
    hosts = []
    with ThreadedBackend(scenario_dir=tmp_path) as fake:

        def agent(*flags, **variables):
            environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=fake.url, **variables)
            hosts.append(Host(flags, environment, command=[built]))
            return Agent(hosts[-1], fake, tmp_path)

        yield agent
        assert not any([host.close() for host in hosts])  # noqa: C419 - all must be closed


def test_with_no_variables_a_turn_searches_and_runs_a_command(built, bare, workspace, tmp_path):
    scenario = tmp_path / "turn.json"
    scenario.write_text(json.dumps(["handshake", GREP, shell("cat café.txt > made"), SAY_DONE]))
    with closing(Host([*bare, "--scenario", scenario], {}, command=[built], cwd="/")) as host:
        turn = host.run(workspace=str(workspace), **ALLOWED)
        loaded = Path(f"/proc/{host.process.pid}/maps").read_text().splitlines()
    assert (turn.outcome, turn.text) == ("completed", "Done.")
    ended = [each for each in turn.of_type("activity") if each["status"] == "completed"]
    assert [each["name"] for each in ended] == ["grep", "shell"]
    assert (workspace / "made").read_text("utf-8") == "a needle, déjà vu\n"
    assert all(str(built.parent) in line for line in loaded if "python" in line)
    # Protobuf and rapidfuzz would still work without their compiled parts, but slowly.
    assert any("google/_upb" in line for line in loaded)
    assert list(built.parent.glob("_internal/rapidfuzz/distance/metrics_cpp.*"))


def test_with_no_variables_it_serves_http(built, bare, monkeypatch):
    monkeypatch.setattr(serve_process, "COMMAND", built)
    with closing(serve_process.Server({}, *bare, "--port", 0, "--scenario", "echo")) as server:
        body = {"model": "auto", "max_tokens": 99, "messages": [{"role": "user", "content": "olé"}]}
        for path in ("/v1/chat/completions", "/v1/messages"):
            answer = server.ask(path, body)
            assert (answer.status, "olé" in json.dumps(answer.json, ensure_ascii=False)) == (
                200,
                True,
            )


def test_with_no_variables_it_answers_acp(built, bare, workspace):
    with closing(Piped(["acp", *bare, "--scenario", "echo"], {}, command=[built])) as agent:
        heard = []

        def call(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            agent.write(json.dumps(request).encode() + b"\n")
            while (message := json.loads(agent.next_line())).get("id") != method:
                heard.append(message)
            return message["result"]

        assert call("initialize", protocolVersion=1)["agentInfo"]["name"] == "caret-bridge"
        session = call("session/new", cwd=str(workspace), mcpServers=[])["sessionId"]
        end = call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "ping"}])
    chunks = [each["params"]["update"].get("content", {}).get("text", "") for each in heard]
    assert (end["stopReason"], "ping" in "".join(chunks)) == ("end_turn", True)


def test_search_needs_no_ripgrep(start, workspace, tmp_path):
    played = start(PATH=tmp_path / "none").play(GREP, SAY_DONE, workspace=str(workspace), **ALLOWED)
    assert "a needle, déjà vu" in json.dumps(played.results, ensure_ascii=False)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "off"])
@pytest.mark.parametrize("users", [{}, USERS], ids=["unset", "set"])
def test_a_command_is_confined_and_has_the_users_variables(start, workspace, sandbox, users):
    flags = [] if sandbox == "off" else ["--sandbox-backend", sandbox]
    fields = {"workspace": str(workspace), "sandbox": "workspace" if flags else "off"}
    command = shell("env > variables; echo out > ../outside")
    played = start(*flags, **users).play(command, SAY_DONE, **fields, **ALLOWED)
    if sandbox == "landlock" and "Landlock cannot start (landlock:" in str(played.results):
        pytest.skip("this kernel has no Landlock")
    assert of_freezing(printed_variables((workspace / "variables").read_text())) == users
    assert (workspace.parent / "outside").exists() == (sandbox == "off")


def test_mcp_servers_work_and_have_no_variable_of_the_build(start):
    with http_server() as remote:
        servers = {"a": PROGRAM, "b": {"url": remote.url, "headers": {"Authorization": CREDENTIAL}}}
        played = start().play(use("a_who"), use("b_who", n=1), SAY_DONE, mcp_servers=servers)
    local, over_http = map(json.loads, texts(played))
    assert (of_freezing(local["env"]), over_http["got"]) == ({}, {"n": 1})


def test_an_edit_is_undone(start, workspace):
    agent, file = start(), workspace / "café.txt"
    write = do("builtin", name="write", arguments={"path": file.name, "content": "new\n"})
    fields = {"workspace": str(workspace), "conversation": "c", "track_changes": True}
    end = agent.play(GREP, write, SAY_DONE, **fields, **ALLOWED).events.end
    assert file.read_text("utf-8") == "new\n"
    assert agent.host.request("undo", conversation="c", turn=end["turn"]).outcome == "completed"
    assert file.read_text("utf-8") == "a needle, déjà vu\n"


def test_a_json_answer_is_checked(start):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^x+$"}}}
    agent = start()
    end = agent.host.run(agent.script(do("text", text='{"a":"x"}')), output_schema=schema).end
    assert end["result"]["output"] == {"a": "x"}
    assert agent.host.run(output_schema={"type": "nothing"}).outcome == "invalid_request"


def test_the_sdk_fake_gets_the_text_of_a_pdf(built, bare):
    with closing(
        Host([*bare, "--runtime", "sdk", "--scenario", "echo"], {}, command=[built])
    ) as host:
        turn = host.run([{"type": "text", "text": "Read"}, document(pdf("On the page"))])
    assert (turn.outcome, "On the page" in turn.text) == ("completed", True)


def test_the_advice_for_the_sdk_needs_no_python_and_leads_to_the_program(run, tmp_path):
    unset = dict.fromkeys(("CURSOR_ACCESS_TOKEN", "CURSOR_SDK_BRIDGE_BIN"))
    variables = {"CURSOR_API_KEY": "key_made_up", "PATH": tmp_path, **unset}
    assert "uv tool install" in run("ask", "--runtime", "sdk", "hi", status=1, **variables)
    lay_out(tmp_path, {".local/bin/cursor-sdk-bridge": "#!/bin/sh\n"})
    (tmp_path / ".local/bin/cursor-sdk-bridge").chmod(0o700)
    # A program that is found, and not named, is refused while the endpoint is on loopback.
    assert "cannot use --endpoint" in run("ask", "--runtime", "sdk", "hi", status=1, **variables)


def test_conform_finds_the_command_and_judges_it(run):
    lines = run("conform", "--json", "--only", "echo,reset", "--", "sh", "-c", "caret-bridge ask")
    assert [json.loads(line)["verdict"] for line in lines.splitlines()[:2]] == ["pass"] * 2


@pytest.mark.parametrize("users", [{}, USERS], ids=["unset", "set"])
def test_a_launched_client_has_the_users_variables(run, tmp_path, users):
    lay_out(tmp_path, {"bin/claude": "#!/bin/sh\nexec /usr/bin/env\n"})
    (tmp_path / "bin/claude").chmod(0o700)
    seen = printed_variables(run("launch", "claude", "--fake", PATH=tmp_path / "bin", **users))
    assert (of_freezing(seen), "ANTHROPIC_BASE_URL" in seen) == (users, True)


def test_it_trusts_and_reaches_its_own_fake_over_tls(built, run, tmp_path):
    flags = ["fake-backend", "--tls", "--watch-stdin", "--scenario", "echo"]
    with closing(Piped(flags, clean_environment(tmp_path), command=[built])) as fake:
        ready = json.loads(fake.next_line())
        assert "ping" in run(
            "ask", "--endpoint", ready["url"], "--ca-file", ready["ca_file"], "ping"
        )


def test_the_other_commands_work(run):
    listed = [line.split()[0] for line in run("fake-backend", "--list").splitlines()]
    assert set(scenario_names()) <= set(listed)
    assert "--sdk-launcher" in run("completion", "bash", "--", "fake-backend", "--sdk")
    assert "$defs" in json.loads(run("schema"))
    for words in ("models", "quota", "account", "doctor", "conversations list", "cloud list"):
        run(*words.split(), "--fake")


def test_it_is_small_and_holds_its_licences_and_nothing_of_cursors(built):
    paths = list(built.parent.rglob("*"))
    assert sum(path.lstat().st_size for path in paths) < 90e6
    parts = [path.name.lower() for path in built.parent.glob("licenses/*/") if any(path.iterdir())]
    for wanted in ("caret-bridge", "python-3", "pyinstaller", "trio", "protobuf", "ssl", "sqlite"):
        assert any(wanted in part for part in parts), wanted
    assert not [path for path in paths if re.search("cursor.sdk|readline|pytest", path.name)]
    # The names of its modules are in the command, uncompressed.
    assert (b"trio._core" in built.read_bytes(), b"cursor_sdk" in built.read_bytes()) == (
        True,
        False,
    )
