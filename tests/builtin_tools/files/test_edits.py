"""An edit changes what was asked, and nothing else about the file."""

import errno
import os
import random
import re
import struct
import sys

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from bridge.builtin_tools import disk
from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.files import diffs
from bridge.builtin_tools.files.diffs import unified_diff
from bridge.builtin_tools.files.tools import Files
from bridge.builtin_tools.paths import Workspace
from bridge.model.editor import Buffers, Editor
from bridge.model.operations import Acting, Edit, Replacement
from bridge.model.outcomes import ToolError
from tests.fuzz.budget import budget
from tests.support.calls import call, edit, lay_out

MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be", b"": "utf-8"}
TEXT = st.lists(
    st.sampled_from([*"abc \xe9\u65e5\U0001f600\r\n\n\ufeff\u2028", "\r\n"]), max_size=16
)


@pytest.fixture
def play(agent, workspace):
    def run(*steps, **fields):
        tools = {"read": "allow", "write": "allow"}
        return agent.play(*steps, workspace=str(workspace), builtin_tools=tools, **fields)

    return run


def applied(diff, old):
    """The text that a diff makes of `old`. Each line and each count in it is checked."""
    lines, new, done = re.findall(r".*\n|.+", old), [], 0
    for hunk in re.split(r"(?m)^(?=@@ )", diff)[1:]:
        head, _, body = hunk.partition("\n")
        numbers = re.fullmatch(r"@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", head).groups()
        start, count, new_start, new_count = (int(number or 1) for number in numbers)
        rows = re.findall(r"(.)(.*)\n(\\ No newline at end of file\n)?", body)
        before, after = (
            [text + "\n" * (not bare) for sign, text, bare in rows if sign in signs]
            for signs in (" -", " +")
        )
        start -= bool(count)
        assert (start >= done, lines[start : start + count]) == (True, before)
        new += lines[done:start]
        assert (len(new), len(after)) == (new_start - bool(new_count), new_count)
        new += after
        done = start + count
    return "".join(new + lines[done:])


@st.composite
def edits_of_any_bytes(draw):
    text, new = "".join(draw(TEXT)), "".join(draw(TEXT))
    start = draw(st.integers(0, len(text)))
    old = text[start : start + draw(st.integers(1, 8))]
    others = [(b"", "shift_jis"), (b"", "latin-1"), (b"", "utf-32"), (b"", "utf-16-le")]
    mark, encoding = draw(st.sampled_from([*MARKS.items(), *MARKS.items(), *others]))
    data = mark + text.encode(encoding, "ignore")
    at, stray = draw(st.integers(0, len(data))), draw(st.just(b"") | st.binary(max_size=3))
    return data[:at] + stray + data[at:], old, new


def lf(text):
    return text.replace("\r\n", "\n")


def test_an_edit_of_any_bytes_changes_just_its_span_or_nothing(workspace):
    path, outcomes = workspace / "a", []

    async def perform(operation):
        files = Files(Workspace(workspace, (), workspace.parent), Editor(), Buffers())
        proposal = await files.propose_change(operation)
        assert (await proposal.act(Acting("call", print, True))).diff == proposal.detail
        return proposal.detail

    @budget(300)
    @given(edits_of_any_bytes())
    @example((b"a\r\r\nb", "\r\nb", "c"))
    def check(case):
        data, old, new = case
        path.write_bytes(data)
        try:
            diff = trio.run(perform, Edit("a", (Replacement(old, new),)))
        except ToolError:
            outcomes.append("refused")
            assert path.read_bytes() == data
            return
        outcomes.append("done")
        mark = next(filter(data.startswith, MARKS))
        assert path.read_bytes().startswith(mark)
        before, after = (
            each[len(mark) :].decode(MARKS[mark]) for each in (data, path.read_bytes())
        )
        assert applied(diff, before) == after
        # Some span holds the old text. All around it is the same, and in it is the new text.
        spans = (
            (before[:start], before[end:])
            for start in range(len(before))
            for end in range(start + 1, len(before) + 1)
            if lf(before[start:end]) == lf(old)
        )
        # Only its line ends may have been made like the file's.
        put = "\r*\n".join(map(re.escape, re.split("\r*\n", new)))
        assert any(re.fullmatch(re.escape(a) + put + re.escape(b), after) for a, b in spans)

    check()
    assert min(outcomes.count("done"), outcomes.count("refused")) > 30
    assert [each.name for each in workspace.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("data", "byte"),
    [("ok \xe9\nx ".encode() + b"\xff", "0xff"), ("ok\n\u65e5\u672c".encode("shift_jis"), "0x93")],
)
def test_a_file_that_does_not_decode_is_refused_by_its_byte(play, workspace, data, byte):
    lay_out(workspace, {"a": data})
    steps = [call("read", path="a"), call("pi_read", path="a"), edit("a", ("ok", "\xb1"))]
    for result in play(*steps, call("write", path="a", file_text="na\xefve")).results:
        assert f"a is not valid UTF-8: line 2 has the byte {byte}." in result["error"]["reason"]
    assert (workspace / "a").read_bytes() == data
    assert "success" in play(call("delete", path="a")).results[0]


@pytest.mark.parametrize(
    ("step", "after"),
    [
        (call("write", path="a", file_text="x\ny\n"), b"x\ny\n"),
        (edit("a", ("x\r\n", "x\n")), b"x\ny\r\n"),
        (edit("a", ("x\ny", "x\ny")), b"x\r\ny\r\n"),
        (call("write", path="a", file_text="x\nz\n"), b"x\r\nz\r\n"),
    ],
)
def test_line_ends_change_only_when_that_is_all_that_is_asked(play, workspace, step, after):
    lay_out(workspace, {"a": b"x\r\ny\r\n"})
    assert "success" in play(step).results[0]
    assert (workspace / "a").read_bytes() == after


def test_a_cut_read_says_so_and_its_note_is_never_written_back(play, workspace):
    lay_out(workspace, {"a": ("x" * 1023 + "\n") * 5000, "b": "whole\n"})
    note = "\n[Cut: lines 1-4096 of 5000. Go on with offset=4097.]"
    read, write, whole = play(
        call("read", path="a"),
        call("write", path="a", file_text=f"y\n{note}", tool_call_id="another"),
        call("read", path="b"),
    ).results
    assert read["success"]["content"]["length"] == 2**22 + len(note)
    assert "would lose the rest" in write["error"]["reason"]
    assert whole["success"]["content"] == "whole\n"


def acl(user):
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)


def all_of(path):
    status, attributes = path.stat(), {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, attributes


@pytest.mark.skipif(sys.platform != "linux", reason="Python has extended attributes only there")
def test_an_edit_neither_drops_nor_adds_an_acl_or_an_attribute(play, workspace):
    lay_out(workspace, {"with": "old", "without": "old"})
    try:
        os.setxattr(workspace / "with", "system.posix_acl_access", acl(1234))
        os.setxattr(workspace / "with", "user.note", b"kept")
        os.setxattr(workspace, "system.posix_acl_default", acl(4321))
    except OSError:
        pytest.skip("this file system has no ACLs")
    before = {path: all_of(path) for path in workspace.iterdir()}
    play(edit("with", ("old", "new")), edit("without", ("old", "new")))
    assert {path: all_of(path) for path in workspace.iterdir()} == before
    assert [path.read_text() for path in before] == ["new", "new"]


def test_hard_links_stay_and_one_outside_is_asked_about(play, workspace):
    lay_out(workspace, {"a": "old and long", "b": "old"})
    os.link(workspace / "a", workspace / "twin")
    os.link(workspace / "b", outside := workspace.parent / "outside")
    steps = edit("a", ("old and long", "new")), edit("b", ("old", "new"))
    [asked] = play(*steps, reply=lambda _: {"allow": False}).events.of_type("permission")
    assert asked["title"] == "Edit b (the file has a hard link elsewhere, which changes with it)"
    assert ((workspace / "twin").read_text(), outside.read_text()) == ("new", "old")


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_full_disk_leaves_the_file_as_it_was(workspace, monkeypatch, is_linked):
    lay_out(workspace, {"a": "old"})
    if is_linked:
        os.link(workspace / "a", workspace.parent / "twin")

    def write_a_little(descriptor, data, write=os.write):
        write(descriptor, data[:2])
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_a_little)
        with pytest.raises(OSError, match="full"):
            disk.write_file(workspace / "a", b"new and longer")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "old"}


def changed_lines(diff):
    return re.findall(r"(?m)^[-+].*", diff)[2:]


@pytest.mark.parametrize("count", [12_000, 200_000])
@pytest.mark.parametrize("kinds", [7, 10**9])
def test_two_distant_edits_are_two_small_hunks(count, kinds):
    old = [f"line {n % kinds}\n" for n in range(count)]
    new = [*old[:4], "first\n", *old[5:-11], "second\n", *old[-10:]]
    diff = unified_diff("a", "".join(old), "".join(new))
    assert changed_lines(diff) == [f"-{old[4][:-1]}", "+first", f"-{old[-11][:-1]}", "+second"]
    assert diff.count("\n") == 2 + 2 * 9


def test_a_long_insertion_and_every_other_line_are_shown_exactly():
    old = [f"line {n}\n" if n % 3 else "}\n" for n in range(9900)]
    other = [f"new {n}\n" if n % 2 else line for n, line in enumerate(old)]
    assert len(changed_lines(unified_diff("a", "".join(old), "".join(other)))) == 9900
    inserted = [*old[:5], *["x\n", "}\n"] * 3000, *old[5:-1], "end\n"]
    assert len(changed_lines(unified_diff("a", "".join(old), "".join(inserted)))) == 6002


def test_any_diff_turns_the_old_text_into_the_new():
    chance = random.Random(1)
    for size in [*range(40)] * 10 + [700, 1500, 3000] * 8 + [40_000]:
        kinds = chance.choice([2, 50, 10**6])
        old = [f"{chance.randrange(kinds)}\n" for _ in range(size)]
        new = list(old)
        for _ in range(chance.choice([1, 3, 30])):
            at, most = chance.randrange(len(new) + 1), chance.choice([2, size // 3 + 1])
            added = chance.choices([*old[:20], "\n", "new\n"], k=chance.randrange(most))
            new[at : at + chance.randrange(most)] = added
        before, after = ("".join(lines) + chance.choice(["", "", "0"]) for lines in (old, new))
        assert applied(unified_diff("a", before, after), before) == after


async def test_a_diff_stops_when_its_call_is_cancelled(monkeypatch):
    over, windows, token = trio.Event(), [], trio.lowlevel.current_trio_token()

    def match(*_):
        windows.append(token.run_sync_soon(scope.cancel))
        trio.from_thread.run(trio.sleep, 0.01, trio_token=token)
        return []

    def work():
        try:
            unified_diff("a", "a\n" * 20_000, "b\n" * 20_000)
        finally:
            token.run_sync_soon(over.set)

    monkeypatch.setattr(diffs, "_common_lines", match)
    with trio.CancelScope() as scope:
        await in_thread(work)
    await over.wait()
    assert len(windows) == 1
