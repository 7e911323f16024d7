"""The journal and the restoration, on real files: an undo restores every byte, or changes none."""

import errno
import os
import shutil
import stat
import tempfile
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bridge.builtin_tools import disk
from bridge.builtin_tools.changes import git_process, records, restore, survey
from bridge.builtin_tools.changes.journal import Journal
from bridge.builtin_tools.changes.objects import Objects, object_id
from bridge.builtin_tools.changes.records import Record, Shelf
from bridge.builtin_tools.changes.restore import Plan, Restoration, RestoreError
from bridge.builtin_tools.paths import Workspace
from bridge.model.outcomes import ToolError
from tests.support.calls import lay_out, sleeper, until
from tests.support.trees import tree_of

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs Git")

PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "n/odd\udcff\n"])
BYTES = st.sampled_from([b"", b"one\r\n", b"two\r\n", b"\0\xff\xfe"])
CHANGES = st.one_of(
    st.tuples(st.just("write"), PATHS, BYTES),
    st.tuples(st.just("remove"), PATHS, st.none()),
    st.tuples(st.just("folder"), PATHS, st.none()),
    st.tuples(st.just("chmod"), PATHS, st.sampled_from([0o700, 0o750, 0o755])),
    st.tuples(st.just("link"), PATHS, st.sampled_from(["a", "d", "nowhere"])),
    st.tuples(st.just("rename"), PATHS, PATHS),
)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["command", "user"]), st.lists(CHANGES, min_size=1, max_size=3)),
    st.tuples(st.just("tool"), st.tuples(PATHS, st.none() | BYTES)),
)


def change(root, verb, name, argument):
    path = root / name
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if verb in ("remove", "folder", "link") and os.path.lexists(path):
            shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
        if verb == "write":
            path.write_bytes(argument)
        elif verb == "folder":
            path.mkdir()
        elif verb == "chmod":
            path.chmod(argument)
        elif verb == "link":
            path.symlink_to(argument)
        elif verb == "rename":
            path.rename(root / argument)


class Turn:
    def __init__(self, top, began="1", name="c"):
        self.root = top / "work"
        self.root.mkdir(exist_ok=True)
        self.trash = top / "trash"
        self.workspace = Workspace(self.root, (), top / "scratch")
        self.shelf = Shelf(top / "changes" / name, shutil.which("git"))
        self.shelf.open()
        self.journal = Journal(self.shelf, self.workspace, Record(began, str(self.root)))
        self.shelf.save(self.journal.record)

    def command(self, changes):
        self.journal.before_commands()
        self.user(changes)
        self.journal.after_commands()

    def user(self, changes):
        for each in changes:
            change(self.root, *each)

    def tool(self, call):
        name, data = call
        with suppress(OSError, ToolError):
            self.journal.before_write(name, follow=data is not None)
            path = self.workspace.locate(name, follow=data is not None)
            disk.delete_file(path) if data is None else disk.write_file(path, data)
        self.journal.after_write()

    def end(self):
        self.journal.close()
        self.journal.tidy()
        self.shelf.close()

    def plan(self):
        return Plan(self.shelf.find(self.journal.record.began))

    def undo(self):
        Restoration(self.plan(), self.shelf.objects, self.trash).run()


def differing(one, other):
    return {path for path in one | other if one.get(path) != other.get(path)}


def files(tree, paths):
    return {path: tree[path] for path in paths if path in tree and tree[path][1] is not None}


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.lists(STEPS, min_size=1, max_size=5), st.lists(CHANGES, max_size=2))
def test_an_undo_restores_every_byte_or_is_a_conflict(steps, later):
    with tempfile.TemporaryDirectory() as top:
        turn = Turn(Path(top).resolve())
        lay_out(turn.root, {"a": b"old\r\n", "b": b"\0old", "d/a": "old", "d/e/f": "old"})
        (turn.root / "b").chmod(0o600)
        start = now = tree_of(turn.root)
        # What each path held before the agent first changed it, and what the user changed.
        originals, users = {}, set()
        for who, what in [*steps, ("user", later)]:
            getattr(turn, who)(what)
            before, now = now, tree_of(turn.root)
            if who == "user":
                users |= differing(before, now)
            else:
                originals = {path: before.get(path) for path in differing(before, now)} | originals
        turn.end()
        conflicts = turn.plan().conflicts
        assert tree_of(turn.root) == now
        assert users or not conflicts
        turn.undo()
        after = tree_of(turn.root)
        assert users or after == start
        kept = tree_of(turn.trash) if turn.trash.exists() else {}
        assert files(now, differing(now, after)).items() <= kept.items()
        agents = originals.keys() - users
        assert files(after, agents) == files({k: v for k, v in originals.items() if v}, agents)
        if not conflicts:
            theirs = (now.keys() | after.keys()) - originals.keys()
            assert files(after, theirs) == files(now, theirs)
            for path in files(now, users).keys() | files(after, users).keys():
                assert after.get(path) in (now.get(path), originals.get(path))


@pytest.fixture(params=["one disk", "two disks"])
def disks(request, monkeypatch):
    """With two, no rename reaches the trash."""
    real = restore._rename

    def rename(source, target):
        if "trash" in target.parts:
            raise OSError(errno.EXDEV, "another disk")
        real(source, target)

    if request.param == "two disks":
        monkeypatch.setattr(restore, "_rename", rename)


@pytest.mark.usefixtures("disks")
def test_all_that_an_undo_replaces_is_in_its_trash(tmp_path):
    turn = Turn(tmp_path.resolve())
    lay_out(turn.root, {"a": "old", "d": "old", "linked": "old"})
    (turn.root / "twin").hardlink_to(turn.root / "linked")
    before = tree_of(turn.root)
    turn.command([("folder", "d", None), ("write", "d/e/f", b"f"), ("link", "link", "a")])
    turn.tool(("linked", b"new"))
    turn.end()
    turn.user([("write", name, b"mine") for name in ("a", "d/e/mine", "linked")])
    replaced = files(tree_of(turn.root), ["d/e/f", "d/e/mine", "link", "linked"])
    turn.undo()
    assert differing(before, tree_of(turn.root)) == {"a"}
    assert files(kept := tree_of(turn.trash), kept) == replaced


def test_a_failed_undo_does_not_overwrite_what_the_user_saved_meanwhile(tmp_path, monkeypatch):
    turn, real = Turn(tmp_path.resolve()), restore._rename
    lay_out(turn.root, {"a": "old"})
    turn.command([("write", "a", b"new")])
    turn.end()

    def rename(source, target):
        real(source, target)
        turn.user([("write", "a", b"mine")] if "trash" in target.parts else [])

    monkeypatch.setattr(restore, "_rename", rename)
    with pytest.raises(RestoreError) as raised:
        turn.undo()
    texts = [(folder / "a").read_text() for folder in (turn.root, turn.trash)]
    assert (raised.value.stuck, texts) == (["a"], ["mine", "new"])


@pytest.mark.usefixtures("disks")
def test_a_failure_at_any_step_changes_nothing(tmp_path, monkeypatch):
    turn = Turn(tmp_path.resolve())
    lay_out(turn.root, {"a": "old", "b": "old", "d/e/f": "old"})
    before = tree_of(turn.root)
    swaps = [("folder", "b", None), ("write", "b/x", b"x"), ("link", "d", "a"), ("write", "a", b"")]
    turn.command(swaps)
    turn.end()
    after = tree_of(turn.root)

    def failing(real, calls, at):
        def call(*arguments, **options):
            if next(calls) == at:
                raise OSError(errno.ENOSPC, "full")
            return real(*arguments, **options)

        return call

    for at in count():
        with monkeypatch.context() as patch, suppress(RestoreError):
            calls = count()
            for name in ("rename", "mkdir", "fsync"):
                patch.setattr(os, name, failing(getattr(os, name), calls, at))
            turn.undo()
            break
        assert (tree_of(turn.root), turn.trash.exists()) == (after, False)
    assert at > 10
    assert tree_of(turn.root) == before


@pytest.mark.parametrize("mine", ["gone", "new/mine"])
def test_a_file_that_the_user_makes_during_an_undo_stays(tmp_path, mine):
    turn = Turn(tmp_path.resolve())
    lay_out(turn.root, {"gone": "old"})
    turn.command([("remove", "gone", None), ("write", "new/a", b"a")])
    turn.end()
    plan = turn.plan()
    turn.user([("write", mine, b"mine")])
    before = tree_of(turn.root)
    with pytest.raises(RestoreError, match="it changed"):
        Restoration(plan, turn.shelf.objects, turn.trash).run()
    assert tree_of(turn.root) == before


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_new_conversation_takes_from_another_only_what_is_there_now(
    tmp_path, monkeypatch, is_damaged
):
    top, read, real = tmp_path.resolve(), [], survey.content_of
    lay_out((first := Turn(top, name="first")).root, {"a": "old", "b": "old b", "key": "secret"})
    time.sleep(0.1)
    first.command([])
    first.end()
    first.user([("remove", "key", None), ("write", "b", b"mine")])
    if is_damaged:
        shutil.rmtree(first.shelf.folder / "objects.git")
    monkeypatch.setattr(survey, "content_of", lambda *it: read.append(it[1]) or real(*it))
    second, before = Turn(top, name="second"), tree_of(first.root)
    second.command([("remove", "a", None), ("remove", "b", None)])
    second.end()
    assert any(name.endswith("a") for name in read) == is_damaged
    shutil.rmtree(first.shelf.folder)
    with pytest.raises(OSError, match="missing"):
        second.shelf.objects.read(object_id(b"secret"))
    second.undo()
    assert tree_of(second.root) == before


@pytest.mark.parametrize(
    "wait",
    [
        lambda objects: objects.add(bytes(1 << 20)),
        lambda objects: objects.read(object_id(b"")),
        lambda objects: objects.keep_only([object_id(b"")] * 10_000),
        lambda objects: objects.committed_folders(Path("/")),
    ],
)
def test_a_hung_git_is_killed_with_its_children_and_not_asked_again(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(git_process, "_GIT_SECONDS", 0.2)
    monkeypatch.setattr(git_process, "_WATCH_SECONDS", 0.02)
    (sleep, alive), threads = sleeper(), set(threading.enumerate())
    lay_out(tmp_path, {"git": f"#!/bin/sh\n{sleep} &\nwait", "store/objects/pack/x": ""})
    (tmp_path / "git").chmod(0o700)
    objects = Objects(str(tmp_path / "git"), tmp_path / "store")
    with pytest.raises(OSError, match="did not answer"):
        wait(objects)
    with suppress(OSError):
        objects.flush()
    until(lambda: not alive() and set(threading.enumerate()) <= threads)
    (tmp_path / "git").unlink()
    with pytest.raises(OSError, match="did not answer"):
        wait(objects)


def test_a_copy_that_finds_no_room_leaves_nothing(tmp_path):
    lay_out(tmp_path, {"git": f'#!/bin/sh\nulimit -f 100\nexec {shutil.which("git")} "$@"'})
    (tmp_path / "git").chmod(0o700)
    objects = Objects(str(tmp_path / "git"), tmp_path / "store")
    objects.add(os.urandom(1 << 20))
    with pytest.raises(OSError, match="Git failed"):
        objects.flush()
    assert list(tmp_path.glob("store/objects/*/*")) == []


def test_a_full_state_folder_is_named_and_nothing_changes(tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "full")

    turn = Turn(tmp_path.resolve())
    lay_out(turn.root, {"a": "old"})
    (turn.root / "twin").hardlink_to(turn.root / "a")
    turn.tool(("a", b"new"))
    turn.end()
    monkeypatch.setattr(shutil, "copyfileobj", fill)
    with pytest.raises(RestoreError, match=r"state folder \(no space"):
        turn.undo()
    assert ((turn.root / "a").read_text(), turn.trash.exists()) == ("new", False)


def test_a_workspace_that_is_too_large_is_not_copied_first(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_UNMEASURED_BYTES", 150)
    monkeypatch.setattr(survey, "MAX_BYTES", 900)
    turn, copied = Turn(tmp_path.resolve()), []
    lay_out(turn.root, {f"videos/{n}": str(n) * 100 for n in range(10)})
    with monkeypatch.context() as patch:
        patch.setattr(turn.shelf.objects, "add", copied.append)
        turn.command([])
    assert ("more than" in turn.journal.record.gap, len(copied)) == (True, 1)
    turn.end()
    (turn.root / "videos/9").unlink()
    before, turn = tree_of(turn.root), Turn(tmp_path.resolve(), "2")
    turn.command([("write", "videos/8", b"new")])
    turn.end()
    turn.undo()
    assert tree_of(turn.root) == before


def test_a_workspace_past_the_limits_leaves_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_ENTRIES", 1)
    turn = Turn(tmp_path.resolve())
    lay_out(turn.root, {"a": "old", "b": "old"})
    turn.command([("remove", "a", None)])
    turn.end()
    assert "more than 1 files" in turn.plan().record.gap


def test_the_store_keeps_to_its_bounds(tmp_path, monkeypatch):
    top, size = tmp_path.resolve(), 20_000
    monkeypatch.setattr(records, "_LEAST_WORTH_PACKING", 0)
    monkeypatch.setattr(records, "MAX_TURNS", 2)
    monkeypatch.setattr(records, "MAX_TOTAL_BYTES", 3 * size)
    (idle := Turn(top, name="idle")).command([("write", "a", os.urandom(size))])
    idle.end()
    for number in range(12):
        turn, before = Turn(top, f"{number:02}"), tree_of(top / "work")
        turn.command([("write", "a", os.urandom(size))])
        turn.end()
    assert not idle.shelf.folder.exists()
    assert sum(each.stat().st_size for each in top.glob("changes/c/**/objects/*/*")) < 8 * size
    assert turn.shelf.find("09") is None
    turn.undo()
    assert tree_of(turn.root) == before
