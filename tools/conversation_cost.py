"""Measure the bridge's CPU time for turn 20 and turn 2,000 of a stored conversation, and a search.

.venv/bin/python -m tools.conversation_cost [search]
"""

import random
import statistics
import string
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

import psutil

from bridge.model.content import AssistantMessage, TextPart, UserMessage
from bridge.store.archive import dump_message, split_turns
from bridge.store.database import Database
from bridge.store.records import Archive, Record, now
from bridge.store.tables import Rows
from tests.support.host import Host, clean_environment
from tests.support.threaded_backend import ThreadedBackend

EARLY, LATE = 20, 2000
# The system counts CPU time in ticks of 10 ms, so each figure is a mean over many turns.
CONVERSATIONS, WINDOW = 8, 10
LARGEST_RATIO = 1.5
SEARCHED, TURNS, LONGEST_SEARCH = 10_000, 3, 0.1


def _talk(host, name, first, count):
    """Return the bridge's mean CPU time for these turns, in milliseconds."""
    process = psutil.Process(host.process.pid)
    before = sum(process.cpu_times()[:2])
    for number in range(first, first + count):
        run = host.run(f"Question {number}. " * 15, conversation=name)
        assert (run.outcome, run.end["saved"], run.notices) == ("completed", True, [])
    return 1000 * (sum(process.cpu_times()[:2]) - before) / count


def _fill(folder):
    """Store conversations whose words follow Zipf's law, and return the words by frequency."""
    draw = random.Random(1)
    words = [
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 9))) for _ in range(50_000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def said(kind, count):
        text = " ".join(draw.choices(words, cum_weights=weights, k=count))
        return dump_message(kind((TextPart(text),)))

    pool = [[said(UserMessage, 25), said(AssistantMessage, 175)] for _ in range(2000)]
    database = Database(folder / "conversations.db")
    with database.transaction(write=True) as connection:
        for name in map(str, range(SEARCHED)):
            texts, time_ = [text for turn in draw.sample(pool, TURNS) for text in turn], now()
            counts = {"message_count": len(texts), "turn_count": TURNS}
            record = Record(
                name=name, title=name, created=time_, updated=time_, revision="a", **counts
            )
            archive = Archive(record, texts, split_turns(texts, time_), ["a"])
            Rows(database, connection, name).put(archive, follows="")
    database.close()
    return words


def search():
    with tempfile.TemporaryDirectory() as home:
        words, slowest = _fill(Path(home)), 0
        environment = clean_environment(home, CARET_BRIDGE_ENDPOINT="http://127.0.0.1:1")
        host = Host(["--state-dir", home], environment)
        process = psutil.Process(host.process.pid)
        for what, fields in {
            "no match": {"query": "nowhere-at-all"},
            "no match, limit 50": {"query": "nowhere-at-all", "limit": 50},
            "a rare word": {"query": max(words[2000:2100], key=len)},
            "two common words, limit 50": {"query": " ".join(words[:2]), "limit": 50},
        }.items():
            host.request("conversation_list", **fields)
            times, before = [], sum(process.cpu_times()[:2])
            for _ in range(9):
                began = time.perf_counter()
                found = host.request("conversation_list", **fields).end["result"]["conversations"]
                times.append(time.perf_counter() - began)
            cpu = (sum(process.cpu_times()[:2]) - before) / len(times)
            slowest = max(slowest, wall := statistics.median(times))
            print(f"{what}: {len(found)} found in {wall:.3f} s, with {cpu:.3f} s of CPU")
        host.close()
    return int(slowest > LONGEST_SEARCH)


def turns():
    # No handshake, so the service asks for no blob: their number must grow with the turns.
    steps = ["request_context", {"do": "text", "text": "An answer. ", "size": 1000, "chunk": 50}]
    with tempfile.TemporaryDirectory() as home, ThreadedBackend(steps) as fake:
        host = Host([], clean_environment(home, CARET_BRIDGE_ENDPOINT=fake.url))
        _talk(host, "long", 1, LATE - 1)
        early = late = 0
        # In alternation, so that a change in the machine's load falls on both.
        for number in range(CONVERSATIONS):
            _talk(host, str(number), 1, EARLY - WINDOW // 2)
            early += _talk(host, str(number), EARLY - WINDOW // 2 + 1, WINDOW) / CONVERSATIONS
            late += _talk(host, "long", LATE + number * WINDOW, WINDOW) / CONVERSATIONS
        host.close()
    print(f"turn {EARLY}: {early:.1f} ms, turn {LATE}: {late:.1f} ms, ratio {late / early:.2f}")
    return int(late > LARGEST_RATIO * early)


if __name__ == "__main__":
    raise SystemExit(search() | (0 if sys.argv[1:] == ["search"] else turns()))
