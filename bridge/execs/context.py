"""What the model is told about a workspace before it asks."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from bridge.execs.paths import Workspace
from bridge.execs.repositories import is_repository
from bridge.execs.rules import Scan
from bridge.execs.threads import in_thread
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB
from bridge.model.outcomes import ToolError
from bridge.pb.context_pb2 import RequestContext
from bridge.transport.process import captured, child_environment

# Past these the run starts without.
_SCAN_SECONDS = 20
_GIT_SECONDS = 10
_MAX_STATUS_BYTES = 8 * KIB
_MAX_CONFIG_BYTES = 256 * KIB
_CACHED_SCANS = 32

_scans: dict[Path, Scan] = {}


async def scanned_rules(workspace: Workspace) -> RequestContext:
    with suppress(ToolError), trio.move_on_after(_SCAN_SECONDS):
        scan = _scans.get(workspace.root)
        if scan is None or not await in_thread(scan.is_current):
            scan = _scans[workspace.root] = await in_thread(Scan.of, workspace)
            if len(_scans) > _CACHED_SCANS:
                del _scans[next(iter(_scans))]
        return scan.context
    return RequestContext()


def _harmless_settings(names: list[str]) -> dict[str, str]:
    """A repository's config can name programs for `git status` to run. This overrides them."""
    settings = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "color.status": "false"}
    settings |= {name: "" for name in names if name.startswith("filter.")}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


async def git_state(workspace: Workspace) -> RequestContext:
    root, context = workspace.root, RequestContext()
    with suppress(OSError, ToolError), trio.move_on_after(_GIT_SECONDS):
        in_repository = await in_thread(lambda: any(map(is_repository, (root, *root.parents))))
        if not in_repository or not (git := await in_thread(workspace.program, "git")):
            return context
        environment = {k: v for k, v in child_environment().items() if not k.startswith("GIT_")}
        # No lock is taken, and no missing object fetched.
        environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}
        # The probe shows whether this Git is new enough to take settings from the environment.
        probe = environment | _harmless_settings(["filter.caret-probe.clean"])
        listing = [git, "config", "--list", "--name-only", "--null"]
        listed = await captured(listing, root, probe, limit=_MAX_CONFIG_BYTES)
        names = os.fsdecode(listed.stdout).split("\0")
        if listed.code != 0 or "filter.caret-probe.clean" not in names:
            return context
        flags = ["--short", "--branch", "--no-renames", "--no-ahead-behind", "--ignore-submodules"]
        environment |= _harmless_settings(names)
        ran = await captured(
            [git, "status", *flags, "."], root, environment, limit=_MAX_STATUS_BYTES
        )
        if not ran.code:
            head, _, status = ran.stdout.decode(errors="replace").partition("\n")
            branch = head.removeprefix("## ").removeprefix("No commits yet on ").partition("...")[0]
            status += "\n[Cut.]" * (ran.code is None)
            context.git_repos.add(path=whole_unicode(str(root)), status=status, branch_name=branch)
    return context
