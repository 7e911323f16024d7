"""Decides whether a call of a built-in or MCP tool may begin, on any runtime."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from bridge.model.policy import Policy
from bridge.model.refusal_loops import RefusalLoops

if TYPE_CHECKING:
    from bridge.model.operations import Operation

# Past this, the model is told to wait for results.
MAX_OPEN_CALLS = 256
TOO_MANY = "Too many calls at once. Wait for results, then retry."
TURN_OVER = "The turn has already ended."
# A host's read that fails with one of these words is reported as a missing file. The agent reads a
# file before it creates it, and goes on only if it is told that there is none.
SOUNDS_MISSING = re.compile(r"(?i)not found|no such file|does not exist|ENOENT")


class Refusal(NamedTuple):
    for_model: str
    # Empty if the host is not shown the call.
    for_user: str
    # False if the same tool may work with other arguments.
    is_for_good: bool


def refusal_of(
    operation: Operation, policy: Policy, loops: RefusalLoops, advice: str
) -> Refusal | None:
    """Return why the call is refused, if it is. Raises FailureError if that happens too often.

    `advice` tells the model what to do instead, which would only puzzle the user.
    """
    loops.check(operation.name, operation.arguments)
    if policy.access(operation) == "deny":
        cause = f"This run does not allow {operation.name}."
        if policy.is_read_only_for(operation):
            cause = f"The run is in {policy.mode} mode, which is read-only."
            advice = f"{cause} Change nothing."
        is_shown = policy.has_builtins or operation.group == "mcp"
        refusal = Refusal(advice, cause if is_shown else "", is_for_good=True)
    elif flaw := operation.unsupported:
        refusal = Refusal(flaw, flaw, is_for_good=False)
    else:
        return None
    loops.refused(operation.name, operation.arguments)
    return refusal


def goes_straight_to_host(operation: Operation, policy: Policy) -> bool:
    """Whether the host runs this built-in, and no gate has to judge it first."""
    return policy.access(operation) == "host" and not policy.screens_host
