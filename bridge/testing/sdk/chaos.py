"""Random scenarios for the SDK runtime, each a pure function of its seed, with its true outcome."""

import random
from typing import Any

_WORDS = ("alpha", "beta", "d\u00e9lta", "\u96ea", "\U0001f980", "zeta\n", '"eta"')
_SHARE_OF_FAULTS = 0.5
# Each costs a start of the program, and ends the runs beside it too.
_SHARE_OF_DEATHS = 0.02
_DENIED = {"type": "tool-call-started", "callId": "own", "toolCall": {"type": "shell", "args": {}}}
_DENIED_FRAME = {"interactionUpdate": {"type": "tool-call-started", "update": _DENIED}}

# None waits for a timeout, so a soak needs no special settings.
_FAULTS: list[tuple[list[Any], str]] = [
    (["close"], "protocol_error"),
    (["end"], "protocol_error"),
    (["turn_ended", "end"], "protocol_error"),
    ([{"do": "envelope", "text": "cut", "length": 40}, "close"], "protocol_error"),
    ([{"do": "envelope", "text": "{not json"}, "hang"], "protocol_error"),
    ([{"do": "envelope", "length": 2**31}, "hang"], "limit_exceeded"),
    ([{"do": "sdk_frame", "json": _DENIED_FRAME}, "hang"], "protocol_error"),
    (["drop"], "connection_lost"),
    (["turn_ended", "drop"], "connection_lost"),
    ([{"do": "tools", "wait": False}, "drop"], "connection_lost"),
    ([{"do": "drop", "reset": True}], "connection_lost"),
    ([{"do": "error", "code": "unavailable"}], "unavailable"),
    ([{"do": "error", "code": "permission_denied"}], "permission_denied"),
    (["turn_ended", {"do": "error", "code": "internal"}], "upstream_error"),
    ([{"do": "sdk_result", "status": "ERROR"}], "upstream_error"),
    ([{"do": "sdk_result", "status": "EXPIRED"}], "upstream_error"),
    ([{"do": "sdk_result", "status": "CANCELLED"}], "upstream_error"),
]
_NOISE: list[Any] = [
    {"do": "thinking", "text": "Hm. "},
    {"do": "tokens", "count": 3},
    {"do": "heartbeats", "count": 2, "interval": 0},
    {"do": "delay", "seconds": 0.002},
    {"do": "sdk_frame", "json": {"sdkMessage": {"type": "later", "message": {}}}},
    {"do": "split", "size": 7},
    {"do": "split", "size": 0},
    {"do": "tools"},
    {"do": "tools", "calls": [{}, {}, {}], "listed": 4},
    {"do": "tools", "repeat": 2},
    {"do": "tools", "announce": False},
    {"do": "tools", "calls": [{"name": "no_such_tool"}]},
]


def plan(seed: int) -> dict[str, Any]:
    """Return the seed's scenario as JSON. Its outcome has all the text sent before the ending."""
    dice = random.Random(seed)

    def pick(choices: Any) -> Any:
        # Only random() is promised to give the same numbers in every version of Python.
        return choices[int(dice.random() * len(choices))]

    # Text always comes first, so that no retry can change the outcome.
    steps: list[Any] = [{"do": "text", "text": f"chaos {seed}:"}]
    for _ in range(pick(range(12))):
        words = {"do": "text", "text": f" {pick(_WORDS)}", "repeat": pick((1, 1, 2, 5, 60))}
        steps.append(pick(_NOISE) if dice.random() < 0.5 else words)
    text = "".join(step["text"] * step.get("repeat", 1) for step in steps if step["do"] == "text")
    outcome, ending = {"status": "completed", "text": text}, ["finish"]
    if (draw := dice.random()) < _SHARE_OF_FAULTS:
        is_death = draw < _SHARE_OF_DEATHS
        ending, code = (["sdk_die"], "connection_lost") if is_death else pick(_FAULTS)
        outcome |= {"status": "failed", "error_code": code}
    return {
        "name": f"chaos:{seed}",
        "description": f"The chaos of seed {seed}.",
        "outcome": outcome,
        "sdk": {"late_callback": dice.random() < 0.1},
        "steps": [*steps, *ending],
    }
