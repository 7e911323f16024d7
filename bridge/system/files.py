"""The bridge's own files, and `on_disk`, through which the calls that block are made."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeVar, cast

import trio

from bridge.model.settings import Settings
from bridge.system.awake import move_on_after_awake
from bridge.system.threads import in_thread

if sys.platform == "win32":
    from bridge.system import windows

T = TypeVar("T")

_DISK_SECONDS = 10
_HELD_SECONDS = 2


async def on_disk(
    work: Callable[[], T],
    seconds: float = _DISK_SECONDS,
    limiter: trio.CapacityLimiter | None = None,
) -> T:
    """Return the result of blocking `work`, or raise TimeoutError if the disk does not answer.

    Work that is given up on may still finish, and keeps its place in `limiter` until then.
    """
    async with move_on_after_awake(seconds):
        return await in_thread(work, limiter)
    raise TimeoutError(f"it did not answer within {seconds:g} s")


def once_released(path: Path, work: Callable[[], T], seconds: float = _HELD_SECONDS) -> T:
    """Do blocking `work` on a file. On Windows, try again while another program holds it."""
    if sys.platform == "win32":
        return windows.once_released(path, work, seconds)
    return work()


def strerror(number: int) -> str:
    """Return an errno in words, as `os.strerror` does where it can."""
    if sys.platform == "win32":
        return windows.describe(number)
    return os.strerror(number)


def cause(error: OSError) -> str:
    """Return an error's reason for the middle of a sentence. It never holds the path."""
    return (strerror(error.errno) if error.errno else str(error)).lower()


def state_folder(settings: Settings) -> Path:
    """Return the state folder, which may not exist yet. The fake has one of its own."""
    if settings.state_dir:
        return settings.state_dir
    import platformdirs

    folder = platformdirs.user_state_path("caret-bridge", appauthor=False)
    return folder / "fake" if settings.fake else folder


def usual_settings_file() -> Path | None:
    """Return where the settings file is looked for. It is never relative to the workspace."""
    import platformdirs

    with suppress(RuntimeError):
        if (folder := platformdirs.user_config_path("caret-bridge", appauthor=False)).is_absolute():
            return folder / "config.toml"
    return None


def write_private(path: Path, data: bytes) -> None:
    """Write an owner-only file atomically: after a crash it is either the old one or the new."""
    import tempfile

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        once_released(path, lambda: Path(temporary).replace(path))
    except BaseException:
        with suppress(OSError):
            Path(temporary).unlink()
        raise
    # POSIX: a rename is durable once its folder is. Windows and some shares cannot do this.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_folder(folder: Path, *, ignore_errors: bool = False) -> None:
    """Delete a folder and all in it. Windows refuses a read-only file, such as each of Git's."""
    import shutil

    if sys.platform == "win32":

        def again(function: Callable[..., object], name: str, raised: tuple[object, ...]) -> None:
            with suppress(OSError) if ignore_errors else nullcontext():
                if function is not os.unlink:
                    raise cast(OSError, raised[1])
                Path(name).chmod(0o600)
                once_released(Path(name), Path(name).unlink, 0 if ignore_errors else _HELD_SECONDS)

        shutil.rmtree(folder, onerror=again)
    else:
        shutil.rmtree(folder, ignore_errors)


def remove_unfinished(path: Path) -> None:
    """Delete the temporary files that a killed `write_private` has left for this path."""
    for other in path.parent.iterdir():
        if other.name.startswith(f".{path.name}."):
            other.unlink(missing_ok=True)
