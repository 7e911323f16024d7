"""Measure the bridge's own CPU time for a warm run on the runtimes `sdk` and `local`.

.venv/bin/python -m tools.sdk_cost
"""

import statistics

import psutil

from tests.support.fault_rig import Rig
from tests.support.sdk_rig import SdkRig
from tests.support.steps import TOOLS, do

# The system counts CPU time in ticks of 10 ms, so each sample is a mean over many runs.
ROUNDS, RUNS, WARM_UP = 3, 30, 5
LARGEST_RATIO = 2
_ANSWER = do("text", text="An answer. ", size=1000, chunk=20)
# The steps of each kind of run, and its fields.
KINDS = {
    "one delta": ([do("text", text="Hi")], {}),
    "50 deltas": ([_ANSWER], {}),
    "50 deltas, 20 ms apart": ([_ANSWER | {"interval": 0.02}], {}),
    "a tool call": (["tools", _ANSWER], {"tools": TOOLS}),
    "a conversation's turn": ([_ANSWER], {"conversation": "talk"}),
}


def _cost(rig, count, fields):
    """Return the mean CPU time of the bridge's process for a run, in milliseconds."""
    process = psutil.Process(rig.host.process.pid)
    before = sum(process.cpu_times()[:2])
    for _ in range(count):
        run = rig.host.run("A question.", lambda _: "ok", **fields)
        assert run.outcome == "completed", run.end
    # Any cleaning up after the last end counts too.
    rig.assert_nothing_left()
    return 1000 * (sum(process.cpu_times()[:2]) - before) / count


def main():
    ratios = []
    for kind, (steps, fields) in KINDS.items():
        # No handshake: it would fetch a conversation's every blob, and so flatter `sdk`.
        scenario = ["request_context", *steps]
        with Rig(scenario=scenario) as local, SdkRig(scenario=scenario) as sdk:
            for rig in (local, sdk):
                _cost(rig, WARM_UP, fields)
            count = RUNS // 4 if "interval" in steps[0] else RUNS
            # In alternation, so that a change in the machine's load falls on both.
            samples = [[_cost(rig, count, fields) for rig in (local, sdk)] for _ in range(ROUNDS)]
        on_local, on_sdk = map(statistics.median, zip(*samples, strict=True))
        ratios.append(on_sdk / on_local)
        print(f"{kind}: local {on_local:.1f} ms, sdk {on_sdk:.1f} ms, ratio {ratios[-1]:.2f}")
    return int(max(ratios) > LARGEST_RATIO)


if __name__ == "__main__":
    raise SystemExit(main())
