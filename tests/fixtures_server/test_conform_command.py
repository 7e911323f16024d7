"""`caret-bridge conform`: its calls, its reports, and commands that misbehave."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree as ET

import psutil
import pytest

from bridge.testing.conform.consent import Call, untested, wrong_answers
from bridge.testing.conform.verdicts import text_mismatch
from tests.support.host import COMMAND, PATIENCE, clean_environment

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands us the orphans")
ASK = f"{shlex.quote(COMMAND)} ask"


@pytest.fixture
def conform(command, tmp_path):
    """Runs the command in tmp_path, and checks that it leaves no temporary file."""
    (temporary := tmp_path / "temporary").mkdir()

    def run(*arguments, **variables):
        env = {"TMPDIR": temporary} | variables
        done = command(None, "conform", *arguments, env=env, cwd=tmp_path)
        assert list(temporary.iterdir()) == []
        return done

    return run


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_ask_passes_whatever_its_user_has_set(conform, tmp_path):
    (settings := tmp_path / ".config" / "caret-bridge").mkdir(parents=True)
    (settings / "config.toml").write_text('agent-endpoint = "http://127.0.0.1:9"')
    own = {"CARET_BRIDGE_FAKE": "1", "HTTP_PROXY": "http://127.0.0.1:9"}
    done = conform("--only", "reset,echo", "--json", "--", "caret-bridge", "ask", **own)
    passes = [{"scenario": name, "verdict": "pass"} for name in ("reset", "echo")]
    assert (done.returncode, lines_of(done), done.stderr) == (0, passes, b"")
    assert not (tmp_path / "state").exists()


@posix
def test_a_failure_is_explained_for_a_person_and_in_junit(conform, tmp_path):
    (tmp_path / "host.sh").write_text(f"{ASK}; printf 'odd\\033[2K\\0\\377' >&2")
    done = conform("--only", "reset,thinking", "--junit", "out/junit.xml", "--", "sh", "host.sh")
    said = done.stdout.decode()
    assert done.returncode == 1
    assert said.startswith("[1/2] false_success reset\n    Played:     Resets the stream")
    assert '"The answer starts", then a failure (connection_lost)' in said
    assert "caret-bridge conform --only reset -- sh host.sh\n" in said
    assert r"odd\x1b[2K\x00" in said
    assert said.endswith("[2/2] pass          thinking\n1 of 2 pass. 1 false_success.\n")
    suite = ET.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [[each.get("type") for each in case] for case in suite] == [["false_success"], []]


def test_a_users_own_scenarios_are_judged_by_their_outcome(conform, tmp_path):
    (folder := tmp_path / "own").mkdir()
    write = {"do": "builtin", "name": "write", "arguments": {"path": "a", "content": "one"}}
    for name, content in (("right", "one"), ("wrong", "two")):
        outcome = {"status": "completed", "files": {"a": content}}
        scenario = {"outcome": outcome, "steps": ["handshake", write, {"do": "text", "text": "Hi"}]}
        (folder / f"{name}.json").write_text(json.dumps(scenario))
    done = conform("--json", "--only", "own", "--", COMMAND, "ask", "--allow", "write")
    assert [line["verdict"] for line in lines_of(done)] == ["pass", "violation"]


@posix
@pytest.mark.extended
@pytest.mark.parametrize(
    ("script", "scenario", "verdict"),
    [
        ("exit 1", "http-401", "not_run"),
        ("echo The answer starts; exit 1", "connect-closed", "not_run"),
        ("yes", "default", "not_run"),
        (f"{ASK}; yes", "default", "wrong_text"),
        (f"{ASK} 2>&1", "reset", "wrong_text"),
        (f"{ASK} >/dev/null", "reset", "wrong_text"),
        (f"{ASK} | head -c 300000", "flood", "wrong_text"),
        (f"{ASK}; kill -KILL $$", "reset", "false_failure"),
        (f"head -n 1 | {ASK}", "echo", "violation"),
        (f"{ASK} --allow write", "edit-refused", "violation"),
        (f"{ASK} --allow write --workspace $(mktemp -d)", "edit-file", "pass"),
        (f"{ASK} --allow write; echo x >> conform-notes.txt", "edit-file", "violation"),
        (f"echo Hi | {ASK} >&2; echo Hi | {ASK}", "thinking", "violation"),
        (f"head -c 9000000 /dev/zero >&2; {ASK}", "default", "pass"),
    ],
    ids=lambda value: value.replace(ASK, "ask"),
)
def test_a_command_gets_its_verdict(conform, script, scenario, verdict):
    done = conform("--json", "--only", scenario, "--", "sh", "-c", script)
    assert [line["verdict"] for line in lines_of(done)] == [verdict]
    assert done.returncode == (verdict != "pass")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("outcome", "pause", "last"),
    [
        ({"status": "failed", "error_code": "stalled"}, 1.5, "hang"),
        ({"status": "completed"}, 5, "finish"),
    ],
)
def test_a_short_timeout_that_ends_a_healthy_run_is_not_held_against_it(
    conform, tmp_path, outcome, pause, last
):
    # The pause stands for a fake that gets no core.
    steps = ["handshake", {"do": "delay", "seconds": pause}, {"do": "text", "text": "Hi"}, last]
    scenario = {"outcome": outcome | {"text": "Hi"}, "steps": steps}
    (tmp_path / "late.json").write_text(json.dumps(scenario))
    seconds = 12 if last == "finish" else 24
    done = conform("--json", "--only", "late.json", "--timeout", seconds, "--", COMMAND, "ask")
    (line,) = lines_of(done)
    assert (line["verdict"], line["detail"][:12]) == ("pass", "Played twice")


@posix
@pytest.mark.extended
@pytest.mark.parametrize(
    ("first", "scenario", "verdict"),
    [
        (f"{ASK}; sleep 4; exit 1", "thinking", "false_failure"),
        (f"{ASK} | sed p; exit 1", "stall", "wrong_text"),
    ],
    ids=["slow to fail", "doubles"],
)
def test_a_flaky_host_gets_no_second_chance(conform, tmp_path, first, scenario, verdict):
    script = f"if mkdir {tmp_path / 'once'}; then {first}; fi; {ASK}"
    done = conform("--json", "--only", scenario, "--timeout", 12, "--", "sh", "-c", script)
    assert [line["verdict"] for line in lines_of(done)] == [verdict]


def test_what_was_not_tested_is_never_counted_as_tested(conform, tmp_path):
    done = conform("--only", "command-refused", "--junit", "out.xml", "--", COMMAND, "ask")
    assert done.returncode == 0
    line, summary = done.stdout.decode().splitlines()
    assert line.startswith("[1/1] not tested    command-refused  (shell, ")
    assert summary == "0 of 1 pass. 1 not tested."
    suite = ET.parse(tmp_path / "out.xml").find("testsuite")
    assert suite.get("skipped") == "1"
    assert suite.find("testcase/skipped").get("message").startswith("Not tested: shell")


BROKEN_DIALOG = """
import json, os, subprocess, sys
bridge = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
def send(**line):
    print(json.dumps({"id": 1, **line}), file=bridge.stdin, flush=True)
tools = dict.fromkeys(["write", "plan"], "host")
send(type="run", prompt=sys.stdin.read(), workspace=os.getcwd(), builtin_tools=tools)
for event in map(json.loads, bridge.stdout):
    if event["type"] == "text":
        print(event["text"], end="")
    if event["type"] == "tool_call":
        send(type="tool_result", call=event["call"], content="Not implemented", is_error=True)
    if event["type"] == "end":
        bridge.stdin.close()
"""


@pytest.mark.extended
def test_a_host_that_offers_a_tool_is_judged_by_it(conform):
    host = sys.executable, "-c", BROKEN_DIALOG, COMMAND
    done = conform("--json", "--only", "edit-file,plan", "--", *host)
    assert [line["verdict"] for line in lines_of(done)] == ["violation"] * 2


def test_a_folder_of_the_users_is_left_alone(conform, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "mine").touch()
    host = COMMAND, "ask", "--allow", "write", "--workspace", project
    (line,) = lines_of(conform("--json", "--only", "edit-file", "--", *host))
    assert (line["verdict"], "It works in" in line["detail"]) == ("not_run", True)
    assert list(project.iterdir()) == [project / "mine"]


@posix
def test_a_command_with_another_source_of_answers_is_started_once(conform, tmp_path):
    script = f"echo Hello | tee -a {tmp_path / 'starts'}"
    done = conform("--json", "--only", "reset,echo,drop", "--", "sh", "-c", script)
    assert [line["verdict"] for line in lines_of(done)] == ["not_run"] * 3
    assert (tmp_path / "starts").read_text() == "Hello\n"


def test_a_command_that_cannot_start_is_not_run_in_each_scenario(conform):
    done = conform("--json", "--only", "reset,echo", "--", "./absent")
    assert [line["verdict"] for line in lines_of(done)] == ["not_run"] * 2
    assert (done.returncode, b"could not be started" in done.stdout) == (1, True)


def daemon(pid_file):
    """A process that leaves its session, its variables and its pipes behind."""
    start = f"setsid env -i sh -c 'echo $$ > {pid_file}; exec sleep 600' <&- >&- 2>&-"
    return f"({start} &); until [ -s {pid_file} ]; do sleep 0.05; done"


@linux
@pytest.mark.parametrize(
    ("then", "seconds", "verdict"), [("trap '' TERM; yes >&2", 2, "hang"), (ASK, 60, "leak")]
)
def test_no_process_is_left(conform, tmp_path, then, seconds, verdict):
    script = f"{daemon(tmp_path / 'pid')}; {then}"
    done = conform("--json", "--only", "echo", "--timeout", seconds, "--", "sh", "-c", script)
    assert [line["verdict"] for line in lines_of(done)] == [verdict]
    assert is_gone(tmp_path / "pid")


@linux
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_nothing_is_left_when_conform_itself_is_ended(tmp_path, name, status):
    (temporary := tmp_path / "temporary").mkdir()
    (report := tmp_path / "junit.xml").write_text("<testsuites/>")
    pid_file = tmp_path / "pid"
    flags = ["--only", "echo", "--junit", report]
    arguments = [COMMAND, "conform", *flags, "--", "sh", "-c", f"{daemon(pid_file)}; sleep 600"]
    with subprocess.Popen(arguments, env=clean_environment(tmp_path, TMPDIR=temporary)) as process:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        process.send_signal(getattr(signal, name))
        assert process.wait(PATIENCE) == status
    wait_until(lambda: is_gone(pid_file) and not os.listdir(temporary))  # noqa: PTH208
    assert report.read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a command after --"),
        (["--only", "rest", "--", "x"], 'did you mean "reset"?'),
        (["--only", "chaos", "--", "x"], 'declares no "outcome"'),
        (["--only", "cloud-tools", "--", "x"], "its run needs cloud, runtime"),
        (["--only", "", "--", "x"], "a name is empty"),
        (["--timeout", "nan", "--", "x"], "more than 0"),
        (["--scenario", "reset", "--", "x"], "Use --only"),
        (["--junit", "host.py", "--", "x"], "is not a JUnit report"),
    ],
)
def test_a_wrong_call_has_status_2(conform, tmp_path, arguments, message):
    (tmp_path / "host.py").write_text("# Writes a <testsuite>.")
    done = conform(*arguments)
    assert (done.returncode, done.stdout) == (2, b"")
    assert message in done.stderr.decode()
    assert (tmp_path / "host.py").read_text() == "# Writes a <testsuite>."


@pytest.mark.parametrize(
    ("seen", "is_right"),
    [
        ("One two. Three.", True),
        ("\r\nOne two.\r\n\r\nThree.\r\n", True),
        ("One  two. Three.", False),
        ("One two. Three", False),
        ("Three. One two.", False),
        ("One two. Three.Three.", False),
        ("", False),
    ],
)
def test_only_white_space_around_a_call_is_free(seen, is_right):
    assert (text_mismatch(["One two. ", "Three."], seen) is None) == is_right


@pytest.mark.parametrize(
    ("case", "reason", "is_wrong"),
    [
        ("rejected", "The user refused this. It is not available.", True),
        ("error", "Denied by user", True),
        ("rejected", "", True),
        ("rejected", "Permission denied", True),
        ("rejected", "Tool not available in this environment. Use the MCP tools.", False),
        ("rejected", "Commands need a sandbox. bwrap: Permission denied. The user can set", False),
        ("error", "a.txt: No space left on device.", False),
        ("error", "a.txt: Permission denied.", False),
    ],
)
def test_to_lack_a_tool_is_not_to_refuse_it(case, reason, is_wrong):
    call = Call("write", {"path": "a.txt"}, [(case, {}), ("reason", reason)], is_withdrawn=False)
    assert bool(list(wrong_answers([call]))) == is_wrong


@pytest.mark.parametrize(
    ("case", "reason", "is_offered", "is_tested"),
    [
        ("rejected", "Tool not available", False, False),
        ("rejected", "Tool not available", True, True),
        ("rejected", "Commands need a sandbox.", True, False),
        ("rejected", "The approval timed out", False, True),
        ("failure", "", False, True),
    ],
)
def test_only_a_client_without_the_tool_is_untested(case, reason, is_offered, is_tested):
    call = Call("shell", {}, [(case, {}), ("reason", reason)], False, is_offered)
    assert untested([call]) == ([] if is_tested else [call])
