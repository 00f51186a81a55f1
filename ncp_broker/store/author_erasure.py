"""Erasure of some of a note's authors. The note is deleted only with its last author.

The result depends only on the remaining authors, so the store, its backups and other machines all reach the same one.
"""

import json
import posixpath
from collections.abc import Callable, Iterable

import apsw

from ncp_broker.store import note_authors
from ncp_broker.store.cascading_delete import INDEXED_PATHS_SQL, CascadingDeleter
from ncp_broker.store.note_authors import HAS_UNRECORDED_USER_SQL, NoteAuthor
from ncp_broker.trust_limits import MAX_EARNED_TRUST
from ncp_sidecar.jsonrpc import serialize_json

type AuthorPredicate = Callable[[int, NoteAuthor], bool]  # takes the `seq` of a note, and one of its authors

# These hide a note. Without them, an outdated fact would return beside the one that the remaining authors wrote.
_RETAINED_EDGE_TYPES = ("supersedes", "absorbs")


def erase_authors(
    db: apsw.Connection, deleter: CascadingDeleter, note_seqs: Iterable[int], is_erased: AuthorPredicate
) -> None:
    """Erase the authors of `note_seqs` that satisfy `is_erased`. A note with only one author is always deleted."""
    orphaned_seqs = set(note_seqs)
    sql = f"""
        SELECT n.seq FROM json_each(?) CROSS JOIN notes n ON n.seq = value
        WHERE EXISTS (SELECT 1 FROM note_authors WHERE note = n.seq) OR {HAS_UNRECORDED_USER_SQL.format(row="n")}
    """
    for (note_seq,) in list(db.execute(sql, (serialize_json(list(orphaned_seqs)),))):
        if _erase_authors_of_note(db, note_seq, is_erased):
            orphaned_seqs.remove(note_seq)
    condition = f"seq IN (SELECT value FROM json_each('{serialize_json(list(orphaned_seqs))}'))"
    db.execute(f"UPDATE notes SET author = '' WHERE {condition}")  # for the trigger `erased_note`
    deleter.delete_rows("notes", condition)


def _erase_authors_of_note(db: apsw.Connection, note_seq: int, is_erased: AuthorPredicate) -> bool:
    """Return whether the note still has an author."""
    note_authors.insert_implicit_authors(db, note_seq)
    remaining_authors = []
    for author in note_authors.list_note_authors(db, note_seq):
        if is_erased(note_seq, author):
            note_authors.delete_author(db, note_seq, author)
        else:
            remaining_authors.append(author)
    if remaining_authors:
        _delete_unclaimed_files(db, note_seq, remaining_authors)
        _delete_unclaimed_edges(db, note_seq, remaining_authors)
        _update_attribution(db, note_seq, remaining_authors)
    return bool(remaining_authors)


def _delete_unclaimed_files(db: apsw.Connection, note_seq: int, authors: list[NoteAuthor]) -> None:
    """Delete the `files` that none of `authors` passed, with their checksums and index terms."""
    files = {path for author in authors for path in author.files}
    stored_files = [path for (path,) in db.execute("SELECT path FROM note_files WHERE note = ?", (note_seq,))]
    if files.issuperset(stored_files):
        return
    sql = f"""
        INSERT OR IGNORE INTO erased_passages (id, text, paths)
        SELECT p.id, p.text, {INDEXED_PATHS_SQL} FROM passages p WHERE p.note = ? AND p.start = 0
    """
    db.execute(sql, (note_seq,))
    sql = "DELETE FROM note_files WHERE note = ? AND path NOT IN (SELECT value FROM json_each(?))"
    db.execute(sql, (note_seq, json.dumps(list(files))))
    content = db.execute("SELECT group_concat(text, '' ORDER BY start) FROM passages WHERE note = ?", (note_seq,)).get
    citing_text = " ".join([content, *files])
    for (path,) in list(db.execute("SELECT DISTINCT path FROM file_references WHERE note = ?", (note_seq,))):
        if posixpath.basename(path) not in citing_text:
            db.execute("DELETE FROM file_references WHERE note = ? AND path = ?", (note_seq, path))


def _delete_unclaimed_edges(db: apsw.Connection, note_seq: int, authors: list[NoteAuthor]) -> None:
    edge_types = {*_RETAINED_EDGE_TYPES, *(edge_type for author in authors for edge_type in author.edge_types)}
    sql = "DELETE FROM edges WHERE src = ? AND type NOT IN (SELECT value FROM json_each(?))"
    db.execute(sql, (note_seq, json.dumps(list(edge_types))))
    if "derived_from" not in edge_types:
        db.execute("UPDATE notes SET generation = 0 WHERE seq = ?", (note_seq,))


def _update_attribution(db: apsw.Connection, note_seq: int, authors: list[NoteAuthor]) -> None:
    """Attribute the note to its current author if that remains, or else to the user, or else to the earliest."""
    chat_id, name, src = db.execute("SELECT chat, author, src FROM notes WHERE seq = ?", (note_seq,)).get
    current_author = next((author for author in authors if (author.chat_id, author.name) == (chat_id, name)), None)
    verifier = next((author for author in authors if author.is_user_verified), None)
    owner = current_author or verifier or authors[0]
    if not current_author:
        _replace_owner(db, note_seq, owner, previous_name=name)
    if not current_author or (verifier or owner).src != src:
        _replace_source(db, note_seq, owner, verifier or owner)
    sql = "UPDATE notes SET created_at = :created_at, refreshed_at = max(refreshed_at, :created_at) WHERE seq = :seq"
    db.execute(sql, {"created_at": authors[0].created_at, "seq": note_seq})


def _replace_owner(db: apsw.Connection, note_seq: int, owner: NoteAuthor, previous_name: str) -> None:
    sql = "UPDATE notes SET chat = ?, author = ?, layer = ?, drift = ? WHERE seq = ?"
    db.execute(sql, (owner.chat_id, owner.name, owner.layer, owner.drift, note_seq))
    db.execute("UPDATE evidence SET author = ? WHERE note = ? AND author = ?", (owner.name, note_seq, previous_name))
    db.execute("DELETE FROM task_embeddings WHERE note = ?", (note_seq,))
    if not owner.signature:  # which would prove that the owner wrote the same unfiltered text
        db.execute("DELETE FROM raw_contents WHERE note = ?", (note_seq,))


def _replace_source(db: apsw.Connection, note_seq: int, owner: NoteAuthor, source_author: NoteAuthor) -> None:
    """Give the note the source and base trust of `source_author`. It keeps the credit that its text has earned."""
    is_signature_valid = owner.src == source_author.src
    sql = f"""
        UPDATE notes SET src = :src, base_trust = :base_trust, signer = :signer, signature = :signature, trust = iif(
            :src = 'user_verified', :base_trust,
            max(0, min(round(:base_trust + credit, 6), max(:base_trust, {MAX_EARNED_TRUST})))
        ) WHERE seq = :seq
    """
    bindings: dict[str, apsw.Binding] = {
        "src": source_author.src,
        "base_trust": source_author.base_trust,
        "signer": owner.signer if is_signature_valid else None,
        "signature": owner.signature if is_signature_valid else None,
        "seq": note_seq,
    }
    db.execute(sql, bindings)
