"""Each API's own form of a JSON answer: the client gets valid JSON, or an error."""

import json

import pydantic
import pytest

from tests.support.api_talks import SDK_ERRORS, Chat, Messages, Responses
from tests.support.serve_rig import calls, say

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PATHS = {
    Chat: "response_format.json_schema.schema",
    Responses: "text.format.schema",
    Messages: "output_config.format.schema",
}


def asking(api, schema=SCHEMA):
    named = {"name": "answer", "schema": schema}
    return {
        Chat: {"response_format": {"type": "json_schema", "json_schema": named}},
        Responses: {"text": {"format": {"type": "json_schema", **named}}},
        Messages: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[api]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_has_no_text_but_the_json(rig, api, stream):
    marker = rig.script(say("Looking."), calls("a"), say('Sure:\n```json\n{"n": 1}\n```'))
    first, last = api(rig.server, marker, **asking(api)).loop(stream)
    assert (first.text, json.loads(last.text), last.stop) == ("", {"n": 1}, api.done)
    assert len(rig.runs(marker)) == 1


def test_the_sdks_parse_it(rig):
    class Count(pydantic.BaseModel):
        n: int

    asked = [{"role": "user", "content": rig.script(say('It is {"n": 1}.'))}]
    gpt, claude = Chat(rig.server, "").client, Messages(rig.server, "").client
    chat = gpt.chat.completions.parse(model="auto", messages=asked, response_format=Count)
    response = gpt.responses.parse(model="auto", input=asked, text_format=Count)
    message = claude.messages.parse(model="auto", messages=asked, max_tokens=9, output_format=Count)
    parsed = chat.choices[0].message.parsed, response.output_parsed, message.parsed_output
    assert parsed == (Count(n=1),) * 3


@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_never_fits_is_an_error(own_rig, api, stream, thinks):
    thought = [{"do": "thinking", "text": "Hm."}] * thinks
    rig = own_rig(scenario=[*thought, say('{"n": "many"}')])
    talk = api(rig.server, "Count", **asking(api))
    raw = talk.raw(stream=stream)
    assert ("invalid_output" in raw.text, "many" in raw.text) == (True, False)
    assert raw.status == (200 if stream and thinks else 502)
    with pytest.raises(SDK_ERRORS):
        talk.send(stream)


@pytest.mark.parametrize("schema", [{"type": "nonsense"}, {"$ref": "other.json"}, "text"])
def test_a_malformed_schema_is_named(rig, api, schema):
    refused = api(rig.server, "hi", **asking(api, schema)).raw(stream=True)
    assert (refused.status, refused.json["error"]["message"].partition(": ")[0]) == (
        400,
        PATHS[api],
    )


def test_json_object_takes_any_object(rig):
    marker = rig.script(say('Here: {"a": [1]}'))
    form = {"type": "json_object"}
    talks = (
        Chat(rig.server, marker, response_format=form),
        Responses(rig.server, marker, text={"format": form}),
    )
    assert [json.loads(talk.send().text) for talk in talks] == [{"a": [1]}] * 2


def test_neither_a_stop_nor_the_limit_lets_a_part_of_the_json_out(rig):
    whole = {"n": 1, "words": "one two three"}
    talk = Chat(rig.server, rig.script(say(json.dumps(whole))), stop="two", **asking(Chat))
    (cut,) = talk.raw(max_tokens=2).json["choices"]
    assert (cut["message"]["content"], cut["finish_reason"]) == ("", "length")
    assert json.loads(talk.send().text) == whole
