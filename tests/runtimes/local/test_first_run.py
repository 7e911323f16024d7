"""What the bridge sends meets the harshest reading of the service, on both transports."""

import pytest

from tests.support.steps import SAID, TEXT, TOOLS, do, error
from tests.support.talk import FACT, assistant, image, last, turn, user

UUID = "6bd00159-1e01-4924-b8c2-12f28cc81e53"
PAIR = ["mcp", "get_mcp_tools"]


def allowed(record):
    return record["headers"]["x-cursor-agent-allowed-tools"].replace("_tool_call", "").split(",")


def test_a_system_prompt_a_history_an_image_and_two_calls_all_reach_the_model(simulate):
    steps = ["handshake", do("tools", calls=[{}, {}], listed=2), do("text", text="{{known}}")]
    world = simulate(
        {"steps": steps, "config": {"host": "first"}, "connections": {"hold_sse_head": True}}
    )
    history = [user(FACT), *[assistant("Noted."), user("More.")] * 6]
    prompt = [{"type": "text", "text": "Look."}, image(5000)]
    run = world.start(prompt=prompt, system="Be brief.", history=history, tools=TOOLS)
    results = iter(["first result", "second result"])
    events = world.finish(run, on_call=lambda _: next(results))
    assert (events.outcome, events.notices) == ("completed", [])
    for text in ("Be brief.", f"user: {FACT}", "first result\nsecond result"):
        assert text in events.text
    assert [one["size"] for one in world.records[0]["attachments"]] == [5000]
    assert world.fake.report()["warnings"] == []


@pytest.mark.parametrize("fields", [{}, {"builtin_tools": {"read": "host", "write": "host"}}])
def test_the_services_own_files_are_served_from_memory_under_any_policy(simulate, fields):
    picture, long = f"/assets/attach-0-{UUID}.png", f"/_bridge/agent-tools/{UUID}.txt"
    steps = [
        do("exec", kind="write", args={"path": picture, "file_bytes": "iVBORw=="}),
        do("exec", kind="read", args={"path": picture}),
        do("exec", kind="write", args={"path": long, "file_text": "a\nb\nc\n"}),
        do("exec", kind="read", args={"path": long, "offset": 2, "limit": 1}),
        do("exec", kind="read", args={"path": picture.replace("-0-", "-1-")}),
    ]
    world = simulate([*steps, TEXT])
    events = world.finish(world.start(**fields))
    assert (events.text, events.of_type("tool_call"), events.of_type("activity")) == (SAID, [], [])
    assert events.notices == ([] if fields else ["result_in_file"])
    wrote, read, _, part, missing = (one["results"][0] for one in world.records[0]["execs"])
    assert wrote["write_result"]["success"] == {"path": picture, "file_size": 4}
    assert read["read_result"]["success"]["data"] == "iVBORw=="
    assert {"content": "b\n", "total_lines": 3}.items() <= part["read_result"]["success"].items()
    assert "file_not_found" in missing["read_result"]


def test_an_attachment_can_be_read_again_in_a_later_turn_of_another_process(backend, reuse):
    path = f"/_bridge/assets/attach-0-{UUID}.png"
    write = do("exec", kind="write", args={"path": path, "file_bytes": "iVBORw=="})
    turn(reuse(backend([write, do("text", text=f"See {path}")])), "first")
    fake = backend([do("exec", kind="read", args={"path": path}), TEXT])
    turn(reuse(fake), "second")
    assert last(fake)["execs"][0]["results"][0]["read_result"]["success"]["data"] == "iVBORw=="


@pytest.mark.parametrize("transport", ["h2"])
@pytest.mark.parametrize(
    ("fields", "shown", "hidden"),
    [
        ({"builtin_tools": {"read": "host"}}, {"read", "grep", "glob"}, {"shell", "edit", "task"}),
        (
            {"builtin_tools": {"web": "ask"}, "disallowed_tools": ["web_fetch"]},
            {"web_search"},
            {"web_fetch"},
        ),
        ({"builtin_tools": {"write": "host"}, "mode": "ask"}, set(), {"edit", "delete"}),
        ({"builtin_tools": {"write": "host", "plan": "ask"}, "mode": "plan"}, {"edit"}, {"shell"}),
        ({"subagents": [{"name": "a", "description": "b", "prompt": "c"}]}, {"task"}, {"read"}),
    ],
)
def test_the_model_is_shown_only_the_builtins_that_could_be_granted(
    simulate, fields, shown, hidden
):
    world = simulate([TEXT])
    for run in ({}, {"tools": TOOLS}, fields):
        assert world.finish(world.start(**run)).outcome == "completed"
    plain, with_tools, granted = map(allowed, world.records)
    assert plain == with_tools == granted[:2] == PAIR
    assert (shown - set(granted), hidden & set(granted)) == (set(), set())


def test_a_harmless_tool_that_the_service_demands_is_added_once(simulate):
    world = simulate({"service": {"required_tools": ["update_todos"]}, "steps": [TEXT]})
    events = world.finish(world.start())
    assert (events.text, events.notices) == (SAID, ["retrying"])
    assert allowed(world.records[1]) == [*PAIR, "update_todos"]


def test_a_denied_tool_that_the_service_demands_fails_the_run_and_names_the_switch(simulate):
    world = simulate({"service": {"required_tools": ["shell"]}, "steps": [TEXT]})
    events = world.finish(world.start())
    assert (events.outcome, len(world.records)) == ("upstream_error", 1)
    assert "--quirk no-tool-filter" in events.end["error"]["message"]


@pytest.mark.parametrize("prefix", ["caret-bridge-", "mcp_caret-bridge_", "mcp__caret-bridge__"])
def test_a_call_may_have_the_provider_before_its_name(simulate, prefix):
    world = simulate([do("tools", calls=[{"name": f"{prefix}lookup"}]), TEXT])
    events = world.finish(world.start(tools=TOOLS), on_call=lambda _: "ok")
    assert [call["name"] for call in events.of_type("tool_call")] == ["lookup"]


def test_each_newer_query_gets_its_own_kind_of_refusal(simulate):
    kinds = ["pr_management", "mcp_auth", "generate_image", "replace_env", "connect_scm"]
    world = simulate([*(do("query", kind=kind) for kind in kinds), TEXT])
    assert world.finish(world.start()).outcome == "completed"
    for kind, query in zip(kinds, world.records[0]["queries"], strict=True):
        assert query["answer"][kind]["rejected"]["reason"]


@pytest.mark.parametrize("outcome", ["delivered", "queued_for_next_turn", "cancelled", "rejected"])
def test_a_steer_is_injected_and_its_fate_is_told_at_once(simulate, outcome):
    steps = [TEXT, do("steers", within=5, outcome=outcome), do("delay", seconds=60)]
    world = simulate({"steps": steps, "service": {"steering": "injection"}})
    run = world.start()
    world.expect("text", run)
    world.send("steer", run, text="in French")
    told = world.expect("steered", run, within=1)["outcome"]
    assert told == ("delivered" if outcome == "delivered" else "undelivered")
    assert len(world.finish(run).of_type("steered")) == 1


def test_the_services_summaries_are_progress(simulate):
    updates = ("summary_started", "summary", "summary", "summary_completed")
    steps = [
        step
        for kind in updates
        for step in (do("delay", seconds=9), do("message", json={"interaction_update": {kind: {}}}))
    ]
    world = simulate([*steps, TEXT], first_progress_timeout=10, progress_timeout=10)
    events = world.finish(world.start())
    assert (events.outcome, events.notices) == ("completed", ["summarising"])


THINKING = do("thinking", text="Hm.")
ANNOUNCED = do("message", json={"interaction_update": {"partial_tool_call": {"call_id": "a"}}})
REFUSED = do("exec", kind="read", args={"path": "a"})


@pytest.mark.parametrize(
    ("steps", "outcome", "notices"),
    [
        (["handshake"], "upstream_error", []),
        (["turn_ended", "drop"], "upstream_error", []),
        ([do("text", text="<|final|><|/final|>")], "upstream_error", []),
        ([THINKING], "completed", ["answer_in_thinking"]),
        ([do("thinking", text="x", size=2**21 + 1)], "limit_exceeded", []),
        ([TEXT, "tools", THINKING], "completed", ["answer_in_thinking"]),
        ([THINKING, "tools"], "completed", []),
        ([do("thinking", text="Hm.</think>So."), "end"], "completed", ["no_turn_end"]),
        ([do("text", text="\n\n")], "upstream_error", []),
        ([THINKING, do("text", text="\n")], "completed", ["answer_in_thinking"]),
        ([TEXT, "tools", do("text", text="\n"), "end"], "protocol_error", []),
        ([TEXT, do("tools", calls=[], listed=2), "end"], "protocol_error", []),
        ([TEXT, ANNOUNCED, "end"], "protocol_error", []),
        ([TEXT, ANNOUNCED, THINKING, "end"], "protocol_error", []),
        ([THINKING, "end"], "protocol_error", []),
        ([TEXT, "tools", "end"], "protocol_error", []),
        ([TEXT, "tools", THINKING, "end"], "protocol_error", []),
        ([TEXT, REFUSED, "end"], "protocol_error", []),
        ([TEXT, "tools", TEXT, "end"], "completed", ["no_turn_end"]),
    ],
)
def test_a_turn_without_an_answer_never_passes_for_one_with(simulate, steps, outcome, notices):
    world = simulate(steps)
    events = world.finish(world.start(tools=TOOLS), on_call=lambda _: "ok")
    assert (events.outcome, events.notices, len(world.records)) == (outcome, notices, 1)


def test_a_wait_that_the_responses_head_asks_for_is_left_to_the_host(simulate):
    world = simulate([do("headers", headers={"retry-after": "40"}), error("unavailable")])
    failure = world.finish(world.start()).end["error"]
    assert (failure["code"], failure["retry_after"], len(world.records)) == ("unavailable", 40, 1)


@pytest.mark.parametrize(
    "step", [do("thinking", text="<think> opens"), do("text", text="<think> opens")]
)
def test_ask_prints_and_stores_an_answer_that_came_as_thinking(backend, command, step):
    done = command(backend([step]), "ask", "--conversation", "c", "So?")
    assert (done.returncode, done.stdout) == (0, b"<think> opens\n")
    assert command(None, "conversations", "show", "c").stdout.endswith(b"<think> opens\n")


def test_thinking_before_a_call_is_never_taken_for_the_answer(simulate):
    world = simulate([do("thinking", text="It ends in </think> so I grep."), "tools", TEXT])
    events = world.finish(world.start(tools=TOOLS), on_call=lambda _: "ok")
    assert (events.thinking, events.text) == ("It ends in </think> so I grep.", SAID)
