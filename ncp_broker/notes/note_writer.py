"""Every write to the tables `notes`, `passages`, `passage_terms`, `raw_contents` and `note_files`.

A note's content is never updated: a correction is a new note with an edge to the old one. The policy for what to write
is in the `note_*` services.
"""

import hashlib
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from ncp_broker.embedding.vector_storage import NEW_PASSAGES_TOPIC
from ncp_broker.notes import full_text_search, passage_splitting
from ncp_broker.notes.full_text_search import IndexTerms
from ncp_broker.notes.note_records import Note
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation.terminal_output_filter import filter_terminal_output
from ncp_sidecar.errors import ErrorCode, Refusal


class TokenizedPassage(NamedTuple):
    """A passage with the terms under which it is indexed."""

    start_offset: int
    text: str
    terms: IndexTerms


class TokenizedContent:
    """A note's filtered text with its digest and passages. Build it outside the transaction, because that is slow."""

    def __init__(self, raw_content: str, files: list[str]) -> None:
        self.content = filter_terminal_output(raw_content)
        if not self.content.strip():
            raise Refusal("`content` is empty. Pass the fact to store as `content`.", ErrorCode.INVALID_ARGUMENT)
        self.raw_content = raw_content if raw_content != self.content else None
        self.files = files
        self.digest = _compute_content_digest(self.content)
        self.passages: list[TokenizedPassage] = []
        for start_offset, text in passage_splitting.split_into_passages(self.content):
            indexed_text = " ".join([text, *files]) if start_offset == 0 else text
            self.passages.append(TokenizedPassage(start_offset, text, full_text_search.extract_terms(indexed_text)))


class NoteTrustUpdate(NamedTuple):
    """The columns that calibration computes for the note `seq`."""

    seq: int
    trust: float
    credit: float
    read_count: int
    has_negative_evidence: bool


def _compute_content_digest(content: str) -> bytes:
    """Hash `content` without its indentation, because a model writes recalled text back as it was rendered."""
    if "\n" in content:
        content = textwrap.dedent(content)
    return hashlib.blake2b(content.strip().encode(), digest_size=16).digest()


def insert_note(
    db: DatabaseConnection,
    note: Note,
    content: TokenizedContent,
    *,
    chat_id: int,
    base_trust: float,
    signature: str | None,
) -> Note:
    """Insert `note` with its content, and return it with its assigned `seq`. Raise `Refusal` if its id is in use."""
    sql = """
        INSERT INTO notes (
            id, project, pipeline, layer, src, trust, author, drift, generation, length, created_at, refreshed_at,
            valid_from, valid_to, signer, is_disputed, digest, chat, base_trust, signature
        ) VALUES (
            :id, :project, :pipeline, :layer, :src, :trust, :author, :drift, :generation, :length, :created_at,
            :refreshed_at, :valid_from, :valid_to, :signer, :is_disputed, :digest, :chat, :base_trust, :signature
        ) ON CONFLICT DO NOTHING
    """
    bindings = note._asdict()
    bindings.update(digest=content.digest, chat=chat_id, base_trust=base_trust, signature=signature)
    db.execute(sql, bindings)
    if not db.changes():  # RETURNING would build a temporary table, which costs more than the insert
        raise Refusal(
            f"A note with the id {note.id} already exists. To correct it, pass it as `supersedes` and use a new id.",
            ErrorCode.ALREADY_EXISTS,
        )
    note_seq = db.last_insert_rowid()
    insert_note_content(db, note_seq, content)
    return note._replace(seq=note_seq)


def insert_note_content(db: DatabaseConnection, note_seq: int, content: TokenizedContent) -> None:
    """Insert the passages, index terms, raw content and files of a new note, and notify the embedder."""
    for passage in content.passages:
        db.execute(
            "INSERT INTO passages (note, start, word_count, text) VALUES (?, ?, ?, ?)",
            (note_seq, passage.start_offset, passage.terms.word_count, passage.text),
        )
        # FTS5 writes a segment at each savepoint that follows an insert, which would slow a batch several times over.
        db.defer_until_commit(
            "INSERT INTO passage_terms (rowid, terms) VALUES (?, ?)", (db.last_insert_rowid(), passage.terms.text)
        )
    if content.raw_content:
        db.execute("INSERT INTO raw_contents (note, text) VALUES (?, ?)", (note_seq, content.raw_content))
    insert_note_files(db, note_seq, content.files)
    db.publish_after_commit(NEW_PASSAGES_TOPIC)


def insert_note_files(db: DatabaseConnection, note_seq: int, files: Iterable[str]) -> None:
    """Add those of `files` that the note does not list yet."""
    for path in files:
        db.execute("INSERT OR IGNORE INTO note_files (note, path) VALUES (?, ?)", (note_seq, path))


def set_note_id(db: DatabaseConnection, note_seq: int, note_id: str) -> None:
    """Rename a note whose id conflicts with that of an older note from another machine."""
    db.execute("UPDATE notes SET id = ? WHERE seq = ?", (note_id, note_seq))


def set_note_refreshed_at(db: DatabaseConnection, note_seq: int, refreshed_at: float) -> None:
    """Record when the note was last repeated. In a shared project, a trigger queues the note for sync."""
    db.execute("UPDATE notes SET refreshed_at = ? WHERE seq = ?", (refreshed_at, note_seq))


def set_note_disputed(db: DatabaseConnection, note_seq: int, *, is_disputed: bool) -> None:
    """Start or end a dispute. In a shared project, a trigger queues the change for sync."""
    db.execute("UPDATE notes SET is_disputed = ? WHERE seq = ?", (is_disputed, note_seq))


def set_note_signature(db: DatabaseConnection, note_seq: int, signer: str | None, signature: str | None) -> None:
    """Replace the note's signature. `signer` is the id of the identity that made it, or None if it is unverified."""
    db.execute("UPDATE notes SET signer = ?, signature = ? WHERE seq = ?", (signer, signature, note_seq))


def mark_note_user_verified(db: DatabaseConnection, note_seq: int, trust: float) -> None:
    """Change the note's source to `user_verified`, and set both its trust and its base trust."""
    sql = "UPDATE notes SET src = 'user_verified', trust = :trust, base_trust = :trust WHERE seq = :seq"
    db.execute(sql, {"trust": trust, "seq": note_seq})


def clear_note_signer(db: DatabaseConnection, identity_id: str) -> None:
    """Mark every note that the revoked identity `identity_id` signed as unverified."""
    db.execute("UPDATE notes SET signer = NULL WHERE signer = ?", (identity_id,))


def update_note_trust(db: DatabaseConnection, updates: Iterable[NoteTrustUpdate]) -> None:
    """Store the results of a calibration step."""
    sql = """
        UPDATE notes
        SET trust = :trust, credit = :credit, read_count = :read_count, has_negative_evidence = :has_negative_evidence
        WHERE seq = :seq
    """
    db.executemany(sql, [update._asdict() for update in updates])
