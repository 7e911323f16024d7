"""Reads the updates about the tools that the service runs by itself."""

from collections.abc import Sequence

from bridge.agent.effects import ShowHosted
from bridge.model.content import JsonObject
from bridge.pb.updates_pb2 import ToolCallUpdate

_TODO_STATUSES = {1: "pending", 2: "in_progress", 3: "completed", 4: "cancelled"}


def _todos(tool: ToolCallUpdate.ToolCall.UpdateTodos) -> JsonObject | None:
    if not tool.args.todos:
        return None
    todos = [
        {"id": todo.id, "content": todo.content, "status": _TODO_STATUSES.get(todo.status, "")}
        for todo in tool.args.todos
    ]
    return {"todos": todos, "merge": tool.args.merge}


def show_hosted(update: ToolCallUpdate, *, done: bool) -> Sequence[ShowHosted]:
    name = update.tool_call.WhichOneof("hosted")
    # A completion can come with nothing but its id.
    if not (name or done):
        return ()
    return [ShowHosted(update.call_id, name or "", done, _todos(update.tool_call.update_todos))]
