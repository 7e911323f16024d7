"""A host that was written against version 1 still works: lines may only gain fields and notices."""

import json
from pathlib import Path

import pytest

from tests.compatibility.transcripts import VARYING, Player

TRANSCRIPTS = sorted((Path(__file__).parent / "v1").glob("*.json"))


def assert_covers(now, then, name=""):
    assert type(now) is type(then), (name, now, then)
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), (name, now, then)
        for key in then:
            assert_covers(now[key], then[key], key)
    elif name == "capabilities":
        assert set(then) <= set(now)
    elif isinstance(then, list):
        assert len(now) == len(then), (name, now, then)
        for item, recorded in zip(now, then, strict=True):
            assert_covers(item, recorded, name)
    elif name not in VARYING:
        assert now == then, name


def kinds(event):
    return event["type"], event.get("code")


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_a_recorded_transcript_is_still_served(backend, tmp_path, path):
    transcript = json.loads(path.read_text(encoding="utf-8"))
    player = Player(backend(transcript["scenario"]), tmp_path)
    ready, *lines = transcript["lines"]
    known = {kinds(event) for line in lines for event in line.get("<", ())}
    try:
        assert_covers(player.host.ready, *ready["<"])
        for line in lines:
            if ">" in line:
                player.send(line[">"])
            else:
                events = player.until(line["<"][-1]["type"])
                assert_covers([event for event in events if kinds(event) in known], line["<"])
    finally:
        player.host.close()
