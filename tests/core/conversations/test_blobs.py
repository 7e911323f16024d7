"""Blobs stay within their budget, and none that is needed is lost."""

import sqlite3
import time
from contextlib import closing

from tests.support.host import PATIENCE
from tests.support.talk import FACT, MEMORY, QUESTION, answer, last, on, turn, user

AS_ROOTS = ("--quirk", "history-as-roots")
TINY = ("--blob-memory", 4000, "--blob-entries", 8)
TEXT = {"do": "text", "text": "Yes."}
SET_600 = {"do": "kv_set", "id": "blob {{n}}", "data": "data {{n}}", "size": 100, "repeat": 600}
GET_600 = {"do": "kv_get", "id": "blob {{n}}", "repeat": 600}


def gets(fake, start=b"blob "):
    asked = (one for one in last(fake)["kv"] if one["op"] == "get")
    return [one for one in asked if one["blob_id"].startswith(start.hex())]


def test_a_tiny_budget_loses_no_blob_of_an_open_run(backend, spawn, tmp_path):
    oldest = {"do": "kv_get", "id": "blob 0"}
    fake = backend([SET_600, oldest, {"do": "tools"}, TEXT])
    host = spawn(fake, *TINY)
    run = host.start(prompt="hi", tools=[{"name": "t"}])
    call = host.expect("tool_call", run)["call"]
    blobs = host.stats()["blobs"]
    assert blobs["entries"] <= 8
    assert blobs["bytes"] <= 4000
    assert blobs["spilled_bytes"] > 59_000
    host.send("tool_result", run, call=call, content="")
    assert host.finish(run).outcome == "completed"
    assert [one["size"] for one in gets(fake)] == [100]
    assert not any(one.get("error") for one in last(fake)["kv"])
    assert set(host.stats()["blobs"].values()) == {0}
    assert not list((tmp_path / "state").glob("conversations*"))


def test_stored_blobs_outlast_eviction_and_belong_to_one_conversation(backend, spawn):
    fake = backend(on("set", SET_600, TEXT, otherwise=[GET_600, TEXT]))
    host = spawn(fake, *TINY)
    turn(host, "set")
    turn(host, "get")
    assert len({one["sha256"] for one in gets(fake) if one["size"] == 100}) == 600
    assert host.stats()["blobs"]["evictions"] > 500
    turn(host, "get", "another")
    assert [one["found"] for one in gets(fake)] == [False] * 600


def test_a_blob_that_another_process_rewrote_is_not_served_stale(backend, reuse):
    def setting(size):
        step = {"do": "kv_set", "id": "blob", "data": "x", "size": size}
        return {"do": "if", "prompt_contains": f"set {size}", "then": [step]}

    fake = backend([{"do": "kv_get", "id": "blob"}, setting(1), setting(2), TEXT])
    one, other = reuse(fake), reuse(fake)
    for host, prompt in [(one, "set 1"), (one, "get"), (other, "set 2"), (one, "get")]:
        turn(host, prompt)
    assert [blob["size"] for blob in gets(fake, b"blob")] == [2]


def test_a_blob_over_the_limit_is_refused_and_costs_only_the_checkpoint(backend, spawn):
    fake = backend(on("big", {"do": "kv_set", "data": "x", "size": 5000}, TEXT))
    host = spawn(fake, "--blob-size", 4000, *AS_ROOTS)
    turn(host, "big")
    assert sum("--blob-size" in (one.get("error") or "") for one in last(fake)["kv"]) == 1
    assert turn(host, "next").notices == ["history_rebuilt"]
    held = host.stats()["blobs"]["entries"]
    run = host.run("hi", history=[user("fits"), user("x" * 5000)])
    assert (run.outcome, len(fake.report()["runs"])) == ("limit_exceeded", 2)
    assert host.stats()["blobs"]["entries"] == held


def test_a_request_whose_blobs_cannot_spill_is_admitted_not_at_all(backend, spawn, tmp_path):
    (tmp_path / "state").write_text("not a folder")
    host = spawn(backend(MEMORY), *TINY, *AS_ROOTS)
    run = host.run("hi", history=[user("fits"), user("x" * 5000)])
    assert (run.outcome, host.stats()["blobs"]["entries"]) == ("storage_error", 0)
    assert host.run("hi").outcome == "completed"


def test_idle_blobs_leave_memory_and_come_back_from_disk(backend, spawn):
    host = spawn(backend("recall"), "--blob-idle", 0.05)
    turn(host, FACT)
    deadline = time.monotonic() + PATIENCE
    while host.stats()["blobs"]["entries"]:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    run = turn(host, QUESTION)
    assert (run.text, run.notices) == (FACT, [])


def test_blobs_that_nothing_cites_are_collected(backend, reuse, spawn, tmp_path):
    def junk(number):
        # A space would pass for the length of an id, and make each search several times slower.
        step = {"do": "kv_set", "data": f"junk.{number}", "size": 600_000}
        return {"do": "if", "runs": [number], "then": [step]}

    steps = ["handshake", *map(junk, range(1, 33)), {"do": "text", "text": "{{recall}}"}]
    host = reuse(backend({"service": {"blob_ids": "long"}, "steps": steps}))

    def count(where):
        with closing(sqlite3.connect(tmp_path / "state" / "conversations.db")) as database:
            return database.execute(f"SELECT count(*) FROM blobs WHERE {where}").fetchone()[0]

    turn(host, FACT)
    # On a busy machine a collection may run out of time. The next comes once the blobs double.
    for number in range(2, 33):
        turn(host, "more")
        if number >= 12 and count("length(data) = 600000") < 9:
            break
    assert count("length(data) = 600000") < 9
    assert count("CAST(data AS TEXT) LIKE 'junk.1junk%'") == 0
    host = spawn(backend("recall"))
    run = turn(host, QUESTION)
    assert (run.text, run.notices) == (FACT, [])
    answer(host, "conversation_delete", conversation="c")
    assert (count("1"), host.stats()["blobs"]["entries"]) == (0, 0)


def test_a_run_without_a_conversation_never_loads_sqlite(backend, spawn, tmp_path):
    imports, env = tmp_path / "imports", {"PYTHONPROFILEIMPORTTIME": "1"}
    with imports.open("wb") as stderr:
        host = spawn(backend(MEMORY), "--blob-entries", 1, env=env, stderr=stderr)
        assert host.run("hi", history=[user("before")]).outcome == "completed"
        host.stats()
        host.close()
    assert "bridge.store.blobs" in imports.read_text()
    assert "sqlite3" not in imports.read_text()
