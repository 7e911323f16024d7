"""Reads a search program's output, and keeps the hits that match the glob and may be shown.

The program knows neither the gate nor all the ignore files, so each hit is judged here. It blocks.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path

from attrs import Factory, define, evolve

from bridge.builtin_tools.disk import read_file, stop_if_cancelled
from bridge.builtin_tools.files.content import Loaded
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.gate.patterns import IgnoreFiles, without_braces
from bridge.builtin_tools.paths import Workspace, slashed
from bridge.model.operations import Grep, Search
from bridge.model.outcomes import Hit, ToolError
from bridge.model.text import NotTextError, decode_text

_PLAIN_NAME = re.compile(r"(?!.*\*\*)[\w.*-]+")
MAX_RESULTS = 2000
MAX_LINE_CHARACTERS = 500
_MAX_SORTED_HITS = 100_000
_TIMES = {"modified": "st_mtime", "accessed": "st_atime", "created": "st_ctime"}
# A name can hold a line feed, but ends at a NUL. A count follows, or a line with its number.
_NAMED = re.compile(rb"([^\0]*)\0")
_COUNTED = re.compile(rb"([^\0]*)\0(\d+)(?:([:-])(.*))?\r?\n")
_UNDECODED = "[Not shown: the line is not valid UTF-8. It has the byte "
# The coarsest clock of any file system.
_CLOCK_SECONDS = 2


def _spelt_out(glob: str) -> list[str]:
    """Return the paths that a glob names in the manner of .gitignore, in wcmatch's syntax."""
    sign, path = "!" * glob.startswith("!"), glob.removeprefix("!")
    is_anchored = "/" in path.rstrip("/") or path in ("/", "./")
    path = re.sub(r"^\.?/", "", path) if is_anchored else f"**/{path}"
    # To wcmatch, a ! would now negate, and `src/**` would match src itself.
    path = re.sub("^!", r"\\!", path)
    below = f"{path.rstrip('/')}/**/*".removeprefix("/")
    path = re.sub(r"(?<![^/])\*\*(?=/?$)", "**/*", path)
    return [sign + path, sign + below] if sign or glob.endswith("/") else [path]


def matcher(globs: Iterable[str]) -> Callable[[str, bool], bool]:
    """Return a test that takes a relative path, and whether that is a folder.

    A glob without a slash matches at any depth, and one that starts with ! leaves out. `src/`
    and `!src` reach all that is below src, while `src/*` stops at its own files.
    """
    from wcmatch import glob

    paths = [path for each in without_braces(globs) if each for path in _spelt_out(each)]
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.NEGATE | glob.NEGATEALL | glob.FORCEUNIX
    compiled = glob.compile(paths, flags=flags)
    return lambda path, is_folder: compiled.match(path + "/" * is_folder)


def name_globs(glob: str) -> list[str]:
    """Return globs that the name of every matching file matches, or none if unsure."""
    names = [each.rpartition("/")[2] for each in without_braces([glob])]
    return names if "!" not in glob and all(map(_PLAIN_NAME.fullmatch, names)) else []


def glob_of(search: Search, start: Path) -> str:
    glob = search.glob if isinstance(search, Grep) else search.pattern
    return (glob or "").removeprefix(start.as_posix())


def _line(file: str, found: re.Match[bytes]) -> Hit:
    try:
        # With the colon or dash before it, the line's first bytes cannot pass for a mark.
        whole = decode_text(found[3] + found[4], "It")[1:].rstrip("\r")
    except NotTextError as error:
        whole = f"{_UNDECODED}{error.byte}.]"
    text = whole[:MAX_LINE_CHARACTERS]
    return Hit(file, int(found[2]), text, found[3] == b"-", is_cut=text != whole)


@define
class Sieve:
    """Judges the output of one search, whatever program made it. It lasts for that call."""

    workspace: Workspace
    search: Search
    start: Path
    ignored: IgnoreFiles
    # When the search began, by the wall clock.
    began: float
    # The slashed paths of the files whose hits come from a buffer.
    unsaved: frozenset[str] = frozenset()
    # Those of them that conflict with the disk, and why. A hit in either version fails the search.
    conflicts: dict[str, str] = Factory(dict)
    # Whether there were more hits than those that `hits` gives.
    is_cut: bool = False

    def hits(self, output: bytes, of_buffers: bytes = b"") -> list[Hit]:
        """Return the hits in order, from the first up to one past the page that was asked for."""
        replaced = self.unsaved - self.conflicts.keys()
        on_disk = (hit for hit in self._parsed(output) if hit.file not in replaced)
        every = list(islice(chain(self._parsed(of_buffers), on_disk), _MAX_SORTED_HITS))
        most = self.search.offset + MAX_RESULTS + 1
        kept = list(islice(self._allowed(self._in_order(every)), most))
        self.is_cut |= len(every) == _MAX_SORTED_HITS or len(kept) == most
        return kept

    def _parsed(self, output: bytes) -> Iterator[Hit]:
        """Yield the hits that match the glob. Each `file` is still an absolute path."""
        glob, start = glob_of(self.search, self.start), slashed(self.start)
        matches, root = matcher([glob or "*"]), f"{slashed(self.workspace.root)}/"

        @cache
        def wanted(raw: bytes) -> str | None:
            # Before the path there can be lines of ripgrep's own, such as a note on a binary file.
            _, is_path, rest = f"\n{os.fsdecode(raw)}".rpartition(f"\n{self.start}")
            path = slashed(f"{self.start}{rest}")
            names = (path[len(start) + 1 :], path.removeprefix(root))
            is_wanted = not glob or any(matches(name, False) for name in names if name)
            return path if is_path and f"{path}/".startswith(f"{start}/") and is_wanted else None

        record, position = _COUNTED if isinstance(self.search, Grep) else _NAMED, 0
        while (end := output.find(b"\0", position)) >= 0:
            found = record.match(output, position)
            position = found.end() if found else end + 1
            if not found or (file := wanted(found[1])) is None:
                continue
            if record is _NAMED or found[3] is None:
                yield Hit(file, count=1 if record is _NAMED else int(found[2]))
            else:
                yield _line(file, found)

    def _in_order(self, hits: list[Hit]) -> list[Hit]:
        sort, ascending = self.search.sort, self.search.sort_ascending

        @cache
        def time_of(file: str) -> float:
            if file in self.unsaved:
                return self.began
            with suppress(OSError):
                return float(getattr(Path(file).stat(), _TIMES[sort or ""]))
            return 0

        if sort not in _TIMES:
            return sorted(hits, key=lambda hit: hit.file, reverse=ascending is False)
        return sorted(hits, key=lambda hit: (time_of(hit.file), hit.file), reverse=not ascending)

    def _allowed(self, hits: list[Hit]) -> Iterator[Hit]:
        gate, start = Gate(self.workspace), slashed(self.start)
        has_changed = cache(self._has_changed)
        for file, group in groupby(hits, lambda hit: hit.file):
            stop_if_cancelled()
            # A file that the call itself names has been through the gate, and asked about.
            if file != start and (gate.keeps_back(file) or self.ignored.ignores(file, False)):
                continue
            if file in self.conflicts:
                raise ToolError(f"{self.conflicts[file]} Or leave that file out of the search.")
            path, its_hits = Path(file), list(group)
            is_in_doubt = file not in self.unsaved and any(map(has_changed, path.parents))
            if is_in_doubt and not self._are_real(path, its_hits):
                self.is_cut = True
                continue
            name = self.workspace.shown(path)
            yield from (evolve(hit, file=name) for hit in its_hits)

    def _has_changed(self, folder: Path) -> bool:
        with suppress(OSError):
            is_recent = folder.lstat().st_ctime > self.began - _CLOCK_SECONDS
            return is_recent and folder.is_relative_to(self.workspace.root)
        return True

    def _are_real(self, path: Path, hits: list[Hit]) -> bool:
        """Whether the hits are found again in the file, without following a link.

        The search program is not confined, and a command may have swapped a link in while it ran.
        """
        lines = [hit.text for hit in hits if hit.text and not hit.text.startswith(_UNDECODED)]
        with suppress(OSError, ToolError):
            if not lines:
                read_file(path, 0)
                return True
            loaded, place = Loaded.from_disk(self.workspace, path), 0
            text = loaded.document.text if loaded.document else loaded.data.decode(errors="ignore")
            return all((place := text.find(line.lstrip("\ufeff"), place)) >= 0 for line in lines)
        return False
