"""Remembered answers, the to-do list, and what an activity says of its call."""

import json

import pytest

from bridge.model import operations as ops
from bridge.model.events import Activity
from bridge.model.grants import scope_of
from tests.support.calls import SAY_DONE, call, edit, lay_out, query, use
from tests.support.mcp_server import PROGRAM
from tests.support.sdk_rig import SdkRig
from tests.support.sdk_runs import builtin

ASKING = dict.fromkeys(("read", "write", "shell"), "ask")


def asked_in(agent, workspace, *steps, allow=True, remember="run", **fields):
    fields = {"workspace": str(workspace), "builtin_tools": ASKING, "sandbox": "off"} | fields
    answer = {"allow": allow, "remember": remember, "reason": "Not today."}
    played = agent.play(*steps, SAY_DONE, reply=lambda _: answer, **fields)
    return played, [each.get("covers") for each in played.events.of_type("permission")]


def write(path):
    return call("write", path=path, file_text="x")


def test_an_answer_covers_only_calls_that_can_do_no_more(agent, workspace):
    shell = [call("shell", command=command) for command in ("true", "true", "true; true")]
    guarded = [write(".cursorignore"), write(".vscode/a"), write(".vscode/a")]
    steps = write("a"), edit("a", ("x", "y")), *guarded, call("delete", path="a"), *shell
    _, asked = asked_in(agent, workspace, *steps)
    deletions, edits = "deletions in the workspace", "edits in the workspace"
    assert asked == [edits, None, None, None, deletions, "this command", "this command"]
    assert asked_in(agent, workspace, write("a"))[1] == [edits]


def test_a_refusal_is_remembered_with_its_reason(agent, workspace):
    played, asked = asked_in(agent, workspace, write("a"), write("b"), allow=False)
    assert (len(asked), list(workspace.iterdir())) == (1, [])
    failed = [(each["kind"], each["reason"], each["text"]) for each in played.activities("failed")]
    assert failed == [("write", "refused", "The user refused this. Not today.")] * 2


def test_an_answer_settles_the_open_permissions_that_it_covers(agent, workspace):
    steps = write("a") | {"wait": False}, write("b"), SAY_DONE
    host, run = agent.host, agent.start(*steps, workspace=str(workspace), builtin_tools=ASKING)
    first, second = host.expect("permission", run), host.expect("permission", run)
    assert ("old_text" in first, first["new_text"]) == (False, "x")
    host.send("answer", run, call=first["call"], allow=True, remember="conversation")
    assert "no conversation" in host.expect("refused")["error"]["message"]
    host.send("answer", run, call=first["call"], allow=True, remember="run")
    assert [each["call"] for each in host.finish(run).of_type("call_cancelled")] == [second["call"]]
    assert (workspace / "b").exists()


def test_an_answer_does_not_pass_to_another_server_of_the_same_name(agent, workspace):
    answer = json.dumps({"content": [{"type": "text", "text": "Me."}]})
    fields = {"remember": "conversation", "conversation": str(workspace)}
    asked = [
        asked_in(
            agent,
            workspace,
            use("kit_who", answer=answer),
            builtin_tools={"mcp": "ask"},
            mcp_servers={"kit": PROGRAM | {"env": {"STAGE": stage}}},
            **fields,
        )[1]
        for stage in ("test", "test", "live")
    ]
    assert asked == [["calls of kit/who"], [], ["calls of kit/who"]]


def todos(merge, *items):
    update = {
        "call_id": "a",
        "tool_call": {"update_todos": {"args": {"todos": items, "merge": merge}}},
    }
    kinds = "tool_call_started", "tool_call_completed"
    return [{"do": "message", "json": {"interaction_update": {kind: update}}} for kind in kinds]


def listed(events):
    return [(each["text"], each["status"]) for each in events.of_type("todos")[-1]["items"]]


def test_a_conversation_keeps_both_through_a_restart_but_not_an_export(
    new_agent, tmp_path, workspace
):
    (other := tmp_path / "other").mkdir()
    lasting = {"remember": "conversation", "conversation": "c"}
    made = todos(False, *({"id": name, "content": name, "status": 1} for name in "xy"))
    with new_agent(tmp_path / "home") as first:
        assert len(asked_in(first, workspace, write("a"), *made, **lasting)[1]) == 1
    with new_agent(tmp_path / "home") as second:
        done = todos(True, {"id": "x", "status": 3})
        played, asked = asked_in(second, workspace, write("b"), *done, **lasting)
        assert (asked, listed(played.events)) == ([], [("x", "completed"), ("y", "pending")])
        assert len(asked_in(second, other, write("b"), conversation="c")[1]) == 1
        host, path = second.host, str(tmp_path / "c.json")
        host.request("conversation_export", conversation="c", path=path)
        host.request("conversation_delete", conversation="c")
        assert host.request("conversation_import", path=path).outcome == "completed"
        assert len(asked_in(second, workspace, write("c"), **lasting)[1]) == 1


def test_an_answer_follows_no_link_to_another_folder(agent, workspace):
    link, lasting = workspace / "current", {"remember": "conversation", "conversation": "link"}
    for name in "ab":
        (workspace / name).mkdir()
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        assert len(asked_in(agent, link, write("a"), **lasting)[1]) == 1


def test_an_answer_stays_on_its_machine(new_agent, tmp_path, workspace):
    (mirror := tmp_path / "mirror").mkdir()
    for number, name in enumerate(("here", "there", "here")):
        with new_agent(tmp_path / name, CARET_BRIDGE_MIRROR=mirror) as one:
            found = one.host.request("conversation_list", query="done").end["result"]
            assert len(found["conversations"]) == bool(number)
            lasting = {"remember": "conversation", "conversation": "c"}
            assert len(asked_in(one, workspace, write("a"), **lasting)[1]) == 1


def test_the_list_goes_with_its_turn(agent, workspace):
    fields = {"conversation": str(workspace), "builtin_tools": {"question": "ask"}}

    def add(name, *steps, **more):
        steps = *todos(True, {"id": name, "content": name}), *(steps or [SAY_DONE])
        return "".join(text for text, _ in listed(agent.play(*steps, **fields | more).events))

    assert (add("a"), add("b")) == ("a", "ab")
    error = {"do": "error", "code": "internal"}
    assert add("x", error, after_turn=1, outcome="upstream_error") == "ax"
    assert add("c") == "abc"
    # A run with no tools replaces turns too.
    agent.play(conversation=str(workspace), after_turn=1)
    assert add("d") == "ad"
    assert listed(agent.play(*todos(False), SAY_DONE, **fields).events) == []
    assert add("e") == "e"


def test_an_accepted_plan_becomes_the_list(agent, workspace):
    plan = query("create_plan", plan="Go", todos=[{"id": n, "content": n.upper()} for n in "xy"])
    steps = plan, *todos(True, {"id": "x", "status": 3})
    played, _ = asked_in(agent, workspace, *steps, builtin_tools={"plan": "ask"})
    assert listed(played.events) == [("X", "completed"), ("Y", "pending")]


def test_context_and_answers_on_the_sdk_runtime(workspace):
    lay_out(workspace, {"a": "saved\n"})
    fields = {"workspace": str(workspace), "builtin_tools": ASKING, "conversation": "c"}
    change = builtin("edit", path="a", edits=[{"old_text": "two", "new_text": "2"}])
    with SdkRig() as rig:
        words = rig.fake.marker([change, {"do": "text", "text": "{{prompt}}"}])
        prompt = [{"type": "file", "path": "a", "start_line": 2}, {"type": "text", "text": words}]
        buffers = [{"path": "a", "text": "one\ntwo\n"}]
        run = rig.host.start(prompt=prompt, buffers=buffers, **fields)
        asked = rig.host.expect("permission", run)
        rig.host.send("answer", run, call=asked["call"], allow=True, remember="conversation")
        assert '<file path="a" start_line="2">\ntwo\n' in rig.host.finish(run).text
        later = rig.play([builtin("write", path="b", content="x"), SAY_DONE], **fields)
    assert (later.outcome, later.of_type("permission")) == ("completed", [])
    assert [(workspace / name).read_text() for name in "ab"] == ["one\n2\n", "x"]


def test_the_list_is_a_custom_tool_on_the_sdk_runtime(workspace):
    fields = {"workspace": str(workspace), "builtin_tools": {"read": "allow"}}
    steps = [
        builtin("update_todos", todos=[{"id": name, "content": name} for name in "xy"]),
        builtin("update_todos", todos=[{"id": "x", "status": "done"}], merge=True),
        builtin("update_todos", todos=[{"id": "y", "status": "in_progress"}], merge=True),
        SAY_DONE,
    ]
    with SdkRig() as rig:
        run = rig.play(steps, **fields)
    assert (run.outcome, len(run.of_type("todos"))) == ("completed", 2)
    assert listed(run) == [("x", "pending"), ("y", "in_progress")]


def test_an_activity_says_how_its_call_ended(agent, workspace):
    lay_out(workspace, {"binary": "\0"})
    commands = [call("shell", command=f"exit {code}") for code in (0, 3)]
    slow = call("pi_bash", command="sleep 30", timeout=0.1)
    played, _ = asked_in(agent, workspace, *commands, slow, write("binary"))
    ends = [
        each
        for each in played.events.of_type("activity")
        if each["status"] in ("completed", "failed")
    ]
    assert [(each["kind"], each.get("exit_code"), each.get("reason")) for each in ends] == [
        ("shell", 0, None),
        ("shell", 3, "error"),
        ("shell", None, "timeout"),
        ("write", None, None),
    ]
    # With one side, it would pass for a new file.
    assert not {"old_text", "new_text"} & ends[-1].keys()


def test_every_tool_has_its_group_as_its_kind():
    for kind in (each for each in vars(ops).values() if hasattr(each, "tool")):
        assert Activity("call", kind.tool, "started").kind == kind.group


@pytest.mark.parametrize(
    ("allowed", "later", "is_covered"),
    [
        (ops.Fetch("https://a.test/x"), ops.Fetch("https://A.test/y"), True),
        (ops.Fetch("https://a.test/x"), ops.Fetch("https://a.test/x?key=1"), False),
        (ops.Fetch("https://a.test/x"), ops.Fetch("http://a.test/x"), False),
        (ops.Fetch("https://a.test/x"), ops.Fetch("https://a.test@b.test/x"), False),
        (ops.Fetch("https://a.test/x"), ops.Fetch("https://a.test:8/x"), False),
        (
            ops.WebFetch(("https://a.test",)),
            ops.WebFetch(("https://a.test", "https://b.test")),
            False,
        ),
        (ops.McpCall("s", "get", {}, True), ops.McpCall("s", "get", {"a": 1}, True), True),
        (ops.McpCall("s", "get", {}, True), ops.McpCall("s", "get", {}, False), False),
        (ops.McpCall("s", "a/b", {}, True), ops.McpCall("s/a", "b", {}, True), False),
        (ops.Shell("make"), ops.Shell("make", background=True), False),
    ],
)
def test_what_such_calls_means(allowed, later, is_covered):
    proposal = ops.Proposal("", "", None)
    assert (scope_of(allowed, proposal, None) == scope_of(later, proposal, None)) == is_covered


def test_some_calls_are_always_asked_about():
    assert scope_of(ops.Shell("make"), ops.Proposal("", "", None, unconfined=True), None) is None
    for operation in (ops.ShellInput(1, "y"), ops.Computer(()), ops.SwitchMode("agent")):
        assert scope_of(operation, ops.Proposal("", "", None), None) is None
