"""What the Connect protocol asks of a client, through the real process."""

import base64
import gzip

import pytest

from bridge.pb.errors_pb2 import ErrorDetails
from tests.support.steps import SAID, TEXT, do, end_stream, envelope, error, http

CODE_OF_STATUS = {
    204: "unknown",
    302: "unknown",
    400: "internal",
    401: "unauthenticated",
    403: "permission_denied",
    404: "unimplemented",
    409: "unknown",
    429: "unavailable",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}
CODE_OF_RESET = {
    "REFUSED_STREAM": "unavailable",
    "CANCEL": "canceled",
    "ENHANCE_YOUR_CALM": "resource_exhausted",
    "INADEQUATE_SECURITY": "permission_denied",
    "NO_ERROR": "internal",
    "INTERNAL_ERROR": "internal",
    4242: "internal",
}
# What follows some text, and the outcome or else the error's Connect code.
FRAMES = {
    "an empty object": ([end_stream({})], "completed"),
    "a null error": ([end_stream({"error": None})], "completed"),
    "extra fields": ([end_stream({"metadata": {"a": ["b"]}, "more": 1})], "completed"),
    "a compressed end-stream": ([envelope(gzip.compress(b"{}"), 3)], "completed"),
    "an empty message": ([envelope(b""), "end"], "completed"),
    "an empty message, flagged compressed": ([envelope(b"", 1), "end"], "completed"),
    "no code": ([end_stream({"error": {}})], "unknown"),
    "a null code": ([end_stream({"error": {"code": None}})], "unknown"),
    "a new code": ([end_stream({"error": {"code": "teapot"}})], "unknown"),
    "no message": ([end_stream({"error": {"code": "aborted", "more": 1}})], "aborted"),
    "end-stream that is not JSON": ([envelope(b"{oops", 2)], "protocol_error"),
    "an empty end-stream": ([envelope(b"", 2)], "protocol_error"),
    "end-stream that is no object": ([end_stream([])], "protocol_error"),
    "an error that is no object": ([end_stream({"error": "no"})], "protocol_error"),
    "reserved flags": ([envelope(b"", 4), "end"], "protocol_error"),
    "gRPC-Web's trailer flag": ([envelope(b"", 0x80), "end"], "protocol_error"),
    "damaged gzip": ([envelope(b"not gzip", 1), "end"], "protocol_error"),
    "cut gzip": ([envelope(gzip.compress(b"")[:-3], 1), "end"], "protocol_error"),
    "bytes after the end-stream": ([do("raw", text="\2\0\0\0\2{}more")], "protocol_error"),
}
HEADS = {
    "HTML": ({"content-type": "text/html"}, [TEXT], "protocol_error"),
    "the wrong codec": ({"content-type": "application/connect+json"}, [TEXT], "protocol_error"),
    "parameters": ({"content-type": "application/connect+proto; a=b"}, [TEXT], "completed"),
    "an encoding not offered": ({"connect-content-encoding": "br"}, [TEXT], "protocol_error"),
    "gzip under identity": (
        {"connect-content-encoding": "identity"},
        ["gzip", TEXT],
        "protocol_error",
    ),
    "a status among the headers": ({"grpc-status": "7"}, ["close"], "permission_denied"),
}


def verdict(events):
    return events.end.get("error", {}).get("upstream_code", events.outcome)


@pytest.mark.parametrize(("status", "code"), CODE_OF_STATUS.items())
def test_an_http_status_maps_to_its_connect_code(rig, status, code):
    failure = rig.play([http(status)]).end["error"]
    assert (failure["upstream_code"], failure["http_status"]) == (code, status)


@pytest.mark.parametrize(("reset", "code"), CODE_OF_RESET.items())
def test_a_reset_maps_to_its_connect_code(rig_with, reset, code):
    events = rig_with("h2").play([TEXT, do("reset", code=reset)])
    assert (events.outcome, verdict(events)) == ("connection_lost", code)


@pytest.mark.parametrize(("steps", "expected"), FRAMES.values(), ids=FRAMES)
def test_frames_are_read_as_the_specification_says(rig, steps, expected):
    events = rig.play([TEXT, *steps] if "end" in steps else [TEXT, *steps, "close"])
    assert (verdict(events), events.text) == (expected, SAID)


@pytest.mark.parametrize(("headers", "steps", "expected"), HEADS.values(), ids=HEADS)
def test_the_head_is_checked_before_any_frame(rig_with, headers, steps, expected):
    events = rig_with("h2").play([do("headers", headers=headers), *steps])
    assert (verdict(events), events.text) == (expected, SAID if expected == "completed" else "")


def test_compression_is_per_message(rig):
    assert rig.play([TEXT, "gzip", TEXT, do("gzip", on=False), TEXT]).text == SAID * 3


@pytest.mark.parametrize(
    ("status", "code", "outcome"),
    [
        (400, "permission_denied", "permission_denied"),
        (401, "permission_denied", "permission_denied"),
        (403, "unauthenticated", "unauthenticated"),
        (429, "permission_denied", "permission_denied"),
        (503, "resource_exhausted", "resource_exhausted"),
        (502, "invalid_argument", "upstream_error"),
        (504, "deadline_exceeded", "unavailable"),
    ],
)
def test_a_json_code_wins_over_the_status(rig, status, code, outcome):
    events = rig.play([http(status, body={"code": code, "message": "Not yours"})])
    assert events.outcome == outcome
    assert "Not yours" in events.end["error"]["message"]


@pytest.mark.parametrize("tail", ["", "?", "??", "~~~"])
def test_details_are_read_from_unpadded_base64_without_debug(rig, tail):
    value = ErrorDetails(details={"detail": f"Out of quota{tail}"}).SerializeToString()
    detail = {"type": "aiserver.v1.ErrorDetails", "value": base64.b64encode(value).decode()}
    detail["value"] = detail["value"].rstrip("=")
    body = {"error": {"code": "resource_exhausted", "details": [detail]}}
    events = rig.play([end_stream(body), "close"])
    assert events.outcome == "quota_exceeded"
    assert f"Out of quota{tail}" in events.end["error"]["message"]


def test_metadata_keys_have_no_case(rig):
    events = rig.play([error("unavailable", metadata={"Retry-AFTER": ["30"]})])
    assert events.end["error"]["retry_after"] == 30


def test_the_request_goes_out_before_any_response_header(rig_with):
    # The fake sends no header until it has the run request, and checks each envelope's flags.
    rig = rig_with("h2")
    assert rig.play([TEXT]).outcome == "completed"
    headers = rig.records()[0]["headers"]
    assert headers["content-type"] == "application/connect+proto"
    assert headers["connect-protocol-version"] == "1"
