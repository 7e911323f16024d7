"""Shows a session's tool calls: what each is, how it goes, and what came of it."""

from collections.abc import Container
from pathlib import Path

from attrs import define, field

from bridge.fronts.acp.content import CHUNK_CHARACTERS, text_block
from bridge.fronts.acp.session import AcpSession
from bridge.model.content import JsonObject, present
from bridge.model.events import Activity, Permission

# A tool's kind in ACP, the verb of its title, and the argument that the title quotes.
_TOOLS = {
    "read": ("read", "Read", "path"),
    "ls": ("read", "List", "path"),
    "grep": ("search", "Search for", "pattern"),
    "glob": ("search", "Find", "pattern"),
    "write": ("edit", "Write", "path"),
    "edit": ("edit", "Edit", "path"),
    "delete": ("delete", "Delete", "path"),
    "shell": ("execute", "", "command"),
    "shell_input": ("execute", "Type", "text"),
    "fetch": ("fetch", "Fetch", "url"),
    "web_fetch": ("fetch", "Fetch", "urls"),
    "web_search": ("search", "Search the web for", "query"),
    "plan": ("think", "Plan:", "title"),
    "switch_mode": ("switch_mode", "Switch the mode to", "mode"),
}
# For any other tool, its kind in ACP by its group in the policy.
_KINDS = {"read": "read", "write": "edit", "shell": "execute", "fetch": "fetch", "web": "fetch"}
_STATUSES = {"started": "in_progress", "output": "in_progress"}
_MAX_TITLE_CHARACTERS = 200


def _title(name: str, arguments: JsonObject) -> str:
    _, verb, key = _TOOLS.get(name, ("", "", ""))
    if not (subject := key and arguments.get(key)):
        return name or "tool"
    if isinstance(subject, list):
        subject = ", ".join(map(str, subject))
    title = f"{verb} {subject}".strip()
    # Clients show a command by its title, and the user must see all that they approve.
    if name == "shell" or len(title) <= _MAX_TITLE_CHARACTERS:
        return title
    return f"{title[:_MAX_TITLE_CHARACTERS]}…"


def describe(
    call: str, name: str, arguments: JsonObject, cwd: str, path: str | None = None
) -> JsonObject:
    """Return the fields with which a client shows a call: its title, kind and location."""
    if name in _TOOLS and isinstance(arguments.get("path"), str):
        path = path or arguments["path"]
    if name == "shell":
        # Its path is only where it runs, and clients open a location.
        path = None
    offset = arguments.get("offset") if name == "read" else None
    line = offset if type(offset) is int and offset > 0 else None
    return present(
        toolCallId=call,
        name=name,
        title=_title(name, arguments),
        kind=_TOOLS[name][0] if name in _TOOLS else "other",
        rawInput=arguments,
        locations=[present(path=str(Path(cwd, path)), line=line)] if path else None,
    )


def diff_content(described: JsonObject, old: str | None, new: str | None) -> list[JsonObject]:
    return [
        present(type="diff", path=place["path"], oldText=old, newText=new or "")
        for place in described.get("locations", ())
    ]


def text_content(text: str) -> list[JsonObject]:
    """Return a call's output for display, cut to its end. The model gets all of it."""
    shown = text if len(text) <= CHUNK_CHARACTERS else f"…{text[-CHUNK_CHARACTERS:]}"
    return [{"type": "content", "content": text_block(shown)}] if text else []


@define
class _Shown:
    described: JsonObject
    # A diff or a plan, which says more than the output does.
    subject: list[JsonObject] = field(factory=list)
    output: str = ""
    # The exit code, and the reason for a failure.
    outcome: JsonObject = field(factory=dict)


class ToolCalls:
    """The tool calls that the client shows as open. Its PromptTurn owns it."""

    def __init__(self, session: AcpSession) -> None:
        self._session = session
        self._open: dict[str, _Shown] = {}
        self._terminals: dict[str, JsonObject] = {}
        # Each update replaces all the content, so output is sent once for a batch of events.
        self._with_output: set[str] = set()

    def propose(self, permission: Permission) -> JsonObject:
        """Show the call as pending, and return what the permission request says about it."""
        is_new = permission.call not in self._open
        shown = self._find(permission)
        is_known = permission.detail in (shown.described["title"], permission.path)
        text = permission.title if is_known else f"{permission.title}\n\n{permission.detail}"
        content = [{"type": "content", "content": text_block(text.strip())}]
        if permission.name == "plan":
            shown.subject = content
        pending = shown.described | {"status": "pending", "content": shown.subject or content}
        self._session.update("tool_call" if is_new else "tool_call_update", **pending)
        return pending

    def show(self, activity: Activity) -> None:
        call, is_new = activity.call, activity.call not in self._open
        shown = self._find(activity)
        if activity.status == "output":
            shown.output = (shown.output + (activity.text or ""))[-CHUNK_CHARACTERS - 1 :]
            if not is_new:
                self._with_output.add(call)
                return
        elif activity.status != "started":
            shown.output = "\n".join(filter(None, [shown.output, activity.text]))
            shown.outcome = present(exit_code=activity.exit_code, reason=activity.reason)
        self._send(call, _STATUSES.get(activity.status, activity.status), is_new=is_new)

    def attach_terminal(self, call: str, terminal: str) -> None:
        """Show a terminal in its call. For a subagent's call, that may not be open yet."""
        self._terminals[call] = {"type": "terminal", "terminalId": terminal}
        if call in self._open:
            self._send(call, "in_progress")

    def flush(self) -> None:
        while self._with_output:
            self._send(self._with_output.pop(), "in_progress")

    def end_the_rest(self, completed: Container[str] = ()) -> None:
        for call in list(self._open):
            self._send(call, "completed" if call in completed else "failed")

    def _find(self, event: Permission | Activity) -> _Shown:
        if event.call not in self._open:
            cwd = self._session.setup.cwd
            described = describe(event.call, event.name, event.arguments or {}, cwd, event.path)
            if event.name not in _TOOLS:
                described["kind"] = _KINDS.get(event.kind or "", "other")
            self._open[event.call] = _Shown(described)
        shown = self._open[event.call]
        if (event.old_text, event.new_text) != (None, None):
            shown.subject = diff_content(shown.described, event.old_text, event.new_text)
        return shown

    def _send(self, call: str, status: str, *, is_new: bool = False) -> None:
        shown, terminal = self._open[call], self._terminals.get(call)
        content = [terminal] if terminal else text_content(shown.output)
        if shown.subject and status != "failed":
            content = shown.subject
        fields = shown.described if is_new else {"toolCallId": call}
        fields = fields | present(rawOutput=shown.outcome or None)
        kind = "tool_call" if is_new else "tool_call_update"
        self._session.update(kind, **fields, status=status, content=content)
        self._with_output.discard(call)
        if status != "in_progress":
            del self._open[call]
            self._terminals.pop(call, None)
