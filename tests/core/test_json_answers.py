"""A run with an `output_schema` gives validated JSON and no other text, or fails."""

import gc
import json
from contextlib import ExitStack

import pytest

from bridge.core.job import follow
from bridge.model.content import TextPart
from bridge.model.requests import Run
from tests.core.conversations.test_transient import complete, exchange, running
from tests.support.calls import call as tool_call
from tests.support.simulation import Simulation
from tests.support.steps import TOOLS, do, error
from tests.support.talk import assistant, user

SCHEMA = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
GOOD, BAD = '{"age":7}', '{"age": "secret"}'
USAGE = {"input_tokens": 100, "output_tokens": 10}
FINISH = do("finish", usage=USAGE)


def say(text):
    return do("text", text=text, chunk=3)


def in_turn(*scripts):
    """The steps that play each script for the fake's run of that number."""
    return ["handshake", *(do("if", runs=[n], then=steps) for n, steps in enumerate(scripts, 1))]


@pytest.fixture
def playing():
    with ExitStack() as stack:

        def start(*scripts):
            world = stack.enter_context(Simulation(in_turn(*scripts)))
            stack.callback(world.assert_nothing_left)
            return world

        yield start


def ask(world, **fields):
    fields = {"prompt": "How old?", "output_schema": SCHEMA} | fields
    return world.finish(world.start(**fields), on_call=lambda _: "born in 2019")


def stored(world):
    end = world.finish(world.start("conversation_get", conversation="c")).end
    return end["result"]["messages"]


def test_the_schema_is_shown_and_only_the_json_comes_back(playing):
    world = playing([do("thinking", text="Hm."), say('Sure:\n```json\n{"age": 7}\n```')])
    run = ask(world)
    assert [event["type"] for event in run] == ["started", "thinking", "text", "end"]
    assert (run.text, run.end["result"]) == (GOOD, {"output": {"age": 7}})
    assert json.dumps(SCHEMA) in world.records[0]["prompt"]


@pytest.mark.parametrize("value", [None, False, 10**30, []])
def test_any_value_can_be_the_output(playing, value):
    run = ask(playing([say(json.dumps(value))]), output_schema={})
    assert (json.loads(run.text), run.end["result"]) == (value, {"output": value})


def test_a_copy_of_the_schema_is_no_answer(playing):
    optional = {"properties": SCHEMA["properties"]}
    world = playing([say(json.dumps(optional))], [say(GOOD)])
    assert ask(world, output_schema=optional).text == GOOD


def test_an_answer_in_thinking_is_validated_too(playing):
    run = ask(playing([do("thinking", text="No idea.")], [do("thinking", text=f"So {GOOD}")]))
    assert (run.text, run.notices) == (GOOD, ["output_rejected"])


def test_the_model_is_told_why_and_usage_is_summed(playing):
    world = playing([say("Seven."), FINISH], [say(BAD), FINISH], [say(GOOD), FINISH])
    run = ask(world)
    assert (run.text, run.notices) == (GOOD, ["output_rejected"] * 2)
    assert len(run.of_type("started")) == 1
    assert run.end["usage"].items() >= {"input_tokens": 300, "output_tokens": 30}.items()
    _, second, third = world.records
    assert "no JSON" in second["prompt"]
    assert "$.age: 'secret' is not of type 'integer'" in third["prompt"]
    assert (second["from_checkpoint"], third["from_checkpoint"]) == (True, True)


def test_the_third_bad_answer_fails_and_is_never_shown_or_stored(playing):
    world = playing(*[[say(BAD), FINISH]] * 3)
    run = ask(world, conversation="c")
    assert (run.outcome, len(world.records)) == ("invalid_output", 3)
    assert "#/properties/age/type" in run.end["error"]["message"]
    assert "secret" not in json.dumps(run)
    assert run.end["usage"]["output_tokens"] == 30
    assert stored(world) == [user("How old?")]


@pytest.mark.parametrize("history", [None, [user("How old?"), assistant('{\n  "age": 7\n}')]])
def test_a_conversation_keeps_only_the_json_and_resumes(playing, history):
    world = playing([say(BAD)], [say(f"Sorry. {GOOD}")], [say("Yes.")])
    assert ask(world, conversation="c").end["turn"] == 1
    assert stored(world) == [user("How old?"), assistant(GOOD)]
    after = ask(world, conversation="c", output_schema=None, history=history, prompt="Sure?")
    assert (after.text, after.notices, world.records[2]["from_checkpoint"]) == ("Yes.", [], True)


def test_text_before_a_tool_call_is_not_the_answer(playing):
    world = playing([say('I guess {"age":1}'), "tools", say(GOOD)])
    run = ask(world, tools=TOOLS, conversation="c")
    assert (run.text, run.notices) == (GOOD, [])
    assert [one.get("content") for one in stored(world)] == ["How old?", None, "born in 2019", GOOD]


def test_without_a_checkpoint_a_later_try_is_told_the_whole_turn(playing):
    world = playing(["tools", say(BAD), "turn_ended"], [error("unavailable")], ["tools", say(GOOD)])
    run = ask(world, tools=TOOLS, history=[user("I am Ada."), assistant("Hello.")])
    assert (run.text, run.notices) == (GOOD, ["output_rejected", "retrying"])
    [told] = world.records[2]["prepended"]
    places = [told.index(part) for part in ("I am Ada.", "How old?", "born in 2019", BAD)]
    assert places == sorted(places)


def test_a_history_that_ends_in_results_needs_no_prompt(playing):
    called = assistant(None, {"call": "a", "name": "lookup"})
    history = [user("How old?"), called, {"role": "tool", "call": "a", "content": "7"}]
    assert ask(playing([say(GOOD)]), prompt=None, history=history).text == GOOD


def test_a_subagent_does_not_inherit_the_schema(playing):
    task = tool_call("subagent", subagent_type="helper", prompt="Find out")
    world = playing([task, say(GOOD)], [say("Seven.")])
    run = ask(world, subagents=[{"name": "helper", "description": "Helps", "prompt": "Help."}])
    assert (run.text, [one["prompt"] for one in world.records[1:]]) == (GOOD, ["Find out"])


@pytest.mark.parametrize("outcome", ["cancelled", "deadline_exceeded"])
def test_a_later_try_is_stopped_like_the_first(playing, outcome):
    world = playing([say(BAD), FINISH], [say(GOOD), "hang"])
    request = world.start(output_schema=SCHEMA, timeout=10, conversation="c")
    world.advance(5)
    if outcome == "cancelled":
        world.send("cancel", request)
    world.expect("end", request)
    run = world.transcript(request)
    assert (run.outcome, run.text, run.end["usage"]["input_tokens"]) == (outcome, "", 100)
    assert (len(world.records), len(stored(world))) == (2, 1)


@pytest.mark.parametrize(
    "schema",
    [
        "object",
        {"type": "thing"},
        {"$ref": "http://127.0.0.1:9/schema.json"},
        {"$ref": "#"},
        {"pattern": "("},
        {"description": "x" * 300_000},
    ],
    ids=range(6),
)
def test_a_malformed_schema_is_refused_and_preempts_nothing(playing, schema):
    world = playing(["tools", say("Done.")])
    first = world.start(conversation="c", tools=TOOLS)
    call = world.expect("tool_call", first)["call"]
    run = ask(world, output_schema=schema, conversation="c", preempt=True)
    assert (run.outcome, len(run)) == ("invalid_request", 1)
    assert run.end["error"]["message"].startswith("output_schema: ")
    world.send("tool_result", first, call=call, content="")
    assert world.expect("end", first)["status"] == "completed"


def test_an_error_does_not_quote_a_short_prompt(playing):
    run = ask(playing([error("invalid_argument", message="Cannot take: How old?")]))
    assert "Cannot take: [redacted]" in run.end["error"]["message"]


def test_an_ended_run_is_freed_without_a_collection(playing):
    world = playing(*[[say(BAD)]] * 4, [say(GOOD)])
    gc.collect()
    gc.disable()
    try:
        outcomes = [ask(world, output_schema=one).outcome for one in (SCHEMA, SCHEMA, {"type": 1})]
        world.advance(1)
        alive = {type(each).__name__ for each in gc.get_objects(0)}
    finally:
        gc.enable()
    assert outcomes == ["invalid_output", "completed", "invalid_request"]
    assert not alive & {"RunJob", "JsonAnswer", "LocalExecution"}


async def test_a_client_whose_history_has_only_the_json_resumes(backend, tmp_path):
    fake = backend(in_turn([say(BAD)], [say(f"Sorry. {GOOD}")], [say("Yes.")]))
    async with running(fake, tmp_path) as bridge:
        run = Run(prompt=(TextPart("Age?"),), history=(), conversation="key", output_schema=SCHEMA)
        assert (await follow(bridge.start_transient(run))).result.output == {"age": 7}
        await complete(bridge, "Sure?", exchange("Age?", GOOD))
    assert [one["from_checkpoint"] for one in fake.report()["runs"]] == [False, True, True]


def test_ask_prints_only_the_json(backend, command, tmp_path):
    fake = backend(in_turn([say(BAD)], [say(f"Here: {GOOD}")]))
    (file := tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    done = command(fake, "ask", "--output-schema", file, "How old?")
    assert (done.returncode, done.stdout.strip()) == (0, GOOD.encode())
    file.write_text("{")
    done = command(fake, "ask", "--output-schema", file, "How old?")
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"--output-schema: Not JSON" in done.stderr


@pytest.mark.parametrize("runtime", ["local", "sdk"])
def test_the_fake_makes_up_an_answer_that_fits(command, tmp_path, runtime):
    names = ["date", "date-time", "duration", "email", "ipv4", "ipv6", "time", "uri", "uuid"]
    schema = {"properties": {"person": SCHEMA} | {name: {"format": name} for name in names}}
    (file := tmp_path / "schema.json").write_text(json.dumps(schema))
    done = command(None, "ask", "--fake", "--runtime", runtime, "--output-schema", file, "How old?")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["person"] == {"age": 1}
