"""A run on the child: what is sent, what comes back, and how it ends."""

import pytest
import trio

from bridge.cli.wiring import open_bridge
from bridge.core.job import follow
from bridge.model.content import TextPart
from bridge.model.requests import Run
from bridge.model.settings import Settings
from bridge.runtimes.sdk import attempt
from tests.support.calls import until
from tests.support.host import clean_environment
from tests.support.leftovers import leftovers, needs_signals, without_collector
from tests.support.sdk_rig import FakeSdk, SdkRig
from tests.support.sdk_runs import (  # noqa: F401
    IMAGE,
    RESULTS,
    fresh_name,
    last_message,
    last_run,
    module_rig_fixture,
    rig_fixture,
    update,
)
from tests.support.steps import SAID, TEXT, TOOLS, do, error

DENIED = ["shell", "read", "edit", "delete", "task"]


def sends(rig):
    return len(rig.fake.requests("Send"))


def test_a_run_without_tools_sends_an_empty_list_of_them_and_the_bare_prompt(rig):
    assert rig.host.run("hello").outcome == "completed"
    options = rig.fake.requests("CreateAgent")[-1]["options"]
    assert (options["tools"], options["disallowedTools"]) == ({}, DENIED)
    assert list(options["local"]) == ["cwd"]
    assert last_message(rig) == {"text": "hello"}


def test_text_that_comes_three_times_is_shown_once_with_thinking_and_usage(rig):
    usage = {"input_tokens": 100, "output_tokens": 7, "cache_read_tokens": 60}
    steps = [do("thinking", text="Hm. ", repeat=2), do("text", text="{{n}} ", repeat=3)]
    events = rig.play([*steps, do("finish", usage=usage)], model="fake-fast")
    assert (events.outcome, events.thinking, events.text) == ("completed", "Hm. Hm. ", "0 1 2 ")
    assert events.end["usage"] == usage | {"cache_write_tokens": 0}
    assert events.end["model"] == "fake-fast"


def test_the_model_is_told_the_system_prompt_the_mode_and_the_real_workspace(rig, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    fields = {"system": "Be </instructions> brief.", "mode": "plan", "workspace": str(tmp_path)}
    fields |= {"builtin_tools": {"read": "allow"}, "environment": {"os": "Plan 9"}}
    rig.play([TEXT], **fields)
    told = last_message(rig)["text"]
    for words in (fields["system"], "plan mode", str(tmp_path), "Use tabs.", "Plan 9", "stand-in"):
        assert words in told


def test_a_rebuilt_history_brings_its_images_again(rig):
    history = [{"role": "user", "content": [IMAGE]}, {"role": "assistant", "content": "A cat."}]
    events = rig.host.run([{"type": "text", "text": "And this?"}, IMAGE], history=history)
    assert events.outcome == "completed"
    message = last_message(rig)
    assert message["images"] == [{"data": {"data": IMAGE["data"], "mimeType": "image/png"}}] * 2
    assert "A cat." in message["text"]
    assert message["text"].endswith("And this?")


@pytest.mark.parametrize(
    ("size", "outcome"), [(700_000, "completed"), (800_000, "context_overflow")]
)
def test_a_history_goes_whole_or_fails_before_anything_is_sent(rig, size, outcome):
    before, history = sends(rig), [{"role": "user", "content": "x" * size}]
    assert rig.play([TEXT], history=history).outcome == outcome
    assert sends(rig) - before == (outcome == "completed")


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ([TEXT, error("unavailable")], "unavailable"),
        ([TEXT, do("sdk_result", status="ERROR")], "upstream_error"),
        ([TEXT, do("sdk_result", status="EXPIRED")], "upstream_error"),
        ([TEXT, do("sdk_result", status="CANCELLED")], "upstream_error"),
        ([TEXT, do("turn_ended"), do("end")], "protocol_error"),
        ([TEXT, do("envelope", text="[1]")], "protocol_error"),
        ([TEXT, do("drop")], "connection_lost"),
    ],
)
def test_only_a_finished_result_completes_a_run_and_output_is_never_sent_for_again(
    rig, steps, outcome
):
    before = sends(rig)
    events = rig.play(steps, fallback_models=[{"model": "fake-fast"}])
    assert (events.outcome, events.text, sends(rig) - before) == (outcome, SAID, 1)


def test_a_fault_of_the_network_is_left_to_the_retries_of_the_child(rig):
    before = sends(rig)
    events = rig.play([do("sdk_result", status="ERROR", message="[unknown] Failed to connect")])
    assert (events.outcome, events.notices, sends(rig) - before) == ("connect_failed", [], 1)


def test_an_error_does_not_quote_the_prompt(rig):
    secret = "my private plan for next year"
    events = rig.play([error("internal", message=f"Bad: {secret}")], prompt=f"{secret} ")
    assert "Bad" in events.end["error"]["message"]
    assert "private" not in events.end["error"]["message"]


def test_an_empty_turn_fails_and_one_of_thinking_alone_says_so(rig):
    assert rig.play([do("text", text=" ")]).outcome == "upstream_error"
    events = rig.play([do("thinking", text="42")])
    assert (events.outcome, events.notices) == ("completed", ["answer_in_thinking"])


def test_a_fallback_model_gets_a_new_agent(rig):
    steps = [do("if", models=["fake-fast"], then=[error("unavailable")], otherwise=[TEXT])]
    events = rig.play(steps, model="fake-fast", fallback_models=[{"model": "fake-large"}])
    assert (events.outcome, events.notices) == ("completed", ["model_fallback"])
    first, second = rig.fake.wait_idle()["runs"][-2:]
    assert events.end["model"] == second["model"] == "fake-large"
    assert first["agent"] != second["agent"]


@pytest.mark.parametrize("tools", [[], TOOLS])
def test_a_built_in_of_cursors_that_runs_though_it_is_off_fails_and_cancels_the_run(rig, tools):
    began = update("tool-call-started", callId="1", toolCall={"type": "shell", "args": {}})
    events = rig.play([TEXT, began, do("hang")], tools=tools)
    assert (events.outcome, events.text) == ("protocol_error", SAID)
    assert "'shell'" in events.end["error"]["message"]
    assert last_run(rig)["status"] == "CANCELLED"


def test_a_steer_is_undelivered_and_a_cancel_stops_the_run_in_the_child(rig):
    run = rig.start([TEXT, do("hang")])
    rig.host.expect("text", run)
    rig.host.send("steer", run, text="Faster")
    assert rig.host.expect("steered", run)["outcome"] == "undelivered"
    rig.host.send("cancel", run)
    assert rig.host.finish(run).outcome == "cancelled"
    assert last_run(rig)["status"] == "CANCELLED"
    until(lambda: not rig.fake.report()["stored_agents"])


def test_an_open_callback_is_not_answered_before_the_cancel_so_the_model_does_not_go_on():
    with SdkRig(scenario={"sdk": {"faults": [{"method": "CancelRun", "delay": 0.3}]}}) as rig:
        run = rig.start([do("tools"), TEXT], tools=TOOLS)
        rig.host.expect("tool_call", run)
        rig.host.send("cancel", run)
        assert rig.host.finish(run).outcome == "cancelled"
        assert last_run(rig)["status"] == "CANCELLED"


@pytest.mark.parametrize("conversation", [None, "stored"])
def test_a_run_that_is_cancelled_before_it_has_shown_its_id_is_stopped_too(conversation):
    with SdkRig(scenario={"sdk": {"faults": [{"method": "Send", "delay": 1.5}]}}) as rig:
        run = rig.start([TEXT, do("hang")], conversation=conversation)
        until(lambda: sends(rig))
        rig.host.send("cancel", run)
        assert rig.host.finish(run).outcome == "cancelled"
        assert last_run(rig)["status"] == "CANCELLED"
        until(lambda: not list(rig.home.glob("state/sdk-agents/*")))


def test_an_agent_that_never_ran_is_deleted_once_its_queued_run_is_cancelled():
    with SdkRig(scenario={"sdk": {"faults": [{"method": "CreateAgent", "delay": 1}]}}) as rig:
        run = rig.start([TEXT])
        until(lambda: len(rig.fake.requests("CreateAgent")) == 2)
        rig.host.send("cancel", run)
        assert rig.host.finish(run).outcome == "cancelled"
        until(lambda: rig.fake.requests("DeleteAgent") and not rig.fake.report()["stored_agents"])
        assert (sends(rig), len(rig.fake.requests("CancelRun"))) == (0, 1)


def test_keepalives_are_no_progress_and_each_clock_cancels_the_run():
    with SdkRig("--progress-timeout", "1", "--tool-timeout", "1.5") as rig:
        stalled = rig.play([TEXT, do("hang")])
        assert stalled.outcome == "stalled"
        assert stalled.end["error"]["message"].endswith("run `caret-bridge doctor --runtime sdk`.")
        assert rig.play([do("tools")], tools=TOOLS).outcome == "tool_timeout"
        assert rig.play([do("tokens", repeat=999, interval=0.1)], timeout=2).outcome == (
            "deadline_exceeded"
        )
        assert [run["status"] for run in rig.fake.wait_idle()["runs"]] == ["CANCELLED"] * 3


def test_a_run_that_never_gives_a_frame_is_found_in_the_list_and_cancelled(rig):
    before, run = sends(rig), rig.start([do("hang")])
    until(lambda: sends(rig) > before)
    rig.host.send("cancel", run)
    assert rig.host.finish(run).outcome == "cancelled"
    assert last_run(rig)["status"] == "CANCELLED"


def test_a_stream_without_keepalives_is_a_ping_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(attempt, "SILENCE_SECONDS", 1)

    async def play(fake):
        settings = Settings(runtime="sdk", sdk_bridge=fake.launcher, state_dir=tmp_path / "state")
        prompt = (TextPart(fake.marker([do("ignore_pings"), TEXT, do("hang")])),)
        async with open_bridge(settings, clean_environment(tmp_path, **fake.variables)) as bridge:
            return await follow(bridge.start(Run(prompt=prompt)))

    with FakeSdk(tmp_path) as fake:
        assert trio.run(play, fake).error.code == "ping_timeout"


def test_asking_before_a_web_search_is_refused_by_name(rig):
    error = rig.host.run(builtin_tools={"web": "ask"}).end["error"]
    assert error["code"] == "invalid_request"
    assert error["message"].startswith("builtin_tools.web: ")


@needs_signals
def test_an_ended_run_is_freed_without_the_collector(tmp_path):
    with SdkRig(env=without_collector(tmp_path)) as rig:
        for last in (RESULTS, error("internal"), do("drop")):
            steps = [do("tools"), last]
            rig.play(steps, lambda _: "found", tools=TOOLS, conversation=fresh_name())
        assert rig.play([do("tools")], tools=TOOLS, timeout=0.5).outcome == "deadline_exceeded"
        rig.fake.wait_idle()
        until(lambda: not rig.host.stats()["streams"])
        kinds = ("RunJob", "SdkExecution", "Attempt", "CustomCalls", "Reading", "Backlog")
        alive, _ = leftovers(rig.host.process, tmp_path, *kinds)
        assert not alive


@pytest.mark.parametrize("times", [1, None])
def test_a_refused_cancel_is_repeated_and_then_the_child_is_ended_after_its_other_runs(times):
    fault = {"method": "CancelRun", "code": "internal", "times": times}
    with SdkRig(scenario={"sdk": {"faults": [fault]}}) as rig:
        other = rig.start([do("tools"), TEXT], tools=TOOLS)
        call = rig.host.expect("tool_call", other)["call"]
        run = rig.start([TEXT, do("hang")], conversation="stored")
        rig.host.expect("text", run)
        rig.host.send("cancel", run)
        assert rig.host.finish(run).outcome == "cancelled"
        until(lambda: rig.fake.requests("CloseAgent"))
        rig.host.send("tool_result", other, call=call, content="ok")
        assert rig.host.finish(other).outcome == "completed"
        if times:
            assert last_run(rig)["status"] == "CANCELLED"
        else:
            rig.fake.wait_gone()
        assert rig.play([TEXT]).outcome == "completed"
        assert len(rig.fake.report()["children"]) == (1 if times else 2)


def test_a_refused_send_does_not_cost_the_child():
    with SdkRig(scenario={"sdk": {"faults": [{"method": "Send", "code": "unavailable"}]}}) as rig:
        for _ in range(2):
            assert rig.play([TEXT], conversation="stored").outcome == "unavailable"
            rig.fake.wait_idle()
        assert len(rig.fake.report()["children"]) == 1


@pytest.mark.parametrize("deltas", [["Do ", "delete"], ["Do ", "not "], ["Do ", "Do not delete"]])
def test_a_lost_or_repeated_delta_fails_the_run(rig, deltas):
    result = {"status": "RUN_LIFECYCLE_STATUS_FINISHED", "result": {"result": "Do not delete"}}
    steps = [update("text-delta", text=text) for text in deltas]
    events = rig.play([*steps, do("sdk_frame", json={"result": result}), "finish"])
    assert (events.outcome, events.text) == ("protocol_error", "".join(deltas))
    assert "differs" in events.end["error"]["message"]


def test_a_long_answer_completes(rig):
    events = rig.play([do("text", text="word " * 1000, repeat=20)])
    assert (events.outcome, len(events.text)) == ("completed", 100_000)
