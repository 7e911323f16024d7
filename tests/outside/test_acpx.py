"""The real ACP client acpx, which starts the agent and loads the session for each command."""

import json
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.acp_schema import PACKAGES
from tests.support.calls import SAY_DONE, call
from tests.support.host import COMMAND, PATIENCE, clean_environment
from tests.support.namespace import loopback_only
from tests.support.threaded_backend import ThreadedBackend

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]


def edit(old, new):
    return call("pi_edit", path="a.txt", edits=[{"old_text": old, "new_text": new}])


SCRIPTS = {
    "edit": [edit("alpha", "beta"), SAY_DONE],
    "again": [edit("beta", "gamma"), SAY_DONE],
    "recall": [{"do": "text", "text": "{{history}}"}],
}


@pytest.fixture
def tmp_path():
    """A short path: acpx has a socket in its home, and a socket's path holds only 107 bytes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def await_helper(home):
    """Wait for acpx's helper process to leave, so that the next command does not race with it."""
    deadline = time.monotonic() + PATIENCE
    while any(home.glob(".acpx/queues/*.lock")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@loopback_only
def test_mode_and_model_last_through_an_edit_a_denial_and_a_reload(tmp_path):
    for name in ("home", "work", "scripts"):
        (tmp_path / name).mkdir()
    for name, steps in SCRIPTS.items():
        (tmp_path / "scripts" / f"{name}.json").write_text(json.dumps(["handshake", *steps]))
    (file := tmp_path / "work" / "a.txt").write_text("alpha\n")

    with ThreadedBackend("default", scenario_dir=tmp_path / "scripts") as fake:
        environment = clean_environment(tmp_path / "home", CARET_BRIDGE_ENDPOINT=fake.url)
        program = ["node", PACKAGES / "acpx" / "dist" / "cli.js", "--format", "json"]
        # Its helper process stays for `ttl` seconds after a prompt.
        program += ["--agent", shlex.join([str(COMMAND), "acp"]), "--ttl", "0.01"]

        def acpx(*words, codes=(0,)):
            done = subprocess.run(
                [*program, *words],
                cwd=file.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert done.returncode in codes, done.stdout[-2000:] + done.stderr
            await_helper(tmp_path / "home")
            return done.stdout

        def prompt(flag, script, **more):
            shown = acpx(flag, "prompt", f"[[scenario:{script}]]", **more)
            assert "session/new" not in shown
            run = fake.wait_idle()["runs"][-1]
            assert run["model"] == "fake-fast"
            return shown, run["mode"]

        acpx("sessions", "new")
        acpx("set", "model", "fake-fast")
        _, agent_mode = prompt("--approve-all", "edit")
        assert file.read_text() == "beta\n"

        # With no terminal to ask on, it denies the edit. Its exit code for that is 5.
        shown, mode = prompt("--approve-reads", "again", codes=(0, 5))
        assert '"optionId":"reject_once"}' in shown
        assert (mode, file.read_text()) == (agent_mode, "beta\n")

        acpx("set-mode", "plan")
        shown, plan_mode = prompt("--approve-all", "again")
        assert "session/request_permission" not in shown
        assert (plan_mode != agent_mode, file.read_text()) == (True, "beta\n")

        shown, mode = prompt("--approve-all", "recall")
        assert ("session/load" in shown, "scenario:edit" in shown, mode) == (True, True, plan_mode)
        acpx("sessions", "close")
        assert fake.report()["violations"] == []
