"""Statuses, error events, keep-alives and closed sockets."""

import json
import re
from pathlib import Path

import pytest

from bridge.fronts.http.errors import STATUSES
from bridge.model.failure import Code
from bridge.testing.scenario import load_scenario, scenario_names
from tests.support.api_talks import SDK_ERRORS, TALKS, Chat, Messages, Responses
from tests.support.serve_rig import calls, delay, open_rig, say

KIT = {name: load_scenario(name) for name in scenario_names(None)}
# The others need another runtime.
LOCAL = {name: s for name, s in KIT.items() if "runtime" not in s.run}
FAILING = {name: s for name, s in LOCAL.items() if s.outcome and s.outcome.status == "failed"}
# Only a clock ends these, so they get a server with short ones.
TIMED = [n for n, s in FAILING.items() if s.outcome.error_code in ("stalled", "ping_timeout")]
STALLING = [name for name in TIMED if KIT[name].outcome.error_code == "stalled"]
OWN_BACKEND = [name for name, s in FAILING.items() if not s.works_by_marker or name in TIMED]
OPENCODE, CODEX = {"user-agent": "opencode/1.19.5"}, {"user-agent": "codex_exec/0.177.3"}


def error(title, code="resource_exhausted"):
    return {"do": "error", "code": code, "title": title}


def expect_every_sdk_call_to_raise(rig, name):
    for api in TALKS.values():
        for stream in (False, True):
            talk = api(rig.server, f"[[scenario:{name}]] {api.path} {stream}")
            if not KIT[name].works_by_marker:
                talk.history[0]["content"] = f"{api.path} {stream}"
            with pytest.raises(SDK_ERRORS) as raised:
                talk.loop(stream)
            assert raised.value.body, "the SDK must raise our error, and not one of its own"
            if not stream and (code := KIT[name].outcome.error_code) != "quota_exceeded":
                assert raised.value.status_code == STATUSES[code]


@pytest.fixture(scope="module")
def unhurried_rig(tmp_path_factory):
    """With a long settle time, so that a fault right after a call is in the same response."""
    with open_rig(tmp_path_factory.mktemp("kit"), "--settle-time", 30) as rig:
        yield rig


@pytest.mark.parametrize("name", sorted(FAILING.keys() - OWN_BACKEND))
def test_the_sdks_raise_on_every_failing_scenario(unhurried_rig, name):
    expect_every_sdk_call_to_raise(unhurried_rig, name)
    unhurried_rig.tidy()


@pytest.mark.parametrize("name", [name for name in OWN_BACKEND if name not in STALLING])
def test_the_sdks_raise_on_faults_of_the_link(own_rig, name):
    clocks = {
        "ping_timeout": ("--ping-interval", 0.05, "--ping-timeout", 0.1),
        "connect_failed": ("--connect-timeout", 0.02),
    }
    rig = own_rig(*clocks.get(KIT[name].outcome.error_code, ()), scenario=name)
    expect_every_sdk_call_to_raise(rig, name)


def test_the_sdks_raise_on_silence(own_rig):
    rig = own_rig("--first-progress-timeout", 0.1, "--progress-timeout", 0.1)
    assert STALLING
    for name in STALLING:
        expect_every_sdk_call_to_raise(rig, name)


def test_the_manual_has_the_status_of_every_code():
    manual = (Path(__file__).parents[3] / "docs" / "serve.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (\d{3})", manual, re.MULTILINE)
    listed = {code: int(status) for codes, status in rows for code in re.findall(r"\w+", codes)}
    assert listed == STATUSES
    assert set(Code) == set(STATUSES)


def test_a_refusal_after_the_handshake_is_still_a_status(rig, api):
    marker = rig.script("handshake", delay(0.2), error("Conversation too long"))
    refused = api(rig.server, marker).raw(stream=True)
    assert (refused.status, refused.json["error"]["code"]) == (400, "context_length_exceeded")
    assert "prompt is too long" in refused.json["error"]["message"]


def test_an_overflow_on_tool_results_is_a_status_too(rig, api):
    talk = api(rig.server, rig.script(calls("a"), delay(0.2), error("Conversation too long")))
    assert talk.result(talk.send().calls[0], "huge").raw(stream=True).status == 400


def test_a_rate_limit_says_how_long_to_wait(rig, api):
    limited = {"do": "http", "status": 429, "headers": {"retry-after": "7"}}
    refused = api(rig.server, rig.script(limited)).raw(stream=True)
    assert (refused.status, refused.headers["retry-after"]) == (429, "7")
    assert refused.headers["x-should-retry"] == "true"


@pytest.mark.parametrize(
    ("api", "headers", "status"),
    [(Chat, {}, 429), (Messages, {}, 402), (Responses, OPENCODE, 402), (Responses, CODEX, 429)],
)
def test_each_client_gets_the_status_on_which_it_stops_for_quota(rig, api, headers, status):
    marker = rig.script(error("Usage limit reached: 500 of 500"))
    refused = api(rig.server, marker, headers=headers).raw(stream=True)
    assert (refused.status, refused.headers["x-should-retry"]) == (status, "false")
    assert refused.json["error"]["code"] == "insufficient_quota"
    assert ("500 of 500" in refused.text) == (headers != OPENCODE)


def test_a_failure_in_mid_stream_follows_the_text_and_is_no_stop(rig, api):
    answer = api(rig.server, rig.script(say("So far"), "reset")).raw(stream=True)
    before, _, after = answer.text.partition("connection_lost")
    assert (answer.status, "So far" in before, bool(after)) == (200, True, True)
    assert not re.search(r'\[DONE]|"stop"|message_stop|response\.completed', answer.text)


def test_silent_work_gets_its_status_and_keep_alives_and_is_not_aborted(own_rig):
    rig = own_rig("--keepalive-interval", 0.02, "--progress-timeout", 1.5)
    # Longer than the timeout, and than the clock's tick of a quarter of it.
    marker = rig.script({"do": "tokens", "repeat": 50, "interval": 0.05}, say("At last"))
    signs = {Chat: ": keep-alive", Responses: "response.in_progress", Messages: "event: ping"}
    opened = {sign: api(rig.server, marker).open(stream=True) for api, sign in signs.items()}
    for sign, connection in opened.items():
        before, found, _ = connection.getresponse().read().decode().partition("At last")
        assert found
        assert before.count(sign) > 3
        connection.close()


def test_the_status_is_held_no_longer_than_its_timeout(own_rig):
    rig = own_rig("--status-timeout", 0.05, scenario=["hang"])
    connection = Chat(rig.server, "hi").open(stream=True)
    assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.parametrize(
    ("stream", "first"), [(False, delay(0)), (True, delay(0)), (True, say("So far"))]
)
def test_a_closed_socket_cancels_upstream(rig, api, stream, first):
    marker = rig.script(first, "request_context", "hang")
    connection = api(rig.server, marker).open(stream=stream)
    rig.fake.wait_for(lambda _: rig.runs(marker)[0]["execs"])
    connection.close()
    rig.fake.wait_for(lambda _: rig.runs(marker)[0]["ended"] == "cancelled")


def test_an_endless_answer_is_cut_off_with_an_error(rig):
    refused = Chat(rig.server, rig.script(say("x", size=2**20, repeat=40))).raw()
    assert "longer than 32 MiB" in json.dumps(refused.json)
