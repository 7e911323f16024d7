"""What people expect of a command: short flags, -c, --json, --file, "always" and a short help."""

import json
import shlex
import signal
import subprocess

import pytest

from bridge.cli.arguments import spelled_out, split_flags
from bridge.cli.commands import COMMANDS, load
from bridge.cli.help import help_text
from bridge.model.settings import declarations
from tests.support.calls import call
from tests.support.host import COMMAND, PATIENCE, clean_environment
from tests.support.steps import do
from tests.support.terminal import at_a_terminal

ECHO = [do("text", text="{{prompt}}")]
RECALL = [do("text", text="[{{history}}]")]


@pytest.fixture
def workspace(tmp_path):
    (folder := tmp_path / "work").mkdir()
    return folder


def plain_terminal(fake, home, *arguments, **options):
    environment = clean_environment(home, CARET_BRIDGE_ENDPOINT=fake.url, TERM="dumb")
    return at_a_terminal(COMMAND, *arguments, env=environment, **options)


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_help_fits_a_screen_and_begins_with_examples_that_parse(name):
    text = help_text(name, ["--help"])
    heading, *examples = text.split("\n\n")[1].splitlines()
    assert (heading, len(text.splitlines()) <= 50, bool(examples)) == ("examples:", True, True)
    assert "--config" in help_text(name, ["--help-all"])
    for example in examples:
        command, *rest = split_flags(shlex.split(example.partition(" -- ")[0])[1:])[1]
        load(command)[1].parse_args(spelled_out(rest, "-c"))


def test_help_all_has_the_rest(command):
    overview = command(None, "--help-all").stdout.decode()
    assert all(setting.flag in overview for setting in declarations())
    assert "--repo" in help_text("ask", ["--help-all"])
    assert "--pr-url" in help_text("cloud", ["--help-all"])


def test_the_bare_command_says_what_it_waits_for(backend, tmp_path):
    with plain_terminal(backend(), tmp_path) as terminal:
        assert "waiting for a program's JSON lines" in terminal.until('"ready"')


def test_short_flags_count_only_as_whole_words(backend, command):
    fake = backend(["handshake", do("text", text="{{rules}} {{prompt}}")])
    done = command(fake, "ask", "-m", "gpt-5", "-s", "Be brief.", "--json", "-static or -c?")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert (lines[0]["type"], lines[-1]["status"]) == ("started", "completed")
    text = "".join(line.get("text", "") for line in lines)
    assert (lines[-1]["model"], "Be brief." in text) == ("gpt-5", True)
    assert text.endswith("-static or -c?")


def test_json_lines_have_their_end_after_a_signal(backend, tmp_path):
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=backend([*ECHO, "hang"]).url)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "ask", "--json", "hi"], env=environment, **streams) as process:
        assert json.loads(process.stdout.readline())["type"] == "started"
        process.send_signal(signal.SIGTERM)
        last = json.loads(process.stdout.readlines()[-1])
        assert (last["type"], last["status"], process.wait(PATIENCE)) == ("end", "cancelled", 143)


def test_continue_takes_only_this_folders_stored_conversation(backend, command, tmp_path):
    fake = backend(["handshake", *RECALL])
    (here := tmp_path / "here").mkdir()
    (there := tmp_path / "there").mkdir()
    command(fake, "ask", "--conversation", "ours", "apple", cwd=here)
    command(fake, "ask", "plum", cwd=there)
    none = command(fake, "ask", "-c", "and?", cwd=there)
    assert (none.returncode, none.stdout, len(fake.report()["runs"])) == (1, b"", 2)
    assert b"no conversation to continue" in none.stderr
    command(fake, "ask", "--conversation", "theirs", "pear", cwd=there)
    done = command(fake, "ask", "-c", "and?", cwd=here)
    assert (b"apple" in done.stdout, b"pear" in done.stdout) == (True, False)
    assert b"continuing 'ours'" in done.stderr
    assert str(here) not in str(fake.report())


def test_a_conversation_that_overflows_is_compacted(backend, command):
    why = "The request exceeds the model's context window."
    full = [do("error", code="resource_exhausted", title="Conversation too long", detail=why)]
    talk = [do("if", from_checkpoint=True, then=full, otherwise=RECALL)]
    gist = [do("text", text="gist")]
    fake = backend(["handshake", do("if", prompt_contains="summary", then=gist, otherwise=talk)])
    command(fake, "ask", "--conversation", "c", "apple")
    done = command(fake, "ask", "--conversation", "c", "and?")
    assert (done.returncode, b"gist" in done.stdout, b"compact" in done.stderr) == (0, True, True)


def test_a_file_may_be_anywhere_but_a_secret_is_asked_about(backend, command, workspace, tmp_path):
    fake = backend(ECHO)
    (workspace / "in.txt").write_bytes(b"\xef\xbb\xbfinside")
    (workspace / ".env").write_text("KEY=hunter2")
    (outside := tmp_path / "out.txt").write_text("outside")
    files = ["--file", "in.txt", "--file", outside]
    shown = command(fake, "ask", "--allow", "read", *files, "Go.", cwd=workspace).stdout.decode()
    assert '<file path="in.txt">\ninside\n</file>' in shown
    assert f'<file path="{outside}">\noutside\n</file>' in shown
    refused = command(fake, "ask", "--file", ".env", "Go.", cwd=workspace)
    assert (refused.returncode, len(fake.report()["runs"])) == (1, 1)
    assert b"no terminal to ask on: Send" in refused.stderr


def test_always_lasts_for_the_conversation_and_is_offered_only_where_it_can(
    backend, command, workspace, tmp_path
):
    writes = [call("write", path=path, file_text="new") for path in ("a", "b", ".cursorignore")]
    flags = ["ask", "--conversation", "c", "--ask", "write", "Go."]
    with plain_terminal(backend(["handshake", *writes]), tmp_path, *flags, cwd=workspace) as screen:
        assert "for the rest of this conversation" in screen.until("refuse]")
        screen.type("a\n")
        assert "always" not in screen.until("refuse]")
        screen.type("a\n")
        assert "asked about each time" in screen.until("refuse]")
        screen.type("n\n")
        assert screen.process.wait(PATIENCE) == 0
    command(backend(["handshake", call("write", path="c", file_text="new")]), *flags, cwd=workspace)
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b", "c"]


def test_a_refusal_and_a_failure_are_explained_and_texts_kept_apart(backend, command, workspace):
    read, failing = call("read", path="a"), call("shell", command="seq 101 130; exit 3")
    fake = backend(["handshake", do("text", text="A"), read, read, failing, do("text", text="B")])
    done = command(fake, "ask", "--allow", "shell", "--sandbox", "off", "Go.", cwd=workspace)
    assert (done.stdout, done.stderr.count(b"--allow read")) == (b"A\n\nB\n", 1)
    tail = [line.strip() for line in done.stderr.splitlines() if line.startswith(b"  ")]
    assert tail == [b"%d" % number for number in range(121, 131)]


@pytest.mark.outside
def test_a_tracked_turn_can_be_undone(backend, command, workspace):
    fake = backend(["handshake", call("write", path="a", file_text="new")])
    flags = ["--conversation", "c", "--track-changes", "--allow", "write"]
    assert command(fake, "ask", *flags, "Go.", cwd=workspace).returncode == 0
    assert (workspace / "a").exists()
    assert command(fake, "conversations", "undo", "c").returncode == 0
    assert list(workspace.iterdir()) == []


def test_a_terminal_shows_the_to_do_list(backend, tmp_path):
    with plain_terminal(backend("todos"), tmp_path, "ask", "Go.") as terminal:
        assert terminal.until("Done.").endswith("[x] Look\n[ ] Mend\n\nDone.")
