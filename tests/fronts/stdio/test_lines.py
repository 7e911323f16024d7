"""A host's lines, clean, as real encoders write them, and wrong."""

import base64
import json

import pytest

from tests.support.host import WINDOWS

DEEP = "[" * 201 + "]" * 201


def test_ready_comes_first_and_names_what_is_taken(spawn):
    ready = spawn(env={"CURSOR_ACCESS_TOKEN": None}).ready
    assert (ready["type"], ready["protocol"]) == ("ready", 1)
    assert {"run", "tool_result", "cancel", "run.history"} <= set(ready["capabilities"])


def test_ids_keep_their_type_and_can_be_used_again(backend, spawn):
    host = spawn(backend([{"do": "text", "text": "{{prompt}}"}]))
    ids = [1, "1", "", -(2**70), "\u2028\U0001f600"]
    for _ in range(2):
        for request_id in ids:
            host.send("run", request_id, prompt=repr(request_id))
        assert [host.finish(request_id).text for request_id in ids] == list(map(repr, ids))


def test_lines_as_real_hosts_write_them_mean_the_same_as_clean_ones(backend, spawn):
    fake = backend(["handshake", {"do": "text", "text": "Seen."}])
    host = spawn(fake)
    data = b"\x89PNG" + bytes(range(256))
    clean = {
        "type": "run",
        "id": 1,
        "prompt": [
            {"type": "text", "text": "a\ufffd\ufffd\u2028\u00e9"},
            {"type": "image", "mime_type": "image/png", "data": base64.b64encode(data).decode()},
        ],
        "tools": [{"name": "t", "input_schema": {"properties": {}, "required": []}}],
    }
    line = json.dumps(clean, ensure_ascii=False).encode()
    wrapped = json.dumps(base64.encodebytes(data).decode()).encode()
    variants = [
        line + b"\n",
        b"\xef\xbb\xbf\r\n\n  \n\xef\xbb\xbf" + line + b"\r\n",
        line.replace("\ufffd\ufffd".encode(), b"\\ud83d\\ud83d") + b"\n",
        line.replace(b'"properties": {}', b'"properties": []') + b"\n",
        line.replace(b'"required": []', b'"required": {}, "title": null') + b"\n",
        line.replace(b'"' + base64.b64encode(data) + b'"', wrapped) + b"\n",
        line[:-1] + b', "history": {}, "model_params": [], "environment": []}\n',
        line[:-1] + b', "history": null, "model": null, "system": null, "nothing": null}\n',
    ]
    for variant in variants:
        # In pieces that split characters.
        for start in range(0, len(variant), 7):
            host.write(variant[start : start + 7])
        assert host.finish(1).outcome == "completed", variant
    fields = ("prompt", "images", "tools", "roots", "model", "params")
    first, *others = ([seen[field] for field in fields] for seen in fake.wait_idle()["runs"])
    assert first[0] == clean["prompt"][0]["text"]
    assert others == [first] * (len(variants) - 1)


INVALID_RUNS = [
    ({"promt": "secret"}, "unknown field 'promt'. The nearest known one is 'prompt'."),
    ({}, "prompt: missing or empty"),
    ({"prompt": []}, "prompt: missing or empty"),
    ({"prompt": 5}, "prompt: expected a string, not an integer."),
    ({"prompt": ["secret"]}, "prompt[0]: expected an object, not a string."),
    ({"prompt": [{"type": "secret"}]}, "prompt[0]: type must be one of text, image, "),
    ({"prompt": [{"type": "image", "mime_type": "a", "data": "secret!"}]}, "not valid base64"),
    ({"prompt": [{"type": "image", "path": "/no/such.png"}]}, "no such file"),
    ({"prompt": [{"type": "image", "path": "NUL" if WINDOWS else "/dev/zero"}]}, "not a regular"),
    ({"prompt": [{"type": "image", "path": __file__}]}, "not a PNG"),
    ({"prompt": "secret", "tools": "secret"}, "tools: expected a list, not a string."),
    ({"prompt": "secret", "tools": [{}]}, "tools[0].name: missing."),
    ({"prompt": "secret", "tools": [{"name": "a"}] * 2}, "'a' is used more than once"),
    ({"prompt": "secret", "timeout": "5"}, "timeout: expected a number, not a string."),
    ({"prompt": "secret", "timeout": True}, "timeout: expected a number"),
    ({"prompt": "secret", "timeout": 10**400}, "timeout: the number is out of range."),
    ({"prompt": "secret", "timeout": 0}, "timeout: must be more than 0"),
    ({"prompt": "secret", "model_params": {"a": [1]}}, "model_params['a']: expected a string"),
    ({"prompt": "secret", "workspace": "here"}, "workspace: must be an absolute path."),
    ({"history": [{"role": "user", "content": "secret"}]}, "prompt: missing or empty"),
    ({"history": [{"role": "system"}]}, "history[0]: role must be one of user, assistant, tool."),
    (
        {"history": [{"role": "tool", "call": "c", "content": "secret", "is_error": "false"}]},
        "history[0].is_error: expected true or false, not a string.",
    ),
]


def test_an_invalid_request_gets_an_end_that_names_the_cause_and_no_value(spawn):
    host = spawn()
    for fields, cause in INVALID_RUNS:
        (end,) = host.request("run", **fields)
        assert end["error"]["code"] == "invalid_request", fields
        assert cause in end["error"]["message"]
        assert "secret" not in end["error"]["message"]
    assert "nearest known one is 'models'" in host.request("model").end["error"]["message"]
    assert host.request(["run"]).outcome == "invalid_request"


REFUSED = [
    (b"{", "invalid_request", None),
    (b"[1]", "invalid_request", None),
    (b"\xff\xfe{\x00}\x00", "invalid_request", None),
    (b'{"type":"run","id":5,"timeout":NaN}', "invalid_request", None),
    (b'{"type":"run","id":5,"timeout":1e999}', "invalid_request", None),
    (b'{"type":"stats"}', "invalid_request", None),
    (b'{"type":"stats","id":true}', "invalid_request", None),
    (b'{"type":"stats","id":1.5}', "invalid_request", None),
    (b'{"type":"shutdown","now":true}', "invalid_request", None),
    (b'{"type":"stats","id":"open"}', "invalid_request", "open"),
    (b'{"type":"nonsense","id":"open"}', "invalid_request", "open"),
    (b'{"type":"cancel","id":"open","why":"x"}', "invalid_request", "open"),
    (b'{"type":"tool_result","id":"open","call":"c"}', "invalid_request", "open"),
    (b'{"type":"tool_result","id":"open","call":"c","content":""}', "not_found", "open"),
    (b'{"type":"steer","id":0,"text":"x"}', "not_found", 0),
    (f'{{"type":"run","id":6,"prompt":{DEEP}}}'.encode(), "limit_exceeded", 6),
    (b"[" * 100_000, "limit_exceeded", None),
]


def test_a_bad_line_is_refused_by_its_number_and_changes_nothing(backend, spawn):
    host = spawn(backend(["tools"]))
    host.send("run", "open", prompt="hi", tools=[{"name": "t"}])
    host.send("cancel", "never opened")
    for index, (line, code, request_id) in enumerate(REFUSED):
        host.write(b"\n" + line + b"\n")
        refusal = host.expect("refused")
        assert refusal["line"] == 4 + 2 * index
        assert (refusal["error"]["code"], refusal.get("request")) == (code, request_id), line
    assert host.finish("open", on_call=lambda _: "ok").outcome == "completed"


def test_bytes_that_are_not_text_end_their_request_and_send_nothing(backend, spawn):
    fake = backend(["tools"])
    host = spawn(fake)
    host.write(b'{"type":"run","prompt":"secret","conversation":"\xe9","id":1}\n')
    error = host.finish(1).end["error"]
    assert (error["code"], error["message"]) == (
        "invalid_request",
        "Line 1 is not valid UTF-8: it has the byte 0xe9. Send UTF-8.",
    )
    assert fake.report()["runs"] == []
    host.write(b'{"type":"stats","id":"\xe8"}\n')
    assert "request" not in host.expect("refused")
    host.send("run", 2, prompt="hi", tools=[{"name": "t"}])
    call = host.expect("tool_call", 2)["call"]
    host.write(b'{"type":"tool_result","id":2,"call":"%s","content":"\x93"}\n' % call.encode())
    refusal = host.expect("refused")
    assert (refusal["request"], refusal["error"]["code"]) == (2, "invalid_request")
    host.send("tool_result", 2, call=call, content="clean")
    assert host.finish(2).outcome == "completed"


def test_a_line_past_the_limit_is_refused_before_it_ends(spawn):
    host = spawn()
    host.write(b'{"type":"run","id":9,"prompt":"' + b"a" * 2**26)
    refusal = host.expect("refused")
    assert (refusal["error"]["code"], refusal["line"], refusal["request"]) == (
        "limit_exceeded",
        1,
        9,
    )
    host.write(b'aaa"}\n{\n')
    assert host.expect("refused")["line"] == 2


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_piped_run_prints_its_answer_and_one_end(command, ending):
    done = command(None, "--fake", stdin=b'{"type":"run","id":1,"prompt":"hi"}' + ending)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, b"")
    assert "fake" in "".join(event.get("text", "") for event in events)
    assert [event["status"] for event in events if event["type"] == "end"] == ["completed"]
