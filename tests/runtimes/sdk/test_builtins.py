"""Our built-ins as custom tools: what is offered, and how a model's arguments are read."""

import jsonschema
import pytest

from bridge.model import operations as ops
from bridge.model.commands import Needs
from bridge.model.content import ImagePart
from bridge.model.events import Asked, Option
from bridge.model.outcomes import Binary
from bridge.model.policy import Policy
from bridge.model.workspace import GROUPS, Subagent
from bridge.runtimes.sdk.builtins import NAMES, content_of, declared, operation_of

EVERYTHING = Policy(
    dict.fromkeys(GROUPS, "host"), has_servers=True, has_subagents=True, keeps_todos=True
)
HELPER = Subagent("helper", "Finds things", "Find.")


def names(policy):
    return {tool.name for tool in declared(policy)}


def test_every_built_in_has_a_valid_schema():
    tools = declared(EVERYTHING, [HELPER])
    kinds = [kind for kind in vars(ops).values() if isinstance(kind, type)]
    assert {tool.name for tool in tools} == NAMES
    assert {kind.tool for kind in kinds if hasattr(kind, "tool")} == NAMES - {"read_resource"}
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    assert "helper: Finds things" in tools[-1].description


def test_only_what_the_policy_could_grant_is_offered():
    assert names(Policy()) == set()
    assert names(Policy({"write": "ask"}, disallowed=("delete",))) == {"write", "edit"}
    assert names(Policy({"write": "allow", "fetch": "allow"}, mode="ask")) == {"fetch"}
    assert names(Policy({"web": "allow"})) == set()


def sample(schema):
    if "enum" in schema:
        return schema["enum"][-1]
    if schema["type"] == "object":
        return {name: sample(inner) for name, inner in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [sample(schema["items"])]
    return {"string": "text", "integer": 3, "number": 2.5, "boolean": True}[schema["type"]]


@pytest.mark.parametrize("tool", declared(EVERYTHING, [HELPER]), ids=lambda tool: tool.name)
def test_a_host_sees_the_arguments_that_the_model_gave(tool):
    given = sample(tool.input_schema)
    operation = operation_of(tool.name, given)
    if tool.name == "shell":
        needs = Needs(no_sandbox=True, network=True, writable=("text",), readable=("text",))
        assert operation.needs == needs
        given = {name: value for name, value in given.items() if not hasattr(needs, name)}
    assert operation.arguments == given


def test_a_question_may_say_that_it_takes_one_answer():
    question = {"id": "q", "prompt": "?", "options": [{"id": "a", "label": "A"}], "multiple": False}
    asked = Asked("q", "?", (Option("a", "A"),))
    assert operation_of("question", {"questions": [question]}) == ops.Ask((asked,))


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("read", {"file_path": "a"}, "The nearest known one is 'path'"),
        ("read", {}, "path: missing"),
        ("read", {"path": "a", "raw": True}, "There is no argument 'raw'"),
        ("read", {"path": "a", "limit": 0}, "limit: must be at least 1"),
        ("shell", {"command": "ls", "timeout": 0}, "timeout: must be more than 0"),
        ("grep", {"pattern": "a", "output_mode": "all"}, "must be one of content"),
        ("edit", {"path": "a", "edits": [{"old_text": "x"}]}, r"edits\[0\].new_text: missing"),
        ("write", {"path": "a", "content": {"a": 1}}, "content: expected a string"),
    ],
)
def test_wrong_arguments_are_named(name, arguments, said):
    with pytest.raises(ValueError, match=said):
        operation_of(name, arguments)


def test_an_image_that_is_read_reaches_the_model():
    read = Binary("[A binary file.]", b"\x89PNG", "image/png")
    assert content_of(read) == (ImagePart("image/png", b"\x89PNG"),)
