"""The store's tables, as the migrations that make them. A released migration never changes.

A conversation's row counts its `saves`. Blobs and revisions note the save that wrote them, so the
mirror can be given only what is newer than its own copy.
"""

import json
from contextlib import suppress
from sqlite3 import Connection

from bridge.store import search

APPLICATION_ID = int.from_bytes(b"CRET")

_FORMAT_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    """CREATE TABLE conversations (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            title TEXT NOT NULL,
            workspace TEXT,
            model TEXT,
            created TEXT NOT NULL,
            updated TEXT NOT NULL,
            message_count INTEGER NOT NULL,
            fingerprint TEXT NOT NULL,
            context_tokens INTEGER,
            extras TEXT NOT NULL,
            saves INTEGER NOT NULL DEFAULT 0,
            bytes_collected INTEGER NOT NULL DEFAULT 0,
            bytes_added INTEGER NOT NULL DEFAULT 0,
            lineage TEXT NOT NULL,
            upstream_id TEXT,
            account TEXT,
            system TEXT,
            covers TEXT,
            checkpoint BLOB
        )""",
    """CREATE TABLE messages (
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            position INTEGER NOT NULL,
            json TEXT NOT NULL,
            PRIMARY KEY (conversation, position)
        )""",
    """CREATE TABLE blobs (
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            key BLOB NOT NULL,
            save INTEGER NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (conversation, key)
        )""",
)

_OWNER = "conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE"
_KEPT = """id, name, title, workspace, model, created, updated, message_count, fingerprint,
    context_tokens, saves, bytes_collected, bytes_added"""

_FORMAT_2 = (
    # So that a delete on a full disk can give the pages back a few at a time.
    "PRAGMA auto_vacuum = INCREMENTAL",
    # `rewritten_in` and `chosen_in` are the last saves that replaced messages, and choices.
    """CREATE TABLE successor (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL,
        workspace TEXT,
        model TEXT,
        created TEXT NOT NULL,
        updated TEXT NOT NULL,
        message_count INTEGER NOT NULL,
        turn_count INTEGER NOT NULL,
        fingerprint TEXT NOT NULL,
        context_tokens INTEGER,
        revision TEXT NOT NULL,
        saves INTEGER NOT NULL DEFAULT 0,
        rewritten_in INTEGER NOT NULL DEFAULT 0,
        chosen_in INTEGER NOT NULL DEFAULT 0,
        bytes_collected INTEGER NOT NULL DEFAULT 0,
        bytes_added INTEGER NOT NULL DEFAULT 0
    )""",
    # The model, mode and system prompt. They can be long, so they are not in the row above.
    f"CREATE TABLE choices ({_OWNER}, json TEXT NOT NULL, PRIMARY KEY (conversation))",
    f"""CREATE TABLE revisions (
        {_OWNER},
        revision TEXT NOT NULL,
        save INTEGER NOT NULL,
        PRIMARY KEY (conversation, revision)
    ) WITHOUT ROWID""",
    f"""CREATE TABLE turns (
        {_OWNER},
        turn INTEGER NOT NULL,
        status TEXT NOT NULL,
        created TEXT NOT NULL,
        first_message INTEGER NOT NULL,
        message_count INTEGER NOT NULL,
        model TEXT,
        error_code TEXT,
        PRIMARY KEY (conversation, turn)
    ) WITHOUT ROWID""",
    # The resume state at the end of a turn: the local runtime's, and then that of any other.
    f"""CREATE TABLE checkpoints (
        {_OWNER},
        turn INTEGER NOT NULL,
        id TEXT NOT NULL,
        account TEXT NOT NULL,
        system TEXT NOT NULL,
        covers TEXT NOT NULL,
        checkpoint BLOB,
        PRIMARY KEY (conversation, turn)
    )""",
    f"""CREATE TABLE states (
        {_OWNER},
        runtime TEXT NOT NULL,
        turn INTEGER NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (conversation, runtime, turn)
    )""",
    # Each is a summary that the model reads in place of the first `message_count` messages.
    f"""CREATE TABLE compactions (
        {_OWNER},
        message_count INTEGER NOT NULL,
        text TEXT NOT NULL,
        PRIMARY KEY (conversation, message_count)
    )""",
    # For a search: the title's words at position -1, and a turn's at its first message.
    f"""CREATE TABLE words (
        {_OWNER},
        position INTEGER NOT NULL,
        {", ".join(f"{column} INTEGER NOT NULL" for column in search.BITS)},
        text BLOB NOT NULL,
        PRIMARY KEY (conversation, position)
    )""",
    # What stays on this machine, such as remembered answers. It goes by name, as a draft does.
    "CREATE TABLE private (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    # The open turn's messages so far, after a heading at position -1. They go by name, since a
    # conversation has no row until its first turn is over.
    """CREATE TABLE drafts (
        name TEXT NOT NULL,
        position INTEGER NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (name, position)
    )""",
    """INSERT INTO turns
        SELECT id, row_number() OVER ordered, 'unknown', created, position,
            lead(position, 1, message_count) OVER ordered - position, NULL, NULL
        FROM messages JOIN conversations ON id = conversation
        WHERE position = 0 OR json LIKE '{"role":"user"%'
        WINDOW ordered AS (PARTITION BY id ORDER BY position)""",
    f"""INSERT INTO successor ({_KEPT}, rewritten_in, revision, turn_count)
        SELECT {_KEPT}, saves, substr(lineage, 1, instr(lineage || ' ', ' ') - 1),
            (SELECT count(*) FROM turns WHERE conversation = id)
        FROM conversations""",
    """INSERT INTO checkpoints
        SELECT id, turn_count, upstream_id, account, system, covers, checkpoint
        FROM conversations JOIN successor USING (id) WHERE upstream_id IS NOT NULL""",
)


def _to_format_1(connection: Connection) -> None:
    for statement in _FORMAT_1:
        connection.execute(statement)


def _to_format_2(connection: Connection) -> None:
    run = connection.execute
    for statement in _FORMAT_2:
        run(statement)
    query = """SELECT id, old.saves, turn_count, lineage, extras
        FROM conversations AS old JOIN successor USING (id)"""
    for row, saves, turn, lineage, extras in run(query).fetchall():
        revisions = [(row, one, saves - age) for age, one in enumerate(lineage.split())]
        connection.executemany("INSERT OR IGNORE INTO revisions VALUES (?, ?, ?)", revisions)
        for runtime, state in json.loads(extras).items():
            run("INSERT INTO states VALUES (?, ?, ?, ?)", [row, runtime, turn, json.dumps(state)])
    run("DROP TABLE conversations")
    run("ALTER TABLE successor RENAME TO conversations")
    run("CREATE INDEX by_time ON conversations (updated, name)")
    run("CREATE INDEX by_workspace ON conversations (workspace, updated, name)")
    for row, title in run("SELECT id, title FROM conversations").fetchall():
        search.index_title(connection, row, title)
    query = "SELECT json FROM messages WHERE conversation = ? AND position >= ? AND position < ?"
    spans = "SELECT conversation, first_message, message_count FROM turns ORDER BY 1, 2"
    for row, first, count in run(spans).fetchall():
        texts = [text for (text,) in run(query, [row, first, first + count])]
        # A damaged message is reported when its conversation is read, and must not stop the rest.
        with suppress(ValueError, TypeError, AttributeError):
            search.index_messages(connection, row, first, texts)


# Entry N takes a store from format N to N + 1, in one transaction and with foreign keys off.
MIGRATIONS = (_to_format_1, _to_format_2)
FORMAT = len(MIGRATIONS)
