"""Every event of the protocol has a scenario, which gives it to a host that answers at once."""

import pytest

from bridge.fronts.stdio.vocabulary import EVENTS
from bridge.testing.scenario import load_scenario

SCENARIO_OF = {
    "started": "default",
    "text": "mixed-text",
    "thinking": "mixed-text",
    "tool_call": "parallel-tools",
    "permission": "edit-file",
    "question": "question",
    "call_cancelled": "tool-withdrawn-at-once",
    "activity": "edit-file",
    "todos": "todos",
    "steered": "steer",
    "notice": "summarised",
    "login_url": "login-denied",
    "end": "default",
}
ASKING = dict.fromkeys(("read", "write", "question"), "ask")


def play(host, name, workspace, *, is_slow=False):
    """The run's events, for a host that answers every call, or else never a write."""
    scenario, events = load_scenario(name), []
    run = host.start(prompt="Go", workspace=str(workspace), builtin_tools=ASKING, **scenario.run)
    if scenario.user.steer:
        host.expect("text", run)
        host.send("steer", run, text=scenario.user.steer)
    while not events or events[-1]["type"] != "end":
        events.append(event := host.next_event())
        if event["type"] == "tool_call":
            host.send("tool_result", run, call=event["call"], content="ok")
        is_put_off = is_slow and event["type"] == "permission" and event["kind"] == "write"
        if event["type"] in ("question", "permission") and not is_put_off:
            host.send("answer", run, call=event["call"], allow=True)
    return events


def test_no_event_lacks_a_scenario():
    assert SCENARIO_OF.keys() == set(EVENTS.values())


@pytest.mark.parametrize("name", sorted(set(SCENARIO_OF.values())))
def test_a_scenario_gives_its_events(spawn, backend, tmp_path, name):
    (workspace := tmp_path / "workspace").mkdir()
    host = spawn(backend(name))
    if name == "login-denied":
        events = [host.expect("login_url", host.start("login"))]
    else:
        events = play(host, name, workspace)
        assert events[-1]["status"] == "completed"
    wanted = {kind for kind, scenario in SCENARIO_OF.items() if scenario == name}
    assert wanted <= {event["type"] for event in events}


def test_a_permission_that_waits_is_withdrawn(spawn, backend, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    events = play(
        spawn(backend("permission-withdrawn")), "permission-withdrawn", workspace, is_slow=True
    )
    (asked,) = (
        event["call"] for event in events if event.get("name") == "write" and "title" in event
    )
    assert [event["call"] for event in events if event["type"] == "call_cancelled"] == [asked]
    assert (events[-1]["status"], list(workspace.iterdir())) == ("completed", [])
