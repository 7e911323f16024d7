"""Confines a command: writes in the workspace and a temporary folder, and no network."""

import json
import os
import secrets
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from bridge.execs.git_guard import GitFiles
from bridge.execs.paths import Workspace, real
from bridge.execs.threads import in_thread
from bridge.model.frozen import frozen
from bridge.model.limits import KIB
from bridge.model.outcomes import ToolError
from bridge.transport.process import captured

_PROBE_SECONDS = 30
# The sockets of the session bus, Docker, X and the like are in these. Each would be a way out.
_EMPTIED = ("/tmp", "/var/tmp", "/run")
# No --new-session: the command has no terminal anyway, and it is by ending our process group,
# which then holds the namespace's first process, that we end everything inside.
_BUBBLEWRAP_FLAGS = "--unshare-all --cap-drop ALL --ro-bind / / --dev /dev --proc /proc"
_LANDLOCK = (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock.py")))

# The programs that have been seen to work.
_proven: set[tuple[str, ...]] = set()


def _outermost(paths: Iterable[Path]) -> list[Path]:
    present = [path for path in paths if os.path.lexists(path) and not os.path.islink(path)]  # noqa: PTH114
    return [path for path in present if not any(other in path.parents for other in present)]


def _hidden_now(workspace: Workspace) -> tuple[list[Path], list[Path]]:
    """The paths in the workspace, and the others."""
    inside = [path for path in workspace.hidden if path.is_relative_to(workspace.root)]
    return _outermost(inside), _outermost(path for path in workspace.hidden if path not in inside)


def _covering(paths: list[Path]) -> list[Path | str]:
    mounts: list[Path | str] = []
    for path in paths:
        mounts += ["--tmpfs", path] if path.is_dir() else ["--ro-bind", os.devnull, path]
    return mounts


def _bubblewrap_mounts(workspace: Workspace, git: GitFiles) -> list[str]:
    root, (hidden, elsewhere) = workspace.root, _hidden_now(workspace)
    for folder in git.folders:
        # What does not exist cannot be mounted, and a command could then make it.
        if folder.is_relative_to(root) and os.path.lexists(folder / "config"):
            with suppress(OSError):
                (folder / "hooks").mkdir()
    guarded = list(filter(os.path.exists, git.guarded))
    # A mount point cannot be renamed, which would be a way to put another file in its place.
    pinned = {up for path in guarded + hidden for up in path.parents if root in up.parents}
    mounts: list[Path | str] = []
    emptied = {real(name) for name in _EMPTIED if Path(name).is_dir()}
    for folder in emptied:
        mounts += ["--tmpfs", folder]
    # The home folder and programs can be in those, too, as on NixOS.
    for path in map(Path, [os.environ.get("HOME", ""), *os.get_exec_path()]):
        is_ours = any(real(up).is_relative_to(root) for up in (path, *path.parents))
        if emptied & set(path.parents) and not is_ours and not workspace.hides(real(path)):
            mounts += ["--ro-bind-try", path, path]
    # First, since the workspace can be inside one of them.
    mounts += _covering(elsewhere)
    for path in [root, workspace.temporary, *sorted(pinned)]:
        mounts += ["--bind", path, path]
    for path in [workspace.terminals, *sorted(guarded)]:
        mounts += ["--ro-bind", path, path]
    mounts += _covering(hidden)
    for path in filter(Path.is_dir, elsewhere + hidden):
        mounts += ["--remount-ro", path]
    return list(map(str, mounts))


@frozen
class Confined:
    command: list[str]
    # Git's files that do not exist, and so could not be made read-only.
    absent: tuple[Path, ...] = ()

    def undo_planting(self, root: Path) -> list[Path]:
        """Sets aside what has appeared in their place. It may be the user's, so it is kept."""
        moved = []
        for path in self.absent:
            with suppress(OSError):
                if os.path.lexists(path) and real(path.parent).is_relative_to(root):
                    moved.append(path.rename(f"{path}.blocked-{secrets.token_hex(4)}"))
        return moved


@frozen
class Sandbox:
    """Its methods block."""

    workspace: Workspace
    program: tuple[str, ...]

    def exposes_git(self) -> bool:
        """Landlock cannot take a folder back out of one that it has granted."""
        return self.program == _LANDLOCK and bool(GitFiles.of(self.workspace).guarded)

    def confine(self, command: Sequence[str], cwd: Path) -> Confined:
        workspace = self.workspace
        if self.program != _LANDLOCK:
            git = GitFiles.of(workspace)
            mounts = _bubblewrap_mounts(workspace, git)
            absent = [path for path in git.guarded if not os.path.lexists(path)]
            return Confined(
                [*self.program, *mounts, "--chdir", str(cwd), "--", *command], tuple(absent)
            )
        inside, hidden = _hidden_now(workspace)
        if inside:
            problem = "The workspace holds credentials, which Landlock cannot hide."
            raise ToolError(f"{problem} Install bubblewrap, or use a narrower folder.", "refused")
        writable = [str(workspace.root), str(workspace.temporary)]
        plan = json.dumps({"writable": writable, "hidden": list(map(str, hidden))})
        return Confined([*self.program, plan, *command])


async def _flaw_of(program: tuple[str, ...]) -> str | None:
    if program in _proven:
        return None
    plan = [json.dumps({"writable": [], "hidden": []})] if program == _LANDLOCK else []
    with trio.move_on_after(_PROBE_SECONDS):
        ran = await captured([*program, *plan, "/bin/sh", "-c", ":"], "/", {}, limit=KIB)
        if ran.code != 0:
            return ran.stderr or f"{program[0]} failed"
        _proven.add(program)
        return None
    return f"{program[0]} hangs"


async def find_sandbox(workspace: Workspace, backend: str) -> Sandbox:
    programs: list[tuple[str, ...]] = []
    flaws = []
    if not sys.platform.startswith("linux"):
        flaws.append("there is one only for Linux")
    elif backend != "landlock":
        if bwrap := await in_thread(workspace.program, "bwrap"):
            programs.append((bwrap, *_BUBBLEWRAP_FLAGS.split()))
        else:
            flaws.append("bubblewrap is not installed")
    if sys.platform.startswith("linux") and backend != "bubblewrap":
        programs.append(_LANDLOCK)
    for program in programs:
        if (flaw := await _flaw_of(program)) is None:
            return Sandbox(workspace, program)
        flaws.append(flaw)
    raise ToolError(
        f"Commands need a sandbox, and none can be had: {'; '.join(flaws)}. To run them "
        'unconfined, the user can set "sandbox":"off" in the run, or pass --sandbox off to ask.',
        "refused",
    )
