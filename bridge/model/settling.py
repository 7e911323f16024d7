"""What the end of a built-in or MCP call changes in its run."""

from bridge.model.operations import Operation, SwitchMode
from bridge.model.outcomes import Problem, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.refusal_loops import RefusalLoops


def note_end(
    operation: Operation, outcome: ToolOutcome, policy: Policy, loops: RefusalLoops
) -> None:
    """Count a refusal, and carry out a switch of mode that was approved."""
    if isinstance(outcome, Problem) and outcome.kind == "refused":
        loops.refused(operation.name, operation.arguments)
    else:
        loops.got_somewhere()
    if isinstance(operation, SwitchMode) and not outcome.is_error:
        policy.switch_to(operation.mode)
