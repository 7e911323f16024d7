"""Every field of the SDKs' request types is honoured, ignored for a reason, or refused by name."""

import importlib
import json
import typing

import anthropic
import pydantic
import pytest
import typing_extensions

from bridge.fronts.http.table import chat, common, messages, responses
from bridge.fronts.shared.rules import Kinds
from tests.support.api_talks import PNG_URL, SCHEMA, Chat, Messages, Responses
from tests.support.serve_rig import calls, say

CODEX = {"user-agent": "codex_exec/0.177.3"}
ECHO = ("handshake", say("{{history}}\n{{prompt}}\n{{rules}}"))
# The SDK's arguments that it sends as headers.
AS_HEADERS = {
    "betas": "anthropic-beta",
    "user_profile_id": "anthropic-user-profile-id",
    "workspace_id": "anthropic-workspace-id",
}
# Free-form JSON, which the SDK gives a type all the same.
TAKEN_WHOLE = {"input_schema"}
SDK_TYPES = [
    (chat.REQUEST, "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming"),
    (
        responses.REQUEST,
        "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
    ),
    (responses.REQUEST, "openai.types.beta.response_create_params.ResponseCreateParamsStreaming"),
    (responses.REQUEST, "openai.types.responses.input_token_count_params.InputTokenCountParams"),
    (responses.COMPACT, "openai.types.responses.ResponseCompactParams"),
    (messages.REQUEST, "anthropic.types.message_create_params.MessageCreateParamsStreaming"),
    (messages.REQUEST, "anthropic.types.beta.message_create_params.MessageCreateParamsStreaming"),
    (messages.REQUEST, "anthropic.types.MessageCountTokensParams"),
    (messages.REQUEST, "anthropic.types.beta.MessageCountTokensParams"),
    (common.QUERY, "anthropic.types.ModelListParams"),
    # What programs take from an answer, and put back into the history.
    (chat.REQUEST["messages"].inside, "openai.types.chat.ParsedChatCompletionMessage"),
    (responses.REQUEST["input"].inside, "openai.types.responses.ResponseOutputItem"),
    (responses.REQUEST["input"].inside, "openai.types.responses.ParsedResponseOutputMessage"),
    (responses.REQUEST["input"].inside, "openai.types.responses.ParsedResponseFunctionToolCall"),
    (messages.REQUEST["messages"].inside.common["content"].inside, "anthropic.types.ContentBlock"),
]


def leaves(hint):
    """What stands behind unions, lists and annotations."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return list(arguments)
    if origin is dict:
        return []
    if origin is typing.Annotated:
        arguments = arguments[:1]
    return [leaf for each in arguments for leaf in leaves(each)] if origin else [hint]


def members(kind):
    if typing_extensions.is_typeddict(kind):
        return typing_extensions.get_type_hints(kind)
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return None


def undecided(hint, rules, path):
    """The paths of the fields in this type that the rules say nothing about."""
    for fields in filter(None, map(members, leaves(hint))):
        if rules is None:
            yield f"{path}.*"
        elif not isinstance(rules, Kinds):
            yield from undecided_members(fields, rules, path)
        else:
            tags = [tag for tag in leaves(fields.pop(rules.key)) if isinstance(tag, str)]
            # A kind that is not listed is refused, and one without `inside` is taken whole.
            for tag in tags:
                if tag in rules.kinds and (own := rules.kinds[tag].inside) is not None:
                    yield from undecided_members(fields, rules.common | own, f"{path}[{tag}]")


def undecided_members(fields, rules, path):
    for name, hint in fields.items():
        if not path and AS_HEADERS.get(name) in common.HEADERS:
            continue
        if name not in rules:
            yield f"{path}.{name}"
        elif rules[name].fate == "honoured" and name not in TAKEN_WHOLE:
            yield from undecided(hint, rules[name].inside, f"{path}.{name}")


@pytest.mark.parametrize(("rules", "name"), SDK_TYPES, ids=[name for _, name in SDK_TYPES])
def test_the_table_decides_every_field_of_the_sdks(rules, name):
    module, _, attribute = name.rpartition(".")
    kind = getattr(importlib.import_module(module), attribute)
    assert any(map(members, leaves(kind)))
    assert sorted(set(undecided(kind, rules, ""))) == []


def test_that_check_finds_a_new_field_however_deep():
    class Part(typing.TypedDict):
        type: typing.Literal["text"]
        secret: bool

    class Message(typing.TypedDict):
        role: typing.Literal["user"]
        content: str | list[Part]

    class Request(typing.TypedDict):
        messages: list[Message]
        stop: Part
        novel: int

    found = list(undecided(Request, chat.REQUEST, ""))
    assert found == [".messages[user].content[text].secret", ".stop.*", ".novel"]


def user(*content):
    return {"messages": [{"role": "user", "content": content}]}


DOCUMENT = {"type": "document", "source": {"type": "text", "data": "d"}}
LARK = {"type": "grammar", "syntax": "lark", "definition": "start: WORD"}
IMAGE = {"type": "image_url", "image_url": {"url": PNG_URL}}


@pytest.mark.parametrize(
    ("api", "changes", "named"),
    [
        (Messages, {"thread": {"type": "continue", "previous_message_id": "m"}}, "thread"),
        (Messages, {"compaction": {"type": "forget"}}, "compaction.type"),
        (Messages, {"speed": "fast"}, "speed"),
        (Messages, {"speed": "ludicrous", "model": "m"}, "speed"),
        (Messages, {"tools": [{"type": "web_fetch_20250910", "name": "s"}]}, "tools[0].type"),
        (Messages, {"output_config": {"task_budget": {"total": 5}}}, "output_config.task_budget"),
        (
            Messages,
            user(DOCUMENT | {"citations": {"enabled": True}}),
            "messages[0].content[0].citations.enabled",
        ),
        (Responses, {"tools": [{"type": "image_generation"}]}, "tools[0].type"),
        (
            Responses,
            {"tools": [{"type": "custom", "name": "c", "format": LARK}]},
            "tools[0].format.syntax",
        ),
        (
            Responses,
            {"tool_choice": {"type": "allowed_tools", "tools": [{"type": "mcp"}]}},
            "tool_choice.tools[0].type",
        ),
        (Responses, {"include": ["message.output_text.logprobs"]}, "include"),
        (Responses, {"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        (Responses, {"service_tier": "ultrafast", "model": "m"}, "service_tier"),
        (Chat, {"modalities": ["text", "audio"]}, "modalities"),
        (Chat, {"guided_regex": "a+"}, "guided_regex"),
        (Chat, {"messages": [{"role": "user", "images": ["AAAA"]}]}, "messages[0].images"),
        (Chat, {"messages": [{"role": "system", "content": [IMAGE]}]}, "messages"),
        (Chat, {"functions": [{"name": "f"}]}, "functions"),
    ],
)
def test_what_cannot_be_honoured_is_named_and_nothing_is_sent(rig, api, changes, named):
    before = rig.fake.report()["total"]["runs"]
    refused = api(rig.server, "hi").raw(**changes)
    assert (refused.status, refused.json["error"]["message"].partition(": ")[0]) == (400, named)
    assert rig.fake.report()["total"]["runs"] == before


@pytest.mark.parametrize(
    ("query", "headers", "named"),
    [
        ("", {"anthropic-version": "2023-01-01"}, "anthropic-version"),
        ("", {"x-caret-bridge-kind": "tilte"}, "x-caret-bridge-kind"),
        ("?stream=true", {}, "stream"),
    ],
)
def test_so_is_a_header_or_a_query(rig, query, headers, named):
    refused = rig.server.ask(Messages.path + query, Messages(rig.server, "hi").body(), headers)
    assert (refused.status, refused.json["error"]["message"].partition(": ")[0]) == (400, named)


def test_values_that_ask_for_nothing_may_stand(rig):
    nothing = {"n": 1, "logit_bias": {}, "functions": [], "novel": None, "modalities": ["text"]}
    assert Chat(rig.server, "hi", (), **nothing).raw().status == 200


def test_the_user_can_let_an_unknown_field_pass_but_not_a_refused_one(own_rig):
    rig = own_rig(*(f"--ignore-field={name}" for name in ("trace", "n", "anthropic-version")))
    talk = Chat(rig.server, "hi", (), {"anthropic-version": "2099-01-01"}, trace=1)
    talk.history[0]["trace"] = 2
    assert [talk.raw(**more).status for more in ({}, {"n": 2}, {"other": 1})] == [200, 400, 400]


@pytest.mark.parametrize(
    "limit", [{"external_web_access": False}, {"filters": {"allowed_domains": ["a.test"]}}]
)
def test_codex_is_not_refused_for_the_search_that_it_offers_unasked(rig, limit):
    talk = Responses(rig.server, rig.script(say("OK")), (), CODEX)
    answer = talk.raw(tools=[{"type": "web_search", **limit}])
    assert answer.headers["x-caret-bridge-notices"] == "hosted_tool_left_out"


@pytest.mark.parametrize(
    ("api", "asked", "params"),
    [
        (Messages, {"speed": "fast"}, {"fast": "true"}),
        (Messages, {"speed": "standard"}, {}),
        (Messages, {"speed": "fast", "model": "m-fast"}, {}),
        (Chat, {"service_tier": "priority"}, {"fast": "true"}),
        (Responses, {"service_tier": "fast"}, {"fast": "true"}),
        (Chat, {"reasoning": {"effort": "low"}}, {"effort": "low"}),
    ],
)
def test_the_tier_and_the_effort_reach_the_service(rig, api, asked, params):
    marker = rig.script(say("OK"))
    assert api(rig.server, marker, model="m").raw(**asked).status == 200
    assert rig.runs(marker)[0]["params"] == params


def test_a_system_message_can_set_the_effort_and_can_expire(rig):
    def system(text, **fields):
        return {"role": "system", "content": text, "clear_at": "next_user_message"} | fields

    talk = Messages(rig.server, "hi", model="m", output_config={"effort": "low"})
    talk.history += [system("w1"), {"role": "assistant", "content": "OK"}]
    talk.user(marker := rig.script(*ECHO))
    talk.history.append(system("w2", output_config={"effort": "high"}))
    said = talk.send().text
    assert ("w1" in said, "w2" in said) == (False, True)
    assert rig.runs(marker)[0]["params"] == {"effort": "high"}


def test_speakers_are_told_apart(rig):
    talk = Chat(rig.server, "I like tea").user(rig.script(*ECHO))
    talk.history[0]["name"] = "Ann"
    assert "[Ann]: \nI like tea" in talk.send().text


def test_a_tools_output_schema_is_shown(rig):
    talk = Responses(rig.server, marker := rig.script(say("OK")))
    talk.fields["tools"][0]["output_schema"] = SCHEMA
    talk.send()
    assert '"key"' in rig.runs(marker)[0]["tools"][0]["description"]


def test_both_sides_learn_of_an_attachment_that_a_tool_result_loses(rig):
    talk = Messages(rig.server, rig.script(calls("a"), say("{{results}}")))
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}
    answer = talk.result(talk.send().calls[0], [{"type": "document", "source": pdf}]).raw()
    assert "left out" in answer.json["content"][0]["text"]
    assert answer.headers["x-caret-bridge-notices"] == "attachment_left_out"


def test_the_models_come_in_pages(rig):
    models = Messages(rig.server, "").client.models
    ids = [model.id for model in models.list()]
    assert [model.id for model in models.list(limit=2).data] == ids[:2]
    assert [model.id for model in models.list(limit=2)] == ids
    assert [model.id for model in models.list(limit=1, before_id=ids[2]).data] == ids[1:2]
    assert rig.server.ask("/v1/models?limit=0").status == 400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_body_is_decoded_or_its_bad_byte_is_named(rig, encoding):
    body = json.dumps(Chat(rig.server, "café", ()).body(), ensure_ascii=False)
    answer = rig.server.ask(Chat.path, body.encode(encoding)).json
    if encoding == "latin-1":
        assert "0xe9" in answer["error"]["message"]
    else:
        assert answer["choices"][0]["message"]["content"].endswith("café")


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_tool_runner_goes_on_without_the_thread_that_it_asks_for(rig, stream):
    @anthropic.beta_tool
    def lookup(key: str) -> str:
        """Looks a key up."""
        return key.upper()

    marker = rig.script(calls("a"), calls("b"), say("{{results}}"))
    answer = (
        Messages(rig.server, marker)
        .client.beta.messages.tool_runner(
            model="auto",
            max_tokens=1000,
            tools=[lookup],
            messages=[{"role": "user", "content": marker}],
            stream=stream,
        )
        .until_done()
    )
    assert (answer.content[0].text, len(rig.runs(marker))) == ("A\nB", 1)
