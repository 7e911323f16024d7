"""Every scenario that ships and has a meaning on the SDK runtime gives the outcome it declares."""

import pytest

from bridge.testing.scenario import ScenarioError, load_scenario, scenario_names
from bridge.testing.sdk.script import script_of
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
    "stalled": ("--first-progress-timeout", 1, "--progress-timeout", 1),
    "ping_timeout": ("--ping-interval", 0.5, "--ping-timeout", 0.5),
    "sdk-no-ready-line": ("--connect-timeout", 1),
}
# Seconds each.
COSTLY = ("flood", "flood-frames", "big-message", "silent-thinking", "slow-stream")


def clocks(name):
    return CLOCKS.get(name) or CLOCKS.get(PLAYED[name].outcome.error_code, ())


def is_shared(name):
    return PLAYED[name].works_by_marker and not clocks(name)


@pytest.fixture(scope="module")
def shared():
    with SdkRig() as rig:
        yield rig


def check(rig, name, prompt):
    outcome = PLAYED[name].outcome
    events = rig.host.run(prompt, lambda _: "ok", **PLAYED[name].run)
    assert events.outcome == (outcome.error_code or outcome.status), events.end
    assert outcome.text in (None, events.text)
    assert outcome.notice in (None, *events.notices)
    if name.startswith("flood"):
        assert events.text == "".join(f"{n} " for n in range(100_000))
    rig.assert_nothing_left()


def cases(names):
    slow = [name for name in names if name in COSTLY or not is_shared(name)]
    return [pytest.param(n, marks=[pytest.mark.extended] * (n in slow)) for n in names]


@pytest.mark.parametrize("name", cases([name for name in PLAYED if is_shared(name)]))
def test_a_scenario_that_a_marker_picks(shared, name):
    check(shared, name, f"[[scenario:{name}]]")


@pytest.mark.parametrize("name", cases([name for name in PLAYED if not is_shared(name)]))
def test_a_scenario_that_needs_its_own_program(name):
    with SdkRig(*clocks(name), scenario=name) as rig:
        check(rig, name, "hi")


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
