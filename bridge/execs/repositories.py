"""Which folders are Git repositories. It blocks."""

import os
from pathlib import Path


def is_repository(folder: Path) -> bool:
    """Any .git counts, even one that cannot be listed, but for an empty folder.

    That is none to Git either. Sandboxes make them as mount points.
    """
    try:
        with os.scandir(folder / ".git") as entries:
            return any(entries)
    except OSError:
        return os.path.exists(folder / ".git")  # noqa: PTH110 - it never raises
