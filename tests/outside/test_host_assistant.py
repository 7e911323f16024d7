"""The editors as assistants: unsaved buffers, reviews, undo, retry and search."""

import re

import pytest

from tests.outside.reference_hosts import SOURCE, Emacs, Neovim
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
