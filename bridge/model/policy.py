"""The one place that says what a run may do. Nothing that the service sends is an input to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from attrs import define, field

from bridge.model.requests import PlacedRun, Run
from bridge.model.wildcards import matches
from bridge.model.workspace import Access, Mode, mode_named

if TYPE_CHECKING:
    from bridge.model.operations import Operation


def _matches(patterns: Iterable[str], names: Iterable[str]) -> bool:
    return any(matches(pattern, name) for name in names for pattern in patterns)


@define
class Policy:
    """What one run may do. Its ToolSession owns it. Only an approved switch changes the mode."""

    groups: dict[str, Access] = field(factory=dict)
    allowed: tuple[str, ...] | None = None
    disallowed: tuple[str, ...] = ()
    mode: Mode = "agent"
    has_subagents: bool = False
    mcp_reads_unasked: bool = False
    # Whether built-ins that are set to `host` go through the gate first, which takes a workspace.
    screens_host: bool = False
    # False for an HTTP client, which could not be shown the list.
    keeps_todos: bool = False
    # Known once the run is prepared.
    has_servers: bool = False
    # The mode is read-only by the host's choice, not by the model's own.
    is_held_read_only: bool = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.is_held_read_only = self.mode != "agent"

    @classmethod
    def of(cls, run: Run) -> Policy:
        lists = run.allowed_tools, run.disallowed_tools
        placed = run if isinstance(run, PlacedRun) else None
        return cls(
            run.builtin_tools,
            *lists,
            run.mode,
            has_subagents=bool(run.subagents),
            mcp_reads_unasked=bool(placed and placed.mcp_reads_unasked),
            screens_host=bool(run.workspace) and not (placed and placed.hands_off),
            keeps_todos=not (placed and placed.hands_off),
        )

    @property
    def has_builtins(self) -> bool:
        granted = (access != "deny" for group, access in self.groups.items() if group != "mcp")
        return self.has_subagents or any(granted)

    def of_group(self, group: str) -> Access:
        return self.groups.get(group, "allow" if group == "mcp" else "deny")

    def runs_here(self, *groups: str) -> bool:
        """Whether the bridge itself runs the tools of any of these groups."""
        return any(self.of_group(group) in ("ask", "allow") for group in groups)

    def lists(self, *names: str) -> bool:
        """Whether `allowed_tools` and `disallowed_tools` let a tool with these names through."""
        is_allowed = self.allowed is None or _matches(self.allowed, names)
        return is_allowed and not _matches(self.disallowed, names)

    def offers(self, group: str, *names: str) -> bool:
        """Whether a built-in with these names could be granted at some point of the run."""
        return self._grants(group) and self.lists(*names, *(f"builtin/{name}" for name in names))

    def _grants(self, group: str) -> bool:
        if group == "subagent":
            return self.has_subagents
        if group == "todos":
            return self.keeps_todos and self.has_builtins
        stays_read_only = self.mode != "agent" and self.of_group("plan") == "deny"
        if stays_read_only and group in ("write", "shell", "computer"):
            return False
        return self.of_group(group) != "deny"

    def switch_to(self, mode: str) -> None:
        """Change the mode, after a switch that the `plan` policy has let through."""
        self.mode = mode_named(mode)
        self.is_held_read_only &= self.mode != "agent"

    def is_read_only_for(self, operation: Operation) -> bool:
        return self.mode != "agent" and operation.mutates

    def access(self, operation: Operation) -> Access:
        names = [name for name in (operation.name, operation.part_of) if name]
        if operation.group != "mcp":
            # This spelling tells a built-in from a host's tool of the same name.
            names += [f"builtin/{name}" for name in names]
        if self.is_read_only_for(operation) or not self.lists(*names):
            return "deny"
        if operation.group == "subagent":
            return "allow" if self.has_subagents else "deny"
        if operation.group == "todos":
            return "allow" if self.offers("todos", operation.name) else "deny"
        access = self.of_group(operation.group)
        is_spared = self.mcp_reads_unasked and operation.group == "mcp" and not operation.mutates
        return "allow" if is_spared and access == "ask" else access
