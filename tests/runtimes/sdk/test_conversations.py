"""Conversations on the child: resumed where that is safe, and else rebuilt."""

import shutil

import pytest

from tests.support.host import TOKEN, Host
from tests.support.sdk_rig import SdkRig
from tests.support.sdk_runs import (  # noqa: F401
    calls,
    fresh_name,
    last_message,
    last_run,
    module_rig_fixture,
    rig_fixture,
)
from tests.support.steps import SAID, TEXT, TOOLS, do, error
from tests.support.threaded_backend import ThreadedBackend

LONG = do("text", text="x", size=800_000)


def say(rig, name, word, *steps, **fields):
    return rig.play(
        list(steps) or [do("text", text=word.upper())], prompt=word, conversation=name, **fields
    )


def remembered(run):
    """What the model had before a prompt, less the markers."""
    return [line.split(": ")[1].partition("[[")[0] for line in run["history"].splitlines()]


def test_a_second_turn_resumes_with_every_option_again_and_repeats_no_instruction(rig):
    name, fields = fresh_name(), {"system": "Be brief.", "tools": TOOLS}
    say(rig, name, "one", **fields)
    assert say(rig, name, "two", **fields).notices == []
    created, resumed = (rig.fake.requests(each)[-1] for each in ("CreateAgent", "ResumeAgent"))
    assert resumed["options"] | {"agentId": resumed["agentId"]} == created["options"]
    assert last_message(rig)["text"].startswith("two")
    assert remembered(last_run(rig)) == ["one", "ONE"]


def test_a_change_of_mode_is_told_and_one_of_the_system_prompt_rebuilds(rig):
    say(rig, name := fresh_name(), "one", mode="plan")
    assert say(rig, name, "two").notices == []
    assert "None any more" in last_message(rig)["text"]
    assert say(rig, name, "three", system="New").notices == ["history_rebuilt"]
    assert remembered(last_run(rig)) == ["one", "ONE", "two", "TWO"]


def test_a_turn_that_failed_unseen_is_in_neither_the_transcript_nor_the_next_agent(rig):
    say(rig, name := fresh_name(), "one")
    assert say(rig, name, "lost", error("unavailable")).outcome == "unavailable"
    assert say(rig, name, "two").notices == ["history_rebuilt"]
    assert remembered(last_run(rig)) == ["one", "ONE"]


def test_a_turn_that_waited_for_a_result_goes_on_from_it(rig):
    run = rig.start(
        [do("if", attempts=[1], prompt_contains="one", then=[calls("lookup")]), TEXT],
        "one",
        conversation=(name := fresh_name()),
        tools=TOOLS,
    )
    call = rig.host.expect("tool_call", run)["call"]
    rig.host.send("cancel", run)
    rig.host.finish(run)
    history = [{"role": "tool", "call": call, "content": "found"}]
    events = rig.host.request("run", conversation=name, tools=TOOLS, history=history)
    assert events.outcome == "completed"
    assert last_message(rig)["text"].endswith("found\n</tool_output>\nContinue from there.")


def test_an_agent_that_is_refused_with_a_good_key_is_replaced_once(rig):
    say(rig, name := fresh_name(), "one")
    refusal = error("unauthenticated")
    events = say(rig, name, "two", do("if", from_checkpoint=True, then=[refusal], otherwise=[TEXT]))
    assert (events.outcome, events.notices) == ("completed", ["history_rebuilt"])
    assert remembered(last_run(rig)) == ["one", "ONE"]
    events = rig.play([refusal])
    assert (events.outcome, events.notices) == ("unauthenticated", ["retrying"])


@pytest.mark.parametrize("lost", ["agent.json", "*-*"])
def test_an_agent_whose_files_are_lost_is_rebuilt(rig, lost):
    say(rig, name := fresh_name(), "one")
    (folder,) = rig.home.glob(f"state/sdk-agents/*/{last_run(rig)['agent']}")
    (path,) = folder.parent.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.write_text("[")
    events = say(rig, name, "two")
    assert (events.outcome, events.notices) == ("completed", ["history_rebuilt"])
    assert remembered(last_run(rig)) == ["one", "ONE"]


def test_deleting_a_conversation_deletes_its_agent(rig):
    say(rig, name := fresh_name(), "one")
    (folder,) = rig.home.glob(f"state/sdk-agents/*/{last_run(rig)['agent']}")
    assert rig.host.request("conversation_delete", conversation=name).outcome == "completed"
    assert not folder.parent.exists()


def test_a_conversation_resumes_in_another_child_and_another_bridge():
    with SdkRig() as rig:
        say(rig, "c", "one")
        run = rig.start([TEXT, do("sdk_die")])
        assert rig.host.finish(run).outcome == "connection_lost"
        assert (
            say(rig, "c", "two", calls("lookup"), on_call=lambda _: "x", tools=TOOLS).notices == []
        )
        rig.host.close()
        rig.host = Host(rig.fake.flags, rig.environment)
        assert say(rig, "c", "three").notices == []
        assert rig.fake.report()["runs"][-1]["resumed"]


def test_a_death_in_a_turn_rebuilds_a_short_conversation_and_forces_a_long_one():
    with SdkRig() as rig:
        for name, first in (("short", TEXT), ("long", LONG)):
            say(rig, name, "one", first)
            assert say(rig, name, "two", TEXT, do("sdk_die")).outcome == "connection_lost"
            assert say(rig, name, "three").outcome == "completed"
            send = rig.fake.requests("Send")[-1]
            assert ("local" in send["options"]) == (name == "long")
            assert ("one[[" in send["message"]["text"]) == (name == "short")
            assert (
                send["message"]["text"].count("two[[")
                == send["message"]["text"].count(SAID) - (name == "short")
                == 1
            )


def test_a_preempting_run_of_a_long_conversation_waits_until_the_agent_is_closed():
    with SdkRig(scenario={"sdk": {"faults": [{"method": "CancelRun", "delay": 1}]}}) as rig:
        say(rig, "c", "one", LONG)
        run = rig.start([TEXT, do("hang")], conversation="c")
        rig.host.expect("text", run)
        assert say(rig, "c", "three", preempt=True).outcome == "completed"
        assert rig.host.finish(run).outcome == "cancelled"
        runs = rig.fake.wait_idle()["runs"]
        assert [each["status"] for each in runs] == ["FINISHED", "CANCELLED", "FINISHED"]
        assert len({each["agent"] for each in runs}) == 1


def test_a_conversation_moves_between_the_runtimes_and_each_turn_is_seen_once():
    with ThreadedBackend(
        {"steps": [do("handshake"), do("thinking", text="{{history}}"), TEXT]}
    ) as backend:
        env = {"CARET_BRIDGE_ENDPOINT": backend.url, "CURSOR_ACCESS_TOKEN": TOKEN}
        with SdkRig(env=env) as rig:
            words = []
            for number, runtime in enumerate(["local", "sdk", "sdk", "local", "local", "sdk"]):
                fields = {"conversation": "c", "runtime": runtime}
                events = rig.host.run(f"word{number}.", **fields)
                assert events.outcome == "completed"
                assert events.notices == ["history_rebuilt"] * (number in (1, 3, 5))
                seen = last_run(rig)["history"] if runtime == "sdk" else events.thinking
                asked = [line[6:] for line in seen.splitlines() if line.startswith("user: word")]
                assert asked == words
                assert len(list(rig.home.glob("state/sdk-agents/*"))) == (runtime == "sdk")
                words.append(f"word{number}.")
