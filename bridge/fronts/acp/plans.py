"""The model's plan and its to-do list, as ACP's one plan."""

from bridge.fronts.acp.session import Session
from bridge.model.content import JsonObject

_MAX_TODOS = 256
_STATUSES = ("pending", "in_progress", "completed")


def _show(session: Session, todos: dict[str, JsonObject]) -> None:
    # ACP has no status for a cancelled entry.
    kept = [
        (name, todo)
        for name, todo in todos.items()
        if todo.get("content") and todo.get("status") != "cancelled"
    ]
    session.todos = dict(kept[-_MAX_TODOS:])
    entries = [
        {
            "content": todo["content"],
            "priority": "medium",
            "status": todo["status"] if todo.get("status") in _STATUSES else "pending",
        }
        for todo in session.todos.values()
    ]
    session.update("plan", entries=entries)


def show_plan(session: Session, arguments: JsonObject) -> None:
    if steps := arguments.get("todos"):
        _show(session, {step: {"content": step} for step in steps})


def show_todos(session: Session, arguments: JsonObject) -> None:
    todos = dict(session.todos) if arguments.get("merge") else {}
    for todo in arguments.get("todos", ()):
        # A plan's steps go by their text, having no id. An update may be only an id and a status.
        text = todo.get("content", "")
        name = text if text in todos else todo.get("id") or text
        todos[name] = todos.get(name, {}) | {key: value for key, value in todo.items() if value}
    _show(session, todos)
