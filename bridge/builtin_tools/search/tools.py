"""Proposes and runs ls, grep and glob. A search runs ripgrep, or else `plain_search`."""

import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from bridge.builtin_tools.disk import in_thread, stop_if_cancelled, to_its_end
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.gate.patterns import GitSettings, IgnoreFiles
from bridge.builtin_tools.git import git_settings
from bridge.builtin_tools.paths import Workspace, slashed, walk
from bridge.builtin_tools.sandbox.private_folders import remove_tree
from bridge.builtin_tools.search.hits import (
    MAX_LINE_CHARACTERS,
    MAX_RESULTS,
    Sieve,
    glob_of,
    matcher,
    name_globs,
)
from bridge.builtin_tools.search.unsaved import Copies, conflicts_in, unsaved_in
from bridge.model.editor import Buffers, Editor
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.operations import Acting, Glob, Grep, Ls, Proposal, Search
from bridge.model.outcomes import Found, Hit, Listing, ToolError, ToolOutcome
from bridge.programs import own_program
from bridge.system.process import captured, child_environment

_SEARCH_SECONDS = 60
_MAX_RAW_BYTES = 16 * MIB
_MAX_RESULT_CHARACTERS = 128 * KIB
_MAX_CONTEXT_LINES = 100
_MODES = ("content", "files_with_matches", "count")
_RIPGREP_FLAGS = (
    "--no-config --no-messages --no-ignore-messages --no-ignore-global --hidden --glob=!.git "
    "--no-heading --with-filename --line-number --max-columns-preview --color=never --null"
)
_MAX_ENTRIES = 1000
_TREE_DEPTH = 4


def _list_folder(
    workspace: Workspace, git: GitSettings, ls: Ls, start: Path, unsaved: Mapping[Path, str]
) -> Listing:
    gate, ignored = Gate(workspace), IgnoreFiles(workspace.root, start, git)
    unwanted, prefix = matcher(ls.ignore), len(slashed(start)) + 1
    limit = min(ls.limit or _MAX_ENTRIES, _MAX_ENTRIES)
    entries: list[str] = []
    finished, is_cut = set(), False

    def skip(path: str, is_folder: bool) -> bool:
        nonlocal is_cut
        if is_cut:
            return True
        name = slashed(path)[prefix:]
        if unwanted(name, is_folder) or gate.withholds(path, is_folder):
            return True
        if ignored.ignores(path, is_folder):
            return True
        if not (is_cut := len(entries) == limit):
            entries.append(whole_unicode(name) + "/" * is_folder)
        return is_cut

    depth = _TREE_DEPTH if ls.as_tree else 1
    new = sorted(path for path in unsaved if path != start and not os.path.lexists(path))
    for folder, _ in walk(start, skip, depth) if start.exists() or not new else ():
        stop_if_cancelled()
        if is_cut:
            break
        finished.add(whole_unicode(f"{slashed(folder)}/"[prefix:]))
    # A buffer with no file yet is listed as if it were saved, with any new folders above it.
    for path in new:
        parts = path.relative_to(start).parts
        for level in range(1, min(len(parts), depth) + 1):
            name, is_folder = "/".join(parts[:level]), level < len(parts)
            is_listed = whole_unicode(name) + "/" * is_folder in entries
            if not is_listed and skip(str(start / name), is_folder):
                break
            finished.add(whole_unicode("".join(f"{part}/" for part in parts[: level - 1])))
    unfinished = {"", *(entry for entry in entries if entry.endswith("/"))} - finished
    note = [f"[Cut at {limit} entries.]"] if is_cut else []
    text = "\n".join(sorted(entries) + note) or "[No entries.]"
    root = whole_unicode(str(start))
    return Listing(text, root, tuple(entries), frozenset(unfinished), truncated=is_cut)


def _type_flags(search: Search, start: Path) -> list[str]:
    """Narrow the search by a file type. Ripgrep's --glob would override the ignore files."""
    if isinstance(search, Grep) and search.type:
        return [f"--type={search.type}"]
    added = [f"--type-add=wanted:{name}" for name in name_globs(glob_of(search, start))]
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
        f"--max-columns={4 * MAX_LINE_CHARACTERS + 4}",
    ]


def _command(sieve: Sieve, git: GitSettings, copies: Path | None = None) -> list[str]:
    """Return the command that searches the disk, or `copies`. Ignore files only spare it work."""
    search, start, ignored, root = sieve.search, sieve.start, sieve.ignored, sieve.workspace.root
    if copies is None:
        start.stat()
        if not start.is_dir() and not start.is_file():
            raise ToolError("That is neither a file nor a folder.")
    if (ripgrep := sieve.workspace.program("rg")) is None:
        program = own_program("search")
    else:
        # Outside a repository, ripgrep does not look above the folder that it searches.
        has_above = not ignored.is_in_repository and start != root
        switches = {
            "--crlf": isinstance(search, Grep),
            "--multiline-dotall": isinstance(search, Grep) and search.multiline,
            "--ignore-file=.cursorignore": (root / ".cursorignore").is_file(),
            "--ignore-file=.gitignore": has_above and ignored.applies(root / ".gitignore"),
            "--no-require-git": not ignored.is_in_repository,
            "--no-ignore-parent": not ignored.is_in_repository,
        }
        flags = [flag for flag, is_on in switches.items() if is_on]
        if copies:
            flags = [*(flag for flag in flags if "ignore" not in flag), "--no-ignore"]
        program = [ripgrep, *_RIPGREP_FLAGS.split(), *flags]
    if not copies and git.excludes_file and ignored.applies(git.excludes_file):
        program.append(f"--ignore-file={git.excludes_file}")
    return [*program, *_flags(search), *_type_flags(search, start), "--", str(copies or start)]


def _words(search: Search, hit: Hit) -> str:
    if hit.line:
        mark = "-" if hit.is_context else ":"
        return f"{hit.file}{mark}{hit.line}{mark}{hit.text}{' [cut]' * hit.is_cut}"
    is_count = isinstance(search, Grep) and search.output_mode == "count"
    return f"{hit.file}:{hit.count}" if is_count else hit.file


async def _page(
    sieve: Sieve, hits: list[Hit], shares: Callable[[str], Awaitable[bool]] | None
) -> Found:
    search, root = sieve.search, sieve.workspace.root
    is_shared: dict[str, bool] = {}
    lines: list[str] = []
    kept, skipped, size, matched, is_cut = [], 0, 0, 0, sieve.is_cut
    for hit in hits:
        if shares and hit.file not in is_shared:
            is_shared[hit.file] = await shares(str(root / hit.file))
        if not is_shared.get(hit.file, True) or (skipped := skipped + 1) <= search.offset:
            continue
        matched += not hit.is_context
        is_full = len(lines) == MAX_RESULTS or size > _MAX_RESULT_CHARACTERS
        if is_full or matched > (search.limit or MAX_RESULTS):
            is_cut = True
            break
        kept.append(hit)
        lines.append(_words(search, hit))
        size += len(lines[-1])
    if is_cut:
        lines.append(f"[Cut after {len(kept)} results. Narrow the search.]")
    text = "\n".join(lines) or "No matches."
    return Found(text, whole_unicode(str(root)), tuple(kept), truncated=is_cut)


async def _output(sieve: Sieve, command: list[str], cwd: Path) -> bytes:
    ran = await captured(command, cwd, child_environment(), limit=_MAX_RAW_BYTES)
    # Ripgrep's 1 is "no match", and its 2 with nothing to say is a file that it could not read.
    if ran.code and ran.stderr and not ran.stdout and ran.code != 1:
        raise ToolError(ran.stderr)
    sieve.is_cut |= ran.code is None
    return ran.stdout


async def _output_of_buffers(sieve: Sieve, git: GitSettings, unsaved: Mapping[Path, str]) -> bytes:
    copies = Copies(sieve.workspace, sieve.start, unsaved)
    try:
        command = await in_thread(_command, sieve, git, await to_its_end(copies.write))
        return await in_thread(copies.renamed, await _output(sieve, command, copies.folder))
    finally:
        # After a cancel, they go with the scratch folder.
        with suppress(OSError, ToolError):
            await in_thread(remove_tree, copies.folder)


async def _search(
    workspace: Workspace,
    editor: Editor,
    git: GitSettings,
    search: Search,
    start: Path,
    buffers: Buffers,
) -> Found:
    unsaved, known = unsaved_in(start, buffers.texts), buffers.known
    ignored = await in_thread(IgnoreFiles, workspace.root, start, git)
    sieve = Sieve(workspace, search, start, ignored, time.time(), frozenset(map(slashed, unsaved)))
    if unsaved and isinstance(search, Grep):
        sieve.conflicts = await in_thread(conflicts_in, workspace, unsaved, known)
    if problem := sieve.conflicts.get(slashed(start)):
        raise ToolError(problem)
    is_on_disk = not unsaved or await in_thread(start.is_dir)
    command = await in_thread(_command, sieve, git) if is_on_disk else None
    with trio.move_on_after(_SEARCH_SECONDS):
        output = await _output(sieve, command, workspace.root) if command else b""
        of_buffers = await _output_of_buffers(sieve, git, unsaved) if unsaved else b""
        hits = await in_thread(sieve.hits, output, of_buffers)
        # Even a count tells of a file's text, which an editor may keep private.
        tells_of_text = isinstance(search, Grep) and start.is_relative_to(workspace.root)
        return await _page(sieve, hits, editor.shares if tells_of_text else None)
    raise ToolError(f"The search took more than {_SEARCH_SECONDS} s. Narrow it.", "timeout")


async def propose_search(
    workspace: Workspace, editor: Editor, buffers: Buffers, operation: Ls | Search
) -> Proposal:
    locate = partial(workspace.locate, operation.path or ".", to_read=True)
    start = await in_thread(locate)

    async def act(_: Acting) -> ToolOutcome:
        if await in_thread(locate) != start:
            raise ToolError("The path changed while this call waited.")
        git = await git_settings(workspace)
        if isinstance(operation, Ls):
            unsaved = unsaved_in(start, buffers.texts)
            return await in_thread(_list_folder, workspace, git, operation, start, unsaved)
        return await _search(workspace, editor, git, operation, start, buffers)

    name, where = workspace.named(start), whole_unicode(str(start))
    if isinstance(operation, Ls):
        return Proposal(f"List {name}", where, act, where)
    verb = "Find files in" if isinstance(operation, Glob) else "Search"
    return Proposal(f"{verb} {name}", operation.pattern, act, where)
