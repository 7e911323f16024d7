"""Walks a folder, never through a link and never into a .git."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path


def walk(
    start: Path, skip: Callable[[Path, bool], bool], depth: float = float("inf")
) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder with its entries by name, nearest first. Only `start` can raise OSError.

    `skip` takes a path and whether it is a folder.
    """
    waiting = deque([(start, 1)])
    while waiting:
        folder, level = waiting.popleft()
        kept = []
        with suppress(*[OSError] * (folder != start)), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                if entry.name != ".git" and not skip(path, is_folder):
                    kept.append(entry)
                    if is_folder and level < depth:
                        waiting.append((path, level + 1))
        yield folder, kept
