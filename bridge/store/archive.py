"""A conversation as JSON: each message as the text that is stored, and the whole as a file.

A message has the form that a run's `history` takes. Files are for export and for the mirror, and
every call on one blocks.

The first line holds the summary, so a listing need not read the rest. An export is whole. A file in
the mirror may hold only what one save added: it then `follows` a revision, whose file is in the
folder of parts beside it, and that file may follow another.
"""

import base64
import json
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import assert_never

from attrs import evolve, field, frozen

from bridge.model.content import (
    AssistantMessage,
    Content,
    DocumentPart,
    FileContext,
    FileExcerpt,
    FilePart,
    ImagePart,
    JsonObject,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    present,
)
from bridge.model.failure import Code, FailureError, failed
from bridge.model.fingerprint import prefixes
from bridge.model.json_text import decode_json, encode_json, to_json
from bridge.model.limits import MIB
from bridge.model.long_json import dump_long_json
from bridge.model.results import StoredTurn
from bridge.model.structuring import structure
from bridge.model.text import decode_text
from bridge.store.records import (
    Archive,
    Compaction,
    KeptChoices,
    Record,
    Upstream,
    check_extras,
    check_name,
    digest,
    now,
    timestamp,
    title_of,
)

_KIND = "caret-bridge conversation"
_VERSION = 2
_MAX_BYTES = 1024 * MIB
_MAX_HEAD_BYTES = MIB
# All that a wrong clock may have said, and that can still be turned into local time.
_YEARS = range(2, 9999)

readable_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _content(content: Content) -> str | list[JsonObject]:
    parts: list[JsonObject] = []
    for part in content:
        if isinstance(part, FileExcerpt):
            parts.append({"type": "file", **to_json(part.source)})
        elif isinstance(part, TextPart):
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part, ImagePart):
            data = _base64(part.data)
            parts.append({"type": "image", "mime_type": part.mime_type, "data": data})
        elif isinstance(part, DocumentPart):
            fields = {"type": "document", "mime_type": part.mime_type, "data": _base64(part.data)}
            parts.append(fields if part.name is None else fields | {"name": part.name})
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def dump_message(message: Message) -> str:
    fields: JsonObject
    content = _content(message.content)
    match message:
        case UserMessage():
            fields = {"role": "user", "content": content}
        case AssistantMessage():
            calls = list(map(to_json, message.tool_calls))
            fields = {"role": "assistant", "content": content, "tool_calls": calls}
            fields = {name: value for name, value in fields.items() if value != []}
        case ToolMessage():
            fields = {"role": "tool", "call": message.call, "content": content}
            fields |= {"is_error": True} if message.is_error else {}
        case _:
            assert_never(message)
    return dump_long_json(fields, ensure_ascii=False, separators=(",", ":"))


def load_messages(texts: Iterable[str]) -> tuple[Message, ...]:
    """Read what `dump_message` wrote. Raises ValueError or FailureError."""
    return structure(list(map(json.loads, texts)), tuple[Message, ...])


def split_turns(
    texts: Sequence[str], created: str, first: int = 0, after: int = 0
) -> list[StoredTurn]:
    """Divide messages that no run has numbered into turns, one for each user message.

    The first of them has the index `first`, and `after` turns come before it.
    """
    starts = [at for at, text in enumerate(texts) if not at or text.startswith('{"role":"user"')]
    return [
        StoredTurn(
            turn=number,
            status="unknown",
            created=created,
            first_message=first + start,
            message_count=end - start,
        )
        for number, (start, end) in enumerate(pairwise([*starts, len(texts)]), after + 1)
    ]


@frozen(kw_only=True)
class _Blob:
    key: bytes
    data: bytes = b""


@frozen(kw_only=True)
class _Resume:
    covers: str
    id: str
    account: str
    system: str
    checkpoint: bytes | None = None
    blobs: tuple[_Blob, ...] = ()


@frozen(kw_only=True)
class Link:
    """What ties a file of the mirror to the parts before it."""

    follows: str
    # The size of all the parts before it.
    part_bytes: int
    # The bytes that it and later files may add before the conversation is written whole again.
    room: int


@frozen(kw_only=True)
class _File:
    """The members of a file. Version 1 has no `revision`, `link`, `digest`, `choices` or turns."""

    conversation: str
    title: str = ""
    workspace: str | None = None
    model: str | None = None
    created: str | None = None
    updated: str | None = None
    message_count: int = 0
    turn_count: int = 0
    context_tokens: int | None = None
    extras: JsonObject = field(factory=dict)
    revision: str | None = None
    link: Link | None = None
    lineage: tuple[str, ...] = ()
    # Of a whole file's messages as they were written. It shows edits that a fingerprint ignores.
    digest: str | None = None
    choices: KeptChoices | None = None
    compaction: Compaction | None = None
    turns: tuple[StoredTurn, ...] = ()
    messages: tuple[Message, ...]
    resume: _Resume | None = None


def _blob_line(key: bytes, data: bytes) -> str:
    return encode_json({"key": _base64(key), "data": _base64(data) or None})


def parts_folder(path: Path) -> Path:
    return path.with_suffix(".parts")


def dump_archive(archive: Archive, link: Link | None = None) -> bytes:
    record = archive.record
    head = {"format": _KIND, "version": _VERSION, **record.summary()}
    head |= present(
        turn_count=record.turn_count, revision=record.revision, link=link and to_json(link)
    )
    choices = record.choices and to_json(record.choices)
    written = None if link else digest("".join(archive.messages))
    # A new compaction makes the mirror write a whole file, so no later part repeats it.
    compaction = None if link else record.compaction and to_json(record.compaction)
    more = present(lineage=archive.lineage, digest=written, choices=choices, compaction=compaction)
    turns = ",\n".join(readable_json(to_json(turn)) for turn in archive.turns)
    pieces = [readable_json(head)[:-1], ',\n"messages":[\n', ",\n".join(archive.messages), "\n]"]
    pieces += [',\n"turns":[\n', turns, "\n],\n", readable_json(more)[1:-1]]
    if upstream := record.upstream:
        resume = {
            "covers": upstream.covers,
            "id": upstream.id,
            "account": upstream.account,
            "system": upstream.system,
            "checkpoint": _base64(upstream.checkpoint) if upstream.checkpoint else None,
        }
        blobs = ",\n".join(_blob_line(*blob) for blob in archive.blobs)
        pieces += [',\n"resume":', encode_json(resume)[:-1], ',"blobs":[\n', blobs, "\n]}"]
    data = "".join([*pieces, "}\n"]).encode()
    if len(data) > _MAX_BYTES:
        raise failed(Code.LIMIT_EXCEEDED, f"The conversation is over {_MAX_BYTES // MIB} MiB.")
    return data


def _invalid(problem: str) -> FailureError:
    return failed(Code.INVALID_REQUEST, problem)


def _time(text: str | None, name: str) -> str:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text or now())
        if moment.year in _YEARS:
            return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    raise _invalid(f"{name}: expected a time such as 2026-01-31T09:30:00Z.")


def _parse(value: object) -> _File:
    if not isinstance(value, dict) or value.pop("format", None) != _KIND:
        raise _invalid(f'It is not an exported conversation: it lacks "format": "{_KIND}".')
    version = value.pop("version", None)
    if isinstance(version, int) and version > _VERSION:
        raise _invalid(f"It has version {version}, from a newer caret-bridge. Upgrade this one.")
    if version not in (1, _VERSION):
        raise _invalid(f"version: expected the number 1 or {_VERSION}.")
    file = structure(value, _File)
    check_name(file.conversation)
    if any(isinstance(part, FilePart) for one in file.messages for part in one.content):
        raise _invalid("messages: an image or a document must hold its data, and not a path.")
    if any(isinstance(part, FileContext) for one in file.messages for part in one.content):
        raise _invalid("messages: a file part must hold its text.")
    check_extras(file.extras, Code.INVALID_REQUEST)
    if not 0 <= (file.context_tokens or 0) < 2**32:
        raise _invalid("context_tokens: out of range.")
    named = (file.revision, file.link.follows if file.link else None, *file.lineage)
    if not all(revision is None or revision.isalnum() for revision in named):
        raise _invalid("lineage: a revision holds only letters and digits.")
    return evolve(file, revision=file.revision or next(iter(file.lineage), None))


def _record(file: _File) -> Record:
    return Record(
        name=file.conversation,
        title=file.title or title_of(file.messages),
        workspace=file.workspace,
        model=file.model,
        created=_time(file.created, "created"),
        updated=_time(file.updated, "updated"),
        message_count=file.message_count,
        turn_count=file.turn_count,
        context_tokens=file.context_tokens,
        revision=file.revision or "",
        choices=file.choices,
        extras=file.extras,
    )


def _checked_turns(file: _File, texts: list[str], created: str) -> list[StoredTurn]:
    """Return the file's turns, or new ones if they do not match its messages, as after an edit."""
    end = 0
    for number, turn in enumerate(file.turns, 1):
        if (turn.turn, turn.first_message) != (number, end) or turn.message_count < 1:
            return split_turns(texts, created)
        end += turn.message_count
    if end != len(texts):
        return split_turns(texts, created)
    return [evolve(turn, created=_time(turn.created, "turns: created")) for turn in file.turns]


def _archive(file: _File) -> Archive:
    if file.link:
        raise _invalid("It is a mirror's file, and lacks its earlier parts. Export it instead.")
    marks, upstream, blobs = prefixes(file.messages), None, []
    record, texts = _record(file), list(map(dump_message, file.messages))
    # Someone may have edited the messages, and then they are the truth.
    is_edited = file.digest is not None and file.digest != digest(
        "".join(texts[: file.message_count])
    )
    if (resume := file.resume) and resume.covers in marks and not is_edited:
        upstream = Upstream(
            id=resume.id,
            account=resume.account,
            system=resume.system,
            checkpoint=resume.checkpoint,
            covers=resume.covers,
        )
        blobs = list({blob.key: blob.data for blob in resume.blobs}.items())
    turns, mark = _checked_turns(file, texts, record.created), next(reversed(marks))
    # A file that was written by hand has no revision.
    revision = record.revision or digest(mark)[:16]
    if (kept := file.compaction) and not is_edited and 0 < kept.message_count <= len(texts):
        record = evolve(record, compaction=kept if kept.text.strip() else None)
    counted = evolve(record, message_count=len(texts), turn_count=len(turns))
    record = evolve(counted, fingerprint=mark, revision=revision, upstream=upstream)
    lineage = list(dict.fromkeys([revision, *file.lineage]))
    is_untouched = bool(file.digest) and not is_edited and len(texts) == file.message_count
    return Archive(record, texts, turns, lineage, blobs, is_untouched=is_untouched)


def _joined(files: list[_File]) -> _File:
    """Make one whole file of a mirror's file and its parts, which come newest first."""
    latest, in_order = files[0], files[::-1]
    messages = tuple(message for file in in_order for message in file.messages)
    if len(messages) != latest.message_count:
        raise _invalid("Its parts do not hold all its messages.")
    turns = {turn.turn: turn for file in in_order for turn in file.turns}
    blobs = tuple(blob for file in in_order if file.resume for blob in file.resume.blobs)
    return evolve(
        latest,
        link=None,
        lineage=tuple(revision for file in files for revision in file.lineage),
        choices=next((file.choices for file in files if file.choices), None),
        compaction=in_order[0].compaction,
        messages=messages,
        turns=tuple(turns.values()),
        resume=latest.resume and evolve(latest.resume, blobs=blobs),
    )


def _check_file(path: Path) -> None:
    status = path.stat()
    # A pipe or a device could block, or never end.
    if not stat.S_ISREG(status.st_mode):
        raise _invalid("It is not a regular file.")
    if status.st_size > _MAX_BYTES:
        raise failed(Code.LIMIT_EXCEEDED, f"It is over {_MAX_BYTES // MIB} MiB.")


def _decode(data: bytes) -> _File:
    return _parse(decode_json(decode_text(data, "It")))


def _read(path: Path) -> _File:
    _check_file(path)
    return _decode(path.read_bytes())


def parse_archive(data: bytes) -> Archive:
    return _archive(_decode(data))


def read_archive(path: Path) -> Archive:
    """Read a file with its parts. Raises OSError, or FailureError that does not name the file."""
    files, seen = [_read(path)], set()
    while link := files[-1].link:
        part = parts_folder(path) / link.follows
        if link.follows in seen or not part.exists():
            raise _invalid(f"It lacks its part {link.follows}, in {part.parent.name}.")
        seen.add(link.follows)
        files.append(_read(part))
    return _archive(_joined(files) if seen else files[0])


def is_sound(path: Path) -> bool:
    """Whether the file can be read to its end, whatever the state of its parts. Raises OSError."""
    try:
        _read(path)
    except FailureError:
        return False
    return True


def read_head(path: Path) -> tuple[Record, Link | None]:
    """Read enough for a listing, and to compare revisions. Raises as `read_archive` does."""
    _check_file(path)
    with path.open("rb") as source, suppress(FailureError):
        file = _parse(decode_json(source.readline(_MAX_HEAD_BYTES) + b'"messages":[]}'))
        if file.revision:
            return _record(file), file.link
    return read_archive(path).record, None
