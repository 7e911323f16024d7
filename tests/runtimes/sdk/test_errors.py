"""The child's errors, as it words them, and the failure that each becomes."""

import base64
import json

import pytest

from bridge.connect.errors import from_status
from bridge.runtimes.sdk.errors import run_failure, sdk_error


def error_of(code, message, detail=b"", secrets=()):
    body = {"code": code, "message": message}
    if detail is not None:
        value = base64.b64encode(detail).decode().rstrip("=")
        body["details"] = [{"type": "sdk.v1.SdkErrorDetails", "value": value}]
    return sdk_error(from_status(500, {}, json.dumps(body).encode()), secrets)


def coded(number):
    return bytes([0x10, number])


@pytest.mark.parametrize(
    ("numbers", "ours"),
    [
        ((1, 2), "unauthenticated"),
        ((3, 4, 5, 12), "permission_denied"),
        ((9,), "model_unavailable"),
        ((18,), "rate_limited"),
        ((14,), "quota_exceeded"),
        ((15,), "busy"),
        ((8, 10, 11, 13), "invalid_request"),
        ((0, 7, 17, 19, 20, 21, 99), "upstream_error"),
    ],
)
def test_the_sdks_own_code_decides(numbers, ours):
    assert {error_of("internal", "No", coded(number)).failure.code for number in numbers} == {ours}


@pytest.mark.parametrize(
    ("code", "message", "detail", "ours"),
    [
        ("internal", "Network request failed", b"", "connect_failed"),
        ("unauthenticated", "API key is required", None, "unauthenticated"),
        ("unauthenticated", "Unauthorized", None, "internal"),
        ("unauthenticated", "Unauthorized", coded(1), "unauthenticated"),
        ("internal", "Agent a already has active run", b"", "busy"),
        ("invalid_argument", "Unknown tool name: x", b"", "internal"),
        ("invalid_argument", "Local agents require an explicit model", b"", "internal"),
        ("internal", "Agent a already exists", b"", "internal"),
        ("unavailable", "Later", coded(19), "unavailable"),
        ("internal", "Something new", b"\xff\xff", "upstream_error"),
    ],
)
def test_without_one_the_words_and_connects_code_do(code, message, detail, ours):
    assert error_of(code, message, detail).failure.code == ours


def test_the_wait_and_the_request_id_are_read_from_the_binary_detail():
    detail = b"\x0a\x05req-1" + coded(18) + b"\x32\x02\x08\x07"
    failure = error_of("resource_exhausted", "Slow down", detail).failure
    assert (failure.retry_after, failure.request_id) == (7, "req-1")
    assert failure.upstream_code == "rate_limit_exceeded"


def test_an_error_quotes_no_key_and_no_prompt():
    secrets = ["a-key-of-some-length", "the launch is planned for early next spring"]
    said = "Bad a-key-of-some-length near: launch is planned for early next"
    message = error_of("internal", said, secrets=secrets).failure.message
    assert "Bad" in message
    assert "a-key" not in message
    assert "planned" not in message


@pytest.mark.parametrize(
    ("code", "message", "ours"),
    [
        ("", "[unknown] Failed to connect to API key exchange endpoint", "connect_failed"),
        ("", "[unauthenticated] Error", "unauthenticated"),
        ("", "[resource_exhausted] You have hit your usage limit", "quota_exceeded"),
        ("", "Rate limit exceeded", "rate_limited"),
        ("unknown", "The prompt is too long", "context_overflow"),
        ("SDK_ERROR_CODE_INVALID_MODEL", "", "model_unavailable"),
        ("something_new", "", "upstream_error"),
        ("", "", "upstream_error"),
    ],
)
def test_a_failed_run_gets_its_true_cause_and_advice_for_this_route(code, message, ours):
    failure = run_failure(code, message, ())
    assert failure.code == ours
    assert "caret-bridge quota" not in failure.message
