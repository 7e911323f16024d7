"""The store among other processes, on a full disk or a share, and with a wrong clock."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from bridge.model.content import TextPart, UserMessage
from bridge.model.failure import FailureError
from bridge.model.requests import ConversationList
from bridge.model.settings import Settings
from bridge.store import database, records
from bridge.store.records import Change, Record, Upstream
from bridge.store.store import Store
from bridge.store.tables import KEPT_TURNS
from tests.support.host import PATIENCE
from tests.support.steps import do
from tests.support.talk import FACT, MEMORY, TOOLS, on, stored, turn


def connect(folder):
    return closing(sqlite3.connect(folder / "conversations.db", isolation_level=None))


def select(folder, query):
    with connect(folder) as connection:
        return [value for (value,) in connection.execute(query)]


def blob(number, size=100):
    name = b"blob-%08d" % number
    return len(name).to_bytes(4) + name, (b"%d " % number * size)[:size]


async def add(store, old, text="hi", blobs=(), checkpoint=b"state", **fields):
    """Save one turn as a run does, and return the record and whether to collect its blobs."""
    upstream = Upstream(id="id", account="a", system="s", checkpoint=checkpoint)
    messages = (UserMessage((TextPart(text),)),)
    change = Change(messages=messages, status="completed", upstream=upstream, **fields)
    record, is_due = await store.commit(old, change, lambda: blobs, keep_blobs=True)
    await store.update_mirror(record)
    return record, is_due


@pytest.fixture
def machine(tmp_path):
    """`machine(name)` opens a store. All share one mirror."""
    (tmp_path / "mirror").mkdir()
    return lambda name: Store(Settings(state_dir=tmp_path / name, mirror=tmp_path / "mirror"))


def test_a_locked_store_does_not_hold_up_a_run_and_the_turn_is_saved(backend, reuse, tmp_path):
    host = reuse(backend(on("work", do("tools"), do("text", text="Done."))))
    turn(host, "one")
    with connect(tmp_path / "state") as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        run = host.start(prompt="work", conversation="c", tools=TOOLS)
        host.send("tool_result", run, call=host.expect("tool_call", run)["call"], content="ok")
        host.expect("text", run)
        assert len(stored(host)) == 2
    assert (host.finish(run).end["saved"], len(stored(host))) == (True, 6)


async def test_a_save_waits_out_a_lock_of_12_seconds(tmp_path, mock_clock):
    mock_clock.rate = 8
    store = Store(Settings(state_dir=tmp_path))
    record, _ = await add(store, Record(name="c"))
    with connect(tmp_path) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        async with trio.open_nursery() as tasks:
            tasks.start_soon(add, store, record)
            await trio.sleep(12)
            blocker.execute("ROLLBACK")
    assert select(tmp_path, "SELECT turn FROM turns") == [1, 2]


def test_deletes_beside_a_backup_stall_nobody_and_are_scrubbed_later(backend, reuse, tmp_path):
    fake, state = backend(MEMORY), tmp_path / "state"
    host, other = reuse(fake), reuse(fake)
    for name in "ab":
        turn(host, FACT, name)
    with connect(state) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM messages").fetchall()
        deletes = [host.start("conversation_delete", conversation=name) for name in "ab"]
        turn(other, "meanwhile")
        assert [host.finish(one).outcome for one in deletes] == ["completed"] * 2
    turn(other, "later")
    assert not any(b"teal" in path.read_bytes() for path in state.glob("conversations*"))


async def test_saves_that_come_together_share_a_transaction_but_not_a_failure(
    tmp_path, monkeypatch
):
    store, begun, refused = Store(Settings(state_dir=tmp_path)), [], []
    real = database.Database.transaction
    monkeypatch.setattr(
        database.Database, "transaction", lambda it, **how: begun.append(how) or real(it, **how)
    )

    async def stale():
        with pytest.raises(FailureError, match="changed meanwhile"):
            await add(store, Record(name="0"))
        refused.append(True)

    async with trio.open_nursery() as tasks:
        for number in range(256):
            tasks.start_soon(add, store, Record(name=str(number)))
    assert len(begun) <= 3
    async with trio.open_nursery() as tasks:
        tasks.start_soon(stale)
        for name in "abcd":
            tasks.start_soon(add, store, Record(name=name))
    assert (refused, select(tmp_path, "SELECT count(*) FROM turns")) == ([True], [260])


@pytest.mark.outside
def test_a_full_disk_is_named_and_a_delete_makes_room(tmp_path):
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m disk "$0" && exec "$@"']
    tool = [sys.executable, "-m", "tools.crash_store", "--full-disk", tmp_path, "--rounds", "1"]
    subprocess.run([*mounting, tmp_path, *tool], timeout=2 * PATIENCE, check=True)


@pytest.mark.parametrize("year", [1601, 1970, 4000])
async def test_what_a_wrong_clock_has_dated_can_be_read_back(machine, monkeypatch, year):
    one, two = machine("one"), machine("two")
    wrong = f"{year}-01-01T00:00:00.000Z"
    await add(one, Record(name="c"), began=wrong)
    monkeypatch.setattr(records, "now", lambda: wrong)
    record, _ = await add(two, await two.load("c", pytest.fail))
    assert (record.created, record.updated) == (wrong, wrong)
    assert [it.turn_count for it in await one.summaries(pytest.fail, ConversationList())] == [2]
    assert await one.load("c", pytest.fail) == record


async def test_a_machine_that_is_far_behind_has_no_conflict(machine):
    one, two = machine("one"), machine("two")
    await add(one, Record(name="c"))
    record, _ = await add(two, await two.load("c", pytest.fail), "summary", replaces=True)
    for _ in range(300):
        record, _ = await two.commit(record, Change(), tuple, keep_blobs=True)
    await two.update_mirror(record)
    assert await one.load("c", pytest.fail) == record


async def test_a_mirror_gets_about_what_each_turn_adds(machine, tmp_path):
    one, record, written, mirror = machine("one"), Record(name="c"), 0, tmp_path / "mirror"
    choices = records.KeptChoices(system="s" * 50_000)
    for number in range(60):
        blobs = [blob(150 * number + n) for n in range(150)]
        record, _ = await add(one, record, f"Turn {number}", blobs, choices=choices)
        written += next(mirror.glob("*.json")).stat().st_size
    # A blob of 100 bytes takes 180 as a line, and whole copies may treble that.
    assert written < 4 * 60 * 150 * 180
    theirs = await machine("two").newest("c", pytest.fail, whole=True)
    ours = await one.newest("c", pytest.fail, whole=True)
    assert (theirs.record, theirs.lineage) == (record, ours.lineage)
    assert (theirs.messages, theirs.turns) == (ours.messages, ours.turns)
    assert sorted(theirs.blobs) == sorted(ours.blobs)

    next(mirror.glob("*.parts/*")).unlink()
    with pytest.raises(FailureError, match="lacks its part"):
        await machine("two").load("c", pytest.fail)
    record, _ = await add(one, record)
    assert await machine("two").load("c", pytest.fail) == record
    record, _ = await add(one, record)
    await add(one, record, "A summary", replaces=True)
    [whole] = mirror.iterdir()
    assert len(json.loads(whole.read_bytes())["messages"]) == 1


async def test_the_latest_turns_keep_their_state_and_its_blobs(tmp_path):
    store, record = Store(Settings(state_dir=tmp_path)), Record(name="c")
    for number in range(1, 31):
        own = blob(number)
        record, _ = await add(store, record, "hi", [own], own[0][4:], extras={"sdk": {"n": number}})
    await store.collect(record, PATIENCE)
    latest = list(range(31 - KEPT_TURNS, 31))
    for table in ("checkpoints", "states"):
        assert select(tmp_path, f"SELECT turn FROM {table} ORDER BY turn") == latest
    assert select(tmp_path, "SELECT key FROM blobs ORDER BY key") == [blob(n)[0] for n in latest]
    assert (await store.record("c")).extras == {"sdk": {"n": 30}}


async def test_a_collection_that_runs_out_of_time_backs_off(tmp_path):
    store, record, dues = Store(Settings(state_dir=tmp_path)), Record(name="c"), []
    for number in range(8):
        record, is_due = await add(store, record, blobs=[blob(number, 100 if number else 2**21)])
        dues.append(is_due)
    await store.collect(record, -1)
    assert (dues, select(tmp_path, "SELECT count(*) FROM blobs")) == ([True] + [False] * 7, [8])


@pytest.mark.parametrize(("system", "journal"), [("nfs4", "delete"), ("ext4", "wal")])
def test_a_share_gets_no_write_ahead_log(tmp_path, monkeypatch, system, journal):
    (mounts := tmp_path / "mounts").write_text(f"a / nfs rw 0 0\nb {tmp_path} {system} rw 0 0\n")
    monkeypatch.setattr(database, "_MOUNTS", mounts)
    with closing(database.Database(tmp_path / "db")) as it, it.transaction() as connection:
        query = "SELECT * FROM pragma_journal_mode, pragma_fullfsync, pragma_auto_vacuum"
        assert connection.execute(query).fetchone() == (journal, 1, 2)
