"""What a run that `compacts` does when its conversation does not fit the model's window."""

from bridge.core.runtime import RunContext
from bridge.model.events import End, Notice
from bridge.model.failure import Code, FailureError
from bridge.model.requests import PlacedRun, Run


async def unless_compacted(end: End, run: Run, context: RunContext) -> End | None:
    """Return the outcome of a turn that has shown and run nothing, or None to try it again.

    None comes once at most. The summary is stored with the turn, so a prompt that is itself too
    long costs the conversation nothing.
    """
    view, request = context.conversation, context.request
    is_wanted = isinstance(request, PlacedRun) and request.compacts and request.history is None
    is_overflow = end.error and end.error.code is Code.CONTEXT_OVERFLOW
    if not (is_wanted and is_overflow) or view.is_transient or view.record.is_compact:
        return end
    from bridge.core.compaction import summarised

    said = "The conversation does not fit the model's window, so it is compacted for another try."
    context.backlog.put(Notice("compacting", said))
    try:
        view.go_on_from(await summarised(await view.history(), run, context.helper))
    except FailureError as error:
        return End.failed(error.failure)
    return None
