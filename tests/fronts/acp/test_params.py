"""Every parameter in the official SDKs' types has a rule, and a session keeps its choices."""

import json

import pytest
from acp import schema as sdk
from acp.meta import AGENT_METHODS

from bridge.fronts.acp.params import CLOSED, OPEN
from bridge.fronts.shared.rules import Kinds
from tests.support.acp_client import choose, text
from tests.support.acp_schema import SCHEMA
from tests.support.calls import SAY_DONE, call

RULES = {**CLOSED, **OPEN}
PYTHON_TYPES = {
    "session/new": sdk.NewSessionRequest,
    "session/load": sdk.LoadSessionRequest,
    "session/resume": sdk.ResumeSessionRequest,
    "session/prompt": sdk.PromptRequest,
    "session/list": sdk.ListSessionsRequest,
}
WRITE = call("write", path="a", file_text="new")


def objects(node, definitions, inherited=None):
    """The properties of each object that a schema allows, also as the item of a list."""
    node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    properties = (inherited or {}) | node.get("properties", {})
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in node.get(key, ())]
    parts += [node["items"]] if "items" in node else []
    for part in parts:
        yield from objects(part, definitions, properties)
    if properties and not parts:
        yield properties


def without_a_rule(node, definitions, rules, path):
    for properties in objects(node, definitions):
        shape, names = rules, properties.keys() - {"_meta"}
        if isinstance(rules, Kinds):
            kind = properties.get("type", {}).get("const", rules.default)
            if kind not in rules.kinds:
                yield f"{path}[{kind}]"
            if kind not in rules.kinds or not (shape := rules.kinds[kind].inside):
                continue
            names -= {"type"}
        for name in names:
            if name not in shape:
                yield f"{path}.{name}"
            elif inside := shape[name].inside:
                yield from without_a_rule(properties[name], definitions, inside, f"{path}.{name}")


@pytest.mark.parametrize("method", PYTHON_TYPES)
def test_every_parameter_of_the_python_sdk_has_a_rule(method):
    schema = PYTHON_TYPES[method].model_json_schema(by_alias=True)
    assert list(without_a_rule(schema, schema.get("$defs"), RULES[method], method)) == []
    assert list(without_a_rule(schema, schema.get("$defs"), {}, method))


@pytest.mark.skipif(not SCHEMA.exists(), reason="the outside tier installs the schema")
@pytest.mark.parametrize("file", ["schema.json", "schema.unstable.json"])
def test_every_parameter_of_the_published_schema_has_a_rule(file):
    definitions = json.loads(SCHEMA.with_name(file).read_bytes())["$defs"]
    requests = {
        node["x-method"]: node
        for name, node in definitions.items()
        if node.get("x-method") in RULES and not name.endswith("Response")
    }
    assert requests.keys() == RULES.keys()
    for method, node in requests.items():
        assert list(without_a_rule(node, definitions, RULES[method], method)) == []


def test_a_method_with_no_rules_is_not_served(client):
    for method in set(AGENT_METHODS.values()) - RULES.keys():
        assert client.call(method).error["code"] == -32601


def test_a_harmless_field_passes(new_client, folder):
    client = new_client("--ignore-field", "colour")
    session = client.new(folder, colour="teal", _meta={"a": 1}, additionalDirectories=[])
    done = client.call("session/prompt", sessionId=session, prompt=[text("hi")], messageId="m")
    assert done.result == {"stopReason": "end_turn"}


def current(result):
    return [option["currentValue"] for option in result["configOptions"]]


def load(client, session, folder, **more):
    return client.call("session/load", sessionId=session, cwd=str(folder), **more)


@pytest.mark.parametrize("has_turn", [False, True])
def test_mode_model_and_system_prompt_survive_a_restart(new_client, folder, has_turn):
    first = new_client()
    session = first.new(folder, systemPrompt={"mode": "append", "content": [text("Be Zorb.")]})
    if has_turn:
        first.say(session, "hi")
    first.call("session/set_mode", sessionId=session, modeId="plan")
    first.call("session/set_config_option", sessionId=session, configId="model", value="fake-fast")
    first.close()

    client = new_client("--allow", "write")
    client.handlers["session/request_permission"] = lambda _: choose("allow_once")
    assert current(load(client, session, folder).result) == ["plan", "fake-fast"]
    assert client.play(session, WRITE, SAY_DONE).said() == "Done."
    assert not (folder / "a").exists()
    assert client.last_run["model"] == "fake-fast"
    assert "Be Zorb." in str(client.last_run["rules"])


def test_the_mode_flag_yields_only_to_a_chosen_mode(new_client, folder):
    first = new_client()
    plain = first.new(folder)
    first.say(plain, "hi")
    client = new_client("--mode", "ask")
    assert current(load(client, plain, folder).result)[0] == "ask"
    chosen = client.new(folder)
    client.call("session/set_mode", sessionId=chosen, modeId="agent")
    client.call("session/close", sessionId=chosen)
    assert current(load(client, chosen, folder).result)[0] == "agent"


def test_a_choice_in_mid_turn_outlasts_that_turn(client, session, folder):
    prompt = client.begin(session, SAY_DONE, "hang")
    client.expect("session/update")
    refused = client.call("session/set_mode", sessionId=session, modeId="ask").error
    assert refused["data"]["code"] == "busy"
    client.call("session/set_config_option", sessionId=session, configId="model", value="fake-fast")
    client.cancel(session)
    client.finish(prompt)
    client.call("session/close", sessionId=session)
    assert current(load(client, session, folder).result) == ["agent", "fake-fast"]


def test_an_alias_can_be_picked(new_client, folder):
    client = new_client("--model-alias", "quick=fake-fast", "--model-alias", "big-*=fake-large")
    created = client.call("session/new", cwd=str(folder)).result
    assert "quick" in [option["value"] for option in created["configOptions"][1]["options"]]
    session = created["sessionId"]
    for alias, real in (("quick", "fake-fast"), ("big-1", "fake-large")):
        client.call("session/set_config_option", sessionId=session, configId="model", value=alias)
        client.say(session, "hi")
        assert client.last_run["model"] == real


def test_an_answer_that_came_as_thinking_is_a_message_as_it_is_after_a_load(
    client, session, folder
):
    assert client.play(session, {"do": "thinking", "text": "It is four."}).said() == "It is four."
    assert load(client, session, folder).said() == "It is four."


def test_the_effort_is_an_option_that_is_kept_until_the_model_changes(new_client, folder):
    client = new_client(scenario="catalogue")
    session = client.new(folder)

    def pick(option, value):
        named = {"sessionId": session, "configId": option, "value": value}
        return client.call("session/set_config_option", **named)

    assert pick("thought_level", "high").error["code"] == -32602
    options = {it["id"]: it for it in pick("model", "fake-thinker-low").result["configOptions"]}
    level = options["thought_level"]
    assert (level["category"], level["currentValue"]) == ("thought_level", "default")
    assert [each["value"] for each in level["options"]] == ["default", "low", "high"]
    assert options["model_context"]["category"] == "model_config"
    assert pick("thought_level", "vast").error["code"] == -32602
    pick("thought_level", "high")
    client.call("session/close", sessionId=session)
    assert "high" in current(load(client, session, folder).result)
    assert client.say(session, "hi").result
    assert "high" in str([client.last_run["model"], client.last_run["params"]])
    assert current(pick("model", "auto").result) == ["agent", "auto"]
