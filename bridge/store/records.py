"""The values that the store takes and gives: a record, a change to it, and an archive."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from attrs import evolve, field, frozen

from bridge.model.content import JsonObject, Message, UserMessage, own_words, present
from bridge.model.failure import Code, failed
from bridge.model.fingerprint import fingerprint
from bridge.model.json_text import encode_json
from bridge.model.limits import KIB
from bridge.model.requests import Choices
from bridge.model.results import StoredTurn, TurnStatus

MAX_NAME_CHARACTERS = 1024
_MAX_EXTRAS_BYTES = 64 * KIB
_TITLE_CHARACTERS = 80
# The `account` of an Upstream that the SDK runtime has left. It has no checkpoint.
SDK_ACCOUNT = "sdk"


def check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        problem = f"conversation: a name has 1 to {MAX_NAME_CHARACTERS} characters."
        raise failed(Code.INVALID_REQUEST, problem)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def timestamp(moment: datetime) -> str:
    """Write a time in a form that sorts as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    return timestamp(datetime.now(UTC))


def new_revision() -> str:
    return secrets.token_hex(8)


@frozen(kw_only=True)
class Upstream:
    """The conversation as the service knows it, from which `local` or `sdk` resumes."""

    id: str
    account: str
    # The system prompt's digest.
    system: str
    # If there is one, all its blobs are kept.
    checkpoint: bytes | None = field(default=None, repr=False)
    # The fingerprint of the messages that it holds. Turns that were cut off may follow those.
    covers: str = ""


@frozen
class Compaction:
    """A summary that the model reads in place of a conversation's first messages."""

    text: str = field(repr=False)
    message_count: int


@frozen(kw_only=True)
class KeptChoices(Choices):
    # The alias by which `model` was asked for.
    alias: str | None = None


@frozen(kw_only=True)
class Record:
    """One revision of a conversation, without its messages, turns and blobs.

    The defaults are those of a conversation that has never been saved.
    """

    name: str
    title: str = ""
    workspace: str | None = None
    # The model that ran last, which may have been a fallback.
    model: str | None = None
    created: str = ""
    updated: str = ""
    message_count: int = 0
    turn_count: int = 0
    fingerprint: str = ""
    context_tokens: int | None = None
    # Random, and new with each save.
    revision: str = ""
    choices: KeptChoices | None = field(default=None, repr=False)
    # The latest resume state of each runtime but the local one, by the runtime's name.
    extras: JsonObject = field(factory=dict)
    upstream: Upstream | None = None
    compaction: Compaction | None = None

    @property
    def is_compact(self) -> bool:
        """Whether it has no message that a summary does not stand for."""
        return self.message_count == (self.compaction.message_count if self.compaction else 0)

    def summary(self) -> JsonObject:
        return present(
            conversation=self.name,
            title=self.title,
            workspace=self.workspace,
            model=self.model,
            created=self.created,
            updated=self.updated,
            message_count=self.message_count,
            context_tokens=self.context_tokens,
            extras=self.extras or None,
        )


@frozen(kw_only=True)
class Change:
    """What one save does to a conversation. A field that is None leaves the stored value."""

    # What the run's own history adds to the stored messages, or what `replaces` them.
    history: tuple[Message, ...] = ()
    replaces: bool = False
    # The stored turns after this one are deleted first.
    after_turn: int | None = None
    title: str | None = None
    # It ends the use of every checkpoint so far.
    compaction: Compaction | None = None
    # The turn's messages and status. With no status, the change holds no turn.
    messages: tuple[Message, ...] = ()
    status: TurnStatus | None = None
    error_code: str | None = None
    began: str = field(factory=now)
    # Whether they belong to the last stored turn, as a cloud run's answer does.
    continues: bool = False
    # Of the whole transcript. The store works it out if it is left out.
    fingerprint: str | None = None
    workspace: str | None = None
    model: str | None = None
    context_tokens: int | None = None
    choices: KeptChoices | None = None
    # The new resume state of each runtime that it names.
    extras: JsonObject = field(factory=dict)
    # Its checkpoint covers the whole transcript. Without it, the old one falls behind.
    upstream: Upstream | None = None

    @property
    def added(self) -> tuple[Message, ...]:
        return self.history + self.messages

    def applied_to(self, old: Record) -> Record:
        """Return the next revision. Its turns are left for the store to count."""
        kept = Record(name=old.name) if self.replaces else old
        extras = old.extras | self.extras
        check_extras(extras, Code.LIMIT_EXCEEDED)
        mark = self.fingerprint or fingerprint(self.added, kept.fingerprint)
        # An interrupted turn is stored long after it ran.
        updated = self.began if self.status == "interrupted" else now()
        upstream = None if self.compaction else old.upstream
        return Record(
            name=old.name,
            title=self.title or old.title or title_of(self.added),
            workspace=self.workspace or old.workspace,
            model=self.model or old.model,
            created=old.created or self.began,
            updated=old.updated if self.title else updated,
            message_count=kept.message_count + len(self.added),
            fingerprint=mark,
            context_tokens=self.context_tokens
            or (None if self.compaction else kept.context_tokens),
            revision=new_revision(),
            choices=self.choices or old.choices,
            extras=extras,
            upstream=evolve(self.upstream, covers=mark) if self.upstream else upstream,
            compaction=self.compaction or kept.compaction,
        )


@frozen
class Archive:
    """A whole conversation, or with `follows` only what is new since that revision."""

    record: Record
    # Each is JSON text.
    messages: Sequence[str]
    turns: Sequence[StoredTurn]
    # Its revisions, newest first. They show which of two copies descends from the other.
    lineage: Sequence[str] = ()
    blobs: Sequence[tuple[bytes, bytes]] = ()
    follows: str | None = None
    # Whether it comes from a file whose messages are known not to have been edited.
    is_untouched: bool = False

    def starts_with(self, other: "Archive") -> bool:
        return list(self.messages[: len(other.messages)]) == list(other.messages)


def check_extras(extras: JsonObject, code: Code) -> None:
    if len(encode_json(extras)) > _MAX_EXTRAS_BYTES:
        raise failed(code, f"extras: more than {_MAX_EXTRAS_BYTES // KIB} KiB.")


def title_of(messages: Iterable[Message]) -> str:
    asked = (own_words(one.content).strip() for one in messages if isinstance(one, UserMessage))
    start = next(filter(None, asked), "")[: 4 * _TITLE_CHARACTERS]
    return " ".join(start.split())[:_TITLE_CHARACTERS]
