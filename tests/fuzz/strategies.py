"""What a service or a host might send: valid, nearly valid and arbitrary."""

import gzip
import json
from itertools import pairwise

from google.protobuf.descriptor import FieldDescriptor
from hypothesis import strategies as st

from bridge.agent.values import encode_value
from bridge.connect.errors import CODES
from bridge.pb.run_pb2 import AgentServerMessage
from bridge.testing.wire import envelope

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=8)
    | st.sampled_from(["\ud800", "", "text", "object", 10**400]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
_PIECES = ["a", " ", "\n", "`", "```", "<", "<think>", "</think>", "<tool_call", "é", "雪", "🦀"]
model_text = st.lists(st.sampled_from(_PIECES), max_size=8).map("".join)


def as_json(value):
    return json.dumps(value).encode()


def chunked(data):
    """`data` in pieces, cut anywhere."""
    cuts = st.sets(st.integers(0, len(data)), max_size=12) | st.just(range(len(data)))
    return cuts.map(lambda at: [data[a:b] for a, b in pairwise(sorted({0, *at, len(data)}))])


@st.composite
def mutated(draw, originals):
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


_SCALARS = {
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_STRING: st.sampled_from(["", "lookup", "a\nb", "/", "\0"]),
    FieldDescriptor.TYPE_BYTES: st.binary(max_size=6)
    | model_text.map(str.encode)
    | st.sampled_from([None, 1.5, "{}", [1, {"a": "b"}]]).map(encode_value),
    FieldDescriptor.TYPE_INT32: st.sampled_from([0, 1, -1, 2**31 - 1]),
    FieldDescriptor.TYPE_INT64: st.sampled_from([0, 1, -1, 2**63 - 1]),
    FieldDescriptor.TYPE_DOUBLE: st.floats(),
}


@st.composite
def _fields(draw, descriptor, depth=0):
    """Drawn from the schema, so that a new field is fuzzed as soon as it is declared."""

    def value(field):
        if field.message_type:
            return draw(_fields(field.message_type, depth + 1))
        return draw(_SCALARS.get(field.type, st.sampled_from([0, 1, 2, 2**31 - 1])))

    if depth > 5:
        return {}
    cases = [oneof.fields for oneof in descriptor.oneofs if len(oneof.fields) > 1]
    plain = [field for field in descriptor.fields if not any(field in case for case in cases)]
    chosen = [draw(st.sampled_from(list(case))) for case in cases]
    fields = {}
    for field in chosen + [field for field in plain if draw(st.booleans())]:
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, item = field.message_type.fields
            fields[field.name] = {value(key): value(item)}
        else:
            fields[field.name] = [value(field)] if field.is_repeated else value(field)
    return fields


def _serialized(fields):
    return AgentServerMessage(**fields).SerializeToString()


def delta(raw, kind="text_delta"):
    return _serialized({"interaction_update": {kind: {"text": raw}}})


_tool_calls = st.builds(
    lambda number, arguments: {
        "exec_server_message": {"id": number, "mcp_args": {"name": "lookup", "args": arguments}}
    },
    st.integers(0, 2),
    st.dictionaries(st.text(max_size=2), mutated(_SCALARS[FieldDescriptor.TYPE_BYTES]), max_size=2),
)
messages = st.one_of(
    st.builds(delta, model_text.map(str.encode), st.sampled_from(["text_delta", "thinking_delta"])),
    _fields(AgentServerMessage.DESCRIPTOR).map(_serialized),
    _tool_calls.map(_serialized),
    st.just(_serialized({"interaction_update": {"turn_ended": {}}})),
)


def _loosely(**fields):
    """An object with any of these fields, each as it should be or any JSON at all."""
    optional = {name: usual | json_values for name, usual in fields.items()}
    return st.fixed_dictionaries({}, optional=optional)


_detail = _loosely(
    type=st.just("aiserver.v1.ErrorDetails"),
    value=st.text("AEgo+/_-=", max_size=12),
    debug=_loosely(error=st.just("ERROR_RATE_LIMITED"), details=_loosely(title=model_text)),
)
errors = _loosely(
    code=st.sampled_from(CODES), message=model_text, details=st.lists(_detail, max_size=2)
)
retry_afters = st.sampled_from(
    ["1", "-1", "nan", "1e999", "9" * 400, "Fri, 31 Dec 9999 23:59:59 GMT", "0 Jan 0 0:0 +9999999"]
)
end_streams = _loosely(
    error=errors, metadata=_loosely(**{"retry-after": st.lists(retry_afters, max_size=1)})
).map(as_json)


@st.composite
def bodies(draw, payloads=messages):
    """A response body of whole envelopes, some compressed, with or without an end-stream."""
    frames = [(payload, 0) for payload in draw(st.lists(payloads, max_size=6))]
    frames += [(end, 2) for end in draw(st.lists(st.just(b"{}") | end_streams, max_size=1))]
    return b"".join(
        envelope(gzip.compress(payload, mtime=0), flags | 1)
        if draw(st.booleans())
        else envelope(payload, flags)
        for payload, flags in frames
    )


@st.composite
def http2_frames(draw):
    kind = draw(st.integers(0, 10) | st.integers(0, 255))
    flags = draw(st.sampled_from([0, 1, 4, 5, 8, 0x20, 0xFF]))
    stream = draw(st.sampled_from([1, 1, 0, 0, 2, 3, 2**31 + 1]))
    word = st.sampled_from([0, 1, 7, 2**14, 2**31 - 1, 2**32 - 1]).map(lambda n: n.to_bytes(4))
    setting = st.builds(lambda key, value: key.to_bytes(2) + value, st.integers(0, 9), word)
    # HPACK: ":status" 200 and 500, a literal 103 and "abc", and "content-length: 1".
    fields = st.sampled_from([b"\x88", b"\x8e", b"\x08\x03103", b"\x08\x03abc", b"\x0f\x0d\x011"])
    parts = st.lists(word | setting | fields | messages.map(envelope), max_size=2)
    payload = draw(parts.map(b"".join) | st.binary(max_size=12))
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


_content = st.just("hi") | st.lists(
    _loosely(
        type=st.sampled_from(["text", "image"]),
        text=st.just("hi"),
        mime_type=st.just("image/png"),
        data=st.just("AAAA"),
    ),
    max_size=2,
)
_past_call = _loosely(call=st.just("c"), name=st.just("lookup"), arguments=st.just({}))
_message = _loosely(
    role=st.sampled_from(["user", "assistant", "tool"]),
    content=_content,
    call=st.just("c"),
    tool_calls=st.lists(_past_call, max_size=1),
)
_schema = _loosely(type=st.just("object"), properties=_loosely(a=json_values), required=json_values)
# Nothing here names a path, a command or a server: a fuzzed line must touch nothing real.
_RUN_FIELDS = {
    "prompt": _content,
    "model": st.sampled_from(["auto", "gpt-5-high", "", "\0"]),
    "model_params": _loosely(effort=st.just("high"), max_mode=st.booleans(), fast=st.booleans()),
    "fallback_models": st.lists(st.just("other") | _loosely(model=st.just("other")), max_size=2),
    "system": st.text(max_size=4),
    "timeout": st.floats() | st.integers(),
    "tools": st.lists(
        st.builds(
            lambda schema, more: {"name": "lookup", "input_schema": schema} | more,
            _schema,
            _loosely(description=st.just("d")),
        ),
        max_size=2,
    ),
    "history": st.lists(_message, max_size=3),
    "environment": _loosely(os=st.just("x"), shell=st.just("sh")),
}


@st.composite
def _host_objects(draw):
    request_id = draw(st.sampled_from([1, "1", 2]) | st.sampled_from([1, 3, 4]) | json_values)
    kind = draw(st.sampled_from(["run"] * 4 + ["stats", "cancel", "steer", "tool_result", "", 7]))
    fields = {
        "run": {"prompt": "hi"},
        "steer": {"text": "more"},
        "tool_result": {"call": "c", "content": "ok"},
    }.get(kind, {})
    for name in draw(st.lists(st.sampled_from(list(_RUN_FIELDS)), max_size=2 * (kind == "run"))):
        fields[name] = draw(_RUN_FIELDS[name] | json_values)
    return as_json({"type": kind, "id": request_id, **fields})


host_lines = st.one_of(
    _host_objects(),
    mutated(_host_objects()),
    st.binary(max_size=12),
    st.sampled_from([b"", b"\r", b"\xef\xbb\xbf", b"[" * 5000, b'{"id":1,"a":' + b"[" * 300]),
)
