"""How an operation went. `text` says it in words: for the transcript, and for the pi_* forms."""

from collections.abc import Awaitable, Callable
from typing import Literal

from attrs import field, frozen

from bridge.model.content import Content, JsonObject, TextPart
from bridge.model.events import FailReason, FileChange

ProblemKind = Literal["failed", "refused", "missing", "timeout"]


def line_count(text: str) -> int:
    return text.count("\n") + (bool(text) and not text.endswith("\n"))


def signed_code(code: int) -> int:
    """Return an exit code for the service's signed field. Windows has codes up to 2**32 - 1."""
    return (code + 2**31) % 2**32 - 2**31


@frozen
class ToolOutcome:
    text: str
    truncated: bool = field(default=False, kw_only=True)

    @property
    def is_error(self) -> bool:
        return False

    @property
    def reason(self) -> FailReason | None:
        return "error" if self.is_error else None

    @property
    def content(self) -> Content:
        return (TextPart(self.text),)


@frozen
class Problem(ToolOutcome):
    kind: ProblemKind = "failed"

    @property
    def reason(self) -> FailReason:
        return self.kind if self.kind == "refused" or self.kind == "timeout" else "error"

    @property
    def is_error(self) -> bool:
        return True


class ToolError(Exception):
    """Ends one operation, and never the run. The model reads the reason."""

    def __init__(self, reason: str, kind: ProblemKind = "failed") -> None:
        super().__init__(reason)
        self.problem = Problem(reason, kind)


@frozen
class FileText(ToolOutcome):
    total_lines: int
    size: int


@frozen
class Binary(ToolOutcome):
    data: bytes = field(repr=False)
    mime_type: str | None = None


@frozen
class Changed(ToolOutcome):
    size: int = 0
    diff: str = ""
    # The file's text afterwards, where that is known.
    written: str | None = field(default=None, repr=False)
    change: FileChange | None = field(default=None, repr=False)


@frozen
class ForHost(ToolOutcome):
    """A built-in that is set to `host` has passed the gate, so the host may be called."""

    # What a success amounts to, where the host's own words would not say.
    success: ToolOutcome | None = None


@frozen
class Listing(ToolOutcome):
    root: str
    # Relative to the root, with / between the parts. A folder's ends in /.
    entries: tuple[str, ...]
    # The folders whose entries are not all there. The root is "".
    unfinished: frozenset[str] = frozenset()


@frozen
class Hit:
    file: str
    line: int = 0
    text: str = ""
    is_context: bool = False
    is_cut: bool = False
    count: int = 1


@frozen
class Found(ToolOutcome):
    root: str
    # One for each line in the content mode, and else one for each file.
    hits: tuple[Hit, ...]


@frozen
class Exited(ToolOutcome):
    """The result of a command that has ended. `text` is all its output, in the order it came."""

    code: int = 0
    stderr: str = ""
    # None if the two streams were not kept apart.
    stdout: str | None = None
    signal: str = ""
    timed_out: bool = False
    seconds: float = 0
    # Where the next command starts, if that is known.
    cwd: str = ""

    @property
    def is_error(self) -> bool:
        return bool(self.code or self.signal or self.timed_out)

    @property
    def reason(self) -> FailReason | None:
        return "timeout" if self.timed_out else "error" if self.is_error else None

    @property
    def verdict(self) -> str:
        how = f"was ended by {self.signal}" if self.signal else f"exited with code {self.code}"
        if self.timed_out:
            how = f"timed out after {self.seconds:.1f} s, and was ended"
        return f"The command {how}."

    @property
    def content(self) -> Content:
        said = f"{self.text}\n[{self.verdict}]".lstrip("\n") if self.is_error else self.text
        return (TextPart(said),)


@frozen
class Backgrounded(ToolOutcome):
    shell_id: int
    terminals_folder: str
    cwd: str = ""
    # Waits for the command's end.
    ended: Callable[[], Awaitable[None]] | None = field(default=None, eq=False, repr=False)


@frozen
class InputSent(ToolOutcome):
    output_before: int


@frozen
class Fetched(ToolOutcome):
    url: str
    status: int = 200
    content_type: str = ""


@frozen
class Returned(ToolOutcome):
    """A tool's own content, which may hold images."""

    parts: Content
    failed: bool = False

    @property
    def is_error(self) -> bool:
        return self.failed

    @property
    def content(self) -> Content:
        return self.parts


@frozen
class Records(ToolOutcome):
    """Resources or diagnostics."""

    records: tuple[JsonObject, ...]


@frozen
class Chosen(ToolOutcome):
    answers: dict[str, tuple[str, ...]]


@frozen
class Delegated(ToolOutcome):
    agent_id: str
    call_count: int
