"""Hypothesis drives each dialect: any body is either read, or refused with a field's name."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.builtins.relays import Relays
from bridge.fronts.http.dialects.chat import CHAT
from bridge.fronts.http.dialects.messages import MESSAGES
from bridge.fronts.http.dialects.responses import responses_dialect
from bridge.fronts.http.errors import RefusedError
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.http.tool_loop import run_for
from bridge.fronts.shared.fields import Field, FieldError
from bridge.fronts.shared.rules import Checker
from bridge.model.fingerprint import fingerprint

URL = "data:image/png;base64,iVBORw0KGgoA"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TEXT = {"type": "text", "text": "hi"}
FUNCTION = {"name": "read", "description": "d", "parameters": SCHEMA}
GRAMMAR = {"syntax": "regex", "definition": "x"}
PLAIN = {"type": "text", "data": "d"}
REFERENCE = {"type": "tool_reference", "name": "gone"}
SEEDS = {
    "chat": {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "stop": ["x"],
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "web_search_options": {"user_location": {"approximate": {"city": "Oslo"}}},
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "messages": [
            {"role": "system", "content": "s"},
            {"role": "user", "content": [{"type": "file", "file": {"file_data": "aGk="}}]},
            {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": {"url": URL}}]},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "read"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
        ],
    },
    "responses": {
        "model": "m",
        "instructions": "s",
        "reasoning": {"effort": "low"},
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]},
            {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
            {"type": "custom", "name": "p", "format": {"type": "grammar", **GRAMMAR}},
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "p"}]},
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": URL}]},
            {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "d", "name": "p", "input": "x"},
            {"type": "tool_search_call", "call_id": "e", "arguments": {"query": "q"}},
            {
                "type": "tool_search_output",
                "call_id": "e",
                "tools": [{"type": "function", **FUNCTION}],
            },
            {"type": "configuration_update", "reasoning": {"effort": "high"}},
            {"type": "function_call_output", "call_id": "c", "output": [TEXT]},
            {"type": "mcp_call", "name": "m", "output": "o"},
            {"type": "compaction", "encrypted_content": "caret-bridge:aGk="},
            {"type": "item_reference", "id": "rs_1"},
            {"type": "agent_message", "author": "a", "recipient": "b", "content": [TEXT]},
            {"type": "web_search_call", "id": "ws_ran_1", "action": {"query": "q"}},
            {"type": "computer_call", "call_id": "f", "action": {"type": "wait"}},
            {"type": "computer_call_output", "call_id": "f", "output": {"image_url": URL}},
        ],
        "text": {"format": {"type": "json_schema", "description": "d", "schema": SCHEMA}},
        "context_management": [{"type": "compaction", "compact_threshold": 1}],
    },
    "messages": {
        "model": "m",
        "max_tokens": 1,
        "system": [TEXT],
        "thinking": {"type": "disabled"},
        "stop_sequences": ["x"],
        "tools": [
            {"name": "read", "input_schema": SCHEMA},
            {"type": "web_search_20250305", "name": "web_search", "max_uses": 1},
        ],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "context_management": {"edits": [{"type": "compact_20260112", "instructions": "i"}]},
        "tool_choice": {"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {"type": "base64"}}]},
            {"role": "user", "content": [{"type": "document", "source": PLAIN, "title": "t"}]},
            {"role": "assistant", "content": [{"type": "compaction", "content": "s"}]},
            {"role": "system", "content": [{"type": "tool_removal", "tool": REFERENCE}]},
            {"role": "assistant", "content": [{"type": "server_tool_use", "id": "srvtoolu_ran_1"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}, TEXT]},
        ],
    },
}
DIALECTS = {"chat": CHAT, "responses": responses_dialect(ResponseStore()), "messages": MESSAGES}


def places(value):
    """Every container of a body, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value) * isinstance(value, list))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


# Fragments of the real bodies get much deeper than random values do.
FRAGMENTS = [json.dumps(holder[key]) for holder, key in places(SEEDS)]
ODD = ["null", "true", "-1", "1e300", '""', "[]", "{}", "[null]", "[[]]", '{"type":{}}']
VALUES = st.sampled_from(ODD).map(json.loads) | st.sampled_from(FRAGMENTS).map(json.loads)
VALUES |= st.text("a=/:, \0é😀", max_size=8)


@pytest.mark.parametrize("name", DIALECTS)
@settings(derandomize=True, deadline=None, max_examples=250, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_a_changed_body_gives_a_valid_run_or_names_a_field(name, data):
    body, dialect = json.loads(json.dumps(SEEDS[name])), DIALECTS[name]
    changes = data.draw(st.integers(0, 3))
    for _ in range(changes):
        found = list(places(body))
        holder, key = found[data.draw(st.integers(0, len(found) - 1))]
        holder[key] = data.draw(VALUES)
    try:
        Checker("serve").check(Field(body), dialect.fields)
        request = dialect.read(Field(body), JsonBudget())
        request.precompute()
        writer = dialect.writer(request, Field(body))
    except FieldError as error:
        named = error.path
    except RefusedError as error:
        named = error.problem.param
    else:
        assert run_for(request, None, Relays(request.tools, None)).model
        assert all([writer.start(), fingerprint(request.messages), request.estimated_tokens >= 0])
        return
    assert changes
    assert named.replace("[", ".").split(".")[0] in body
