"""bridge/protocol.md is true: its examples run, and it names all that the code has."""

import json
import re
from pathlib import Path

import attrs
import pytest

from bridge.fronts.stdio import vocabulary
from bridge.model.failure import Code

PAGE = (Path(__file__).parents[2] / "bridge" / "protocol.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"(?s)```transcript\n(.*?)```", PAGE)


def assert_fits(shown, actual):
    if isinstance(shown, dict):
        assert shown.keys() == actual.keys()
        for name in shown:
            assert_fits(shown[name], actual[name])
    elif isinstance(shown, str) and shown != "…":
        assert re.fullmatch("(?s)" + ".*".join(map(re.escape, shown.split("…"))), actual)
    elif shown != "…":
        assert shown == actual


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs_as_shown(spawn, example, tmp_path):
    host, calls = spawn(None, "--fake"), {}
    (project := tmp_path / "project").mkdir()
    for line in example.replace('"/project"', json.dumps(str(project))).splitlines():
        for shown_call, real_call in calls.items():
            line = line.replace(shown_call, real_call)
        if line.startswith(">"):
            host.write(line[2:].encode() + b"\n")
            continue
        shown, actual = json.loads(line[2:]), host.next_event()
        if shown["type"] == "text":
            # One line of the page stands for all the deltas up to the next event.
            while (following := host.next_event())["type"] == "text":
                actual["text"] += following["text"]
            host.put_back(following)
        if "call" in shown:
            calls[shown["call"]] = shown["call"] = actual["call"]
        assert_fits(shown, actual)
    if '"permission"' in example:
        assert (project / "conform-notes.txt").read_text() == "one\n"


def test_the_page_names_every_type_field_and_code():
    classes = [*vocabulary.REQUESTS.values(), *vocabulary.FOLLOW_UPS.values(), *vocabulary.EVENTS]
    names = [*vocabulary.REQUESTS, *vocabulary.FOLLOW_UPS, *vocabulary.EVENTS.values(), *Code]
    fields = [field for cls in classes for field in attrs.fields(cls)]
    names += [field.name for field in fields if field.metadata.get("in_lines", True)]
    assert len(EXAMPLES) >= 5
    assert any('"permission"' in example for example in EXAMPLES)
    assert [name for name in names if not re.search(rf"`{name}\??`", PAGE)] == []
