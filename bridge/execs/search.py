"""The ls, grep and glob tools."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

import trio

from bridge.execs.globs import file_matcher, name_globs
from bridge.execs.ignoring import IgnoreFiles
from bridge.execs.listing import list_folder
from bridge.execs.paths import Workspace
from bridge.execs.threads import in_thread
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.operations import Glob, Grep, Ls, Search
from bridge.model.outcomes import Found, Hit, Outcome, ToolError
from bridge.model.proposal import Acting, Proposal
from bridge.transport.process import captured, child_environment

_SEARCH_SECONDS = 60
_MAX_RAW_BYTES = 16 * MIB
_MAX_SORTED_HITS = 100_000
_MAX_RESULTS = 2000
_MAX_RESULT_CHARACTERS = 128 * KIB
_MAX_LINE_CHARACTERS = 500
_MAX_CONTEXT_LINES = 100
_MODES = ("content", "files_with_matches", "count")
_TIMES = {"modified": "st_mtime", "accessed": "st_atime", "created": "st_ctime"}
# A name can hold a line feed, but ends at a NUL. A count follows, or a line with its number.
_NAMED = re.compile(rb"([^\0]*)\0")
_COUNTED = re.compile(rb"([^\0]*)\0(\d+)(?:([:-])(.*))?\r?\n")
_RIPGREP_FLAGS = (
    "--no-config --no-messages --no-ignore-global --hidden --glob=!.git --no-heading "
    "--with-filename --line-number --max-columns-preview --color=never --null"
)


def _glob(search: Search, start: Path) -> str:
    glob = search.glob if isinstance(search, Grep) else search.pattern
    return (glob or "").removeprefix(start.as_posix())


def _type_flags(search: Search, start: Path) -> list[str]:
    """Ripgrep's --glob would override the ignore files. A type does not, and spares most work."""
    if isinstance(search, Grep) and search.type:
        return [f"--type={search.type}"]
    added = [f"--type-add=wanted:{name}" for name in name_globs(_glob(search, start))]
    return [*added, "--type=wanted"] if added else []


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
    }
    return [
        *(flag for flag, is_on in switches.items() if is_on),
        f"--regexp={search.pattern}",
        f"--before-context={min(search.context_before, _MAX_CONTEXT_LINES)}",
        f"--after-context={min(search.context_after, _MAX_CONTEXT_LINES)}",
        # Ripgrep counts bytes.
        f"--max-columns={4 * _MAX_LINE_CHARACTERS + 4}",
    ]


def _command(workspace: Workspace, search: Search, start: Path, ignored: IgnoreFiles) -> list[str]:
    start.stat()
    if not start.is_dir() and not start.is_file():
        raise ToolError("That is neither a file nor a folder.")
    root, ripgrep = workspace.root, workspace.program("rg")
    if ripgrep is None:
        # Isolated, so that no module of the workspace's is imported.
        program = [sys.executable, "-I", "-m", "bridge.execs.plain_search"]
    else:
        switches = {
            "--crlf": isinstance(search, Grep),
            "--multiline-dotall": isinstance(search, Grep) and search.multiline,
            # These only spare it work: it misses their anchored patterns, so _namer checks again.
            "--ignore-file=.cursorignore": (root / ".cursorignore").is_file(),
            "--ignore-file=.gitignore": root in ignored.above and (root / ".gitignore").is_file(),
            "--no-require-git": not ignored.is_in_repository,
            "--no-ignore-parent": not ignored.is_in_repository,
        }
        program = [ripgrep, *_RIPGREP_FLAGS.split(), *(flag for flag, on in switches.items() if on)]
    return [*program, *_flags(search), *_type_flags(search, start), "--", str(start)]


def _namer(
    workspace: Workspace, search: Search, start: Path, ignored: IgnoreFiles
) -> Callable[[bytes], str | None]:
    """From a path in the output to the name that is shown, if the file is wanted."""
    glob = _glob(search, start)
    matches = file_matcher(glob or "*")

    @cache
    def name_of(raw: bytes) -> str | None:
        # Before the path there can be lines of ripgrep's own, such as a note on a binary file.
        _, is_path, rest = f"\n{os.fsdecode(raw)}".rpartition(f"\n{start}")
        path = Path(f"{start}{rest}")
        if not is_path or not path.is_relative_to(start):
            return None
        if workspace.hides(path) or ignored.is_private(path):
            return None
        if ignored.above and path != start and ignored.ignore(path):
            return None
        name = workspace.shown(path)
        is_wanted = not glob or matches(path.relative_to(start).as_posix()) or matches(name)
        return name if is_wanted else None

    return name_of


def _hits(search: Search, output: bytes, name_of: Callable[[bytes], str | None]) -> Iterator[Hit]:
    record, position = _COUNTED if isinstance(search, Grep) else _NAMED, 0
    while (end := output.find(b"\0", position)) >= 0:
        found = record.match(output, position)
        position = found.end() if found else end + 1
        if not found or (file := name_of(found[1])) is None:
            continue
        if record is _NAMED or found[3] is None:
            yield Hit(file, count=1 if record is _NAMED else int(found[2]))
        else:
            whole = found[4].decode(errors="replace").rstrip("\r")
            text = whole[:_MAX_LINE_CHARACTERS]
            yield Hit(file, int(found[2]), text, found[3] == b"-", is_cut=text != whole)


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


def _found(workspace: Workspace, search: Search, every_hit: Iterator[Hit], is_cut: bool) -> Found:
    hits = list(islice(every_hit, _MAX_SORTED_HITS))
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
    ignored = await in_thread(IgnoreFiles, workspace.root, start)
    command = await in_thread(_command, workspace, search, start, ignored)
    with trio.move_on_after(_SEARCH_SECONDS):
        ran = await captured(command, workspace.root, child_environment(), limit=_MAX_RAW_BYTES)
        # Ripgrep's 1 is "no match", and its 2 with nothing to say is a file that it could not read.
        if ran.code and ran.stderr and not ran.stdout and ran.code != 1:
            raise ToolError(ran.stderr)
        hits = _hits(search, ran.stdout, _namer(workspace, search, start, ignored))
        return await in_thread(_found, workspace, search, hits, ran.code is None)
    raise ToolError(f"The search took more than {_SEARCH_SECONDS} s. Narrow it.")


async def propose_search(workspace: Workspace, operation: Ls | Search) -> Proposal:
    locate = partial(workspace.locate, operation.path or ".", to_read=True)
    start = await in_thread(locate)

    async def act(_: Acting) -> Outcome:
        if await in_thread(locate) != start:
            raise ToolError("The path changed while this call waited.")
        if isinstance(operation, Ls):
            return await in_thread(list_folder, workspace, operation, start)
        return await _search(workspace, operation, start)

    name, where = workspace.named(start), whole_unicode(str(start))
    if isinstance(operation, Ls):
        return Proposal(f"List {name}", where, act, where)
    verb = "Find files in" if isinstance(operation, Glob) else "Search"
    return Proposal(f"{verb} {name}", operation.pattern, act, where)
