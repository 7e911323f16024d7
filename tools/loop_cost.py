"""Measure the CPU time of `serve` for early and late steps of one tool loop, in each API.

A client sends its whole history at each step, so a late step must cost more. The yardstick is the
same body sent with an unknown `tool_choice`: it is received, decoded, checked and read, and only
then refused. A step may grow by `LARGEST_RATIO` times what that grows.

.venv/bin/python -m tools.loop_cost [STEPS]
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.api_talks import TALKS
from tests.support.serve_rig import calls, open_rig, say

STEPS = 500
# The system counts CPU time in ticks of 10 ms, so each figure is a mean over many steps.
WINDOW = 50
LARGEST_RATIO = 1.5
RESULT = "    total = sum(row.amount for row in rows)  # A line of a file that was read.\n" * 25
UNKNOWN_TOOL = {
    "chat": {"type": "function", "function": {"name": "unknown"}},
    "responses": {"type": "function", "name": "unknown"},
    "messages": {"type": "tool", "name": "unknown"},
}


def _cpu(rig):
    return 1000 * sum(psutil.Process(rig.server.process.pid).cpu_times()[:2])


def _step(api, talk):
    """Ask, and add the call and its result to the history, as a client does."""
    answer = talk.raw().json
    if api == "chat":
        talk.history.append(message := answer["choices"][0]["message"])
        call = message["tool_calls"][0]["id"]
    elif api == "responses":
        talk.history += answer["output"]
        call = answer["output"][-1]["call_id"]
    else:
        talk.history.append({"role": "assistant", "content": answer["content"]})
        call = answer["content"][-1]["id"]
    talk.result(SimpleNamespace(id=call), f"{len(talk.history)}\n{RESULT}")


def _window(rig, api, talk):
    """Return the means of the next steps: the body's KB, the step's ms and the parsing's ms."""
    size = step = parsing = 0
    # In alternation, so that a change in the machine's load falls on both.
    for _ in range(WINDOW):
        size += len(json.dumps(talk.body())) / 1000
        before = _cpu(rig)
        assert talk.raw(tool_choice=UNKNOWN_TOOL[api]).status == 400
        between = _cpu(rig)
        _step(api, talk)
        parsing, step = parsing + between - before, step + _cpu(rig) - between
    return size / WINDOW, step / WINDOW, parsing / WINDOW


def _measure(rig, api, steps):
    script = [each for n in range(steps) for each in (say(f"Step {n}."), calls(f"file{n}.py"))]
    marker = rig.script(*script, say("Done."))
    talk = TALKS[api](rig.server, marker)
    _step(api, talk)
    early = _window(rig, api, talk)
    for _ in range(steps - 2 * WINDOW - 1):
        _step(api, talk)
    late = _window(rig, api, talk)
    assert (talk.send().text, len(rig.runs(marker))) == ("Done.", 1), "the run was rebuilt"
    return early, late


def main():
    steps, worst = int(sys.argv[1]) if sys.argv[1:] else STEPS, 0
    for api in TALKS:
        with (
            tempfile.TemporaryDirectory() as home,
            open_rig(Path(home), "--settle-time", 0.001) as rig,
        ):
            early, late = _measure(rig, api, steps)
        ratio = (late[1] - early[1]) / (late[2] - early[2])
        shown = ("{:.0f} KB, step {:.1f} ms, parsing {:.1f} ms".format(*f) for f in (early, late))
        print("{}: first {}; last {}; growth {:.2f} times the parsing's".format(api, *shown, ratio))
        worst = max(worst, ratio)
    return int(worst > LARGEST_RATIO)


if __name__ == "__main__":
    raise SystemExit(main())
