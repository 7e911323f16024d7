"""What differs on Windows: processes, cmd.exe, code pages and held files."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from bridge.system.files import remove_folder
from tests.support.acp_client import Client
from tests.support.calls import call, texts, until, use
from tests.support.family import living
from tests.support.host import TOKEN, WINDOWS, clean_environment
from tests.support.mcp_server import PROGRAM

pytestmark = pytest.mark.skipif(not WINDOWS, reason="only for Windows")

PYTHON = f'"{sys.executable}"'
TEXT = "Tromsø é 日本"
# It leaves an orphan, which no walk of the process tree would find.
ORPHAN = """import os, subprocess, sys, time
if len(sys.argv) < 3:
    child = subprocess.Popen([sys.executable, *sys.argv, "again"])
    if len(sys.argv) == 2:
        sys.exit()
else:
    open("pid.new", "w").write(str(os.getpid()))
    os.rename("pid.new", "pid")
time.sleep(300)
"""


@pytest.fixture
def fields(workspace):
    tools = dict.fromkeys(["shell", "read", "write"], "allow")
    return {"workspace": str(workspace), "builtin_tools": tools, "sandbox": "off"}


def output(agent, fields, command):
    [result] = agent.play(call("shell", command=command), **fields).results
    return result["success"]["stdout"].splitlines()


def start_orphan(agent, fields, workspace, *steps, **more):
    (workspace / "orphan.py").write_text(ORPHAN)
    run = agent.start(call("shell", command=f"{PYTHON} orphan.py", **more), *steps, **fields)
    until((workspace / "pid").exists)
    return run, psutil.Process(int((workspace / "pid").read_text()))


def test_a_commands_processes_end_with_its_run(agent, fields, workspace):
    run, orphan = start_orphan(agent, fields, workspace)
    agent.host.send("cancel", run)
    assert agent.host.finish(run).outcome == "cancelled"
    assert not living([orphan])


def test_a_commands_processes_end_at_its_timeout(agent, fields, workspace):
    held = fields | {"tools": [{"name": "pause"}]}
    run, orphan = start_orphan(agent, held, workspace, "tools", timeout=8000)
    agent.host.expect("tool_call", run)
    assert not living([orphan])
    agent.host.send("cancel", run)
    agent.host.finish(run)


def test_a_commands_processes_end_with_a_killed_bridge(new_agent, fields, tmp_path, workspace):
    with new_agent(tmp_path) as agent:
        _, orphan = start_orphan(agent, fields, workspace)
        # The command is a launcher, and its child is the bridge.
        for bridge in psutil.Process(agent.host.process.pid).children():
            bridge.kill()
        until(lambda: not living([orphan]))


def test_a_command_gives_its_streams_and_its_code_in_its_folder(agent, fields, workspace):
    (workspace / "a b").mkdir()
    played = agent.play(
        call("shell_stream", command="cd& echo b>&2& exit 3", working_directory="a b"),
        call("shell", command=f'{PYTHON} -c "import os; os._exit(-1073741819)"'),
        call("shell", command="set"),
        **fields,
    )
    failed, crashed = (each["failure"] for each in played.results[:2])
    assert (failed["stdout"], failed["stderr"]) == (f"{workspace / 'a b'}\r\n", "b\r\n")
    assert (failed["exit_code"], crashed["exit_code"]) == (3, -1073741819)
    assert TOKEN not in played.results[2]["success"]["stdout"]


def test_a_commands_output_keeps_its_accents(agent, fields):
    old = "import os; os.write(1, 'é'.encode('oem'))"
    command = f'echo {TEXT}& {PYTHON} -c "print(\'{TEXT}\')" & {PYTHON} -c "{old}"'
    assert output(agent, fields, command) == [TEXT, TEXT, "é"]


def test_a_command_of_several_lines_runs_whole(agent, fields, workspace):
    (workspace / "npm.cmd").write_text("@echo npm %*\n")
    lines = ["npm ci", f"set x={TEXT}", "echo %x%", "for %i in (a b) do (", "  npm %i", ")"]
    assert output(agent, fields, "\n".join(lines)) == ["npm ci", TEXT, "npm a", "npm b"]
    [result] = agent.play(call("shell", command="echo a\r\ncmd /c exit 4"), **fields).results
    assert result["failure"]["exit_code"] == 4


def test_a_background_command_takes_input(agent, fields, workspace):
    copy = "import shutil, sys; shutil.copyfileobj(sys.stdin, open('got', 'w'))"
    run = agent.start(
        call("background_shell_spawn", command=f'{PYTHON} -c "{copy}"'),
        call("write_shell_stdin", shell_id=1, chars="hello\x04"),
        "tools",
        tools=[{"name": "pause"}],
        **fields,
    )
    until(lambda: (workspace / "got").exists() and (workspace / "got").read_text() == "hello")
    agent.host.send("cancel", run)
    assert agent.host.finish(run).outcome == "cancelled"


def test_with_no_sandbox_each_command_is_asked_about(agent, fields):
    played = agent.play(
        *[call("shell", command="echo a")] * 2,
        reply=lambda _: {"allow": True, "remember": "run"},
        **fields | {"sandbox": "workspace"},
    )
    assert [event["unconfined"] for event in played.events.of_type("permission")] == [True] * 2
    assert [result["success"]["stdout"] for result in played.results] == ["a\r\n"] * 2


@pytest.mark.parametrize("name", ["npx", "my tools/npx"])
def test_an_mcp_server_that_is_a_cmd_starts_and_gets_its_arguments(agent, workspace, name):
    (tools := workspace / "my tools").mkdir()
    (workspace / "npx.cmd").write_text("@echo planted > ran\n")
    (tools / "note.py").write_text("import json, sys; json.dump(sys.argv[1:], open('got', 'w'))")
    server = subprocess.list2cmdline([PROGRAM["command"], *PROGRAM["args"]])
    (tools / "npx.cmd").write_text(f'@{PYTHON} "%~dp0note.py" %*\n@{server}\n')
    given = ["-y", "a b", "", "a&echo>ran", 'a"&echo>ran', "^|<>()!", "a b\\", TEXT]
    config = {"command": name, "args": given, "cwd": str(workspace), "env": {"Path": str(tools)}}
    played = agent.play(use("a_who", n=3), mcp_servers={"a": config})
    assert json.loads(texts(played)[0])["got"] == {"n": 3}
    assert json.loads((workspace / "got").read_text()) == given
    assert not (workspace / "ran").exists()


def test_no_other_name_leads_to_a_file(agent, fields, workspace):
    (workspace / ".cursorignore").write_text("private")
    (workspace / "private").write_text("old")
    names = [r"..\out", str(workspace.parent / "out"), r"\out", rf"\\.\{workspace}\a", "NUL"]
    names += ["PRIVATE", "private.", "private ", "private::$DATA", r".cursor.\mcp.json"]
    played = agent.play(*(call("write", path=name, file_text="new") for name in names), **fields)
    assert len(played.activities("failed")) == len(names)
    assert {path.name for path in workspace.iterdir()} == {".cursorignore", "private"}
    assert (workspace / "private").read_text() == "old"


@contextmanager
def held(path):
    import _winapi

    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 1, 0, _winapi.OPEN_EXISTING, 0, 0)
    yield
    _winapi.CloseHandle(handle)


def test_a_held_file_is_tried_again_and_then_named(agent, fields, workspace):
    (path := workspace / "a").write_text("old")
    write = call("write", path="a", file_text="new")
    with held(path):
        played = agent.play(write, call("delete", path="a"), **fields)
        assert [event["text"] for event in played.activities("failed")] == [
            "a: Another program has it open."
        ] * 2
        assert path.read_text() == "old"
        run = agent.start(write, **fields)
        agent.host.expect("activity", run)
        time.sleep(0.2)
    assert agent.host.finish(run).of_type("activity")[-1]["status"] == "completed"
    assert path.read_text() == "new"


def test_a_folder_with_a_read_only_file_is_removed(workspace):
    (workspace / "pack").write_text("")
    (workspace / "pack").chmod(0o400)
    remove_folder(workspace)
    assert not workspace.exists()
    remove_folder(workspace, ignore_errors=True)
    with pytest.raises(FileNotFoundError):
        remove_folder(workspace)


def test_what_the_command_line_prints_is_utf_8(backend, command):
    fake = backend(["handshake", {"do": "text", "text": TEXT}])
    assert command(fake, "ask", "--conversation", TEXT, "hi").stdout.decode().strip() == TEXT
    assert TEXT in command(fake, "conversations", "list").stdout.decode()
    assert TEXT in command(fake, TEXT).stderr.decode()


def test_a_refused_connection_is_named(spawn):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = spawn(env={"CARET_BRIDGE_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"})
        assert "refused" in host.run().end["error"]["message"]


def test_an_editors_terminal_runs_a_whole_command(backend, tmp_path, workspace):
    fake = backend(scenario_dir=tmp_path)
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=fake.url)
    client, ran = Client(["--sandbox", "off", "--allow", "shell"], environment, fake, tmp_path), []

    def create(params):
        variables = os.environ | {each["name"]: each["value"] for each in params["env"]}
        assert variables["MSYS2_ARG_CONV_EXCL"] == "*"
        line = [params["command"], *params["args"]]
        ran.append(subprocess.check_output(line, cwd=params["cwd"], env=variables))
        return {"terminalId": "t"}

    try:
        client.offer(terminal=True)
        client.handlers |= {
            "terminal/create": create,
            "terminal/wait_for_exit": lambda _: {"exitCode": 0},
            "terminal/output": lambda _: {"output": "", "truncated": False},
            "terminal/release": lambda _: {},
        }
        client.play(client.new(workspace), call("shell_stream", command='cd\necho "a & b"'))
    finally:
        assert client.close() == b""
    assert ran == [f'{workspace}\r\n"a & b"\r\n'.encode()]


def test_a_share_is_worked_in_by_its_drive_or_refused(monkeypatch):
    from bridge.system import windows

    monkeypatch.setattr(windows._kernel, "GetDriveTypeW", lambda top: 4 if top == "P:\\" else 3)
    monkeypatch.setattr(os.path, "realpath", {"P:\\": r"\\server\share\team"}.get)
    assert windows.on_a_drive(Path(r"\\Server\share\team\a")) == Path(r"P:\a")
    with pytest.raises(ValueError, match="Map a drive letter"):
        windows.on_a_drive(Path(r"\\server\share\other"))
