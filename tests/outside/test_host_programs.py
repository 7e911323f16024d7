"""The Node client and the Go host."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.outside.reference_hosts import (
    ANSWER_IN_THINKING,
    ENDLESS,
    HOSTS,
    path_of_dying_bridge,
    plant_bridge,
    running,
    survivors,
)
from tests.support.host import PATIENCE, clean_environment
from tests.support.namespace import loopback_only

pytestmark = pytest.mark.outside
HERE = Path(__file__).parent


def check(folder, *command):
    done = subprocess.run(
        command,
        cwd=folder,
        env=clean_environment(folder, npm_config_offline="true", CGO_ENABLED=0),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    """A project that has installed the packed client."""
    folder = tmp_path_factory.mktemp("node")
    (folder / "package.json").write_text("{}")
    check(folder, "npm", "install", check(folder, "npm", "pack", HOSTS / "node").split()[-1])
    shutil.copy(HOSTS / "node" / "example.mjs", folder)
    for name in ("node_client.test.mjs", "typed_results.mts"):
        shutil.copy(HERE / name, folder)
    return folder


@pytest.fixture(scope="module")
def node(node_project):
    return ["node", node_project / "example.mjs"]


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    assert check(folder, "gofmt", "-l", HOSTS / "go") == ""
    check(folder, "go", "build", "-o", "host", HOSTS / "go" / "main.go")
    return [folder / "host"]


@pytest.fixture(params=["node", "go"])
def program(request):
    return request.getfixturevalue(request.param)


def ask(program, fake, home, *arguments, **variables):
    with running([*program, *arguments], fake, home, **variables) as process:
        return process.communicate(timeout=2 * PATIENCE)[0], process.returncode


@loopback_only
def test_a_tool_round_finishes_and_a_tools_error_goes_to_the_model(program, backend, tmp_path):
    calls = [{"name": "clock", "arguments": {"zone": zone}} for zone in ("UTC", "Mars/Olympus")]
    steps = [{"do": "tools", "calls": [call]} for call in calls]
    fake = backend(["handshake", *steps, {"do": "text", "text": "{{results}}"}])
    output, status = ask(program, fake, tmp_path, "Time?")
    assert re.fullmatch(r".*\d:\d\d:\d\d.* UTC\n.*Mars/Olympus.*\n", output)
    assert status == 0
    results = fake.report()["runs"][0]["tool_results"]
    assert [result["is_error"] for result in results] == [False, True]


@loopback_only
def test_a_fault_is_a_failure_after_the_partial_text(program, backend, tmp_path):
    output, status = ask(program, backend("reset"), tmp_path, "Go")
    assert output.startswith("The answer starts\nconnection_lost: ")
    assert status == 1


@pytest.mark.parametrize("victim", ["host", "bridge"])
@loopback_only
def test_killing_either_process_ends_the_other(program, backend, tmp_path, victim):
    fake = backend(ENDLESS)
    with running([*program, "Go"], fake, tmp_path) as host:
        assert host.stdout.read(len("Working")) == "Working"
        (bridge,) = psutil.Process(host.pid).children(recursive=True)
        (host if victim == "host" else bridge).kill()
        assert survivors([bridge]) == []
        assert host.wait(PATIENCE) == (-9 if victim == "host" else 1)
        assert ("caret-bridge exited" in host.stdout.read()) == (victim == "bridge")
    fake.wait_idle()


@loopback_only
def test_an_unknown_event_is_ignored_and_a_death_in_mid_line_is_named(program, backend, tmp_path):
    output, status = ask(program, backend(), tmp_path, "Go", PATH=path_of_dying_bridge(tmp_path))
    assert ("So far" in output, status) == (True, 1)
    assert re.search("caret-bridge exited.*(SIGKILL|killed)", output)


@loopback_only
def test_the_bridge_is_found_beside_the_host_and_never_in_the_workspace(program, backend, tmp_path):
    copy = shutil.copytree(program[-1].parent, tmp_path / "copy", ignore=lambda *_: [".cache"])
    command = [*map(shutil.which, program[:-1]), copy / program[-1].name]
    home = next(copy.glob("node_modules/caret-bridge-client"), copy)
    plant_bridge(tmp_path / "project", "workspace")
    fake = backend()
    assert "pipx install" in ask(command, fake, tmp_path, "Go", PATH=".::../project")[0]
    plant_bridge(tmp_path / "bin", "PATH")
    plant_bridge(home / "caret-bridge", "beside")
    assert "I am beside" in ask(command, fake, tmp_path, "Go", PATH=str(tmp_path / "bin"))[0]


@loopback_only
def test_an_interrupt_cancels_the_go_hosts_turn(go, backend, tmp_path):
    fake = backend(ENDLESS)
    with running([*go, "Go"], fake, tmp_path) as host:
        assert host.stdout.read(len("Working")) == "Working"
        host.send_signal(signal.SIGINT)
        assert (host.wait(PATIENCE), host.stdout.read()) == (1, "\ncontext canceled\n")
    assert fake.wait_idle()["runs"][0]["ended"] == "cancelled"


@loopback_only
def test_the_node_client_keeps_its_promises(node_project, backend, tmp_path):
    def asks(kind, **args):
        return ["handshake", {"do": "exec", "kind": kind, "args": args}]

    question = {"id": "q", "prompt": "Which?", "options": [{"id": "a", "label": "A"}]}
    scenarios = {
        "endless": ENDLESS,
        "write": asks("write", path="new.txt", file_text="written"),
        "read": asks("read", path="notes.txt"),
        "question": [
            "handshake",
            {"do": "query", "kind": "ask_question", "args": {"args": {"questions": [question]}}},
        ],
    }
    for name, steps in scenarios.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(steps))
    fake = backend(scenario_dir=tmp_path)
    output, status = ask(["node", node_project / "node_client.test.mjs"], fake, tmp_path)
    assert status == 0, output
    runs = {run["scenario"]: run for run in fake.wait_idle()["runs"]}
    assert "from the editor" in str(runs["read"]["execs"])
    assert "['a']" in str(runs["question"]["queries"])


def test_the_node_client_and_its_users_pass_a_strict_type_check(node_project):
    modules = HERE / "node_modules"
    options = "--noEmit --strict --allowJs --checkJs --target es2022 --module node16 --types node"
    files = [HOSTS / "node" / "client.js", "example.mjs", "typed_results.mts"]
    tsc = modules / "typescript" / "bin" / "tsc"
    check(node_project, "node", tsc, *options.split(), "--typeRoots", modules / "@types", *files)


@loopback_only
def test_only_the_last_thinking_stands_for_a_missing_answer(program, backend, tmp_path):
    output, status = ask(program, backend(ANSWER_IN_THINKING), tmp_path, "Go")
    assert (output.count("It is four."), "Let me look." in output, status) == (1, False, 0)
