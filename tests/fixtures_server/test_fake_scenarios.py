"""Scenario files: the packaged ones, the user's own, their schema and their errors."""

import json
import re
import typing
from pathlib import Path

import attrs
import jsonschema
import pytest

from bridge.testing import chaos, options
from bridge.testing.options import Beat, Cloud, RouteFault, StreamCut
from bridge.testing.report import RunRecord
from bridge.testing.rules import Rule
from bridge.testing.scenario import (
    ScenarioError,
    load_scenario,
    parse_scenario,
    scenario_json,
    scenario_names,
)
from bridge.testing.schema import scenario_schema
from bridge.testing.steps import ScenarioStep
from tests.fixtures_server.client import Http2Turn, run_request

DOCS = Path(__file__).parents[2] / "docs"
OWN = '[\n{"do": "text", "text": "Sn\u00f8"}\n]\n'


def test_packaged_and_documented_scenarios_load_and_fit_the_schema():
    validator = jsonschema.Draft202012Validator(scenario_schema())
    validator.check_schema(validator.schema)
    assert len(scenario_names()) >= 30
    assert all(load_scenario(name).description for name in scenario_names())
    manual = "".join((DOCS / page).read_text() for page in ("scenarios.md", "fault-injection.md"))
    examples = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", manual, re.DOTALL)]
    packaged = [scenario_json(name)[1] for name in scenario_names()]
    for content in [*packaged, *examples, *map(chaos.plan, range(10))]:
        parse_scenario(content)
        validator.validate(content)
    assert not validator.is_valid([{"do": "text", "txet": "a"}])


def test_the_manual_names_every_step_field_and_rule():
    classes = [*ScenarioStep.members.values(), RunRecord, options.Service, options.Connections]
    classes += [options.Listing, options.Catalogue, options.Config, options.Quota, options.Auth]
    classes += [options.CatalogueRow, options.Variant, Cloud, Beat, RouteFault, StreamCut]
    names = {field.name for cls in classes for field in attrs.fields(cls)}
    names |= {*ScenarioStep.members, *typing.get_args(Rule)}
    manual = (DOCS / "scenarios.md").read_text()
    assert {name for name in names if f"`{name}`" not in manual} == set()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"stpes": []}, '$: unknown key "stpes"; did you mean "steps"?'),
        (["hnag"], '$[0]: unknown step "hnag"; did you mean "hang"?'),
        ({"steps": [{"do": "text"}]}, "$.steps[0].text: is missing"),
        ([{"text": "a"}], 'a step needs "do"'),
        ([{"do": "delay", "seconds": "1"}], '$[0].seconds: expected a number, not "1"'),
        ([{"do": "delay", "seconds": -1}], "zero or more"),
        ([{"do": "text", "text": "a", "repeat": True}], "expected a whole number"),
        ([{"do": "text", "text": "\ud800"}], "surrogate"),
        ([{"do": "http", "status": 99}], "must be from 200 to 599"),
        ([{"do": "http", "status": 500, "headers": {"a": "b\r\n"}}], "printable ASCII"),
        ([{"do": "reset", "code": "cancel"}], 'did you mean "CANCEL"?'),
        ([{"do": "raw", "base64": "*"}], "is not base64"),
        ([{"do": "exec", "kind": "raed"}], 'did you mean "read"?'),
        ([{"do": "message", "json": {"nope": 1}}], 'no field named "nope"'),
        ([{"do": "expect", "path": "promt", "equals": 1}], 'did you mean "prompt"?'),
        ([{"do": "if", "then": [{"do": "end", "hlod": True}]}], "$[0].then[0]: unknown key"),
        ([{"do": "tools", "calls": [{"arguments": {"a": 10**400}}]}], "cannot carry"),
        ("text", "expected an object"),
        ({"steps": "end"}, '$.steps: expected a list, not "end"'),
        ([{"do": "text", "txet": "a"}], '$[0]: unknown key "txet"; did you mean "text"?'),
        ({"quota": {"zzz": 1}}, "known are: body, delay, failure"),
        ([{"do": "error", "code": "x", "metadata": {"a": "b"}}], "metadata['a']: expected a list"),
        ([{"do": "reset", "code": True}], "or a whole number, not true"),
        ([{"do": "headers", "headers": {"Upgrade": "x"}}], "Upgrade is the transport's to set"),
        ([{"do": "close", "trailers": {"keep-alive": "x"}}], "keep-alive is the transport's"),
        ([{"do": "goaway", "debug": "x" * 1025}], '"debug" is longer than'),
        ([{"do": "kv_set", "id": "a", "id_base64": "YQ"}], '$[0]: "id" has no effect'),
        ([{"do": "kv_get", "id": "a", "size": 1}], '"size" has no effect'),
        (["finish", "wait"], "$: step 1 can never be played after step 0"),
        ([{"do": "if", "then": ["hang", "end"]}], "$[0].then: step 1 can never be played"),
        ({"chaos": True, "steps": []}, '$: "steps" has no effect'),
        ({"connections": {"times": 1}}, '$.connections: "times" has no effect without "fault"'),
        ({"connections": {"http2": False, "window": 70000}}, '"window" has no effect'),
        ({"listing": {"fail_after": 1}}, '"fail_after" has no effect'),
        ({"auth": {"login": "browser", "pending_polls": 2}}, '"pending_polls" has no effect'),
        ({"service": {"tolerate": ["ids"], "enforce": ["ids"]}}, '"enforce" has no effect on ids'),
        ({"service": {"tool_filter": "refused", "required_tools": ["a"]}}, '"required_tools" has'),
        ({"cloud": {"script": [{"text": "a", "data": 1}]}}, '"data" has no effect'),
        ({"cloud": {"faults": [{"route": "run", "drop": True, "reply": {}}]}}, '"reply" has no'),
        ({"cloud": {"withhold_result": True, "status": "ERROR"}}, '"status" has no effect'),
    ],
)
def test_a_mistake_is_named_with_its_file_and_path(tmp_path, content, message):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps(content))
    with pytest.raises(ScenarioError) as caught:
        load_scenario(str(file))
    assert str(caught.value).startswith(str(file))
    assert message in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_may_be_saved_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "mine.json"
    file.write_bytes(OWN.replace("\n", "\r\n").encode(encoding))
    assert load_scenario(str(file)).steps[0].text == "Sn\u00f8"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (OWN.encode("cp1252"), "line 2 is not UTF-8"),
        (b'["end",\n]', "comma"),
        (b'// mine\n["end"]', "no comments"),
        (b"['end']", "straight double quotes"),
        (b'{"steps": [], "steps": []}', "appears twice"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_json_says_why(tmp_path, data, message):
    file = tmp_path / "mine.json"
    file.write_bytes(data)
    with pytest.raises(ScenarioError, match=message):
        load_scenario(str(file))


def test_null_stands_for_an_absent_field():
    nulls = {"auth": None, "steps": [{"do": "end", "hold": None}]}
    assert parse_scenario(nulls) == parse_scenario(["end"])


def test_steps_that_are_nested_too_deeply_are_refused():
    steps = []
    for _ in range(1000):
        steps = [{"do": "if", "then": steps}]
    with pytest.raises(ScenarioError, match=r"^scenario: it is nested too deeply$"):
        parse_scenario(steps)


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("connections", {"connections": {"ignore_pings": True}}),
        ("cloud.page_size", {"cloud": {"page_size": 2}}),
        ("cloud.faults", {"cloud": {"faults": [{"route": "list", "drop": True}]}}),
    ],
)
def test_a_marker_needs_a_backend_that_has_its_backend_settings(backend, tmp_path, name, whole):
    (tmp_path / "mine.json").write_text(json.dumps(whole | {"steps": json.loads(OWN)}))
    refused, played = (
        Http2Turn(backend(own, scenario_dir=tmp_path)).play(run_request("[[scenario:mine]]"))
        for own in ("default", whole)
    )
    assert f"sets {name}, which a marker cannot change" in refused.error["message"]
    assert (played.text, played.end) == ("Sn\u00f8", {})


def test_chaos_by_marker_keeps_its_service(backend, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"chaos": True, "service": {"models": []}}))
    turn = Http2Turn(backend(scenario_dir=tmp_path)).play(run_request("[[scenario:mine]]"))
    assert turn.error["code"] == "not_found"


def test_a_marker_picks_a_name_and_never_a_path(backend, tmp_path):
    folder = tmp_path / "own"
    folder.mkdir()
    for file in (folder / "mine.json", tmp_path / "outside.json"):
        file.write_text(OWN, encoding="utf-8")
    fake = backend(scenario_dir=folder)

    def play(name):
        return Http2Turn(fake).play(run_request(f"[[scenario:drop]] then [[scenario:{name}]]"))

    assert play("mine").text == "Sn\u00f8"
    assert play("unavailable").error["code"] == "unavailable"
    assert 'did you mean "stall"?' in play("stal").error["message"]
    assert "start with --scenario connect-closed" in play("connect-closed").error["message"]
    for path in ("../outside", "../outside.json", tmp_path / "outside.json"):
        assert "there is no scenario" in play(path).error["message"]
