"""The step `builtin`: what a scenario's author writes is what a host sees."""

import re
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from bridge.agent.builtins.parsing import exec_operation, query_operation
from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery
from bridge.testing.builtin_forms import TOOLS, service_form
from bridge.testing.scenario import ScenarioError, parse_scenario

SEARCH = {"pattern": "a*", "path": "src", "limit": 3}
ORDER = {"offset": 1, "sort": "path", "sort_ascending": False}
GREP = SEARCH | {"glob": "*.py", "ignore_case": True, "context_before": 2, "context_after": 2}
QUESTION = {"id": "q", "prompt": "Which?", "options": [{"id": "a", "label": "A"}], "multiple": True}
CALLS = [
    ("read", {"path": "a", "offset": -2, "limit": 5}),
    ("ls", {"path": "src", "ignore": ["*.o"]}),
    ("ls", {"path": "src", "limit": 2}),
    ("glob", SEARCH | ORDER),
    ("grep", GREP | ORDER | {"type": "py", "output_mode": "count", "multiline": True}),
    ("grep", GREP | {"literal": True}),
    ("write", {"path": "a", "content": "é\n"}),
    ("write", {"path": "a", "content": "AAE=", "encoding": "base64"}),
    ("edit", {"path": "a", "edits": [{"old_text": "x", "new_text": ""}]}),
    ("delete", {"path": "a"}),
    ("shell", {"command": "ls"}),
    ("shell", {"command": "ls", "cwd": "b", "timeout": 1.5, "background": True, "hard_timeout": 9}),
    ("shell_input", {"shell_id": 1, "text": "y\n"}),
    ("fetch", {"url": "http://127.0.0.1:9/"}),
    ("web_search", {"query": "trio"}),
    ("web_fetch", {"urls": ["a"]}),
    ("web_fetch", {"urls": ["a", "b"]}),
    ("computer", {"actions": [{"type": {"text": "hi"}}]}),
    ("record_screen", {"action": "save", "file_name": "a"}),
    ("diagnostics", {"path": "a"}),
    ("question", {"questions": [QUESTION]}),
    ("plan", {"plan": "Do it", "title": "T", "overview": "O", "todos": ["one"]}),
    ("switch_mode", {"mode": "plan", "explanation": "Why"}),
    ("subagent", {"subagent": "s", "prompt": "Go", "model": "m", "readonly": True}),
    ("list_resources", {"server": "s"}),
]


@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_the_bridge_reads_back_the_same_name_and_arguments(name, arguments):
    parse_scenario([{"do": "builtin", "name": name, "arguments": arguments}])
    step, kind, args = service_form(name, arguments)
    if step == "query":
        operation = query_operation(ParseDict({kind: args}, InteractionQuery()))
    else:
        field = f"{kind}_exec_args" if name == "list_resources" else f"{kind}_args"
        operation = exec_operation(ParseDict({field: args}, ExecServerMessage()))
    assert (operation.name, operation.arguments) == (name, arguments)


def test_every_tool_of_the_manual_has_a_form():
    page = (Path(__file__).parents[2] / "docs" / "workspace.md").read_text(encoding="utf-8")
    table = page.partition("| Group | Tool | Arguments |")[2].partition("\n\n")[0]
    cells = "".join(row.split("|")[2] for row in table.strip().splitlines())
    assert set(re.findall(r"`([a-z_]+)`", cells)) <= set(TOOLS) == {name for name, _ in CALLS}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("wirte", {}, '"wirte" (did you mean "write"?); known are: read, ls, glob, grep, write,'),
        ("write", {"path": "a", "file_text": ""}, "write takes: path, content, encoding?"),
        ("write", {"path": "a"}, '"content" is missing; write takes: path,'),
        ("shell", {"command": 1}, "arguments.command: expected a string, not 1"),
        ("edit", {"path": "a", "edits": [{"old": "x"}]}, 'edits[0]: unknown key "old"'),
        ("write", {"path": "a", "content": "*", "encoding": "base64"}, "is not base64"),
        ("ls", {"path": ".", "ignore": ["a"], "limit": 1}, "never sends both"),
        ("read", {"path": "a", "limit": 2**40}, "out of range"),
    ],
)
def test_a_mistake_is_named_with_what_would_work(name, arguments, message):
    with pytest.raises(ScenarioError, match=re.escape(message)):
        parse_scenario([{"do": "builtin", "name": name, "arguments": arguments}])
