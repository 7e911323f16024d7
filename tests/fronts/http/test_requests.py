"""What a request may hold, and what of it reaches the model."""

import json

import pytest

from tests.support.api_talks import PNG, SCHEMA, Call, Chat, Messages, Responses
from tests.support.serve_rig import calls, say

PLAIN = ("handshake", say("OK"))
UPDATE = {"type": "configuration_update"}
GRAMMAR = {"syntax": "lark", "definition": "start: WORD"}


def test_system_and_developer_messages_become_rules_and_a_late_one_keeps_its_place(rig):
    marker = rig.script(*PLAIN)
    early = [{"role": "system", "content": "One."}, {"role": "developer", "content": "Two."}]
    talk = Chat(rig.server, marker)
    talk.history = [*early, *talk.history, {"role": "system", "content": "Late."}]
    talk.send()
    talk = Responses(rig.server, marker, instructions="One.")
    talk.history.insert(0, early[1])
    talk.send()
    Messages(rig.server, marker, system=[{"type": "text", "text": "One.\n\nTwo."}]).send()
    runs = rig.runs(marker)
    assert [run["rules"][0] for run in runs] == ["One.\n\nTwo."] * 3
    assert runs[0]["prompt"] == f"{marker}\n<system>\nLate.\n</system>"


def test_a_lone_system_message_is_the_prompt(rig):
    talk = Chat(rig.server, "Say hi", ())
    talk.history[0]["role"] = "system"
    assert talk.send().text.endswith("You said: Say hi")


def test_odd_but_valid_histories_lose_no_text(rig):
    marker = rig.script(*PLAIN)
    talk = Chat(rig.server, [{"type": "text", "text": "w1"}, {"type": "text", "text": "w2"}])
    talk.user([talk.image(PNG), talk.image("https://example.invalid/a.png")]).user("w3")
    foreign = {"id": "toolu|01\n.x", "function": {"name": "gone", "arguments": "w5 {"}}
    talk.history += [
        {"role": "assistant", "content": "w4", "reasoning_content": "x", "tool_calls": [foreign]},
        {"role": "tool", "tool_call_id": foreign["id"], "content": "w6"},
        {"role": "tool", "tool_call_id": "orphan", "content": "w7"},
        {"role": "assistant", "content": None},
    ]
    assert talk.user("w8").user(marker).send().text == "OK"
    (run,) = rig.runs(marker)
    sent = json.dumps([run["prepended"], run["prompt"]])
    assert all(f"w{n}" in sent for n in range(1, 9))
    assert len(run["images"]) == 1


def test_all_that_the_apis_show_a_model_reaches_it(rig):
    marker = rig.script(*PLAIN)
    chat = Chat(rig.server, "hi")
    chat.history.append({"role": "assistant", "content": None, "refusal": "w1"})
    responses = Responses(rig.server, "hi")
    members = responses.fields["tools"] + [responses.tool("other", SCHEMA)]
    responses.fields["tools"] = [
        {"type": "namespace", "name": "n", "description": "w2", "tools": members}
    ]
    responses.history.append({"type": "function_call_output", "name": "timer", "output": "w3"})
    source = {"type": "text", "media_type": "text/plain", "data": "w4"}
    document = {"type": "document", "source": source, "title": "w5", "context": "w6"}
    messages = Messages(rig.server, [document])
    messages.fields["tools"][0]["input_examples"] = [{"key": "w7"}]
    for talk in (chat, responses, messages):
        assert talk.user(marker).send().text == "OK"
    sent = json.dumps([[run["prepended"], run["prompt"], run["tools"]] for run in rig.runs(marker)])
    assert [sent.count(f"w{n}") for n in range(1, 8)] == [1] * 7


def test_a_tools_report_without_a_call_may_end_the_history(rig):
    talk = Responses(rig.server, "hi")
    talk.history.append({"type": "function_call_output", "name": "timer", "output": "It rang"})
    assert talk.raw().status == 200
    run = rig.fake.report()["runs"][-1]
    assert "It rang" in json.dumps([run["prepended"], run["prompt"]])


def test_a_history_that_ends_in_the_models_own_words_is_continued(rig, api):
    talk = api(rig.server, "Count", ())
    talk.history.append({"role": "assistant", "content": "one, two"})
    assert "Continue your last message" in talk.send().text


def test_an_image_goes_with_the_prompt(rig, api):
    marker = rig.script(*PLAIN)
    talk = api(rig.server, marker)
    talk.user([talk.image()]).send()
    assert [image["mime_type"] for image in rig.runs(marker)[0]["images"]] == ["image/png"]


@pytest.mark.parametrize("stream", [False, True])
def test_namespace_and_custom_tools_are_called_in_their_own_form(rig, stream):
    free = {"name": "patch", "arguments": {"input": "a\nb"}}
    made = {"do": "tools", "calls": [{"name": "goals__get", "arguments": {}}, free]}
    marker = rig.script(made, say("{{results}}"))
    talk = Responses(rig.server, marker, headers={"user-agent": "codex_exec/0.177.3"})
    talk.fields["tools"] = [
        {"type": "namespace", "name": "goals", "tools": [talk.tool("get", SCHEMA)]},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}},
        {"type": "web_search"},
    ]
    (named,) = talk.send(stream).calls
    assert (talk.history[1]["namespace"], named.name) == ("goals", "get")
    custom = talk.history[2]
    assert (custom["type"], custom["input"]) == ("custom_tool_call", "a\nb")
    output = {"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "patched"}
    talk.result(named, "none").history.append(output)
    assert talk.send(stream).text == "none\npatched"
    assert "start: WORD" in rig.runs(marker)[0]["tools"][1]["description"]


def test_tools_may_come_as_an_item_beside_another_providers_own_calls(rig):
    marker = rig.script(*PLAIN)
    talk = Responses(rig.server, marker, ())
    added = {"type": "additional_tools", "role": "developer", "tools": [talk.tool("late", SCHEMA)]}
    talk.history[:0] = [added, {"type": "file_search_call", "id": "fs_1"}]
    talk.send()
    assert [tool["name"] for tool in rig.runs(marker)[0]["tools"]] == ["late"]


@pytest.mark.parametrize("wish", [{"type": "disabled"}, {"type": "adaptive", "display": "omitted"}])
def test_reasoning_is_hidden_on_request(rig, wish):
    marker = rig.script({"do": "thinking", "text": "Hm."}, say("OK"))
    assert Messages(rig.server, marker, thinking=wish).send(stream=True)[:2] == ("OK", "")


def test_a_custom_tool_on_chat(rig):
    marker = rig.script({"do": "tools", "calls": [{"arguments": {"input": "raw"}}]}, say("OK"))
    talk = Chat(rig.server, marker)
    talk.fields["tools"] = [{"type": "custom", "custom": {"name": "patch"}}]
    talk.history.append(message := talk.raw().json["choices"][0]["message"])
    (made,) = message["tool_calls"]
    assert made["custom"] == {"name": "patch", "input": "raw"}
    assert talk.result(Call(made["id"], "", {}), "done").send().text == "OK"


@pytest.mark.parametrize(
    ("api", "choice", "offered", "demanded"),
    [
        (Chat, "none", [], False),
        (Chat, "required", ["a", "b"], True),
        (Chat, {"type": "function", "function": {"name": "b"}}, ["b"], True),
        (Responses, {"type": "function", "name": "b"}, ["b"], True),
        (Responses, {"type": "allowed_tools", "tools": [{"name": "a"}]}, ["a"], False),
        (Messages, {"type": "none"}, [], False),
        (Messages, {"type": "any"}, ["a", "b"], True),
        (Messages, {"type": "tool", "name": "b"}, ["b"], True),
    ],
)
def test_tool_choice_narrows_the_tools_and_demands_a_call(rig, api, choice, offered, demanded):
    marker = rig.script("handshake", "tools", say("OK"))
    talk = api(rig.server, marker, ("a", "b"), tool_choice=choice)
    for call in talk.send().calls:
        talk.fields["tool_choice"] = {"type": "none"} if api is Messages else "none"
        talk.result(call, "done").send()
    (run,) = rig.runs(marker)
    assert [tool["name"] for tool in run["tools"]] == offered
    assert ("by calling one of" in "".join(run["rules"])) == demanded


def test_a_loop_that_began_with_a_required_call_stays_on_its_run(rig):
    marker = rig.script(calls("a"), say("{{results}}"))
    talk = Chat(rig.server, marker, tool_choice="required")
    talk.result(talk.send().calls[0], "A").fields["tool_choice"] = "auto"
    assert talk.send().text == "A"


def test_tools_that_a_follow_up_takes_away_are_refused_on_the_same_run(rig):
    marker = rig.script(calls("a"), calls("b"), say("{{results}}"))
    talk = Chat(rig.server, marker)
    talk.result(talk.send().calls[0], "A").fields["tool_choice"] = "none"
    assert talk.send().text.startswith("A\nThat tool is no longer offered.")


@pytest.mark.parametrize(
    ("model", "params"), [("m", {"effort": "high"}), ("m-low", {}), ("auto", {})]
)
def test_an_effort_is_passed_on_unless_the_id_has_decided_it(rig, model, params):
    marker = rig.script(*PLAIN)
    Chat(rig.server, marker, model=model, reasoning_effort="high", temperature=0.2).send()
    assert rig.runs(marker)[0]["params"] == params


def test_an_update_among_the_items_replaces_the_effort(rig):
    marker = rig.script(*PLAIN)
    talk = Responses(rig.server, marker, model="m", reasoning={"effort": "low"})
    talk.history += [UPDATE | {"reasoning": {"effort": "high"}}, UPDATE]
    talk.send()
    assert rig.runs(marker)[0]["params"] == {"effort": "high"}


@pytest.mark.parametrize(
    ("api", "changes", "named"),
    [
        (Chat, {"n": 2}, "n"),
        (Chat, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (Chat, {"moderation": {"model": "m"}}, "moderation"),
        (Messages, {"inference_geo": "us"}, "inference_geo"),
        (Chat, {"messages": []}, "messages"),
        (Chat, {"messages": [{"role": "robot"}]}, "messages[0].role"),
        (Chat, {"messages": [{"role": "tool", "content": ""}]}, "messages[0].tool_call_id"),
        (Chat, {"messages": [{"role": "user", "content": 1}]}, "messages[0].content"),
        (Chat, {"stream": "yes"}, "stream"),
        (Chat, {"stream_options": 1}, "stream_options"),
        (Chat, {"model": 4}, "model"),
        (Responses, {"model": None}, "model"),
        (Messages, {"max_tokens": "many"}, "max_tokens"),
        (Chat, {"max_completion_tokens": 5, "max_tokens": -1}, "max_tokens"),
        (Responses, {"max_output_tokens": 1.5}, "max_output_tokens"),
        (Chat, {"temperature": -1}, "temperature"),
        (Chat, {"tools": [{"function": {"name": "a"}}] * 2}, "tools[1].function.name"),
        (Responses, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (Responses, {"input": [{"type": "item_reference"}]}, "input[0].id"),
        (Responses, {"input": [{"id": "msg_1"}]}, "input[0].id"),
        (Responses, {"input": [UPDATE | {"tools": {"add": []}}]}, "input[0].tools"),
        (Responses, {"prompt_cache_options": {"prewarm": True}}, "prompt_cache_options.prewarm"),
        (Responses, {"tools": [{"type": "file_search"}]}, "tools[0].type"),
        (Responses, {"tool_choice": {"type": "function", "name": "x"}}, "tool_choice.name"),
        (Messages, {"messages": "hi"}, "messages"),
        (Messages, {"system": 3}, "system"),
        (Messages, {"tools": [{"name": "a", "input_schema": "x"}]}, "tools[0].input_schema"),
    ],
)
def test_a_malformed_or_unsupported_field_is_named_in_the_apis_shape(rig, api, changes, named):
    refused = api(rig.server, "hi").raw(**changes)
    assert (refused.status, refused.json["error"]["type"]) == (400, "invalid_request_error")
    assert refused.json["error"]["message"].startswith(f"{named}: ")
    assert (
        refused.json.get("type") == "error" if api is Messages else refused.json["error"]["param"]
    )


@pytest.mark.parametrize("body", [b"", b"{", b"[1]", b"null", b"[" * 5000, b'{"a":NaN}'])
def test_a_body_that_is_no_json_object_gets_a_400(rig, api, body):
    assert rig.server.ask(api.path, body).status == 400


def test_tokens_are_counted_offline(rig):
    before, client = rig.fake.report()["total"]["runs"], Messages(rig.server, "").client
    short, long = (
        client.messages.count_tokens(model="auto", messages=[{"role": "user", "content": text}])
        for text in ("word", "word" * 1000)
    )
    assert (short.input_tokens, long.input_tokens) == (1, 1000)
    assert rig.fake.report()["total"]["runs"] == before


def test_both_sdks_list_the_models(rig, api):
    models = api(rig.server, "").client.models
    assert [model.id for model in models.list()][:2] == ["auto", "fake-fast"]
    assert models.retrieve("fake-fast").context_limit == 200_000
    assert rig.server.ask("/v1/models/absent").status == 404


@pytest.mark.parametrize("path", ["/v1/v1/messages", "/messages", "/v1/messages/?beta=true"])
def test_a_base_url_works_with_and_without_v1(rig, path):
    assert rig.server.ask(path, Messages(rig.server, "hi", ()).body()).json["type"] == "message"


def test_every_id_that_an_alias_maps_is_described_as_the_model_that_would_run(own_rig):
    server = own_rig("--model-alias", "big=fake-large", "--model-alias", "gpt-*=fake-large").server
    real = server.ask("/v1/models/fake-large").json
    for alias in ("big", "gpt-9"):
        name = f"{alias} (runs fake-large)"
        described = server.ask(f"/v1/models/{alias}").json
        assert described == real | {"id": alias, "name": name, "display_name": name}
    assert server.ask("/v1/models/other").status == 404
