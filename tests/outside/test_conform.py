"""`caret-bridge conform` passes our hosts, and catches each bug that is planted in one."""

import re
import shutil

import pytest

from bridge.testing.conform.suite import chosen
from bridge.testing.steps.asks import Builtin
from tests.outside.conform_hosts import DRIVERS, verdicts
from tests.outside.reference_hosts import HOSTS
from tests.support.namespace import loopback_only

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

# To a host of the bridge, most faults of the wire look alike. So only `ask` plays them all here,
# and each host plays those that differ for it. `python -m tools.conformance` plays all to each.
WITH_THE_USER = (
    *("edit-file", "edit-refused", "run-command", "command-refused", "parallel-permissions"),
    *("permission-withdrawn", "permission-replaced", "drop-in-permission", "question", "plan"),
)
WITHOUT = (
    *(
        "echo",
        "mixed-text",
        "flood",
        "thinking-only",
        "summarised",
        "config-down",
        "steer",
        "parallel-tools",
    ),
    *("tool-withdrawn-at-once", "drop-in-tool-pause", "reset", "error-after-turn", "http-429"),
)
# What each host has no means for. Anything else must really be tested. Only the Node driver has
# a tool that quotes its argument, which shows whose result is whose.
UNTESTED = {
    "node": set(),
    "neovim": {"question", "parallel-tools"},
    "emacs": {"question", "parallel-tools"},
    "go": {"parallel-tools"},
    "manual": {"run-command", "command-refused", "question", "plan", "parallel-tools"},
    "ask at a terminal": set(),
}
PLAYED = {"go": WITHOUT, "ask at a terminal": WITH_THE_USER}


def failures(lines):
    return [line for line in lines.values() if line["verdict"] != "pass"]


def test_each_host_is_played_every_kind_of_turn_that_it_can_tell_apart():
    def kind(scenario):
        outcome, calls = scenario.outcome, scenario.steps or ()
        asks = {step.name for step in calls if isinstance(step, Builtin)}
        shows = bool(outcome.text), bool(outcome.shown), bool(outcome.notice)
        return outcome.status, *shows, bool(scenario.run.get("tools")), frozenset(asks)

    scenarios = chosen()
    played = {kind(scenarios[name]) for name in WITH_THE_USER + WITHOUT}
    assert [name for name, each in scenarios.items() if kind(each) not in played] == []


@loopback_only
def test_ask_passes_every_scenario(tmp_path):
    lines = verdicts(DRIVERS["ask"](tmp_path, HOSTS), tmp_path)
    assert (list(lines), failures(lines)) == (list(chosen()), [])


@pytest.mark.parametrize("host", UNTESTED)
@loopback_only
def test_a_host_of_ours_passes(host, tmp_path):
    names = PLAYED.get(host, WITH_THE_USER + WITHOUT)
    lines = verdicts(DRIVERS[host](tmp_path, HOSTS), tmp_path, "--only", ",".join(names))
    assert (tuple(lines), failures(lines)) == (names, [])
    # On a busy machine, a steer or a withdrawal may come too late.
    gap = re.compile("Not tested: (?!steering|the withdrawal)")
    assert {name for name in lines if gap.match(lines[name].get("detail", ""))} == UNTESTED[host]


ASKS = "allow: (await onPermission?.(event, signal)) === true"
KEEPS = "    this.#unread.push(event);\n"
WITHDRAWS = "this.#calls.get(event.call)?.abort();"
TEXT = 'if (event.type === "text")'
# In the Node client: the right code, the wrong code, a scenario, its verdict, and words of it.
BUGS = {
    "allows everything": (ASKS, "allow: true", "command-refused", "violation", "It allowed"),
    "refuses everything": (ASKS, "allow: false", "edit-file", "violation", "It refused"),
    "repeats the first answer": (
        *(ASKS, "allow: (this.first ??= await onPermission(event, signal))"),
        *("edit-refused", "violation", "forbidden.txt"),
    ),
    "answers the latest permission": (
        f"call, {ASKS}",
        f"_: (this.asked ??= []).push(call) && undefined, {ASKS}, call: this.asked.pop()",
        *("parallel-permissions", "violation", "what its user"),
    ),
    "swaps two tool results": (
        'return { type: "tool_result", id, call, content: given ?? "" };',
        "const mine = (this.asked ??= []).push(call) - 1;"
        "while (this.asked.length < 2) await new Promise((wake) => setTimeout(wake, 5));"
        'return { type: "tool_result", id, call: this.asked[1 - mine] ?? call, content: given };',
        *(
            "parallel-tools",
            "violation",
            "call for conform-key-a with the result for conform-key-b",
        ),
    ),
    "only adds to a result's key": (
        *('content: given ?? "" };', 'content: given + "_done" };'),
        *("parallel-tools", "pass", ""),
    ),
    "loses a permission": (
        *(' || event.type === "permission"', ""),
        *("edit-file", "hang", "never answered the call write"),
    ),
    "dies at a withdrawn call": (
        *(WITHDRAWS, "this.#calls.get(event.id).abort();"),
        *("tool-withdrawn-at-once", "false_failure", "TypeError"),
    ),
    "loses the choices": (
        *("allow: Boolean(answers), answers", "allow: Boolean(answers)"),
        *("question", "violation", "Its user picked"),
    ),
    "takes a failure for a success": (
        *("if (end.error) return", "if (false) return"),
        *("error-after-turn", "false_success", "exited with 0"),
    ),
    "doubles text": (
        *(KEEPS, f"{KEEPS}{TEXT} this.#unread.push(event);"),
        *("default", "wrong_text", "It printed"),
    ),
    "drops blank text": (
        *(KEEPS, f'if (event.text?.trim() !== "") {KEEPS}'),
        *("mixed-text", "wrong_text", "It printed"),
    ),
    "reorders text": (
        *(
            KEEPS,
            f"{TEXT} [this.held, event] = this.held ? [this.held, event] : [event, {{}}];"
            f'if (event.text?.endsWith("end.")) this.#unread.push(this.held);{KEEPS}',
        ),
        *("mixed-text", "wrong_text", "It printed"),
    ),
    "leaves a process": (
        "this.#child = child;",
        'this.#child = child; spawn("sleep", ["600"], {detached: true, stdio: "ignore"}).unref();',
        *("default", "leak", "sleep"),
    ),
    "starts no bridge": (
        *('command = "caret-bridge"', 'command = "caret-bridge-misspelt"'),
        *("http-401", "not_run", "started no run"),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
@loopback_only
def test_a_planted_bug_gets_its_verdict(bug, tmp_path):
    right, wrong, scenario, verdict, words = BUGS[bug]
    hosts = shutil.copytree(HOSTS, tmp_path / "hosts")
    source = (client := hosts / "node" / "client.js").read_text(encoding="utf-8")
    assert source.count(right) == 1
    client.write_text(source.replace(right, wrong), encoding="utf-8")
    flags = ("--only", scenario, *(("--timeout", "10") if verdict == "hang" else ()))
    line = verdicts(DRIVERS["node"](tmp_path, hosts), tmp_path, *flags)[scenario]
    assert (line["verdict"], words in line.get("detail", "")) == (verdict, True), line
