"""The store: who may run a conversation, and what happens when the disk lets it down."""

import json
import shutil
import sqlite3
import stat
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bridge.model.limits import MAX_OPEN_RUNS
from tests.support.talk import (
    FACT,
    MEMORY,
    QUESTION,
    answer,
    assistant,
    heard,
    last,
    names,
    notice,
    on,
    stored,
    turn,
    user,
)
from tools import crash_store

WAITING = on("wait", {"do": "text", "text": "Half"}, "hang")
FORMATS = Path(__file__).with_name("formats")


@pytest.fixture
def database(home):
    return home / "state" / "conversations.db"


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def open_run(host):
    run = host.start(prompt="wait", conversation="c")
    host.expect("text", run)
    return run


def test_a_second_run_is_busy_unless_it_preempts(backend, reuse):
    fake = backend(WAITING)
    host, other = reuse(fake), reuse(fake)
    for rival in (host, other):
        first = open_run(host)
        busy = rival.run("hi", conversation="c").end
        assert (busy["error"]["code"], busy["error"]["retryable"]) == ("busy", True)
        assert rival.request("conversation_delete", conversation="c").outcome == "busy"
        turn(rival, "hi", "unrelated")
        turn(rival, "instead", preempt=True)
        end = host.finish(first).end
        assert (end["status"], end["saved"]) == ("cancelled", True)
        assert stored(rival)[-4:] == [
            *(user("wait"), assistant("Half")),
            *(user("instead"), assistant("Yes.")),
        ]


def test_a_run_with_an_unreadable_image_preempts_nothing(backend, reuse, tmp_path):
    host, path = reuse(backend(WAITING)), tmp_path / "shot.png"
    prompt = [{"type": "text", "text": "look"}, {"type": "image", "path": str(path)}]
    first = open_run(host)
    assert host.run(prompt, conversation="c", preempt=True).outcome == "invalid_request"
    assert host.run("hi", conversation="c").outcome == "busy"
    path.write_bytes(b"\x89PNG\r\n\x1a\n")
    assert host.run(prompt, conversation="c", preempt=True).outcome == "completed"
    assert host.finish(first).outcome == "cancelled"


def test_runs_sent_together_take_the_conversation_in_their_order(backend, reuse):
    host = reuse(backend(WAITING))
    for name in "abcdef":
        run = {"type": "run", "conversation": name, "prompt": "wait"}
        lines = [run, run, run | {"preempt": True}, run | {"preempt": True, "prompt": "last"}]
        host.write("".join(json.dumps(x | {"id": n}) + "\n" for n, x in enumerate(lines)).encode())
        outcomes = [host.finish(number).outcome for number in range(4)]
        assert outcomes == ["cancelled", "busy", "cancelled", "completed"]


def test_processes_that_start_together_share_one_new_store(backend, reuse):
    fake = backend(MEMORY)
    hosts = [reuse(fake) for _ in range(3)]
    runs = [
        (host, host.start(prompt="hi", conversation=f"{number} of {id(host)}"))
        for number in range(5)
        for host in hosts
    ]
    assert [host.finish(run).end["saved"] for host, run in runs] == [True] * 15
    assert len(names(hosts[0])) == 15


def test_a_shutdown_saves_the_open_turn_and_a_kill_frees_the_conversation(backend, spawn, reuse):
    fake = backend(WAITING)
    host = spawn(fake)
    run = open_run(host)
    host.send("shutdown")
    end = host.finish(run).end
    host.wait()
    killed = spawn(fake)
    open_run(killed)
    killed.process.kill()
    killed.wait()
    turn(reuse(fake), "next")
    assert (end["saved"], heard(fake).count("wait"), heard(fake).count("Half")) == (True, 2, 1)


def test_a_signal_saves_as_many_turns_as_can_be_open(backend, spawn, database):
    host = spawn(backend([{"do": "text", "text": "Half"}, "hang"]))
    runs = [host.start(prompt="hi", conversation=str(number)) for number in range(MAX_OPEN_RUNS)]
    for run in runs:
        host.expect("text", run)
    host.process.terminate()
    assert [host.finish(run).end["saved"] for run in runs] == [True] * MAX_OPEN_RUNS
    query = "SELECT status, message_count, count(*) FROM turns GROUP BY 1, 2"
    assert execute(database, query) == [("cancelled", 2, MAX_OPEN_RUNS)]


def test_a_shutdown_does_not_wait_for_a_locked_store(backend, spawn, database):
    host = spawn(backend(WAITING))
    run = open_run(host)
    with closing(sqlite3.connect(database, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        host.send("shutdown")
        events = host.finish(run)
        assert host.wait() == 0
    assert (events.outcome, events.end["saved"]) == ("cancelled", False)
    assert "took too long" in notice(events, "not_saved")


@pytest.mark.skipif(sys.platform == "win32", reason="file modes")
def test_the_store_is_private_and_a_deleted_conversation_leaves_no_text(backend, reuse, database):
    host = reuse(backend(MEMORY))
    turn(host, FACT)
    files = [database.parent, *database.parent.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files} == {0}
    assert execute(database, "PRAGMA journal_mode") == [("wal",)]
    answer(host, "conversation_delete", conversation="c")
    assert not any(b"teal" in path.read_bytes() for path in files if path.is_file())
    assert not list(database.with_name("locks").iterdir())


def test_a_newer_or_damaged_store_is_refused_by_name_and_left_alone(
    backend, spawn, reuse, database
):
    fake = backend(MEMORY)
    first = spawn(fake)
    turn(first, FACT)
    first.close()
    execute(database, "PRAGMA wal_checkpoint(TRUNCATE)")
    sound = database.read_bytes()

    def changed(statement, start=sound):
        copy = database.with_name("copy")
        copy.write_bytes(start)
        execute(copy, statement)
        return copy.read_bytes()

    host = reuse(fake)
    for content, words in [
        (changed("PRAGMA user_version = 99"), "format 99, from a newer"),
        (b"Not a database. " * 100, "is damaged"),
        (sound[:4096] + b"\xff" * (len(sound) - 4096), "is damaged"),
        (sound[:10000], "is damaged"),
        (changed("CREATE TABLE other (x)", b""), "not a store of caret-bridge"),
    ]:
        database.write_bytes(content)
        for run in (host.run("hi", conversation="c"), host.request("conversation_list")):
            assert run.outcome == "storage_error"
            assert str(database) in run.end["error"]["message"]
            assert words in run.end["error"]["message"]
        assert database.read_bytes() == content
    assert len(fake.report()["runs"]) == 1
    assert host.run("no conversation").outcome == "completed"
    database.write_bytes(sound)
    turn(host, "hi")
    assert FACT in heard(fake)


def test_a_lost_blob_or_checkpoint_costs_a_rebuild_and_a_lost_message_fails(
    backend, spawn, database
):
    fake = backend("recall", allow_violations=True)
    host = spawn(fake, "--blob-entries", 1)
    turn(host, FACT)
    for damage in ("DELETE FROM blobs", "UPDATE checkpoints SET checkpoint = x'ff'"):
        execute(database, damage)
        run = turn(host, QUESTION)
        assert (run.text, run.notices) == (FACT, ["history_rebuilt"])
    for damage in ("UPDATE messages SET json = '{'", "DELETE FROM messages WHERE position = 0"):
        execute(database, damage)
        assert host.run("hi", conversation="c", system="new").outcome == "storage_error"
        assert host.request("conversation_get", conversation="c").outcome == "storage_error"


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit")
def test_a_disk_that_takes_no_more_keeps_the_answer_and_every_saved_turn(backend, spawn):
    import resource

    host = spawn(backend("recall"))
    turn(host, FACT)
    before = stored(host)
    limits = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (200_000, limits[1]))
    run = host.run(QUESTION + " " * 300_000, conversation="c")
    assert (run.outcome, run.text, run.end["saved"]) == ("completed", FACT, False)
    assert "was not saved" in notice(run, "not_saved")
    assert stored(host) == before
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, limits)
    run = turn(host, QUESTION)
    assert (run.text, run.notices) == (FACT, [])


def test_kills_at_random_moments_lose_no_saved_turn(tmp_path):
    assert crash_store.kill_at_random(tmp_path, kills=3, seed=1)["saved turns"] > 0


@pytest.mark.parametrize("fixture", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_every_released_format_still_opens_and_resumes(backend, reuse, database, fixture):
    database.parent.mkdir()
    shutil.copy(fixture / "conversations.db", database)
    fake = backend("recall")
    host = reuse(fake)
    assert names(host) == ["tools ✓", "colour"]
    [found] = answer(host, "conversation_list", query="TEAL")["conversations"]
    assert found["conversation"] == "colour"
    roles = [message["role"] for message in stored(host, "tools ✓")]
    assert roles == ["user", "assistant", "tool", "assistant"]
    answer(host, "conversation_import", path=str(fixture / "colour.json"), conversation="copy")
    for name in ("colour", "copy"):
        run = turn(host, QUESTION, name, history=stored(host, name))
        assert (run.text, run.notices, last(fake)["from_checkpoint"]) == (FACT, [], True)
