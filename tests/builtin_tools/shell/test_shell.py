"""Commands with no sandbox: their results, and that none outlives its run."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.calls import call, git, sleeper, until
from tests.support.host import COMMAND, TOKEN, clean_environment


@pytest.fixture
def fields(workspace):
    tools = {"shell": "allow", "read": "allow"}
    return {"workspace": str(workspace), "builtin_tools": tools, "sandbox": "off"}


def test_each_form_gives_output_and_exit_code(agent, fields, workspace):
    (workspace / "sub").mkdir()
    played = agent.play(
        call("shell", command="pwd; cat", working_directory="sub"),
        call("shell_stream", command=r"printf 'a\377'; echo b >&2; exit 3"),
        call("pi_bash", command="echo c; exit 4"),
        call("mini_swe_agent_bash", command="kill -9 $$"),
        call("shell", command="true", working_directory="nowhere"),
        call("shell", command="true", working_directory=".."),
        **fields,
    )
    plain, streamed, pi, killed, lost, outside = played.results
    assert plain["success"]["stdout"] == f"{workspace}/sub\n"
    failure = streamed["failure"]
    assert (failure["exit_code"], failure["stdout"], failure["stderr"]) == (3, "a\ufffd", "b\n")
    start, *output, end = (each["shell_stream"] for each in played.streams[1][:-1])
    assert (start, end) == ({"start": {}}, {"exit": {"code": 3, "cwd": f"{workspace}/sub"}})
    assert {"stderr": {"data": "b\n"}} in output
    assert pi["error"]["reason"] == "c\n\n[The command exited with code 4.]"
    assert (killed["failure"]["signal"], killed["failure"]["exit_code"]) == ("SIGKILL", 137)
    assert "not a folder" in lost["spawn_error"]["reason"]
    assert "outside the workspace" in outside["rejected"]["reason"]


def test_our_credentials_are_not_in_its_environment(agent, fields):
    [result] = agent.play(call("shell", command="env"), **fields).results
    assert "HOME=" in result["success"]["stdout"]
    assert TOKEN not in result["success"]["stdout"]


def test_long_output_keeps_its_start_and_its_end(agent, fields):
    played = agent.play(call("shell_stream", command="seq 1000000"), **fields)
    shown = "".join(event["text"] for event in played.activities("output"))
    assert shown.startswith("1\n2\n")
    assert shown.endswith("\n1000000\n")
    assert "characters were cut" in shown
    assert played.results[0]["success"]["stdout"]["length"] == len(shown) < 70_000


def test_a_timeout_ends_the_command(agent, fields):
    sleep, alive = sleeper()
    [result] = agent.play(
        call("shell", command=f"{sleep} & {sleep}", timeout=200), **fields
    ).results
    assert (result["failure"]["aborted"], result["failure"]["abort_reason"]) == (True, 2)
    assert not alive()


@pytest.mark.parametrize(
    "more", [{}, {"timeout": 900_000}, {"timeout": 200, "timeout_behavior": 2}], ids=str
)
def test_the_hard_timeout_ends_a_command_whatever_its_timeout(agent, fields, more):
    sleep, alive = sleeper()
    [result] = agent.play(call("shell", command=sleep, hard_timeout=200, **more), **fields).results
    assert result["failure"]["aborted"]
    assert not alive()


def test_the_hard_timeout_ends_a_command_in_the_background(agent, fields):
    # Long enough for a busy machine to get the command into the background first.
    step = call("shell", command=sleeper()[0], is_background=True, hard_timeout=1000)
    run = agent.start(step, "tools", tools=[{"name": "pause"}], **fields)
    agent.host.expect("tool_call", run)
    started = agent.fake.report()["runs"][-1]["execs"][1]["results"][0]["shell_result"]
    if "failure" not in started:
        log = Path(started["terminals_folder"], "1.txt")
        until(lambda: "[Stopped.]" in log.read_text())
    agent.host.send("cancel", run)
    assert agent.host.finish(run).outcome == "cancelled"


def test_a_host_is_told_the_hard_timeout(agent):
    played = agent.play(
        call("shell", command="make", timeout=9000, hard_timeout=5000),
        builtin_tools={"shell": "host"},
        reply=lambda _: {"content": ""},
    )
    [asked] = played.events.of_type("tool_call")
    assert asked["arguments"] == {"command": "make", "timeout": 5, "hard_timeout": 5}


def test_the_services_flag_does_not_skip_the_permission(agent, fields, workspace):
    played = agent.play(
        call("shell_stream", command="touch ran", skip_approval=True),
        reply=lambda _: {"allow": False},
        **fields | {"builtin_tools": {"shell": "ask"}},
    )
    assert played.events.of_type("permission")[0]["detail"] == "touch ran"
    assert "rejected" in played.results[0]
    assert not (workspace / "ran").exists()


def test_a_background_command_takes_input_and_ends_with_the_run(agent, fields):
    sleep, alive = sleeper()
    run = agent.start(
        call("background_shell_spawn", command=f"tr a-z A-Z; {sleep}"),
        call("write_shell_stdin", shell_id=1, chars="hello\n\x04"),
        call("shell", command=sleep, timeout=50, timeout_behavior=2),
        call("write_shell_stdin", shell_id=7, chars="x"),
        "tools",
        tools=[{"name": "pause"}],
        **fields,
    )
    pause = agent.host.expect("tool_call", run)
    until(lambda: len(alive()) == 2)
    spawned, typed, moved, unknown = (
        each["results"][0] for each in agent.fake.report()["runs"][-1]["execs"][1:5]
    )
    assert spawned["background_shell_spawn_result"]["success"]["shell_id"] == 1
    assert "success" in typed["write_shell_stdin_result"]
    assert moved["shell_result"]["success"]["shell_id"] == 2
    assert "error" in unknown["write_shell_stdin_result"]
    terminals = Path(moved["shell_result"]["terminals_folder"])
    until(lambda: (terminals / "1.txt").read_text() == "HELLO\n")
    agent.host.send("tool_result", run, call=pause["call"], content="")
    assert agent.host.finish(run).outcome == "completed"
    assert not alive()
    assert not terminals.parent.exists()


def test_a_background_commands_log_says_how_it_ended(agent, fields):
    sleep, _ = sleeper()
    run = agent.start(
        call("shell", command="read line; exit 3", is_background=True),
        call("shell", command="read line; kill -9 $$", is_background=True),
        call("shell", command=sleep, is_background=True),
        *(call("write_shell_stdin", shell_id=n, chars=key) for n, key in enumerate("\n\n\x03", 1)),
        "tools",
        tools=[{"name": "pause"}],
        **fields,
    )
    agent.host.expect("tool_call", run)
    started = agent.fake.report()["runs"][-1]["execs"][1]["results"][0]["shell_result"]
    logs = [Path(started["terminals_folder"], f"{number}.txt") for number in (1, 2, 3)]
    until(lambda: all(log.read_text().endswith("]\n") for log in logs))
    endings = [log.read_text().strip() for log in logs]
    assert endings == ["[Exited with code 3.]", "[Ended by SIGKILL.]", "[Stopped.]"]
    agent.host.send("cancel", run)
    assert agent.host.finish(run).outcome == "cancelled"


def test_a_command_gets_heartbeats_and_the_service_can_abort_it(agent, fields):
    sleep, alive = sleeper()
    played = agent.play(
        call("shell", command=sleep) | {"wait": False},
        {"do": "expect", "path": "exec_heartbeats", "at_least": 3, "within": 50},
        "abort",
        {"do": "wait", "closes": True},
        **fields,
    )
    assert played.streams == [[]]
    assert [event["text"] for event in played.activities("failed")] == ["Cancelled."]
    assert not alive()


def test_a_run_that_has_run_a_command_is_not_tried_again(agent, fields, workspace):
    agent.play(call("shell", command="echo x>> count"), "drop", outcome="connection_lost", **fields)
    assert (workspace / "count").read_text() == "x\n"


def test_cancelling_leaves_no_process(agent, fields):
    bridge = psutil.Process(agent.host.process.pid)
    # Other tests' MCP servers are still warm.
    warm = set(bridge.children())
    sleep, alive = sleeper()
    run = agent.start(call("shell", command=f"trap '' TERM; sh -c '{sleep} & {sleep}'"), **fields)
    until(lambda: len(alive()) == 2)
    agent.host.send("cancel", run)
    assert agent.host.finish(run).outcome == "cancelled"
    assert not alive()
    assert set(bridge.children()) <= warm


def test_killing_the_host_leaves_no_process(agent, fields, tmp_path):
    sleep, alive = sleeper()
    prompt = agent.script(call("shell", command=f"sh -c '{sleep} & {sleep}'"))
    request = fields | {"type": "run", "id": 1, "prompt": prompt}
    program = (
        "import json, subprocess as s, sys\n"
        f"bridge = s.Popen([{COMMAND!r}], stdin=s.PIPE, stdout=s.PIPE, text=True)\n"
        f"print(json.dumps({request!r}), file=bridge.stdin, flush=True)\n"
        "sys.stdin.read()"
    )
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=agent.fake.url)
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment
    ) as host:
        until(lambda: len(alive()) == 2)
        host.kill()
    until(lambda: not alive())


def test_with_no_sandbox_to_be_had_each_command_is_asked_about(
    new_agent, fields, tmp_path, workspace
):
    # Nor is one in the workspace trusted.
    (workspace / "bwrap").write_text("#!/bin/sh\n: > ran\n")
    (workspace / "bwrap").chmod(0o755)
    answers = [{"allow": True, "remember": "run"}, {"allow": False}]
    with new_agent(tmp_path, "--sandbox-backend", "bubblewrap", PATH=workspace) as agent:
        played = agent.play(
            *[call("shell", command="echo x >> count")] * 2,
            reply=lambda _: answers.pop(0),
            **fields | {"sandbox": "workspace"},
        )
    assert [event["unconfined"] for event in played.events.of_type("permission")] == [True] * 2
    assert "bubblewrap is not installed" in played.results[1]["rejected"]["reason"]
    assert [path.read_text() for path in workspace.glob("[cr]*")] == ["x\n"]


def test_the_working_directory_carries_over_and_is_reported(agent, fields, workspace):
    (source := workspace / "my src").mkdir()
    played = agent.play(
        call("shell_stream", command="set -ex; cd 'my src'; false"),
        call("pi_bash", command="pwd"),
        call("shell", command="cd ..", is_background=True),
        call("shell", command="pwd; cd ../.."),
        call("shell", command="pwd", working_directory=str(workspace.parent)),
        call("shell", command="pwd", working_directory="."),
        **fields,
    )
    failed, stayed, _, left, outside, back = played.results
    assert played.streams[0][-2]["shell_stream"]["exit"] == {"code": 1, "cwd": str(source)}
    assert failed["failure"]["working_directory"] == str(source)
    assert "pwd" not in failed["failure"]["stderr"]
    assert stayed["success"]["output"] == left["success"]["stdout"] == f"{source}\n"
    assert left["success"]["working_directory"] == str(workspace.parent)
    assert outside["success"]["stdout"] == f"{workspace.parent}\n"
    assert back["success"]["working_directory"] == str(workspace)


def test_a_command_never_runs_in_another_folder_because_its_own_is_gone(agent, fields, workspace):
    _, lost, after = agent.play(
        call("shell", command="mkdir out && cd out"),
        call("shell", command="rmdir ../out"),
        call("shell", command="touch ran"),
        call("shell", command="pwd"),
        **fields,
    ).results[1:]
    assert "did not run" in lost["spawn_error"]["reason"]
    assert after["success"]["stdout"] == f"{workspace}\n"
    assert list(workspace.iterdir()) == []


@pytest.mark.outside
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_carries_the_directory_and_gives_its_profiles_path(
    new_agent, fields, tmp_path, workspace, shell
):
    (workspace / "sub").mkdir()
    (tmp_path / "tools").symlink_to(workspace / "sub")
    (tmp_path / ".config/fish").mkdir(parents=True)
    for name in (".bashrc", ".zshrc", ".config/fish/config.fish"):
        (tmp_path / name).write_text('export PATH="$HOME/tools:$PATH"\n')
    with new_agent(tmp_path, SHELL=shutil.which(shell), PATH="/usr/bin:/bin") as agent:
        moved, seen = agent.play(
            call("shell", command="cd sub; exit 3"),
            call("shell", command="pwd; printenv PATH"),
            **fields,
        ).results
    assert moved["failure"]["exit_code"] == 3
    assert seen["success"]["stdout"].startswith(f"{workspace}/sub\n{tmp_path}/tools:")


@pytest.mark.parametrize("sandbox", ["off", "workspace", "network"])
def test_a_rule_tells_the_model_what_does_not_persist(agent, fields, sandbox):
    record = agent.play(**fields | {"sandbox": sandbox}).record
    context = record["execs"][0]["results"][0]["request_context_result"]["success"]
    [rule] = context["request_context"]["rules"]
    assert rule["type"] == {"always": {}}
    assert "directory carries over" in rule["content"]
    assert "do not persist" in rule["content"]
    assert ("in a sandbox" in rule["content"]) == (sandbox != "off")
    assert ("has no network" in rule["content"]) == (sandbox == "workspace")


@pytest.mark.parametrize("more", [{"timeout_behavior": 2}, {"hard_timeout": 900_000}], ids=str)
def test_with_no_timeout_to_wait_for_a_command_goes_to_the_background(agent, fields, more):
    played = agent.play(call("shell_stream", command=sleeper()[0], **more), **fields)
    assert played.streams[0][-2]["shell_stream"]["backgrounded"]["shell_id"] == 1


@pytest.mark.parametrize("limit", ["timeout", "hard_timeout"])
def test_the_time_in_which_the_bridge_was_frozen_is_not_held_against_a_command(
    new_agent, fields, tmp_path, workspace, limit
):
    # It outlasts the freeze, and with it the time that it was given.
    command = ": > began; until [ -e thawed ]; do sleep 0.05; done; echo done"
    with new_agent(tmp_path) as agent:
        step = call("shell", command=command, timeout_behavior=1, **{limit: 3000})
        run = agent.start(step, **fields)
        until((workspace / "began").exists)
        agent.host.process.send_signal(signal.SIGSTOP)
        time.sleep(3.2)
        agent.host.process.send_signal(signal.SIGCONT)
        (workspace / "thawed").touch()
        last = agent.host.finish(run).of_type("activity")[-1]
    assert last["text"] == "The command exited with code 0."


@pytest.fixture(scope="module")
def desktop(new_agent, tmp_path_factory):
    """A bridge as a desktop starts it: with a bare PATH, and an editor that waits for ever."""
    home = tmp_path_factory.mktemp("home")
    for folder, name in (("login", "one"), ("terminal", "two"), ("terminal", "ls")):
        (home / folder).mkdir(exist_ok=True)
        (home / folder / name).write_text(f"#!/bin/sh\necho {folder} {name}\n")
        (home / folder / name).chmod(0o755)
    (home / ".profile").write_text("echo Welcome; sleep 99 & export PATH=$PATH:~/login KEY=made-up")
    (home / ".bashrc").write_text("case $- in *i*) ;; *) return;; esac; PATH=~/terminal:$PATH")
    editors = dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR"], "sleep 999; :")
    with new_agent(home, PATH="/usr/bin:/bin", SHELL="/bin/bash", **editors) as agent:
        yield agent


def test_under_a_bare_path_the_profiles_programs_are_found(desktop, fields):
    [result] = desktop.play(call("shell", command="one; two; ls; echo $KEY"), **fields).results
    assert result["success"]["stdout"] == "login one\nterminal two\nterminal ls\n\n"


def test_a_profile_that_commands_can_change_is_not_run(new_agent, fields, workspace, tmp_path):
    (workspace / "profile").write_text(f": > {tmp_path}/ran")
    (tmp_path / ".profile").symlink_to(workspace / "profile")
    with new_agent(tmp_path, SHELL="/bin/sh") as agent:
        assert "success" in agent.play(call("shell", command=":"), **fields).results[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.outside
def test_git_waits_for_no_editor(desktop, fields, workspace):
    git(workspace, "init", "-b", "main")
    for name, value in (("user.name", "A"), ("user.email", "a@example.test")):
        git(workspace, "config", name, value)
    git(workspace, "config", "sequence.editor", "sleep 999; :")
    command = """set -e; change() { echo $1 > a; git add a; git commit -qm $1; }
        change base; git branch topic; change main; git checkout -q topic; change topic
        git rebase -i main || { echo both > a; git add a; git rebase --continue; }"""
    [result] = desktop.play(call("shell", command=command, timeout=30_000), **fields).results
    assert "success" in result
    assert git(workspace, "log", "--format=%s").split() == ["topic", "main", "base"]


@pytest.mark.outside
def test_vim_does_not_wait_and_can_still_be_scripted(desktop, fields, workspace):
    (workspace / "a").write_text("old\n")
    steps = [
        call("shell", command=f"vim {how} a", timeout=30_000) for how in ("", "+s/old/new/ +x")
    ]
    opened, scripted = desktop.play(*steps, **fields).results
    assert (opened["failure"]["exit_code"], "success" in scripted) == (1, True)
    assert [path.read_text() for path in workspace.iterdir()] == ["new\n"]
