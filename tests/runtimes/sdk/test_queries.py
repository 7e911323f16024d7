"""Models, the account, `prewarm` and the doctor on the SDK runtime."""

import json

import pytest

from tests.support.sdk_rig import KEY, FakeSdk, SdkRig

HELLO = [{"do": "text", "text": "Hello"}, "finish"]
VARIANTS = [
    {"parameters": {"context": "272k", "reasoning": "low", "fast": "true"}, "default": True},
    {"parameters": {"context": "272k", "reasoning": "low", "fast": "false"}},
    {"parameters": {"context": "1m", "reasoning": "high", "fast": "false"}},
    {"parameters": {"context": "272k", "reasoning": "high", "fast": "false"}},
    {"parameters": {"context": "272k", "reasoning": "high", "fast": "true"}},
]
ACCOUNT = {"catalogue": {"models": [{"name": "gpt", "variants": VARIANTS}]}, "steps": HELLO}


@pytest.fixture(scope="module")
def rig():
    flags = ("--model-alias", "mine=gpt", "--context-limit", "fake-fast=5000")
    with SdkRig(*flags, scenario=ACCOUNT) as rig:
        yield rig


def failing(method, **fault):
    return {"sdk": {"faults": [{"method": method, **fault}]}, "steps": HELLO}


@pytest.mark.parametrize(
    ("model", "params", "sent", "values"),
    [
        ("auto", {}, "default", ""),
        ("not-listed", {}, "not-listed", ""),
        ("fake-fast", {"fast": False}, "fake-fast", ""),
        ("gpt", {}, "gpt", "272k low false"),
        ("mine", {"effort": "HIGH"}, "gpt", "272k high false"),
        ("gpt", {"context": "1m"}, "gpt", "1m high false"),
        ("gpt-high-fast", {}, "gpt", "272k high true"),
    ],
)
def test_a_choice_becomes_a_listed_model_and_is_never_fast_unasked(
    rig, model, params, sent, values
):
    end = rig.host.run(model=model, model_params=params).end
    expected = dict(zip(("context", "reasoning", "fast"), values.split(), strict=False))
    run = rig.fake.report()["runs"][-1]
    assert (run["model"], run["params"]) == (sent, expected)
    assert end["model"] == ("auto" if model == "auto" else sent)
    assert end.get("model_params", {}) == expected


@pytest.mark.parametrize(
    ("model", "params", "code", "said"),
    [
        ("gpt", {"effort": "max"}, "invalid_request", "It has: low, high."),
        ("fake-fast", {"effort": "low"}, "invalid_request", "no parameter 'effort'"),
        ("gpt", {"max_mode": True}, "invalid_request", "cannot set max_mode"),
        ("not-listed", {"effort": "low"}, "model_unavailable", "is not listed"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(rig, model, params, code, said):
    created = len(rig.fake.requests("Send"))
    events = rig.host.run(model=model, model_params=params)
    assert events.outcome == code
    assert said in events.end["error"]["message"]
    assert len(rig.fake.requests("Send")) == created


def test_models_are_listed_once_unless_a_refresh_is_asked_for(rig):
    assert rig.host.request("prewarm").end["result"] == {"warmed": True}
    fetched = len(rig.fake.requests("ListModels"))
    rows = {row["id"]: row for row in rig.host.request("models").end["result"]["models"]}
    assert list(rows) == ["auto", "fake-fast", "fake-thinker", "fake-large", "gpt", "mine"]
    limits = {
        name: (row["context_limit"], row["context_limit_source"]) for name, row in rows.items()
    }
    assert (limits["mine"], limits["fake-fast"]) == ((272_000, "listed"), (5000, "override"))
    assert {"id": "reasoning", "values": ["low", "high"]} in rows["gpt"]["parameters"]
    assert len(rig.fake.requests("ListModels")) == fetched
    rig.host.request("models", refresh=True)
    assert len(rig.fake.requests("ListModels")) == fetched + 1


def test_the_account_is_a_digest_and_the_quota_is_refused_by_name(rig):
    found = rig.host.request("account").end["result"]
    assert (found["logged_in"], found["source"], found["kind"]) == (
        True,
        "CURSOR_API_KEY",
        "api_key",
    )
    assert len(bytes.fromhex(found["account"])) == 16
    error = rig.host.request("quota").end["error"]
    assert (error["code"], "quota" in error["message"]) == ("invalid_request", True)


def test_a_failed_listing_gives_the_last_one():
    with SdkRig(scenario=failing("ListModels", skip=1, code="unavailable")) as rig:
        listed = rig.host.request("models").end["result"]["models"]
        again = rig.host.request("models", refresh=True)
        assert again.notices == ["stale_models"]
        assert again.end["result"] == {"models": listed, "stale": True}


def test_with_no_listing_a_run_goes_on_unless_it_has_parameters_to_check():
    with SdkRig(scenario=failing("ListModels", code="unavailable")) as rig:
        events = rig.host.run()
        assert (events.text, events.notices) == ("Hello", ["stale_models"])
        assert rig.fake.report()["runs"][0]["model"] == "default"
        assert rig.host.run(model="gpt-high", model_params={"fast": True}).outcome == "unavailable"


def test_runs_that_wait_for_one_listing_share_its_failure():
    with SdkRig(scenario=failing("ListModels", delay=0.5, code="unavailable")) as rig:
        runs = [rig.host.start(prompt="hi", model_params={"fast": False}) for _ in range(4)]
        assert {rig.host.finish(run).outcome for run in runs} == {"unavailable"}
        assert len(rig.fake.requests("ListModels")) == 1


def test_a_refused_key_fails_everything_and_no_endpoint_is_tried(spawn, backend, tmp_path):
    private = backend("default")
    with FakeSdk(tmp_path, {"auth": {"api_keys": ["another"]}, "steps": HELLO}) as fake:
        host = spawn(private, *fake.flags, env=fake.variables | {"CURSOR_ACCESS_TOKEN": "token"})
        for events in (host.run(), host.request("models"), host.request("account")):
            assert events.outcome == "unauthenticated"
            assert "login --api-key --runtime sdk" in events.end["error"]["message"]
            assert KEY not in json.dumps(events)
        assert host.request("prewarm").end["result"]["warmed"] is False
        assert host.request("quota").outcome == "invalid_request"
        assert host.close() == b""
    assert private.report()["requests"] == []


def doctor(command, fake, *flags):
    done = command(None, "doctor", "--json", *fake.flags, *flags, env=fake.variables)
    return done.returncode, {one["check"]: one for one in json.loads(done.stdout)["checks"]}


def test_the_probe_checks_what_only_an_account_can(command, tmp_path):
    with FakeSdk(tmp_path) as fake:
        status, found = doctor(command, fake, "--probe")
        checks = ["sdk bridge", "credential", "listing", "output", "usage", "callback"]
        checks += ["no tools", "our tools"]
        assert (status, {found[name]["status"] for name in checks}) == (0, {"ok"}), found
        assert len(fake.report()["runs"]) == 4


def test_the_probe_fails_if_a_tool_of_cursors_runs(command, tmp_path):
    update = {"callId": "1", "toolCall": {"type": "read", "args": {"path": "probe.txt"}}}
    frame = {"interactionUpdate": {"type": "tool-call-started", "update": update}}
    reading = {"do": "sdk_frame", "json": frame}
    steps = [{"do": "if", "prompt_contains": "Read the file", "then": [reading]}, *HELLO]
    with FakeSdk(tmp_path, steps) as fake:
        status, found = doctor(command, fake, "--probe")
        assert (status, found["no tools"]["status"]) == (1, "failed")
