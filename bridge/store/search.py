"""The words of each conversation, and the query that lists conversations by them.

A word is what stands between white space, with its case folded. A query's words are looked for
inside those, so scripts without spaces need no dictionary, and no character has a meaning. A turn's
row holds only the words that are new, and a bit for each three bytes in them, so that a search
reads the text of few rows.

SQLite's full-text index is not used: before version 3.42 it keeps deleted words on the disk until
the whole index is written again.
"""

import json
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection

from bridge.model.failure import Code, failed

TITLE = -1
_MAX_TERMS = 64
# A word is new if so many of the latest rows lack it. This bounds the cost of a turn.
_ROWS_COMPARED = 16
_LONGEST_COMPARED = 256 * 1024
# The columns of a row's bits. A longer text than this would set nearly all, so it gets them all.
BITS = [f"bits{number}" for number in range(16)]
_LONGEST_HASHED = 8 * 1024
_BASE64 = re.compile(rb"[a-z0-9+/]{200,}")


def _folded(text: str) -> bytes:
    # Folding leaves a second dot on the Turkish capital I.
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    return text.encode(errors="replace")


def terms_of(query: str) -> list[bytes]:
    """Return a query's words, the longest first. Raises FailureError."""
    if len(terms := set(_folded(query).split())) > _MAX_TERMS:
        raise failed(Code.INVALID_REQUEST, f"query: more than {_MAX_TERMS} words.")
    return sorted(terms, key=len, reverse=True)


def _said(message: str) -> Iterator[str]:
    """Yield a stored message's text, the names of its files, and the values in its calls."""
    fields = json.loads(message)
    content = fields.get("content", ())
    for part in [{"text": content}] if isinstance(content, str) else content:
        yield from (part[name] for name in ("text", "path", "name") if part.get(name))
    values = [call.get("arguments") for call in fields.get("tool_calls", ())]
    while values:
        if isinstance(value := values.pop(), dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str):
            yield value
        elif type(value) in (int, float):
            yield str(value)


def _words(texts: Iterable[str]) -> set[bytes]:
    words = {word for text in texts for word in _folded(text).split()}
    return {word if len(word) < 200 else _BASE64.sub(b" ", word) for word in words}


def _words_in(messages: Iterable[str]) -> set[bytes]:
    return _words(text for message in messages for text in _said(message))


def _bits(text: bytes) -> list[int]:
    masks = [0] * len(BITS)
    for triple in {text[at : at + 3] for at in range(len(text) - 2)}:
        if b" " not in triple:
            column, bit = divmod(zlib.crc32(triple) % (63 * len(BITS)), 63)
            masks[column] |= 1 << bit
    return masks


def _holds(term: bytes) -> str:
    """Return the test of a row, which takes the term as its one parameter."""
    masks = zip(BITS, _bits(term[:_LONGEST_HASHED]), strict=True)
    tests = [f"{column} & {mask} = {mask}" for column, mask in masks if mask]
    return " AND ".join([*tests, "instr(text, ?)"])


def _put(
    connection: Connection, conversation: int | None, position: int, words: set[bytes]
) -> None:
    text = b" ".join(sorted(words))
    bits = _bits(text) if len(text) <= _LONGEST_HASHED else [-1] * len(BITS)
    row = [conversation, position, *bits, text]
    connection.execute(f"INSERT OR REPLACE INTO words VALUES ({', '.join('?' * len(row))})", row)


def index_title(connection: Connection, conversation: int | None, title: str) -> None:
    _put(connection, conversation, TITLE, set(_folded(title).split()))


def index_messages(
    connection: Connection, conversation: int | None, first: int, messages: Iterable[str]
) -> None:
    """Add messages of one turn, from the index `first` on. Only the last rows may be deleted."""
    words = _words_in(messages)
    query = f"""SELECT text FROM words
        WHERE conversation = ? AND position > {TITLE} AND length(text) < {_LONGEST_COMPARED}
        ORDER BY position DESC LIMIT {_ROWS_COMPARED}"""
    for (known,) in connection.execute(query, [conversation]).fetchall():
        words.difference_update(known.split())
    if words:
        _put(connection, conversation, first, words)


def matches(terms: Sequence[bytes], title: str, messages: Iterable[str]) -> bool:
    """Whether a conversation that is not in the database has all the terms."""
    text = b" ".join([_folded(title), *_words_in(messages)])
    return all(term in text for term in terms)


def spellings(workspace: str) -> tuple[str, str, str]:
    """Return a folder's path without and with a separator at its end."""
    bare = workspace.rstrip("/\\")
    return bare, f"{bare}/", f"{bare}\\"


def latest(
    connection: Connection,
    columns: Sequence[str],
    terms: Sequence[bytes],
    workspace: str | None,
    limit: int | None,
) -> list[tuple[object, ...]]:
    """Return these columns of the conversations that have all the terms, the latest first."""
    each = "EXISTS (SELECT 1 FROM words WHERE conversation = id AND {})"
    # With a limit the search can stop early. Without, one pass in the order of the disk is faster.
    first = each if limit else "id IN (SELECT conversation FROM words WHERE {})"
    tests = [(each if at else first).format(_holds(term)) for at, term in enumerate(terms)]
    values: list[object] = [*terms]
    if workspace is not None:
        tests.append("workspace IN (?, ?, ?)")
        values += spellings(workspace)
    query = f"""SELECT {", ".join(columns)} FROM conversations WHERE {" AND ".join(tests) or 1}
        ORDER BY updated DESC, name DESC LIMIT ?"""
    return connection.execute(query, [*values, min(limit or -1, 2**62)]).fetchall()
