"""The `note_authors` table, which records who else has written a note.

It is in this package because erasure needs it, in backups too. A row is identified by its note's id and pipeline with
its own creation time, in the same way as a note, so tombstones and the sync log treat both alike.
"""

import json
from typing import NamedTuple, Self

import apsw

from ncp_broker.store.connection import NamedBindings
from ncp_broker.trust_limits import AGENT_INFERRED_TRUST
from ncp_sidecar.jsonrpc import serialize_json

MIN_INTERVAL_SECONDS = 1e-5  # between two rows of a note, whose times must differ when truncated to microseconds

# Whether the note `{row}` was verified by a repeat that left no row, as in version 0.1.0. The user is then an author.
HAS_UNRECORDED_USER_SQL = """(
    {row}.src = 'user_verified' AND {row}.author != 'user' AND {row}.refreshed_at != {row}.created_at
    AND NOT EXISTS (SELECT 1 FROM note_authors WHERE note = {row}.seq)
)"""

_COLUMNS_SQL = "created_at, chat, author, src, base_trust, layer, drift, signer, signature, files, edge_types"


class NoteAuthor(NamedTuple):
    """What one chat passed under one name, in all its writes of a note."""

    created_at: float
    chat_id: int | None
    name: str
    src: str
    base_trust: float
    layer: str
    drift: float
    signer: str | None
    signature: str | None  # only if it is valid for the text as it is stored
    files: list[str]
    edge_types: list[str]

    @property
    def key(self) -> int:
        """The creation time in microseconds, which identifies the author among those of its note."""
        return int(self.created_at * 1_000_000)

    @property
    def is_user_verified(self) -> bool:
        """Whether this is the user, or a program that wrote with the user's authority."""
        return self.src == "user_verified"

    def merge_repeat(self, repeat: NoteAuthor) -> Self:
        """Add a later write by the same author. Only a verification changes the source and the trust."""
        merged = self._replace(
            files=sorted({*self.files, *repeat.files}), edge_types=sorted({*self.edge_types, *repeat.edge_types})
        )
        is_newly_verified = repeat.is_user_verified and not self.is_user_verified
        if is_newly_verified:
            merged = merged._replace(src=repeat.src, base_trust=repeat.base_trust)
        if is_newly_verified or (repeat.signer and not self.signer and repeat.src == self.src):
            merged = merged._replace(signer=repeat.signer, signature=repeat.signature)
        return merged


def list_note_authors(db: apsw.Connection, note_seq: int) -> list[NoteAuthor]:
    """Return the recorded authors of a note, earliest first."""
    return _select_authors(db, "note = ?", (note_seq,))


def find_author_by_key(db: apsw.Connection, note_seq: int, created_at_microseconds: int) -> NoteAuthor | None:
    """Return the author that the sync log identifies by `created_at_microseconds`."""
    condition = "note = ? AND CAST(created_at * 1000000 AS INTEGER) = ?"
    return next(iter(_select_authors(db, condition, (note_seq, created_at_microseconds))), None)


def has_local_author(db: apsw.Connection, note_seq: int) -> bool:
    """Return whether a chat in this store has written the note. One that only other machines wrote has none."""
    sql = """
        SELECT 1 FROM notes WHERE seq = :note AND chat
        UNION ALL SELECT 1 FROM note_authors WHERE note = :note AND chat LIMIT 1
    """
    return bool(db.execute(sql, {"note": note_seq}).get)


def record_repeat(db: apsw.Connection, note_seq: int, repeat: NoteAuthor) -> None:
    """Record a local repeat. Call it before the repeat changes the note, which still describes its first author."""
    sql = """
        SELECT chat IS :chat_id AND author = :name AND NOT EXISTS (SELECT 1 FROM note_authors WHERE note = seq)
           AND (author = 'user' OR 'user_verified' NOT IN (src, :src))
        FROM notes WHERE seq = :note
    """
    bindings: NamedBindings = {"chat_id": repeat.chat_id, "name": repeat.name, "src": repeat.src, "note": note_seq}
    if db.execute(sql, bindings).get:  # the only author needs a row only to refute `HAS_UNRECORDED_USER_SQL`
        return
    insert_implicit_authors(db, note_seq)
    condition = "note = ? AND chat = ? AND author = ?"
    if authors := _select_authors(db, condition, (note_seq, repeat.chat_id, repeat.name)):
        update_author(db, note_seq, authors[0], repeat)
        return
    latest_created_at = db.execute("SELECT max(created_at) FROM note_authors WHERE note = ?", (note_seq,)).get
    created_at = max(repeat.created_at, latest_created_at + MIN_INTERVAL_SECONDS)
    insert_author(db, note_seq, repeat._replace(created_at=created_at))


def insert_implicit_authors(db: apsw.Connection, note_seq: int) -> None:
    """Insert the authors of whom only the note's own row is evidence: the first, and the user who verified it."""
    sql = f"""
        SELECT {HAS_UNRECORDED_USER_SQL.format(row="n")}, created_at, chat, author, src, base_trust, layer, drift,
               signer, signature, (SELECT json_group_array(path) FROM note_files WHERE note = n.seq),
               (SELECT json_group_array(DISTINCT type) FROM edges e WHERE e.src = n.seq)
        FROM notes n
        WHERE seq = ? AND NOT EXISTS (SELECT 1 FROM note_authors a WHERE note = n.seq AND a.created_at = n.created_at)
    """
    row = db.execute(sql, (note_seq,)).get
    if not row:
        return
    has_unrecorded_user, *columns = row
    first_author = _parse_author(columns)
    if has_unrecorded_user:
        sql = "SELECT u.id FROM chats c JOIN chats u ON u.key = 'user:' || c.project WHERE c.id = ?"
        user = first_author._replace(
            created_at=first_author.created_at + MIN_INTERVAL_SECONDS,
            chat_id=db.execute(sql, (first_author.chat_id,)).get,
            name="user",
            drift=0,
            signer=None,
            signature=None,
            edge_types=[],
        )
        insert_author(db, note_seq, user)
        first_author = first_author._replace(
            src="agent_inferred", base_trust=AGENT_INFERRED_TRUST, signer=None, signature=None
        )
    insert_author(db, note_seq, first_author)


def insert_author(db: apsw.Connection, note_seq: int, author: NoteAuthor) -> None:
    """Insert `author`, whom the note must not have yet."""
    sql = f"INSERT INTO note_authors (note, {_COLUMNS_SQL}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    *columns, files, edge_types = author
    db.execute(sql, (note_seq, *columns, serialize_json(sorted(files)), serialize_json(sorted(edge_types))))


def update_author(db: apsw.Connection, note_seq: int, author: NoteAuthor, repeat: NoteAuthor) -> None:
    """Merge `repeat` into the stored `author`. Nothing is written if it adds nothing."""
    merged = author.merge_repeat(repeat)
    if merged == author:
        return
    sql = """
        UPDATE note_authors
        SET src = :src, base_trust = :base_trust, signer = :signer, signature = :signature, files = :files,
            edge_types = :edge_types
        WHERE note = :note AND created_at = :created_at
    """
    json_columns = {"files": serialize_json(merged.files), "edge_types": serialize_json(merged.edge_types)}
    db.execute(sql, {**merged._asdict(), **json_columns, "note": note_seq})


def delete_author(db: apsw.Connection, note_seq: int, author: NoteAuthor) -> None:
    """Delete the row of `author`, and leave the note as it is."""
    db.execute("DELETE FROM note_authors WHERE note = ? AND created_at = ?", (note_seq, author.created_at))


def clear_author_signer(db: apsw.Connection, identity_id: str) -> None:
    """Mark every write that the revoked identity `identity_id` signed as unverified."""
    db.execute("UPDATE note_authors SET signer = NULL WHERE signer = ?", (identity_id,))


def _select_authors(db: apsw.Connection, condition: str, bindings: apsw.Bindings) -> list[NoteAuthor]:
    sql = f"SELECT {_COLUMNS_SQL} FROM note_authors WHERE {condition} ORDER BY created_at"
    return [_parse_author(list(row)) for row in db.execute(sql, bindings)]


def _parse_author(columns: list[apsw.SQLiteValue]) -> NoteAuthor:
    *scalar_columns, files_json, edge_types_json = columns
    return NoteAuthor._make([*scalar_columns, json.loads(str(files_json)), json.loads(str(edge_types_json))])
