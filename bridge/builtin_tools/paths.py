"""The workspace's bounds, the paths that no tool may touch, and a walk down its folders.

These calls block. The walk deals in strings, since making a Path for each of 100,000 files takes
most of a second.
"""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from attrs import frozen

from bridge.model.json_text import whole_unicode
from bridge.model.outcomes import ToolError
from bridge.model.settings import Settings
from bridge.system.files import state_folder, usual_settings_file
from bridge.system.process import programs_named

# Under the home folder.
_CREDENTIALS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".netrc",
    ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token", ".cursor",
    ".cargo/credentials", ".cargo/credentials.toml", ".terraform.d/credentials.tfrc.json",
    ".local/share/keyrings", ".local/share/opencode/auth.json", ".codex/auth.json",
    ".claude/.credentials.json", ".claude.json", ".cursor-server", "Library/Keychains",
)  # fmt: skip
# Under each platform's folder for settings.
_CONFIGURED_CREDENTIALS = ("gcloud", "gh", "GitHub CLI", "git/credentials", "cursor", "Cursor")
_MAX_PATH_LENGTH = 4096
T = TypeVar("T")
# Such a name would get past the guards: a file's stream, an ending that is dropped, or a device.
_WINDOWS_ALIAS = re.compile(r"(?i):|[. ]$|^(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$)$")


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def with_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises where there is no home


def _folded(path: Path | str) -> str:
    return str(path).casefold().rstrip(os.sep) + os.sep


def is_within(path: Path, folder: Path) -> bool:
    """Whether a path is in a forbidden folder. It ignores case, as the file system may."""
    return _folded(path).startswith(_folded(folder))


def config_folders() -> list[Path]:
    given = os.environ.get("XDG_CONFIG_HOME")
    return [with_home("~/.config"), *([Path(given)] if given else [])]


def unfollowed(path: Path) -> Path:
    """Return the path with its links resolved, except in its last part."""
    return real(path) if path.name == ".." else real(path.parent) / path.name


def hidden_paths(settings: Settings) -> tuple[Path, ...]:
    """Return the credentials, the bridge's own state, and what --sandbox-hide names."""
    # Read as the credential's own lookup reads it.
    variables = ("CURSOR_API_KEY_FILE", "CURSOR_CONFIG_DIR", "SSH_AUTH_SOCK")
    named = [os.environ.get(name, "").strip() for name in variables]
    configured = [
        *config_folders(),
        with_home("~/Library/Application Support"),
        with_home(os.environ.get("APPDATA") or "~/AppData/Roaming"),
    ]
    # The stored login is in the platform's folder even when this process uses another.
    ours = [state_folder(settings), state_folder(Settings()), settings.mirror, settings.mcp_config]
    # Settings can hold a token and grant tools. The usual file may be a link out of its folder.
    if usual := usual_settings_file():
        ours += [usual.parent, usual]
    if settings.config and settings.config.is_file():
        ours.append(settings.config)
    paths = [
        *(with_home("~") / name for name in _CREDENTIALS),
        *(folder / name for folder in configured for name in _CONFIGURED_CREDENTIALS),
        *(with_home(name) for name in named if name),
        *filter(None, ours),
        *settings.sandbox_hide,
    ]
    # A link is hidden as well as its target, or a tool could put another file in its place.
    return tuple(dict.fromkeys(form(path) for path in paths for form in (real, unfollowed)))


@frozen
class Workspace:
    """The folder that one run works in, and the exceptions to its bounds. It lasts for the run."""

    # In all these paths, the links among the folders are resolved.
    root: Path
    hidden: tuple[Path, ...]
    # The bridge's own folder for the run, which is made when it is first needed.
    scratch: Path
    # The folders of the user's own skills, which may be read though they are outside.
    skills: tuple[Path, ...] = ()
    # The folders that may hold more of them, each with why it was not looked into.
    unlisted: tuple[tuple[Path, str], ...] = ()

    @property
    def terminals(self) -> Path:
        return self.scratch / "terminals"

    @property
    def temporary(self) -> Path:
        return self.scratch / "tmp"

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        # A workspace inside a hidden folder, such as ~/.cursor/worktrees/NAME, is an exception.
        return tuple(_folded(path) for path in self.hidden if path not in self.root.parents)

    def hides(self, path: Path | str) -> bool:
        folded = _folded(path)
        if not folded.startswith(self._hidden_prefixes):
            return False
        # A skill in ~/.cursor is meant to be read. What is hidden inside one stays so.
        skill = next((each for each in map(_folded, self.skills) if folded.startswith(each)), None)
        return skill is None or any(
            folded.startswith(each) for each in self._hidden_prefixes if each.startswith(skill)
        )

    def refuse_hidden(self, path: Path, given: str) -> None:
        if self.hides(path):
            raise ToolError(f"{given} may hold credentials, so no tool can use it.", "refused")

    def _joined(self, given: str) -> Path:
        if "\0" in given or len(given) > _MAX_PATH_LENGTH:
            raise ToolError("That is not a valid path.")
        path = self.root / (with_home(given) if given == "~" or given.startswith("~/") else given)
        if sys.platform == "win32":
            # Even to resolve another machine's path would send it the user's login.
            ours = {each.drive.lower() for each in (self.root, self.scratch, *self.skills)}
            if path.drive.startswith("\\\\") and path.drive.lower() not in ours:
                raise ToolError(f"{given} leads outside the workspace.", "refused")
        return path

    def names_of(self, given: str, *, follow: bool = True) -> list[Path]:
        """Return each name that a guard may give a path: one per link, then the real one."""
        path = self._joined(given)
        links = filter(os.path.islink, (path, *path.parents))
        names = [Path(os.path.normpath(unfollowed(up) / path.relative_to(up))) for up in links]
        inside = [name for name in names if name.is_relative_to(self.root)]
        return [*inside, real(path) if follow else unfollowed(path)]

    def locate(self, given: str, *, to_read: bool = False, follow: bool = True) -> Path:
        """Return where a path of the model's really leads, or raise ToolError if it is forbidden.

        Without `follow`, a link in its last part is not followed.
        """
        path = self._joined(given)
        if sys.platform == "win32" and any(map(_WINDOWS_ALIAS.search, {*path.parts[1:]} - {".."})):
            raise ToolError(f"On Windows, {given} is a device, or another name for a file.")
        path = real(path) if follow else unfollowed(path)
        # At a loop of links, realpath gives up and leaves the rest unresolved.
        if real(path.parent) != path.parent or (follow and os.path.islink(path)):  # noqa: PTH114
            raise ToolError(f"{given} leads through a loop of links.")
        if to_read and path.is_relative_to(self.terminals):
            return path
        if not any(map(path.is_relative_to, (self.root, *(self.skills if to_read else ())))):
            where = whole_unicode(str(self.root))
            raise ToolError(f"{given} leads outside the workspace, {where}.", "refused")
        self.refuse_hidden(path, given)
        return path

    def shown(self, path: Path) -> str:
        inside = path.is_relative_to(self.root)
        return whole_unicode((path.relative_to(self.root) if inside else path).as_posix())

    def named(self, folder: Path) -> str:
        return "the workspace" if folder == self.root else self.shown(folder)

    def program(self, name: str) -> str | None:
        """Find a program on PATH, but never in the workspace, where the agent could plant one."""
        for found in programs_named(name, os.environ):
            if not any(real(p).is_relative_to(self.root) for p in (Path(found).parent, found)):
                return found
        return None


def slashed(path: Path | str) -> str:
    """Return an absolute path with / between its names and none at its end. The top is ""."""
    return os.fspath(path).replace(os.sep, "/").rstrip("/")


def inherited(known: dict[str, T], folder: str, enter: Callable[[str, T], T]) -> T:
    """Return the value for a slashed folder, which `enter` makes from that of its parent.

    `known` keeps each value, and must already hold one for the folder or for one above it.
    """
    way = []
    while folder and folder not in known:
        way.append(folder)
        folder = folder.rpartition("/")[0]
    value = known[folder]
    for each in reversed(way):
        value = known[each] = enter(each, value)
    return value


def walk(
    start: Path,
    skip: Callable[[str, bool], bool],
    depth: float = float("inf"),
    only: Container[str] = (),
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield each folder with its sorted entries, nearest first. Only `start` can raise OSError.

    It enters no link and no .git. `skip` takes a path and whether it is a folder. With `only`,
    files of any other name are passed over without a call.
    """

    def wanted(entry: os.DirEntry[str]) -> bool:
        return not only or entry.name in only or entry.is_dir(follow_symlinks=False)

    waiting = deque([(str(start), 1)])
    while waiting:
        folder, level = waiting.popleft()
        try:
            with os.scandir(folder) as entries:
                found = sorted(filter(wanted, entries), key=lambda entry: entry.name)
        except OSError:
            if level == 1:
                raise
            continue
        kept = []
        for entry in found:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name != ".git" and not skip(entry.path, is_folder):
                kept.append(entry)
                if is_folder and level < depth:
                    waiting.append((entry.path, level + 1))
        yield folder, kept
