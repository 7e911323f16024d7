"""The ls, grep and glob tools."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import trio

from bridge.execs.files import in_thread
from bridge.execs.paths import Workspace
from bridge.execs.walking import glob_matcher, walk
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.operations import Glob, Grep, Ls, Search
from bridge.model.outcomes import Found, Hit, Listing, Outcome, ToolError
from bridge.model.proposal import Acting, Proposal
from bridge.transport.process import captured, child_environment

_SEARCH_SECONDS = 60
_MAX_RAW_BYTES = 16 * MIB
_MAX_SORTED_HITS = 100_000
_MAX_RESULTS = 2000
_MAX_RESULT_CHARACTERS = 128 * KIB
_MAX_LINE_CHARACTERS = 500
_MAX_CONTEXT_LINES = 100
_MAX_ENTRIES = 1000
_TREE_DEPTH = 4
_MODES = ("content", "files_with_matches", "count")
_TIMES = {"modified": "st_mtime", "accessed": "st_atime", "created": "st_ctime"}
_LINE = re.compile(r"(\d+)(?:([:-])(.*))?", re.DOTALL)
_RIPGREP_FLAGS = (
    "--no-config --no-messages --no-ignore-global --hidden --glob=!.git --no-heading "
    "--with-filename --line-number --max-columns-preview --color=never"
)


def _listing(workspace: Workspace, ls: Ls, start: Path) -> Listing:
    unwanted = glob_matcher(ls.ignore)
    limit = min(ls.limit or _MAX_ENTRIES, _MAX_ENTRIES)
    entries: list[str] = []
    finished, is_cut = set(), False

    def name_of(path: Path, is_folder: bool) -> str:
        return whole_unicode(path.relative_to(start).as_posix()) + "/" * is_folder

    def skip(path: Path) -> bool:
        return workspace.hides(path) or bool(ls.ignore and unwanted(name_of(path, path.is_dir())))

    for folder, found in walk(workspace.root, start, skip, _TREE_DEPTH if ls.as_tree else 1):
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


def _flags(search: Search) -> list[str]:
    if not isinstance(search, Grep):
        return ["--files"]
    if search.output_mode not in _MODES:
        raise ToolError(f"output_mode must be one of {', '.join(_MODES)}.")
    switches = {
        "--count": search.output_mode != "content",
        "--ignore-case": search.ignore_case,
        "--fixed-strings": search.literal,
        "--multiline": search.multiline,
        f"--type={search.type}": search.type,
    }
    return [
        *(flag for flag, is_on in switches.items() if is_on),
        f"--regexp={search.pattern}",
        f"--before-context={min(search.context_before, _MAX_CONTEXT_LINES)}",
        f"--after-context={min(search.context_after, _MAX_CONTEXT_LINES)}",
        # Ripgrep counts bytes.
        f"--max-columns={4 * _MAX_LINE_CHARACTERS + 4}",
    ]


def _command(workspace: Workspace, search: Search, start: Path) -> list[str]:
    start.stat()
    if not start.is_dir() and not start.is_file():
        raise ToolError("That is neither a file nor a folder.")
    root, ripgrep = workspace.root, workspace.program("rg")
    if ripgrep is None:
        # Isolated, so that no module of the workspace's is imported.
        program = [sys.executable, "-I", "-m", "bridge.execs.plain_search"]
    else:
        switches = {
            "--null": isinstance(search, Grep),
            "--crlf": isinstance(search, Grep),
            "--multiline-dotall": isinstance(search, Grep) and search.multiline,
            "--ignore-file=.cursorignore": (root / ".cursorignore").is_file(),
            # In a repository it would let in the ignore files of the folders above.
            "--no-require-git": not (root / ".git").exists(),
        }
        program = [ripgrep, *_RIPGREP_FLAGS.split(), *(flag for flag, on in switches.items() if on)]
    return [*program, *_flags(search), "--", str(start)]


def _hits(output: bytes, name_of: Callable[[bytes], str | None]) -> Iterator[Hit]:
    # The last piece is empty, or else cut.
    for raw in output.split(b"\n")[:-1]:
        path, has_more, rest = raw.partition(b"\0")
        line = _LINE.fullmatch(rest.decode(errors="replace").removesuffix("\r"))
        if (has_more and not line) or (file := name_of(path)) is None:
            continue
        if line is None or line[2] is None:
            yield Hit(file, count=int(line[1]) if line else 1)
        else:
            text = line[3][:_MAX_LINE_CHARACTERS]
            yield Hit(file, int(line[1]), text, line[2] == "-", is_cut=text != line[3])


def _words(search: Search, hit: Hit) -> str:
    if hit.line:
        mark = "-" if hit.is_context else ":"
        return f"{hit.file}{mark}{hit.line}{mark}{hit.text}{' [cut]' * hit.is_cut}"
    is_count = isinstance(search, Grep) and search.output_mode == "count"
    return f"{hit.file}:{hit.count}" if is_count else hit.file


def _in_order(hits: list[Hit], search: Search, root: Path) -> list[Hit]:
    @cache
    def time_of(file: str) -> float:
        with suppress(OSError):
            return float(getattr((root / file).stat(), _TIMES[search.sort or ""]))
        return 0

    if search.sort not in _TIMES:
        return sorted(hits, key=lambda hit: hit.file, reverse=search.sort_ascending is False)
    return sorted(
        hits, key=lambda hit: (time_of(hit.file), hit.file), reverse=not search.sort_ascending
    )


def _found(workspace: Workspace, search: Search, start: Path, output: bytes, is_cut: bool) -> Found:
    glob = search.glob if isinstance(search, Grep) else search.pattern
    # Ripgrep's own --glob would override the ignore files.
    matches = glob_matcher([(glob or "*").removeprefix(start.as_posix())])

    @cache
    def name_of(raw: bytes) -> str | None:
        path = Path(os.fsdecode(raw))
        if not path.is_relative_to(start) or workspace.hides(path):
            return None
        name = workspace.shown(path)
        is_wanted = not glob or matches(path.relative_to(start).as_posix()) or matches(name)
        return name if is_wanted else None

    hits = [hit for _, hit in zip(range(_MAX_SORTED_HITS), _hits(output, name_of), strict=False)]
    is_cut = is_cut or len(hits) == _MAX_SORTED_HITS
    rest = _in_order(hits, search, workspace.root)[search.offset :]
    lines, size, matched = [], 0, 0
    for hit in rest[:_MAX_RESULTS]:
        matched += not hit.is_context
        if matched > (search.limit or _MAX_RESULTS) or size > _MAX_RESULT_CHARACTERS:
            break
        lines.append(_words(search, hit))
        size += len(lines[-1])
    kept, is_cut = tuple(rest[: len(lines)]), is_cut or len(lines) < len(rest)
    if is_cut:
        lines.append(f"[Cut after {len(kept)} results. Narrow the search.]")
    root = whole_unicode(str(workspace.root))
    return Found("\n".join(lines) or "No matches.", root, kept, truncated=is_cut)


async def _search(workspace: Workspace, search: Search, start: Path) -> Found:
    command = await in_thread(_command, workspace, search, start)
    with trio.move_on_after(_SEARCH_SECONDS):
        ran = await captured(command, workspace.root, child_environment(), limit=_MAX_RAW_BYTES)
        # Ripgrep's 1 is "no match", and its 2 with nothing to say is a file that it could not read.
        if ran.code and ran.stderr and not ran.stdout and ran.code != 1:
            raise ToolError(ran.stderr)
        return await in_thread(_found, workspace, search, start, ran.stdout, ran.code is None)
    raise ToolError(f"The search took more than {_SEARCH_SECONDS} s. Narrow it.")


async def propose_search(workspace: Workspace, operation: Ls | Search) -> Proposal:
    locate = partial(workspace.locate, operation.path or ".", to_read=True)
    start = await in_thread(locate)

    async def act(_: Acting) -> Outcome:
        if await in_thread(locate) != start:
            raise ToolError("The path changed while this call waited.")
        if isinstance(operation, Ls):
            return await in_thread(_listing, workspace, operation, start)
        return await _search(workspace, operation, start)

    name, where = workspace.named(start), whole_unicode(str(start))
    if isinstance(operation, Ls):
        return Proposal(f"List {name}", where, act, where)
    verb = "Find files in" if isinstance(operation, Glob) else "Search"
    return Proposal(f"{verb} {name}", operation.pattern, act, where)
