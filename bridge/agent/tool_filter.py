"""The header that tells the service which of its own tools to show the model.

It only saves the model from trying what would be refused. The policy still judges every call.
"""

from collections.abc import Collection

from bridge.model.policy import Policy

HEADER = "x-cursor-agent-allowed-tools"

# A run's declared tools need both: the model looks them up with get_mcp_tools.
_DECLARED = ("mcp", "get_mcp_tools")
# The service runs these by itself, and they touch nothing of the user's.
_TODOS = ("update_todos", "read_todos")
_HARMLESS = (*_TODOS, "reflect", "await")
# By the service's name for a tool: its group, and the names of the operations that it can become.
_BUILT_IN: dict[str, tuple[str, tuple[str, ...]]] = {
    "read": ("read", ("read",)),
    "pi_read": ("read", ("read",)),
    "ls": ("read", ("ls",)),
    "pi_ls": ("read", ("ls",)),
    "grep": ("read", ("grep",)),
    "pi_grep": ("read", ("grep",)),
    "glob": ("read", ("glob", "grep")),
    "pi_find": ("read", ("glob", "grep")),
    "edit": ("write", ("write",)),
    "pi_write": ("write", ("write",)),
    "pi_edit": ("write", ("edit", "write")),
    "delete": ("write", ("delete",)),
    "shell": ("shell", ("shell",)),
    "pi_bash": ("shell", ("shell",)),
    "await": ("shell", ("shell",)),
    "write_shell_stdin": ("shell", ("shell_input", "shell")),
    "fetch": ("fetch", ("fetch",)),
    "read_lints": ("diagnostics", ("diagnostics",)),
    "computer_use": ("computer", ("computer",)),
    "record_screen": ("computer", ("record_screen", "computer")),
    "web_search": ("web", ("web_search",)),
    "exa_search": ("web", ("web_search",)),
    "web_fetch": ("web", ("web_fetch",)),
    "exa_fetch": ("web", ("web_fetch",)),
    "ask_question": ("question", ("question",)),
    "create_plan": ("plan", ("plan",)),
    "switch_mode": ("plan", ("switch_mode", "plan")),
    "task": ("subagent", ("subagent",)),
}
_RESOURCES = ("list_mcp_resources", "read_mcp_resource")


def offers(policy: Policy, tool: str) -> bool:
    """Whether a call of this built-in could be granted at some point of the run."""
    group, names = _BUILT_IN[tool]
    return policy.offers(group, *names)


def may_add(tool: str) -> bool:
    """Whether a tool that the service demands may be shown, though the policy does not name it."""
    return tool in _HARMLESS


def allowed_tools(policy: Policy, demanded: Collection[str] = ()) -> str:
    """Return the header's value. The service has refused the run without the `demanded` tools."""
    tools = list(_DECLARED)
    if policy.has_builtins and (offered := [tool for tool in _BUILT_IN if offers(policy, tool)]):
        tools += [*offered, *_TODOS]
    if policy.has_servers:
        tools += _RESOURCES
    return ",".join(f"{tool}_tool_call" for tool in dict.fromkeys([*tools, *demanded]))
