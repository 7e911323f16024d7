"""The ls tool. It blocks."""

from pathlib import Path

from bridge.execs.globs import tree_matcher
from bridge.execs.ignoring import IgnoreFiles
from bridge.execs.paths import Workspace
from bridge.execs.walking import walk
from bridge.model.json_text import whole_unicode
from bridge.model.operations import Ls
from bridge.model.outcomes import Listing

_MAX_ENTRIES = 1000
_TREE_DEPTH = 4


def list_folder(workspace: Workspace, ls: Ls, start: Path) -> Listing:
    unwanted, ignored = tree_matcher(ls.ignore), IgnoreFiles(workspace.root, start)
    limit = min(ls.limit or _MAX_ENTRIES, _MAX_ENTRIES)
    entries: list[str] = []
    finished, is_cut = set(), False

    def name_of(path: Path, is_folder: bool) -> str:
        return whole_unicode(path.relative_to(start).as_posix()) + "/" * is_folder

    def skip(path: Path, is_folder: bool) -> bool:
        is_unwanted = bool(ls.ignore) and unwanted(name_of(path, is_folder))
        return is_unwanted or workspace.hides(path) or ignored.ignore(path, is_folder)

    for folder, found in walk(start, skip, _TREE_DEPTH if ls.as_tree else 1):
        room = limit - len(entries)
        entries += [
            name_of(Path(each), each.is_dir(follow_symlinks=False)) for each in found[:room]
        ]
        if is_cut := len(found) > room:
            break
        finished.add("" if folder == start else name_of(folder, True))
    unfinished = {"", *(entry for entry in entries if entry.endswith("/"))} - finished
    text = "\n".join(sorted(entries) + [f"[Cut at {limit} entries.]"] * is_cut) or "[No entries.]"
    root = whole_unicode(str(start))
    return Listing(text, root, tuple(entries), frozenset(unfinished), truncated=is_cut)
