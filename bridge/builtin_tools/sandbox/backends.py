"""Finds a program that can confine commands, and turns a view into bubblewrap's arguments.

bubblewrap is tried first, and Landlock stands in where it cannot start. Each is proved by a trial
run, once in the life of the process. The calls that are not async block.
"""

import json
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.paths import real
from bridge.builtin_tools.sandbox.private_folders import PrivateFolders
from bridge.builtin_tools.sandbox.view import HIDDEN, Place, View
from bridge.model.commands import NoSandboxError
from bridge.model.limits import KIB
from bridge.model.outcomes import ToolError
from bridge.model.requests import Finding
from bridge.model.settings import Settings
from bridge.programs import own_program
from bridge.system.awake import move_on_after_awake
from bridge.system.process import captured, programs_named

# No --new-session: the command has no terminal anyway, and it is by ending our process group,
# which then holds the namespace's first process, that we end everything inside.
ISOLATION = ("--unshare-all", "--cap-drop", "ALL")
SYSTEM = ("--dev", "/dev", "--proc", "/proc")
# bubblewrap takes 9,000 arguments.
_MAX_PLACES = 2500
_MAX_DESCRIPTORS = 256
LANDLOCK = tuple(own_program("landlock"))
_PROBE_SECONDS = 30
# The kernel's settings that keep bubblewrap from starting: the name, the value, and what to do.
_SWITCHES = (
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give bwrap a profile with "
        "`userns,` in /etc/apparmor.d.",
    ),
    ("kernel.unprivileged_userns_clone", "0", "Set kernel.unprivileged_userns_clone to 1."),
    ("user.max_user_namespaces", "0", "Raise user.max_user_namespaces, which is 0."),
)
_ADVICE = "It needs user namespaces, which a container or a security policy can forbid."

# The commands that have been seen to work, with what they printed.
_proven: dict[tuple[str, ...], bytes] = {}


def host_sockets() -> list[Path]:
    """Return the paths on which other programs listen. Each would be a way out."""
    with suppress(OSError):
        rows = (row.split(None, 7) for row in Path("/proc/net/unix").read_bytes().split(b"\n"))
        return [real(os.fsdecode(p)) for p in {row[-1] for row in rows if row} if p[:1] == b"/"]
    return []


def _is_folder(path: Path, place: Place) -> bool:
    source = place.source or path
    return place.kind == "private" or source.is_dir() or not source.exists()


def _make_mount_point(point: Path, path: Path, place: Place) -> None:
    """Make a mount point in a private folder, where a command may have left a link instead."""
    is_link, is_folder = place.kind == "link", _is_folder(path, place)
    if point.is_symlink():
        if is_link and point.readlink() == place.source:
            return
        point.unlink()
    elif point.exists() and (is_link or point.is_dir() != is_folder):
        point.rename(f"{point}.moved-{secrets.token_hex(4)}")
    with suppress(FileExistsError):
        if is_link and place.source:
            point.symlink_to(place.source)
        elif is_folder:
            point.mkdir()
        else:
            point.touch(exist_ok=False)


def _exists(view: View, path: Path) -> bool:
    return os.path.lexists(view.on_host(path) or path)


def _add_mount(done: View, private: PrivateFolders, path: Path, place: Place) -> None:
    """Add a place to `done` if it can have a mount point there, and make that point."""
    top, around = done.nearest(path.parent)
    if around.kind == "private" and around.source:
        if path.parent != top:
            # The folder between is mounted too, so that no command can swap it. Under /tmp
            # it is read-only, or a write beside the workspace would seem to have worked.
            between = top / path.relative_to(top).parts[0]
            is_cache = around.source.parent == private.cache("any").parent
            filling = Place("private", private.cache(between)) if is_cache else HIDDEN
            _add_mount(done, private, between, filling)
            _add_mount(done, private, path, place)
            return
        _make_mount_point(around.source / path.name, path, place)
        if place.kind == "link":
            return
    # Where the real files show, a link is there already, and a missing path cannot be made.
    elif around != HIDDEN and (place.kind == "link" or not _exists(done, path)):
        return
    if place.kind == "private" and place.source:
        place.source.mkdir(mode=0o700, parents=True, exist_ok=True)
    done.places[path] = place


def _mountable(view: View, private: PrivateFolders) -> dict[Path, Place]:
    """Return the places in the order of mounting, each with a mount point to be had."""
    done = evolve(view, places={Path("/"): view.places[Path("/")]})
    for path in sorted(view.places)[1:]:
        _add_mount(done, private, path, view.places[path])
    return done.places


def _opened(path: Path) -> int:
    """Open a path that a running command could swap for a link to something that is hidden."""
    if sys.platform == "linux":
        descriptor = os.open(path, os.O_PATH)
        if Path(f"/proc/self/fd/{descriptor}").readlink() == path:
            return descriptor
        os.close(descriptor)
    raise ToolError("The workspace changed while the sandbox was set up. Try again.")


def mounts(view: View, private: PrivateFolders, descriptors: list[int] | None) -> list[str]:
    """Return bubblewrap's arguments for a view, and add the descriptors that they name."""
    places = _mountable(view, private)
    if len(places) > _MAX_PLACES:
        problem = "The workspace holds too many repositories and guard files for the sandbox."
        raise ToolError(f"{problem} Use a narrower folder.", "refused")
    arguments: list[Path | str] = []
    emptied = [Path("/dev")]
    for path, place in places.items():
        flag = "--ro-bind" if place.kind == "read" else "--bind"
        is_exposed = not place.source and view.can_write(path.parent)
        if place.kind == "link":
            arguments += ["--symlink", place.source or "", path]
        elif place == HIDDEN and _is_folder(path, place):
            arguments += ["--tmpfs", path]
            emptied.append(path)
        elif place == HIDDEN:
            arguments += ["--ro-bind", os.devnull, path]
        elif is_exposed and descriptors is not None and len(descriptors) < _MAX_DESCRIPTORS:
            descriptors.append(_opened(path))
            arguments += [f"{flag}-fd", str(descriptors[-1]), path]
        else:
            arguments += [flag, place.source or path, path]
        if path == Path("/"):
            arguments += SYSTEM
    # Or a file that is moved there would be lost when the command ends.
    for path in emptied:
        arguments += ["--remount-ro", path]
    return list(map(str, arguments))


@frozen
class Backend:
    """bubblewrap if `bwrap` is its path, and else Landlock."""

    bwrap: str | None
    # Whether it has --bind-fd, which came with version 0.10 and some distributions' fixes.
    takes_descriptors: bool = False
    # Why Landlock stands in for bubblewrap. It is empty if the user chose Landlock.
    fallback_cause: str = ""


async def _output_of(*command: str) -> bytes:
    """Return a command's output, or raise ToolError with what it said. A success is kept."""
    if command not in _proven:
        ran, said = None, "it hangs"
        try:
            async with move_on_after_awake(_PROBE_SECONDS):
                ran = await captured(command, "/", {}, limit=64 * KIB)
                said = " ".join(ran.stderr.split()) or f"status {ran.code}"
        except OSError as error:
            said = os.strerror(error.errno or 0)
        if not ran or ran.code != 0:
            raise ToolError(said.rstrip("."))
        _proven[command] = ran.stdout
    return _proven[command]


def _advice() -> str:
    for name, value, advice in _SWITCHES:
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_bytes().strip() == value.encode():
                return advice
    return _ADVICE


async def _bubblewrap(bwrap: str | None) -> Backend:
    if bwrap is None:
        raise ToolError("bubblewrap is not installed. Install the package of that name.")
    try:
        await _output_of(bwrap, *ISOLATION, "--ro-bind", "/", "/", *SYSTEM, "/bin/sh", "-c", ":")
        return Backend(bwrap, b"--ro-bind-fd" in await _output_of(bwrap, "--help"))
    except ToolError as error:
        raise ToolError(f"bubblewrap cannot start ({error}). {await in_thread(_advice)}") from None


async def find_backend(choice: str, find_program: Callable[[str], str | None]) -> Backend:
    """Return the backend that --sandbox-backend chooses. Raises NoSandboxError."""
    if not sys.platform.startswith("linux"):
        raise NoSandboxError("There is one only for Linux.")
    cause = ""
    if choice != "landlock":
        try:
            return await _bubblewrap(await in_thread(find_program, "bwrap"))
        except ToolError as error:
            cause = str(error)
    if choice != "bubblewrap":
        plan = json.dumps({"readable": ["/"], "writable": [], "hidden": [], "network": False})
        try:
            await _output_of(*LANDLOCK, plan, "/bin/sh", "-c", ":")
            return Backend(None, fallback_cause=cause)
        except ToolError as error:
            cause = f"{cause} Landlock cannot start ({error}).".strip()
    raise NoSandboxError(cause)


async def sandbox_finding(settings: Settings) -> Finding:
    """Return the doctor's finding. It is never a failure, since only commands need a sandbox."""
    try:
        backend = await find_backend(
            settings.sandbox_backend, lambda name: next(programs_named(name, os.environ), None)
        )
    except NoSandboxError as error:
        return Finding("sandbox", "warning", str(error))
    if backend.fallback_cause:
        effect = "Until then Landlock stands in, and each command is asked about."
        return Finding("sandbox", "warning", f"{backend.fallback_cause} {effect}")
    name = "bubblewrap" if backend.bwrap else "Landlock, as --sandbox-backend says"
    return Finding("sandbox", "ok", f"Commands are confined by {name}.")
