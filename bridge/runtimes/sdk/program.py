"""Where Cursor's program is, and the folders and variables that it gets. These calls block."""

import os
import shutil
import site
import sys
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen
from filelock import FileLock

from bridge.model.endpoint import is_loopback
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.settings import Settings
from bridge.net.proxy import ProxyError, proxy_for
from bridge.programs import IS_BUILT, command_folder
from bridge.system.files import state_folder
from bridge.system.process import child_environment, programs_named

NAME = "cursor-sdk-bridge"
_REQUIREMENT = "cursor-sdk>=1.1"
_CURSOR = Settings().endpoint
# All that is passed on. NODE_OPTIONS, or a CURSOR_ variable, could change the child's backend.
_PASSED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ")
_PASSED_ON_WINDOWS = ("SYSTEMROOT", "COMSPEC", "PATHEXT", "NoDefaultCurrentDirectoryInExePath")


@frozen
class _Lasting(Failure):
    retryable: bool = field(init=False, default=False)


def unusable(message: str) -> FailureError:
    """Return the error for a program that the user must mend, so that no retry can help."""
    return FailureError(_Lasting(Code.CONNECT_FAILED, message))


def install_command() -> str:
    """Return the command that puts the program where we look, however we were installed."""
    if IS_BUILT:
        # There may be no Python here. uv brings its own.
        return f'uv tool install --upgrade "{_REQUIREMENT}"'
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return f'pipx inject caret-bridge "{_REQUIREMENT}"'
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    with suppress(OSError):
        if b"\nuv =" in Path(sys.prefix, "pyvenv.cfg").read_bytes():
            return f'uv pip install --python {python} --upgrade "{_REQUIREMENT}"'
    return f'{python} -m pip install --upgrade "{_REQUIREMENT}"'


def find_program(settings: Settings, environ: Mapping[str, str]) -> str:
    """Return the program's full path, or raise FailureError. The workspace is never searched."""
    if named := settings.sdk_bridge:
        if named.is_file() and os.access(named, os.X_OK):
            return str(named.absolute())
        problem = "is not a program" if named.exists() else "does not exist"
        raise unusable(
            f"--sdk-bridge or CURSOR_SDK_BRIDGE_BIN names {named}, which {problem}. "
            f"Correct it, or unset it and run: {install_command()}",
        )
    # pipx and uv do not put the commands of a dependency on PATH.
    folders = [command_folder(), environ.get("PATH", "")]
    if IS_BUILT:
        # Where `uv tool install` puts it. An editor that a desktop started has a bare PATH.
        with suppress(RuntimeError):
            folders.append(str(Path.home() / ".local" / "bin"))
    for program in programs_named(NAME, {"PATH": os.pathsep.join(folders)}):
        # Whoever points at a fake on loopback does not mean to reach Cursor, and to be billed.
        _refuse(_redirected(settings), " To stay on this machine, use --fake or --sdk-bridge.")
        return program
    raise unusable(
        f"The sdk runtime needs Cursor's program {NAME}, which is not installed. "
        f"Run: {install_command()}",
    )


def check_route(settings: Settings, environ: Mapping[str, str]) -> None:
    """Refuse what the user has said about the way to Cursor, as the child would pass it by."""
    try:
        proxy = proxy_for(environ, _CURSOR)
        problem = f"cannot use {proxy}" if proxy else ""
    except ProxyError:
        problem = "cannot use the proxy that HTTPS_PROXY or ALL_PROXY names"
    if problem:
        raise failed(
            Code.INVALID_REQUEST,
            f"The sdk runtime {problem}: Cursor's SDK Bridge has no setting for one. "
            f"If it may connect directly, add {_CURSOR.host} to NO_PROXY.",
        )
    given = {"--ca-file": settings.ca_file, "--header": settings.header}
    remote = [flag for flag, host in _redirected(settings).items() if not is_loopback(host)]
    _refuse([*(flag for flag, value in given.items() if value), *remote])


def _redirected(settings: Settings) -> dict[str, str]:
    """Return, by its flag, the host of each endpoint that the user has moved."""
    given = {"--endpoint": settings.endpoint, "--agent-endpoint": settings.agent_endpoint}
    return {flag: each.host for flag, each in given.items() if each and each != _CURSOR}


def _refuse(flags: Collection[str], more: str = "") -> None:
    if flags:
        raise failed(
            Code.INVALID_REQUEST,
            f"The sdk runtime cannot use {' or '.join(flags)}: Cursor's SDK Bridge has no such "
            f"setting. Unset it, also in its variable and in the settings file.{more}",
        )


@frozen
class Folders:
    """One child's folders, under `sdk` in the state folder, which the built-in tools cannot read.

    `own` is thrown away with the child. `work` stays empty, and is the same for every child, since
    an agent resumes only in the folder in which it began.
    """

    own: Path
    work: Path
    _lock: FileLock

    @classmethod
    def make(cls, settings: Settings) -> "Folders":
        """Make the folders, and remove those that a power cut has left. Raises OSError."""
        top = state_folder(settings).absolute() / "sdk"
        for folder in (top.parent, top, top / "work"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder has no lock for a moment when it is new, and must not pass for an old one then.
        with _lock_in(top).acquire(timeout=5):
            for old in top.glob("child-*"):
                with suppress(OSError):
                    _lock_in(old).acquire(blocking=False).lock.release()
                    shutil.rmtree(old)
            own = Path(tempfile.mkdtemp(prefix="child-", dir=top))
            lock = _lock_in(own)
            lock.acquire(blocking=False)
        for name in ("home", "tmp"):
            (own / name).mkdir(mode=0o700)
        return cls(own, top / "work", lock)

    def remove(self) -> None:
        self._lock.release(force=True)
        shutil.rmtree(self.own, ignore_errors=True)

    def variables(self, program: str) -> dict[str, str]:
        """Return the child's whole environment."""
        is_windows = sys.platform == "win32"
        passed = _PASSED + _PASSED_ON_WINDOWS if is_windows else _PASSED
        homes = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA") if is_windows else ("HOME",)
        variables = {name: text for name, text in child_environment().items() if name in passed}
        variables |= dict.fromkeys(homes, str(self.own / "home"))
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.own / "tmp"))
        # After `pip install --user`, the launcher would look for its package in the new home.
        if Path(program).is_relative_to(site.getuserbase()):
            variables["PYTHONUSERBASE"] = site.getuserbase()
        return variables | {"CURSOR_SDK_CLIENT_LANGUAGE": "python"}


def _lock_in(folder: Path) -> FileLock:
    return FileLock(folder / "lock", mode=0o600, thread_local=False)
