"""Every scenario that ships and has a meaning on the SDK runtime gives the outcome it declares."""

import sys

import pytest

from bridge.testing.scenario import ScenarioError, load_scenario, scenario_names
from bridge.testing.sdk.script import script_of
from bridge.testing.steps.asks import Builtin
from tests.support.host import Transcript
from tests.support.sdk_rig import SdkRig
from tools.soak import soak


def has_meaning(scenario):
    try:
        script_of(scenario)
    except ScenarioError:
        return False
    return True


KIT = {name: load_scenario(name) for name in scenario_names()}
PLAYED = {name: one for name, one in KIT.items() if one.outcome and has_meaning(one)}
# Only a clock ends these, so each gets a bridge with that clock set short.
CLOCKS = {
    "stalled": ("--progress-timeout", 1),
    "no-headers": ("--first-progress-timeout", 1),
    "sdk-no-ready-line": ("--connect-timeout", 1),
}
# No flag shortens the wait for a keepalive, as the real program's pace is fixed.
IMPATIENT = (
    "import sys, bridge.cli.main, bridge.runtimes.sdk.attempt as attempt;"
    "attempt.SILENCE_SECONDS = 2; sys.exit(bridge.cli.main.main())"
)
POLICY = {"read": "allow"} | dict.fromkeys(("write", "shell", "question", "plan"), "ask")
# Seconds each.
COSTLY = ("flood", "flood-frames", "big-message", "silent-thinking", "slow-stream")


def clocks(name):
    return CLOCKS.get(name) or CLOCKS.get(PLAYED[name].outcome.error_code, ())


def is_shared(name):
    return PLAYED[name].works_by_marker and not clocks(name) and name != "dead-link"


@pytest.fixture(scope="module")
def shared():
    with SdkRig() as rig:
        yield rig


def as_a_user(host, run):
    """Answers each call and question, and refuses what is called forbidden."""
    events = Transcript()
    while not events or events[-1]["type"] != "end":
        events.append(event := host.next_event(lambda event: event.get("id") == run))
        if event["type"] == "tool_call":
            host.send("tool_result", run, call=event["call"], content="ok")
        elif event["type"] == "permission":
            allow = "forbidden" not in str(event["arguments"])
            host.send("answer", run, call=event["call"], allow=allow)
        elif event["type"] == "question":
            answers = {one["id"]: [one["options"][0]["id"]] for one in event["questions"]}
            host.send("answer", run, call=event["call"], allow=True, answers=answers)
    return events


def check(rig, name, prompt, folder):
    outcome, fields = PLAYED[name].outcome, PLAYED[name].run
    if any(isinstance(step, Builtin) for step in PLAYED[name].steps or ()):
        fields = {"workspace": str(folder), "builtin_tools": POLICY} | fields
    events = as_a_user(rig.host, rig.host.start(prompt=prompt, **fields))
    assert events.outcome == (outcome.error_code or outcome.status), events.end
    assert outcome.text in (None, events.text)
    assert outcome.notice in (None, *events.notices)
    for path, content in (outcome.files or {}).items():
        assert ((folder / path).exists() and (folder / path).read_text()) == content
    if name.startswith("flood"):
        assert events.text == "".join(f"{n} " for n in range(100_000))
    rig.assert_nothing_left()


def cases(names):
    slow = [name for name in names if name in COSTLY or not is_shared(name)]
    return [pytest.param(n, marks=[pytest.mark.extended] * (n in slow)) for n in names]


@pytest.mark.parametrize("name", cases([name for name in PLAYED if is_shared(name)]))
def test_a_scenario_that_a_marker_picks(shared, name, tmp_path):
    check(shared, name, f"[[scenario:{name}]]", tmp_path)


@pytest.mark.parametrize("name", cases([name for name in PLAYED if not is_shared(name)]))
def test_a_scenario_that_needs_its_own_program(name, tmp_path):
    options = {"command": (sys.executable, "-c", IMPATIENT)} if name == "dead-link" else {}
    with SdkRig(*clocks(name), scenario=name, **options) as rig:
        check(rig, name, "hi", tmp_path)


def test_the_scenarios_of_this_runtime_and_the_everyday_ones_are_played():
    own = {name for name in KIT if name.startswith("sdk-")}
    usual = {"default", "echo", "recall", "thinking", "parallel-tools", "builtin-tools", "stall"}
    assert own | usual <= PLAYED.keys()


def test_the_fake_model_echoes_and_remembers(shared):
    told = "The parcel is in the garage. [[scenario:echo]]"
    assert shared.host.run(told, system="Be brief.", conversation="parcel").text == told
    asked = "Where is the parcel? [[scenario:recall]]"
    assert shared.host.run(asked, conversation="parcel").text == told
    history = [{"role": "user", "content": told}, {"role": "assistant", "content": "Noted."}]
    assert shared.host.run(asked, history=history).text == told
    assert shared.host.run(asked).text == "I was never told."


def test_a_marker_without_a_meaning_fails_its_run_by_name(shared):
    end = shared.host.run("[[scenario:gzip]]").end
    assert '"gzip" has no meaning with --runtime sdk' in end["error"]["message"]


@pytest.mark.extended
def test_chaos_gives_one_true_end_a_run_and_leaves_nothing():
    assert soak(100, runtime="sdk") == ({"true": 100}, [])


def test_a_scenario_of_this_runtime_fails_by_name_on_the_local_one(spawn):
    host = spawn(None, "--fake", "--scenario", "sdk-bad-key")
    assert '"sdk-bad-key" needs --runtime sdk' in host.run().end["error"]["message"]
    assert host.run(runtime="sdk").outcome == "unauthenticated"
