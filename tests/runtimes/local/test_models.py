"""Listing models, and getting the one that was asked for."""

import json

import pytest

from bridge.model.choosing import Wish
from bridge.model.requests import ModelChoice

DOWN = {"status": 503}


def ids(request):
    return [model["id"] for model in request.end["result"]["models"]]


def test_the_listing_is_cached_and_goes_stale_across_a_restart(backend, spawn):
    rows = [{"id": "default", "name": "Auto"}, {"id": "m", "name": "M", "thinking": True}]
    fake = backend({"listing": {"rows": rows, "failure": DOWN, "fail_after": 1}})
    host = spawn(fake)
    fresh = host.request("models").end["result"]
    assert fresh["models"][1] == {
        "id": "m",
        "name": "M",
        "reasoning": True,
        "context_limit": 200_000,
        "context_limit_source": "default",
    }
    assert host.request("models").end["result"] == fresh
    assert "stale" not in fresh
    host.close()

    stale = spawn(fake).request("models", refresh=True)
    assert stale.end["result"] == fresh | {"stale": True}
    assert (stale.outcome, stale.notices) == ("completed", ["stale_models"])

    other_account = spawn(fake, env={"CURSOR_ACCESS_TOKEN": "another-token"}).request("models")
    assert ids(other_account) == ["auto"]


def test_auto_is_offered_with_the_error_when_there_is_no_credential(spawn, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "models.json").write_text('{"owner": [')
    host = spawn(env={"CURSOR_ACCESS_TOKEN": None})
    listing = host.request("models")
    assert (listing.outcome, ids(listing)) == ("unauthenticated", ["auto"])
    assert host.run().outcome == "unauthenticated"


def test_an_enveloped_listing_is_read_and_printed(backend, command):
    fake = backend({"listing": {"rows": [{"id": "m", "name": "M"}], "enveloped": True}})
    table = command(fake, "models").stdout.decode().splitlines()
    assert [line.split()[0] for line in table] == ["ID", "auto", "m"]
    assert json.loads(command(fake, "models", "--json").stdout)["models"][1]["name"] == "M"


def test_context_limits_are_learned_from_runs_and_can_be_overridden(backend, spawn):
    rows = [{"id": "a", "max_mode": True}, {"id": "b"}]
    fake = backend({"listing": {"rows": rows}, "service": {"context_limit": 1234}})
    host = spawn(fake, "--context-limit", "b=99")
    host.request("models")
    assert host.run(model="a").end["model_params"] == {"max_mode": "true"}
    assert fake.report()["runs"][-1]["max_mode"] is True
    assert host.run(model="b").end["usage"]["context_limit"] == 99
    models = host.request("models").end["result"]["models"]
    assert [(model["context_limit"], model["context_limit_source"]) for model in models] == [
        (200_000, "default"),
        (1234, "learned"),
        (99, "override"),
    ]


def test_effort_and_tier_are_explicit_on_the_wire_and_in_the_end(backend, reuse):
    fake = backend()
    host = reuse(fake)
    for model, params, wanted in [
        ("gpt-5", {"effort": "high"}, {"reasoning": "high"}),
        ("grok-4", {"effort": "low", "fast": True}, {"effort": "low", "fast": "true"}),
        ("composer-2.5", {}, {"fast": "false"}),
        ("claude-x", {}, {}),
    ]:
        end = host.run(model=model, model_params=params).end
        seen = fake.report()["runs"][-1]
        assert (seen["model"], seen["params"]) == (model, wanted)
        assert (end["model"], end.get("model_params", {})) == (model, wanted)


@pytest.mark.parametrize(
    ("form", "asked", "used"),
    [
        ("listed", ("gpt-5", {"effort": "high"}), ("gpt-5-high", {})),
        ("base", ("gpt-5-high-fast", {}), ("gpt-5", {"reasoning": "high", "fast": "true"})),
    ],
)
def test_a_refused_id_is_tried_once_in_its_other_form(backend, reuse, form, asked, used):
    fake = backend({"service": {"model_form": form}})
    run = reuse(fake).run(model=asked[0], model_params=asked[1])
    assert (run.outcome, run.notices, run.end["model"]) == ("completed", ["retrying"], used[0])
    assert [(seen["model"], seen["params"]) for seen in fake.report()["runs"]][1:] == [used]


def test_fallbacks_are_tried_in_order_and_never_silently(backend, reuse):
    busy = {"do": "if", "models": ["busy"], "then": [{"do": "http", "status": 429}]}
    fake = backend(
        {"service": {"models": ["busy", "good"]}, "steps": [busy, {"do": "text", "text": "Yes."}]}
    )
    host = reuse(fake)
    fallbacks = ["busy", {"model": "good", "model_params": {"context": "1m"}}, "unused"]
    run = host.run(model="gone", fallback_models=fallbacks)
    assert (run.outcome, run.end["model"]) == ("completed", "good")
    assert run.notices == ["model_fallback"] * 2
    assert len(run.of_type("started")) == 1

    alone = host.run(model="gone-high")
    assert (alone.outcome, alone.end["model"]) == ("model_unavailable", "gone-high")
    assert [seen["model"] for seen in fake.report()["runs"]][3:] == ["gone-high", "gone"]


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ([{"do": "text", "text": "a"}, {"do": "error", "code": "unavailable"}], "unavailable"),
        (["tools", {"do": "error", "code": "not_found"}], "model_unavailable"),
        ([{"do": "error", "code": "resource_exhausted", "title": "Quota"}], "quota_exceeded"),
    ],
)
def test_there_is_no_fallback_after_output_or_a_tool_or_on_quota(backend, reuse, steps, outcome):
    fake = backend(steps)
    run = reuse(fake).run(fallback_models=["b"], tools=[{"name": "t"}], on_call=lambda _: "ok")
    assert (run.outcome, fake.report()["total"]["runs"]) == (outcome, 1)


@pytest.mark.parametrize(
    ("value", "meant"), [(True, True), ("True", True), (1, True), ("False", False), (0, False)]
)
def test_max_mode_is_understood_as_a_shell_or_vimscript_spells_it(value, meant):
    assert Wish.of(ModelChoice("m", {"max_mode": value})).max_mode is meant


def test_a_name_that_the_terminal_cannot_show_is_escaped(backend, command):
    fake = backend({"listing": {"rows": [{"id": "m", "name": "Modèle 語"}]}})
    done = command(fake, "models", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"Mod\xe8le \u8a9e" in done.stdout
