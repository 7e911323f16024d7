"""Reads the display updates about tool calls: which are still to come, and which are hosted."""

from collections.abc import Sequence

from cachetools import FIFOCache

from bridge.agent.effects import ShowHosted
from bridge.model.content import JsonObject
from bridge.model.events import Source
from bridge.pb import updates_pb2
from bridge.pb.updates_pb2 import ToolCallUpdate

_REMEMBERED_CALLS = 1024
_TODO_STATUSES = {1: "pending", 2: "in_progress", 3: "completed", 4: "cancelled"}


class AnnouncedCalls:
    """Counts the calls that the model's step has yet to make. Its Turn owns it.

    The service may give the number of a step's calls, before or after their execs. Where it does
    not, display updates are the only hint. They too come before or after the exec, and their ids
    can differ from the exec's. Which tools the number counts is not known, so callers keep a timer.
    """

    def __init__(self) -> None:
        # By display id: the id that the exec will carry, or None once there is nothing to await.
        self._awaited = FIFOCache[str, str | None](_REMEMBERED_CALLS)
        self._made_unannounced = 0
        self._listed: int | None = None
        self._made_in_step = 0
        self.any_seen = False

    @property
    def outstanding(self) -> int:
        if self._listed is not None:
            return max(self._listed - self._made_in_step, 0)
        return sum(call_id is not None for call_id in self._awaited.values())

    @property
    def is_whole(self) -> bool:
        """Whether the service has given the step's number of calls, and made them all."""
        return self._listed is not None and not self.outstanding

    def take_count(self, count: int) -> None:
        self.any_seen = True
        self._listed = count

    def count_call(self) -> None:
        """Count a call of any kind: a declared tool, a built-in, or one that the service runs."""
        self._made_in_step += 1

    def end_step(self) -> None:
        self._listed, self._made_in_step = None, 0

    def announce(self, update: updates_pb2.ToolCallUpdate) -> None:
        self.any_seen = True
        # The service runs some tools itself, and no exec follows those.
        if not update.tool_call.HasField("mcp_tool_call"):
            return
        call_id = update.tool_call.mcp_tool_call.args.tool_call_id or update.call_id
        if update.call_id not in self._awaited and self._made_unannounced:
            self._made_unannounced -= 1
            self._awaited[update.call_id] = None
        elif self._awaited.get(update.call_id, "") is not None:
            self._awaited[update.call_id] = call_id

    def make(self, call_id: str) -> None:
        """Match an exec with its announcement: the one with this id, or else the oldest."""
        waiting = [shown for shown, awaited in self._awaited.items() if awaited is not None]
        named = [shown for shown in waiting if self._awaited[shown] == call_id]
        if waiting:
            self._awaited[(named or waiting)[0]] = None
        else:
            self._made_unannounced += 1

    def complete(self, update: updates_pb2.ToolCallUpdate) -> None:
        if update.call_id in self._awaited:
            self._awaited[update.call_id] = None


def _todos(tool: ToolCallUpdate.ToolCall.UpdateTodos, *, done: bool) -> JsonObject | None:
    # An empty list clears the to-dos, but a completion need not repeat its call's arguments.
    if not tool.args.todos and (done or not tool.HasField("args")):
        return None
    todos = [
        {"id": todo.id, "content": todo.content, "status": _TODO_STATUSES.get(todo.status, "")}
        for todo in tool.args.todos
    ]
    return {"todos": todos, "merge": tool.args.merge}


def _search(
    display_id: str, name: str, search: ToolCallUpdate.ToolCall.Search, *, done: bool
) -> ShowHosted:
    query = {"query": search.args.search_term} if search.args.search_term else None
    result, problem = search.result, None
    if result.WhichOneof("result") in ("error", "rejected"):
        problem = result.error.reason or result.rejected.reason or "The search failed."
    found = tuple(Source(page.title, page.url, page.chunk) for page in result.success.references)
    return ShowHosted(display_id, name, done, query, found, problem)


def show_hosted(update: ToolCallUpdate, *, done: bool) -> Sequence[ShowHosted]:
    """Return the effect that shows a tool which the service runs by itself, if this is one."""
    name = update.tool_call.WhichOneof("hosted")
    # A completion can come with nothing but its id.
    if not (name or done):
        return ()
    if name in ("web_search", "exa_search"):
        return [_search(update.call_id, name, getattr(update.tool_call, name), done=done)]
    todos = _todos(update.tool_call.update_todos, done=done)
    return [ShowHosted(update.call_id, name or "", done, todos)]
