"""Where an undo puts all that it removes or overwrites. These calls block, and raise OSError.

Nobody can tell which of those files are only copies: a command may have moved one in, and the user
may have saved one while a command ran. So all are kept, as plain files that need no program of ours
to get back. They outlive their conversation, and no bound on size removes them.
"""

import os
import secrets
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from bridge.builtin_tools.sandbox.private_folders import remove_tree
from bridge.system.files import cause

KEPT_DAYS = 30
_TOP = "undone"


def expire_trash(state: Path) -> None:
    for folder in state.glob(f"{_TOP}/*"):
        with suppress(OSError):
            if folder.lstat().st_mtime < time.time() - KEPT_DAYS * 24 * 3600:
                remove_tree(folder)


def new_trash(state: Path) -> Path:
    """Return the folder for one undo, which is not made yet. Delete those that have expired."""
    expire_trash(state)
    (top := state / _TOP).mkdir(mode=0o700, exist_ok=True)
    return top.resolve() / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(3)}"


def copy_file(source: Path, target: Path) -> None:
    """Copy a file or a link to a new name, durably. A pipe or a device has no bytes to lose."""
    mode = source.lstat().st_mode
    if stat.S_ISLNK(mode):
        target.symlink_to(source.readlink())
    elif stat.S_ISREG(mode):
        try:
            with source.open("rb") as old, target.open("xb") as new:
                shutil.copyfileobj(old, new)
                new.flush()
                os.fsync(new.fileno())
        except OSError as error:
            raise OSError(f"it cannot be kept in the state folder ({cause(error)})") from None
        # Some file systems have no modes.
        with suppress(OSError):
            shutil.copystat(source, target)
