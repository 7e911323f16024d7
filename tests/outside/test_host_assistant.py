"""The editors as assistants: unsaved buffers, reviews, undo, retry and search."""

import re
import shutil

import pytest

from tests.outside.reference_hosts import HOSTS, SOURCE, Emacs, Neovim, plant_bridge, running
from tests.support.host import PATIENCE
from tests.support.namespace import loopback_only

pytestmark = pytest.mark.outside

UNSAVED = SOURCE + "not saved\n"
EDITED = UNSAVED.replace("second", "2nd").replace("third", "3rd")
GO = {
    Neovim: 'vim.wait(1000); vim.fn.writefile({{}}, "go")',
    Emacs: '(sleep-for 1) (write-region "" nil "go")',
}


@pytest.fixture(params=[Neovim, Emacs])
def editor(request, tmp_path):
    return request.param(tmp_path)


def builtin(name, wait=True, **arguments):
    return {"do": "builtin", "name": name, "arguments": arguments, "wait": wait}


def edit(old, new):
    return builtin("edit", path="notes.txt", edits=[{"old_text": old, "new_text": new}])


def todo(text):
    call = {"update_todos": {"args": {"todos": [{"id": "a", "content": text, "status": 1}]}}}
    update = {"call_id": "a", "tool_call": call}
    kinds = "tool_call_started", "tool_call_completed"
    return [{"do": "message", "json": {"interaction_update": {kind: update}}} for kind in kinds]


@loopback_only
def test_a_turn_on_an_unsaved_buffer_is_undone_retried_and_found_again(editor, backend):
    command = "echo made > made.txt; grep 2nd notes.txt; exit 3"
    first = [edit("second", "2nd"), edit("third", "3rd"), builtin("shell", command=command)]
    again = [edit("second", "middle"), {"do": "text", "text": "The heron. {{history}}"}]
    choice = {"do": "if", "prompt_contains": "Shorten", "then": first, "otherwise": again}
    fake = backend(["handshake", *todo("Tidy up"), choice])
    chat = editor.play(
        fake,
        *[("type", "not saved"), ("ask_about_line_2", "Shorten it"), "wait"],
        ("check_buffer", EDITED),
        *[("type", "later"), "undo", ("wait_for", "has unsaved changes, so nothing was undone")],
        *[("check_buffer", EDITED + "later\n"), "take_back_typing"],
        *["undo", ("wait_for", "Undid turn 1: made.txt, notes.txt"), ("check_buffer", UNSAVED)],
        *[("retry", "Reword it"), "wait", ("check_buffer", UNSAVED.replace("second", "middle"))],
        *[("rename", "Wording"), ("wait_for", "Renamed: Wording")],
        typed=editor.ALWAYS + editor.ALLOW,
    )
    assert "-second é line\n+2nd é line\n third line\n not saved\n" in chat
    assert chat.count("\n? ") == 2
    assert re.search(rf"\$ {re.escape(command)}\n2nd é line\n\* shell: .*3", chat)
    assert "] Tidy up" in chat
    assert not (editor.home / "project" / "made.txt").exists()
    retry = fake.report()["runs"][1]["prompt"]
    assert re.search("(?s)^Reword it.*notes.txt.*second é line", retry)

    other = ("ask", "[[scenario:echo]] Something else"), "wait", "new"
    chat = editor.play(fake, *other, ("search", "heron"), typed="\n")
    assert chat.startswith("## You\nReword it\n@notes.txt:2-2\n")
    assert "Shorten" not in chat


@loopback_only
def test_typing_during_a_turn_reaches_the_edit(editor, backend):
    waits = builtin("shell", command="echo waiting; until [ -e go ]; do sleep 0.05; done")
    fake = backend(["handshake", waits, edit("typed", "edited")])
    editor.ACTIONS = editor.ACTIONS | {"go": GO[type(editor)]}
    typing = ("wait_for", "\nwaiting\n"), ("type", "typed"), "go"
    edited = "check_buffer", SOURCE + "edited\n"
    editor.play(fake, ("ask", "Go"), *typing, "wait", edited, typed=editor.ALLOW * 2)


@loopback_only
def test_a_retry_offers_to_undo_first(editor, backend):
    fake = backend(["handshake", edit("second", "2nd")])
    yes = {Neovim: "Undo them first\n", Emacs: "yes\n"}[type(editor)]
    actions = ("ask", "Go"), "wait", ("retry", ""), ("wait_for", "in place of the last"), "wait"
    chat = editor.play(fake, *actions, typed=editor.ALWAYS + yes)
    assert chat.count("* edit notes.txt: completed") == 2
    assert [run["prompt"][-2:] for run in fake.report()["runs"]] == ["Go", "Go"]


@loopback_only
def test_a_forced_undo_keeps_later_typing(editor, backend):
    force = {Neovim: 'vim.cmd("CaretUndo!")', Emacs: "(caret-bridge-undo t)"}[type(editor)]
    editor.ACTIONS = editor.ACTIONS | {"force": force}
    editor.play(
        backend(["handshake", edit("second", "2nd")]),
        *[("ask", "Go"), "wait", ("type", "later"), "force", ("wait_for", "keeps your typing")],
        ("check_buffer", SOURCE.replace("second", "2nd") + "later\n"),
        typed=editor.ALLOW,
    )
    assert (editor.home / "project" / "notes.txt").read_text(encoding="utf-8") == SOURCE


@loopback_only
def test_neovim_waits_while_a_long_diff_is_read_and_closes_one_that_is_withdrawn(tmp_path, backend):
    long = "".join(f"line {number}\n" for number in range(80))
    asks = [builtin("write", path=name, content=long) for name in ("notes.txt", "quit.txt")]
    late = builtin("write", wait=False, path="late.txt", content=long)
    editor = Neovim(tmp_path)
    editor.ACTIONS = editor.ACTIONS | {
        "read": """await(function() return _G.chosen end); _G.chosen = nil
            assert(vim.wo.diff and vim.fn.line("$") == 80 and vim.fn.winnr("$") == 2)""",
        "press": "vim.cmd({})",
        "closed": 'assert(vim.fn.tabpagenr("$") == 1 and vim.fn.bufname() == "notes.txt")',
    }
    steps = ["handshake", *asks, late, {"do": "steers", "within": 60}, "abort"]
    chat = editor.play(
        backend(steps),
        *[("ask", "Go"), "read", ("press", "normal G\r"), ("wait_for", "? Write quit.txt")],
        *["read", ("press", "quit"), ("wait_for", "? Write late.txt")],
        *["read", ("ask", "Stop"), "wait", "closed"],
        typed="Read\nAllow\nRead\nRead\n",
    )
    assert "* write quit.txt: The user refused" in chat
    assert "* write late.txt: withdrawn" in chat
    assert [path.read_text() for path in (tmp_path / "project").iterdir()] == [long]


@loopback_only
def test_neovim_shows_even_a_short_command_as_plain_text(tmp_path, backend):
    editor = Neovim(tmp_path)
    editor.ACTIONS = editor.ACTIONS | {
        "read": """await(function() return _G.chosen end)
            assert(vim.fn.getline(1) == {} and vim.bo.syntax == "" and vim.wo.conceallevel == 0)
            vim.cmd("quit")"""
    }
    fake = backend(["handshake", builtin("shell", command="echo `date`")])
    editor.play(fake, ("ask", "Go"), ("read", "echo `date`"), "wait", typed="Read\n")


@loopback_only
def test_emacs_does_not_ask_while_its_user_types(tmp_path, backend):
    editor = Emacs(tmp_path)
    editor.ACTIONS = editor.ACTIONS | {
        "typing": """(setq last-command 'self-insert-command) (await caret-bridge--permissions)
            (sleep-for 0.6) (unless caret-bridge--permissions (error "It has asked"))
            (setq last-command nil)"""
    }
    fake = backend(["handshake", edit("second", "2nd")])
    chat = editor.play(fake, ("ask", "Go"), "typing", "wait", typed=editor.ALLOW)
    assert "* edit notes.txt: completed" in chat


@loopback_only
def test_opencodes_plugin_finds_the_bridge_as_the_editors_do(tmp_path, backend):
    plugin = shutil.copytree(HOSTS / "opencode", tmp_path / "plugin")
    script = f"""import {{ Bridge }} from "{(plugin / "bridge.js").as_uri()}"
        await new Bridge(["caret-bridge"]).models().catch((error) => console.log(error.message))"""
    command, fake = [shutil.which("node"), "--input-type=module", "-e", script], backend()

    def said(path):
        with running(command, fake, tmp_path, PATH=path) as process:
            return process.communicate(timeout=PATIENCE)[0]

    plant_bridge(tmp_path / "project", "workspace")
    assert "pipx install" in said(".::../project")
    plant_bridge(tmp_path / "bin", "PATH")
    assert "I am PATH" in said(str(tmp_path / "bin"))
    plant_bridge(plugin / "caret-bridge", "beside")
    assert "I am beside" in said(str(tmp_path / "bin"))


@loopback_only
def test_the_bridge_is_found_beside_the_plugin_and_never_in_the_workspace(editor, backend):
    copy = shutil.copytree(HOSTS, editor.home / "hosts")
    editor.COMMAND = [str(word).replace(str(HOSTS), str(copy)) for word in editor.COMMAND]
    editor.COMMAND[0] = shutil.which(editor.COMMAND[0])
    if isinstance(editor, Emacs):
        tries = (
            "(condition-case e (caret-bridge-ask {}) (user-error (caret-bridge--insert (cadr e))))"
        )
        editor.ACTIONS = editor.ACTIONS | {"ask": tries}
    plant_bridge(editor.home / "project", "workspace")
    fake, actions = backend(), (("ask", "Go"), "wait")
    assert "pipx install" in editor.play(fake, *actions, PATH=".::../project")
    plant_bridge(editor.home / "bin", "PATH")
    plant_bridge(copy / type(editor).__name__.lower() / "caret-bridge", "beside")
    assert "I am beside" in editor.play(fake, *actions, PATH=str(editor.home / "bin"))


@loopback_only
def test_an_unsaved_buffer_keeps_its_files_mark_and_line_ends(editor, backend):
    (file := editor.home / "project" / "dos.txt").parent.mkdir()
    file.write_bytes(b"\xef\xbb\xbfone\r\n")
    change = builtin("edit", path="dos.txt", edits=[{"old_text": "one", "new_text": "1"}])
    editor.play(
        backend(["handshake", change]),
        *[("open", "dos.txt"), ("type", "two"), ("ask", "Go"), "wait", ("wait_for_buffer", "1")],
        *["undo", ("wait_for_buffer", "one")],
        typed=editor.ALLOW,
    )
    assert file.read_bytes() == b"\xef\xbb\xbfone\r\ntwo\r\n"
