"""Each flag, and each field of a run, is honoured or refused by name."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys

import attrs
import pytest

from bridge.cli.arguments import _ASK_SWITCHES
from bridge.cli.cloud_flags import _NEED_CLOUD
from bridge.cli.commands import ask
from bridge.cli.main import COMMANDS
from bridge.model.requests import Run
from bridge.model.run_fields import CLOUD_HONOURS, CLOUD_REFUSES
from bridge.model.settings import CLOUD_ASK, declarations
from tests.support.host import COMMAND, NOWHERE, PATIENCE, clean_environment

ECHO = [{"do": "text", "text": "{{prompt}}"}]
CLOUD = ["ask", "--cloud", "--repo", "https://github.com/example/project"]


def test_settings_are_for_commands_that_exist():
    assert {name for one in declarations() for name in one.only_for} <= {*COMMANDS, CLOUD_ASK}


def test_every_field_of_a_run_has_a_fate_in_the_cloud():
    assert sorted([*CLOUD_HONOURS, *CLOUD_REFUSES]) == sorted(attrs.fields_dict(Run))


def test_every_flag_of_ask_is_known_to_the_checks():
    ask.add_arguments(parser := argparse.ArgumentParser())
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    assert {flag for flag in flags if flags[flag].nargs == 0} == set(_ASK_SWITCHES)
    for_both, local = ["-h", "--help", "--cloud", "--conversation", "--image"], ["--workspace"]
    local += ["--track-changes"]
    for_both += ["--file", "--output-schema", "--continue", "--json"]
    assert sorted(flags) == sorted([*for_both, *local, *(f"--{name}" for name in _NEED_CLOUD)])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*CLOUD, "--pr", "--allow", "write", "hi"], "--allow"),
        ([*CLOUD, "--ask", "read", "hi"], "--ask"),
        ([*CLOUD, "--workspace", ".", "hi"], "--workspace"),
        ([*CLOUD, "--sandbox", "off", "hi"], "--sandbox"),
        ([*CLOUD, "--record", "run.json", "hi"], "--record"),
        ([*CLOUD, "--mcp-config", "notes", "hi"], "--mcp-config"),
        (["ask", "--track-changes", "hi"], "--track-changes needs"),
        (["ask", "--pr", "hi"], "--pr needs --cloud"),
        (["ask", "--mirror", ".", "hi"], "--mirror needs --conversation"),
        (["ask", "--allow", "computer", "hi"], "--computer-command"),
        (["ask", "what", "does", "git", "clone", "--mirror", "do"], "--mirror stands among"),
        (["ask", "explain", "kubectl", "--record", "notes"], "--record stands among"),
        (["ask", "explain", "--model", "x", "to", "me"], "--model stands among"),
        (["ask", "explain", "python", "-m", "venv"], "-m stands among"),
        (["ask", "python", "-m", "venv"], "-m stands among"),
        (["ask", "gcc", "-c"], "-c stands among"),
        (["ask", "is", "-s", "silent", "here"], "-s stands among"),
        (["ask", "what", "-c", "does"], "-c stands among"),
        (["ask", "-c", "what", "is", "--json"], "--json stands among"),
        (["ask", "explain", "-static"], "unrecognized arguments: -static"),
        (["ask", "-c", "--conversation", "a", "hi"], "not allowed with"),
        (["ask", "--file", "missing", "hi"], "--file: 'missing' cannot be read"),
        (["ask", "explain", "--record", "notes"], "not a recording"),
        (["ask", "--record", "run.json", "hi"], "run.2.json exists"),
        (["models", "--record", "other.json"], "--record: `models`"),
        (["serve", "--mirror", "."], "--mirror: `serve`"),
        (["doctor", "--record", "other.json"], "--record needs"),
        (["--fake", "--endpoint", NOWHERE], "--endpoint: under --fake"),
        (["fake-backend", "--list", "--port", "1"], "--port"),
        (["fake-backend", "--watch-stdin", "--report", "notes"], "not a report"),
        (["ask", "--system", "a", "--system", "b", "hi"], "--system: given twice"),
        (["ask", "--param", "a=1", "--param", "a=2", "hi"], "--param: 'a' is given twice"),
        (["--header", "a: 1", "--header", "A: 2"], "--header: 'a' is given twice"),
        (["--fake", "--no-fake"], "exclude each other"),
        (["acp", "--allow", "computer"], "--allow: the groups are"),
    ],
)
def test_a_flag_that_would_do_nothing_or_harm_is_refused(
    backend, command, tmp_path, arguments, named
):
    (folder := tmp_path / "work").mkdir()
    files = dict.fromkeys(("notes", "run.2.json"), "{}")
    for name, content in files.items():
        (folder / name).write_text(content)
    done = command(fake := backend(ECHO), *arguments, cwd=folder)
    assert (done.returncode, done.stdout, fake.report()["runs"]) == (2, b"", [])
    assert named in done.stderr.decode()
    assert {path.name: path.read_text() for path in folder.iterdir()} == files


def test_a_flag_may_be_repeated_with_the_same_value(backend, command):
    flags = ["--system", "a", "--conversation", "c"] * 2
    assert command(backend(ECHO), "ask", *flags, "hi").stdout == b"hi\n"


def test_a_report_replaces_an_earlier_report(command, tmp_path):
    (report := tmp_path / "report").touch()
    for _ in range(2):
        done = command(None, "fake-backend", "--watch-stdin", "--report", report)
        assert (done.returncode, report.read_bytes()) == (0, done.stdout.splitlines(True)[-1])


def test_a_quoted_prompt_may_have_flags_in_it_and_after_it(backend, command, tmp_path):
    fake = backend(ECHO)
    for _ in range(2):
        done = command(fake, "ask", "git clone --mirror", "--record", tmp_path / "run.json")
        assert (done.returncode, done.stdout) == (0, b"git clone --mirror\n")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cloud": {"auto_create_pr": False}}, "cloud: needs"),
        ({"runtime": "local", "cloud": {"agent": "bc-1"}}, "cloud"),
        ({"disallowed_tools": ["shel"]}, "'shell'"),
        ({"allowed_tools": ["builtin/raed"]}, "'builtin/read'"),
    ],
)
def test_a_field_that_would_do_nothing_is_refused(backend, reuse, fields, named):
    run = reuse(fake := backend()).run(**fields)
    assert (run.outcome, fake.report()["runs"]) == ("invalid_request", [])
    assert named in run.end["error"]["message"]


def test_models_lists_an_alias_as_the_model_that_would_run(backend, command):
    done = command(backend(), "models", "--json", "--model-alias", "big=fake-large")
    rows = {row["id"]: row for row in json.loads(done.stdout)["models"]}
    assert rows["big"] == rows["fake-large"] | {"id": "big", "name": "big (runs fake-large)"}


def test_ask_waits_for_a_socket_whose_text_comes_late(backend, tmp_path):
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=backend(ECHO).url)
    ours, theirs = socket.socketpair()
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "ask", "Review"], env=environment, **streams) as process:
        with ours, theirs:
            assert b"waiting for stdin" in process.stderr.readline()
            ours.sendall(b"the diff")
        assert process.communicate(timeout=PATIENCE)[0] == b"Review\n\nthe diff\n"


@pytest.mark.parametrize("flags", [["--allow", "read"], ["--workspace", "sub"]])
def test_a_deleted_folder_gets_one_line(tmp_path, flags):
    (folder := tmp_path / "gone").mkdir()
    leave = "import os, sys; os.rmdir(os.getcwd()); os.execv(sys.argv[1], sys.argv[1:])"
    done = subprocess.run(
        [sys.executable, "-c", leave, COMMAND, "ask", *flags, "hi"],
        cwd=folder,
        env=clean_environment(tmp_path),
        input=b"",
        capture_output=True,
        timeout=PATIENCE,
        check=False,
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"the current folder has been deleted" in done.stderr


def test_an_ignored_signal_stays_ignored(spawn):
    host = spawn(None, "--fake", command=("nohup", COMMAND))
    assert host.run().outcome == "completed"
    os.kill(host.process.pid, signal.SIGHUP)
    assert host.run().outcome == "completed"
    host.process.terminate()
    assert host.wait() == 128 + signal.SIGTERM


def test_a_file_that_appears_where_a_recording_would_go_is_kept(backend, spawn, tmp_path):
    host = spawn(backend(ECHO), "--record", path := tmp_path / "run.json")
    assert "not_recorded" not in host.run().notices
    (second := tmp_path / "run.2.json").write_text("mine")
    run = host.run()
    assert (run.outcome, "not_recorded" in run.notices) == ("completed", True)
    assert (second.read_text(), json.loads(path.read_text())["steps"] != []) == ("mine", True)
    assert b"recording to" in host.close()


def test_a_later_flag_overrides_an_earlier_one(backend, command):
    fake = backend()
    assert command(fake, "--model=nope", "ask", "--model", "fake-fast", "hi").returncode == 0
    assert [run["model"] for run in fake.wait_idle()["runs"]] == ["fake-fast"]


def test_the_cloud_does_not_go_to_its_usual_place_when_another_endpoint_is_named(tmp_path):
    def refusal(*flags):
        # With no key, nothing is dialled.
        unset = dict.fromkeys(("CARET_BRIDGE_CLOUD_ENDPOINT", "CURSOR_ACCESS_TOKEN"))
        words = [COMMAND, "cloud", "list", "--endpoint", NOWHERE, *flags]
        environment = clean_environment(tmp_path, **unset)
        return subprocess.run(words, env=environment, capture_output=True, check=False).stderr

    assert b"Use --cloud-endpoint" in refusal()
    assert b"needs an API key" in refusal("--cloud-endpoint", NOWHERE)
