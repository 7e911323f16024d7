"""What a command starts with: the user's shell, and the variables that it gets."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import field, frozen

from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.paths import real, with_home
from bridge.model.limits import MIB
from bridge.system.awake import move_on_after_awake
from bridge.system.process import keep_tail, started, user_environment

# Each names folders of installed programs, or a file of certificates. The sandbox shows those.
TOOLCHAIN_PATHS = (
    "ANDROID_HOME", "ANDROID_NDK_HOME", "ANDROID_SDK_ROOT", "ASDF_DATA_DIR", "ASDF_DIR",
    "CONDA_PREFIX", "CURL_CA_BUNDLE", "DOTNET_ROOT", "GEM_HOME", "GEM_PATH", "GOROOT", "JAVA_HOME",
    "LD_LIBRARY_PATH", "MISE_DATA_DIR", "NODE_EXTRA_CA_CERTS", "NVM_DIR", "PYENV_ROOT",
    "RBENV_ROOT", "REQUESTS_CA_BUNDLE", "RUSTUP_HOME", "SDKMAN_DIR", "SSL_CERT_DIR",
    "SSL_CERT_FILE", "UV_PYTHON_INSTALL_DIR", "VIRTUAL_ENV", "VOLTA_HOME",
)  # fmt: skip
_PLAIN = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LOCALE_ARCHIVE", "TZ", "CI",
    "NO_COLOR", "XDG_DATA_HOME", "AR", "CC", "CXX", "CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS",
    "CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CGO_ENABLED", "GOFLAGS",
    "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOTOOLCHAIN", "NODE_ENV", "NODE_PATH", "PYTHONPATH",
    "PYENV_VERSION", "RBENV_VERSION", "RUSTFLAGS", "RUSTUP_TOOLCHAIN", "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL", "EMAIL",
)  # fmt: skip
# Not all of LC_*: SSH passes that prefix on, so people put anything under it.
_LOCALE = re.compile(r"LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)")
_PROXY = re.compile(r"(?i)(https?|all|no)_proxy")
_STARTUP_FILES = (
    ".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc",
    ".zlogin", ".config/fish/config.fish",
)  # fmt: skip
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PROFILE_SECONDS = 10
# A profile may print anything, so the variables come between two marks.
_MARK = b"\0caret-bridge\0"
_PRINT = r"printf '\000caret-bridge\000'; /usr/bin/env -0; printf '\000caret-bridge\000'"

# What the user's profile sets. It is read once in the life of the process.
_profile: dict[str, str] | None = None


def _usable(shell: str) -> bool:
    is_shell = Path(shell).is_absolute() and Path(shell).name not in ("nologin", "false")
    return is_shell and os.access(shell, os.X_OK)


def user_shell() -> str:
    if sys.platform == "win32":
        from bridge.system.cmd_exe import windows_program

        return windows_program("cmd.exe")
    else:  # noqa: RET505 - so that mypy sees the platform
        shell = os.environ.get("SHELL", "")
        return shell if _usable(shell) else "/bin/sh"


def account() -> tuple[str, str]:
    """Return the home folder and the shell of the user's account. Each is empty if unknown."""
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            entry = pwd.getpwuid(os.getuid())
            return entry.pw_dir, entry.pw_shell
    return "", ""


def _profile_shell(writable: Iterable[Path]) -> str | None:
    """Return the shell whose profile to read, or None if a command could have written that."""
    shell = next(filter(_usable, [os.environ.get("SHELL", ""), account()[1]]), "/bin/sh")
    files = [real(shell), *(real(with_home(f"~/{name}")) for name in _STARTUP_FILES)]
    return None if any(file.is_relative_to(top) for top in writable for file in files) else shell


async def _read_profile(shell: str) -> dict[str, str]:
    """Return the variables of a terminal on a desktop: an interactive shell under a login."""
    # The login shell prints its own first, in case a .bashrc starts another program instead.
    script = f"{_PRINT}; exec {shlex.join([shell, '-i', '-c', _PRINT])}"
    output = bytearray()
    with suppress(OSError):
        async with (
            move_on_after_awake(_PROFILE_SECONDS),
            started([shell, "-l", "-c", script], "/", user_environment()) as child,
            trio.open_nursery() as tasks,
        ):
            tasks.start_soon(keep_tail, child.stderr, bytearray())
            # A daemon that the profile starts can hold the pipe open, so its end is not awaited.
            async for data in child.stdout:
                output += data
                if output.count(_MARK) > 3 or len(output) > MIB:
                    break
            tasks.cancel_scope.cancel()
    whole = bytes(output).split(_MARK)[1:-1:2]
    pairs = os.fsdecode(whole[-1]).split("\0") if whole else []
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs) if name}


def _merged_path(own: str, profile: str) -> str:
    """Add the profile's folders, on the side of the system's folders where it has them.

    Folders that `own` has in front stay there, as an activated virtual environment must.
    """

    def split(path: str) -> tuple[list[str], list[str]]:
        folders = path.split(":") if path else []
        at = next((n for n, each in enumerate(folders) if each in _SYSTEM_FOLDERS), len(folders))
        return folders[:at], folders[at:]

    (front, back), (new_front, new_back) = split(own), split(profile)
    new_front = [folder for folder in new_front if folder not in back]
    return ":".join(dict.fromkeys([*front, *new_front, *back, *new_back]))


async def user_variables(writable: Iterable[Path], named: Iterable[str]) -> dict[str, str]:
    """Return the user's variables, with the toolchains that their profile adds.

    A bridge that a desktop started has a bare PATH. Of the profile's other variables, only the
    `named` ones are taken. `writable` are the folders that commands can change.
    """
    global _profile
    own = user_environment()
    shell = await in_thread(_profile_shell, writable) if os.name == "posix" else None
    if shell is None:
        return own
    if _profile is None:
        _profile = await _read_profile(shell)
    wanted = (*TOOLCHAIN_PATHS, "CARGO_HOME", "GOPATH", "GOMODCACHE", *named)
    added = {name: _profile[name] for name in wanted if name in _profile}
    path = _merged_path(own.get("PATH", os.defpath), _profile.get("PATH", ""))
    return added | own | {"PATH": path}


def sandbox_variables(
    variables: Mapping[str, str], named: Iterable[str], *, network: bool
) -> dict[str, str]:
    """Return the few of the user's variables that a confined command gets."""
    listed = {*_PLAIN, *TOOLCHAIN_PATHS, *named}
    return {
        name: value
        for name, value in variables.items()
        if name in listed
        or _LOCALE.fullmatch(name)
        # An address with an @ holds a user's name, and most often a password.
        or (network and (_PROXY.fullmatch(name) or name == "GOPROXY") and "@" not in value)
    }


@frozen
class Launch:
    """All that is needed to start a command. A string is for the system's shell."""

    command: Sequence[str] | str
    cwd: Path
    variables: Mapping[str, str] = field(repr=False)
    # The command inherits these, and ours are closed once it has started.
    descriptors: list[int] = field(factory=list)

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
