"""The Neovim plugin and the Emacs package, in the real editors."""

import re
import shutil
import subprocess

import psutil
import pytest

from tests.outside.reference_hosts import (
    ANSWER_IN_THINKING,
    ENDLESS,
    HOSTS,
    Emacs,
    Neovim,
    path_of_dying_bridge,
    running,
    survivors,
)
from tests.support.calls import lay_out
from tests.support.host import PATIENCE, clean_environment
from tests.support.namespace import loopback_only

pytestmark = pytest.mark.outside

STRAY_BYTE = {
    Neovim: 'vim.fn.append("$", "caf\\233")',
    Emacs: '(goto-char (point-max)) (insert "caf" #x3fffe9)',
}


@pytest.fixture(params=[Neovim, Emacs])
def editor(request, tmp_path):
    return request.param(tmp_path)


def turn(prompt):
    return ("ask", prompt), "wait"


@loopback_only
def test_a_selection_is_asked_about_and_a_tool_sees_unsaved_text(editor, backend):
    fake = backend()
    chat = editor.play(fake, ("type", "not saved"), ("ask_about_line_2", 'Why "é" | %s?'), "wait")
    (run,) = fake.report()["runs"]
    assert run["prompt"].startswith('Why "é" | %s?')
    assert re.search(
        '<file path="notes.txt" start_line="2" end_line="2">\\s*second é', run["prompt"]
    )
    assert run["environment"]["workspace_paths"] == [str(editor.home / "project")]
    assert "third line\nnot saved" in run["tool_results"][0]["text"]
    assert f"* current_buffer\nThe tool answered: {run['tool_results'][0]['text']}\n" in chat
    assert "Failed" not in chat


@pytest.mark.parametrize(
    ("name", "typed", "said"),
    [
        ("../.ssh/config", "", "may hold credentials"),
        ("ignored.txt", "", ".cursorignore"),
        (".env", "DENY", "The user refused"),
        (".env", "ALLOW", "CANARY"),
    ],
)
@loopback_only
def test_the_buffer_goes_through_the_bridges_gate(editor, backend, name, typed, said):
    lay_out(editor.home / "project", {name: "CANARY\n", ".cursorignore": "ignored.txt\n"})
    fake = backend()
    editor.play(fake, ("open", name), *turn("Go"), typed=getattr(editor, typed, ""))
    (run,) = fake.report()["runs"]
    assert said in run["tool_results"][0]["text"]
    assert ("CANARY" in str(run)) == (typed == "ALLOW")


@loopback_only
def test_a_stray_byte_in_the_buffer_is_sent_written_out(editor, backend):
    fake = backend()
    # Neither editor would keep it as a byte if it opened such a file unasked.
    editor.ACTIONS = editor.ACTIONS | {"type_stray_byte": STRAY_BYTE[type(editor)]}
    editor.play(fake, "type_stray_byte", *turn("Go"))
    text = fake.report()["runs"][0]["tool_results"][0]["text"]
    assert "second \xe9 line\nthird line\ncaf<e9>" in text


@loopback_only
def test_an_edit_never_saves_a_stray_byte_written_out(editor, backend):
    edits = [{"old_text": "third", "new_text": "3rd"}]
    edit = {"do": "builtin", "name": "edit", "arguments": {"path": "notes.txt", "edits": edits}}
    fake = backend(["handshake", edit, {"do": "text", "text": "Done."}])
    editor.ACTIONS = editor.ACTIONS | {"type_stray_byte": STRAY_BYTE[type(editor)]}
    editor.play(fake, "type_stray_byte", *turn("Go"), typed=editor.ALLOW)
    assert (editor.home / "project" / "notes.txt").read_bytes().endswith(b"3rd line\n")


@loopback_only
def test_faults_are_shown_as_failures_and_the_next_turn_works(editor, backend):
    faults = {"reset": "connection_lost", "error-after-turn": "", "http-429": "rate_limited"}
    asks = [action for name in [*faults, "echo"] for action in turn(f"[[scenario:{name}]]")]
    _, *failed, last = editor.play(backend(), *asks).split("## Cursor\n")
    assert failed[0].startswith("The answer starts\nFailed (")
    for answer, code in zip(failed, faults.values(), strict=True):
        assert f"Failed ({code}" in answer
    assert last.strip().endswith("[[scenario:echo]]")


@loopback_only
def test_awkward_and_long_text_arrives_whole_in_both_directions(editor, backend):
    awkward = "é😀\u2028\0 \\u0000 %s\n"
    steps = [
        "handshake",
        "tools",
        {"do": "text", "text": awkward, "repeat": 2000, "packed": True},
        {"do": "text", "text": "é", "size": 300_000},
    ]
    fake = backend(steps)
    chat = editor.play(fake, ("type", "😀" * 100_000), *turn("Go"))
    assert chat.count(awkward) == 2000
    assert "\n" + "é" * 300_000 + "\n" in chat
    assert 100_000 < fake.report()["runs"][0]["tool_results"][0]["text"]["length"] < 100_100


@loopback_only
def test_a_turn_is_cancelled_by_the_command_a_new_conversation_or_deleting_the_chat(
    editor, backend
):
    fake = backend(ENDLESS)
    working = ("ask", "Go"), ("wait_for", "Working")
    chat = editor.play(
        fake, *working, "delete_chat", "wait", *working, "new", *working, "cancel", "wait"
    )
    assert chat.strip() == "## You\nGo\n\n## Cursor\nWorking\nCancelled."
    assert [run["ended"] for run in fake.wait_idle()["runs"]] == ["cancelled"] * 3


@loopback_only
def test_asking_during_a_turn_steers_it(editor, backend):
    steps = ["handshake", {"do": "text", "text": "Working"}, {"do": "steers", "within": PATIENCE}]
    chat = editor.play(backend(steps), ("ask", "Go"), ("wait_for", "Working"), *turn("Left!"))
    assert "Your message was delivered: Left!" in chat
    assert "undelivered" not in chat


@loopback_only
def test_only_what_the_user_allows_is_written_and_the_buffer_follows(editor, backend):
    writes = [
        {"do": "exec", "kind": "write", "args": {"path": path, "file_text": "rewritten\n"}}
        for path in ("unwanted.txt", "notes.txt")
    ]
    actions = *turn("Go"), ("wait_for_buffer", "rewritten")
    chat = editor.play(backend(["handshake", *writes]), *actions, typed=editor.DENY + editor.ALLOW)
    assert "* write unwanted.txt: The user refused this." in chat
    assert "* write notes.txt: completed" in chat
    assert "+rewritten" in chat
    assert [path.name for path in (editor.home / "project").iterdir()] == ["notes.txt"]


@loopback_only
def test_a_conversation_goes_on_even_after_a_restart_and_a_new_one_forgets(editor, backend):
    fake = backend("recall")
    question = "Which colour is the heron?"
    chat = editor.play(fake, *turn("The heron is purple."), *turn(question))
    assert "heron is purple" in chat.split("## Cursor")[-1]

    chat = editor.play(fake, "resume", *turn(question), typed="\n")
    assert chat.startswith("## You\nThe heron is purple.\n")
    assert chat.count("## You") == 3
    assert "heron is purple" in chat.split("## Cursor")[-1]

    chat = editor.play(fake, "resume", "new", *turn(question), typed="\n")
    assert chat.strip() == f"## You\n{question}\n\n## Cursor\nI was never told."


@loopback_only
def test_the_chosen_model_is_used(editor, backend):
    fake = backend("echo")
    editor.play(fake, "choose_model", *turn("Go"), typed="fake-large\n")
    assert fake.report()["runs"][0]["model"] == "fake-large"


@loopback_only
def test_a_bridge_that_dies_or_cannot_start_is_a_failure_and_is_started_again(editor, backend):
    chat = editor.play(
        backend(ENDLESS),
        *[("set_command", "caret-bridge --no-such-flag"), *turn("One")],
        *[("set_command", "caret-bridge"), ("ask", "Two"), ("wait_for", "Working")],
        *["kill_bridge", "wait", *turn("[[scenario:echo]]")],
    )
    _, bad_flag, killed, last = chat.split("## Cursor\n")
    assert bad_flag.startswith("Failed (bridge_exited)")
    assert "--no-such-flag" in bad_flag
    assert killed.startswith("Working\nFailed (bridge_exited)")
    assert last.strip().endswith("[[scenario:echo]]")


@loopback_only
def test_a_bridge_that_dies_while_it_is_answered_costs_no_text(editor, backend):
    # Emacs falls back on the buffer that was last seen, once that of the process is gone.
    actions = ("open", "notes.txt"), ("open", "long.txt"), ("type", "x" * 300_000), *turn("Go")
    check = ("open", "notes.txt"), ("wait_for_buffer", "first line")
    chat = editor.play(backend(), *actions, *check, PATH=path_of_dying_bridge(editor.home))
    assert chat.startswith("## You\nGo\n\n## Cursor\nSo far\n* current_buffer\nFailed (bridge_exi")
    assert chat.strip().endswith("Last words")
    assert len(chat) < 3000


@loopback_only
def test_a_message_that_comes_too_late_for_its_turn_is_not_lost_in_silence(editor, backend):
    actions = ("ask", "Go"), ("wait_for", "Working"), "cancel", *turn("Left!")
    assert "Your message was undelivered: Left!" in editor.play(backend(ENDLESS), *actions)


@pytest.mark.parametrize("ending", ["quit", "kill"])
@loopback_only
def test_no_process_is_left_when_the_editor_goes_during_a_command(editor, backend, ending):
    command = {"command": "echo started; sleep 600"}
    fake = backend(["handshake", {"do": "exec", "kind": "shell_stream", "args": command}])
    script = editor.command(("ask", "Go"), ("wait_for_file", "quit"))
    with running(script, fake, editor.home) as process:
        process.stdin.write(editor.ALLOW)
        process.stdin.flush()
        family = psutil.Process(process.pid).children
        fake.wait_for(lambda report: "started" in str(report["runs"][0]["execs"]), PATIENCE)
        started = family(recursive=True)
        assert "caret-bridge" in [child.name() for child in started]
        assert len(started) > 1
        if ending == "kill":
            process.kill()
        else:
            (editor.home / "project" / "quit").touch()
        assert process.wait(PATIENCE) == (0 if ending == "quit" else -9)
        assert survivors(started) == []
    assert fake.wait_idle()["runs"][0]["ended"] == "cancelled"


def test_the_emacs_package_installs_and_compiles_without_a_warning(tmp_path):
    source = shutil.copytree(HOSTS / "emacs", tmp_path / "source")
    install = f'(progn (package-initialize) (package-install-file "{source}"))'
    check = "(progn (package-initialize) (princ (commandp 'caret-bridge-ask)))"
    installed, checked = (
        subprocess.run(
            ["emacs", "--batch", "--eval", form],
            env=clean_environment(tmp_path),
            capture_output=True,
            text=True,
            check=True,
        )
        for form in (install, check)
    )
    # Emacs 30 warns about the -pkg.el that it writes itself.
    assert not re.search(r"(?<!-pkg)\.el:[\d:]+\s*(Warning|Error)", installed.stderr)
    assert len(list(tmp_path.rglob("*.elc"))) == 4
    assert checked.stdout == "t"


@loopback_only
def test_only_the_last_thinking_stands_for_a_missing_answer(editor, backend):
    chat = editor.play(backend(ANSWER_IN_THINKING), *turn("Go"))
    assert (chat.count("It is four."), "Let me look." in chat) == (1, False)


@loopback_only
def test_a_refused_steer_does_not_end_the_turn(editor, backend):
    # The bridge lets 64 wait.
    steers = [("ask", f"Steer {number}") for number in range(65)]
    refused = ("wait_for", "undelivered: Steer 64")
    actions = ("ask", "Go"), ("wait_for", "Working"), *steers, refused, "cancel", "wait"
    chat = editor.play(backend(ENDLESS), *actions)
    assert ("Failed" in chat, chat.strip().endswith("Cancelled.")) == (False, True)
