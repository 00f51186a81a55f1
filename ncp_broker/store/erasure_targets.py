"""The kinds of thing that can be erased, and the rows that each comprises."""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import apsw

from ncp_broker.store import author_erasure, projects
from ncp_broker.store.cascading_delete import CascadingDeleter, DeletedRowCounts
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_sidecar.jsonrpc import serialize_json

# A backup may predate a move or a merge, so there the project has another root, or is several projects.
_PROJECT_IDS_SQL = """(
    SELECT id FROM projects WHERE iif(:uids = '[]', root = :root, uid IN (SELECT value FROM json_each(:uids)))
    UNION SELECT project FROM project_aliases WHERE uid IN (SELECT value FROM json_each(:uids))
)"""
_IN_PROJECT_SQL = f"project IN {_PROJECT_IDS_SQL}"
_ALL_ROWS_SQL = f"{_IN_PROJECT_SQL} AND seq <= coalesce(:max_seq, seq)"
_NOTE_AND_ABSORBED_SQL = f"""
    WITH RECURSIVE merged (seq) AS (
        SELECT seq FROM notes WHERE id = :name AND pipeline = :pipeline AND {_IN_PROJECT_SQL}
        UNION SELECT dst FROM merged JOIN edges ON src = seq AND type = 'absorbs'
    ) SELECT seq FROM merged
"""
# After the backup was made, the note may have lost its id to another machine's note, and gained a `#` suffix.
_NOTE_IN_BACKUP_SQL = f"""
    digest = :digest AND pipeline = :pipeline AND {_IN_PROJECT_SQL} AND instr(:name || '#', id || '#') = 1
"""
_CHAT_IDS_SQL = "(SELECT id FROM chats WHERE address = :name OR parent = (SELECT id FROM chats WHERE address = :name))"
# Sync may have added a `#` suffix to the id or not, and `$` is the character after it.
_NOTES_OF_AUTHOR_SQL = f"""
    SELECT seq FROM notes WHERE id >= :name AND id < :name || '$' AND pipeline = :pipeline AND {_IN_PROJECT_SQL} AND (
        CAST(created_at * 1000000 AS INTEGER) = :author_key
        OR :author_key IN (SELECT CAST(a.created_at * 1000000 AS INTEGER) FROM note_authors a WHERE note = seq)
    )
"""
_NOTES_OF_CHAT_SQL = f"""
    SELECT seq FROM notes WHERE chat IN {_CHAT_IDS_SQL}
    UNION SELECT note FROM note_authors WHERE chat IN {_CHAT_IDS_SQL}
"""

# A batch is deleted in one transaction, which must be much shorter than a hook's timeout.
_BATCH_BYTES = 1 << 20
_ROW_OVERHEAD_BYTES = 2048  # deleting a row with its index entries takes about as long as this much text
_ROW_SIZE_SQL_BY_TABLE = {"notes": "length", "turns": "octet_length(full_result)", "messages": "octet_length(text)"}


class ErasureKind(StrEnum):
    """What an `ErasureTarget` names. Results report the value as `kind`."""

    NOTE = "note"  # with the notes that it absorbed
    NOTE_IN_BACKUP = "copy"
    NOTE_AUTHOR = "author"  # and the note, if it has no other
    OUTCOME = "outcome"
    MESSAGES = "messages"
    TURN = "turn"
    CHAT = "chat"
    PROJECT = "project"
    ALL_NOTES = "notes"
    ALL_TURNS = "turns"
    ROW_BATCH = "rows"  # a part of a large target, valid in one database only


_SINGLE_RECORD_KINDS = (
    ErasureKind.NOTE,
    ErasureKind.NOTE_IN_BACKUP,
    ErasureKind.NOTE_AUTHOR,
    ErasureKind.TURN,
    ErasureKind.OUTCOME,
)
_TABLE_AND_CONDITION_BY_KIND = {
    ErasureKind.NOTE: ("notes", f"seq IN ({_NOTE_AND_ABSORBED_SQL})"),
    ErasureKind.NOTE_IN_BACKUP: ("notes", _NOTE_IN_BACKUP_SQL),
    ErasureKind.OUTCOME: ("outcomes", f"id = :name AND {_IN_PROJECT_SQL}"),
    ErasureKind.MESSAGES: ("messages", "id IN (SELECT value FROM json_each(:name))"),
    ErasureKind.TURN: ("turns", f"id = :name AND pipeline = :pipeline AND {_IN_PROJECT_SQL}"),
    ErasureKind.ALL_NOTES: ("notes", _ALL_ROWS_SQL),
    ErasureKind.ALL_TURNS: ("turns", _ALL_ROWS_SQL),
}


class ErasureTarget(NamedTuple):
    """Something to erase. It is identified by natural keys, because a backup may have other row ids."""

    kind: ErasureKind
    project_root: str
    name: str = ""  # a record's id, a chat's address, a JSON array of message ids, or a JSON object of row ids
    pipeline: str = ""
    digest: bytes = b""  # of the content, for `NOTE_IN_BACKUP`
    project_uids: tuple[str, ...] = ()  # if not empty, these identify the project instead of `project_root`
    max_seq: int | None = None  # the last row of `ALL_NOTES` or `ALL_TURNS`
    author_key: int = 0  # the creation time of a `NOTE_AUTHOR`, in microseconds
    chat_address: str = ""  # for a `ROW_BATCH` of a chat

    @classmethod
    def from_message_ids(cls, message_ids: Sequence[str]) -> Self:
        """Return a target for `message_ids`, which are unique across projects."""
        return cls(ErasureKind.MESSAGES, project_root="", name=serialize_json(message_ids))

    @property
    def bindings(self) -> NamedBindings:
        """The named parameters of the erasure statements."""
        return {
            "root": self.project_root,
            "uids": serialize_json(self.project_uids),
            "name": self.name,
            "pipeline": self.pipeline,
            "digest": self.digest,
            "max_seq": self.max_seq,
            "author_key": self.author_key,
        }


def erase_target(db: apsw.Connection, target: ErasureTarget) -> DeletedRowCounts:
    """Delete the rows of `target`, and count them by table. Call it in a transaction with foreign keys disabled."""
    deleter = CascadingDeleter(db, target.bindings)
    match target.kind:
        case ErasureKind.ROW_BATCH:
            _delete_batch(db, deleter, target)
        case ErasureKind.NOTE_AUTHOR:
            note_seqs = _list_seqs(db, _NOTES_OF_AUTHOR_SQL, target.bindings)
            author_erasure.erase_authors(db, deleter, note_seqs, lambda _seq, author: author.key == target.author_key)
        case ErasureKind.CHAT:
            _erase_chat_from_notes(db, deleter, target.name, _list_seqs(db, _NOTES_OF_CHAT_SQL, target.bindings))
            _delete_chat(deleter)
        case ErasureKind.PROJECT:
            _delete_project(deleter)
        case _:
            deleter.delete_rows(*_TABLE_AND_CONDITION_BY_KIND[target.kind])
    deleter.drop_temporary_tables()
    return deleter.deleted_row_counts


def has_note_author(db: DatabaseConnection, target: ErasureTarget) -> bool:
    """Return whether the store has the `NOTE_AUTHOR` that `target` names."""
    return bool(_list_seqs(db, _NOTES_OF_AUTHOR_SQL, target.bindings))


def resolve_backup_targets(db: DatabaseConnection, targets: Sequence[ErasureTarget]) -> list[ErasureTarget]:
    """Return the targets to erase from backups, given `targets` that are still in the store `db`.

    A backup may predate a merge, and its ids may belong to other notes. So each note, and each note that it absorbed,
    is identified by its content digest too.
    """
    targets = [_add_project_uids(db, target) for target in targets]
    backup_targets = [target for target in targets if target.kind != ErasureKind.NOTE]
    sql = f"SELECT id, digest FROM notes WHERE seq IN ({_NOTE_AND_ABSORBED_SQL}) ORDER BY seq"
    for target in targets:
        if target.kind == ErasureKind.NOTE:
            for note_id, digest in db.execute(sql, target.bindings):
                backup_targets.append(target._replace(kind=ErasureKind.NOTE_IN_BACKUP, name=note_id, digest=digest))
    return backup_targets


def list_record_ids(targets: Sequence[ErasureTarget]) -> list[str]:
    """Return the ids of the single records that `targets` name."""
    record_ids = []
    for target in targets:
        if target.kind == ErasureKind.MESSAGES:
            record_ids += json.loads(target.name)
        elif target.kind in _SINGLE_RECORD_KINDS:
            record_ids.append(target.name)
    return record_ids


def limit_to_existing_rows(db: DatabaseConnection, target: ErasureTarget) -> ErasureTarget:
    """Return a target for all notes or turns that omits those written from now on, or else `target` itself."""
    if target.kind not in (ErasureKind.ALL_NOTES, ErasureKind.ALL_TURNS):
        return target
    return target._replace(max_seq=db.execute(f"SELECT coalesce(max(seq), 0) FROM {target.kind}").get)


def split_into_batches(db: DatabaseConnection, target: ErasureTarget) -> list[ErasureTarget]:
    """Return the batches to erase before `target`, so that less than one batch of it is left. Most have none."""
    empty_batch = target._replace(
        kind=ErasureKind.ROW_BATCH, chat_address=target.name if target.kind == ErasureKind.CHAT else ""
    )
    batches = []
    seqs_by_table: dict[str, list[int]] = {}
    batch_bytes = 0
    for table, condition in _get_bulk_conditions(target.kind).items():
        sql = f"SELECT seq, {_ROW_SIZE_SQL_BY_TABLE[table]} FROM {table} WHERE {condition} ORDER BY seq"
        for seq, row_bytes in db.execute(sql, target.bindings):
            seqs_by_table.setdefault(table, []).append(seq)
            batch_bytes += row_bytes + _ROW_OVERHEAD_BYTES
            if batch_bytes >= _BATCH_BYTES:
                batches.append(empty_batch._replace(name=serialize_json(seqs_by_table)))
                seqs_by_table = {}
                batch_bytes = 0
    return batches


def _get_bulk_conditions(kind: ErasureKind) -> dict[str, str]:
    """Select, by table, the rows that `erase_target` deletes or transfers, and that can be numerous."""
    match kind:
        case ErasureKind.CHAT:
            written_by_chat = f"chat IN {_CHAT_IDS_SQL}"
            return {"notes": written_by_chat, "turns": written_by_chat, "messages": f"sender IN {_CHAT_IDS_SQL}"}
        case ErasureKind.PROJECT:
            return dict.fromkeys(_ROW_SIZE_SQL_BY_TABLE, f"{_IN_PROJECT_SQL} AND project")
        case ErasureKind.ALL_NOTES | ErasureKind.ALL_TURNS | ErasureKind.MESSAGES:
            return dict([_TABLE_AND_CONDITION_BY_KIND[kind]])
    return {}


def _add_project_uids(db: DatabaseConnection, target: ErasureTarget) -> ErasureTarget:
    project_id = projects.find_project_id(db, target.project_root)
    return target._replace(project_uids=tuple(projects.list_project_uids(db, project_id))) if project_id else target


def _list_seqs(db: apsw.Connection, sql: str, bindings: NamedBindings) -> list[int]:
    return [seq for (seq,) in db.execute(sql, bindings)]


def _delete_batch(db: apsw.Connection, deleter: CascadingDeleter, batch: ErasureTarget) -> None:
    for table, seqs in json.loads(batch.name).items():
        if table == "notes" and batch.chat_address:
            _erase_chat_from_notes(db, deleter, batch.chat_address, seqs)
        else:
            deleter.delete_rows(table, f"seq IN (SELECT value FROM json_each(:name, '$.{table}'))")


def _erase_chat_from_notes(db: apsw.Connection, deleter: CascadingDeleter, address: str, note_seqs: list[int]) -> None:
    """Delete those of a chat's notes that no other chat has written, and transfer the rest."""
    chat_ids = _list_seqs(db, f"SELECT id FROM {_CHAT_IDS_SQL}", {"name": address})
    author_erasure.erase_authors(db, deleter, note_seqs, lambda _seq, author: author.chat_id in chat_ids)


def _delete_chat(deleter: CascadingDeleter) -> None:
    """Delete a chat with its subagents, all else that they wrote, and the messages that only they received."""
    chat_ids = _CHAT_IDS_SQL
    deleter.delete_rows(
        "messages",
        f"""
            seq IN (SELECT message FROM deliveries WHERE chat IN {chat_ids}) AND NOT EXISTS (
                SELECT 1 FROM deliveries WHERE message = messages.seq AND coalesce(chat NOT IN {chat_ids}, TRUE)
            )
        """,
    )
    deleter.delete_rows("messages", "sender IS NULL AND instr(text, :name)")
    deleter.delete_rows("events", "instr(description, :name)")
    deleter.delete_rows("chats", "address = :name")
    deleter.delete_rows("idempotency_keys", "TRUE")


def _delete_project(deleter: CascadingDeleter) -> None:
    """Delete a project. Global notes that its chats wrote remain, as do records imported into other projects."""
    chat_ids = f"(SELECT id FROM chats WHERE {_IN_PROJECT_SQL})"
    for table in ("notes", "turns", "memos", "outcomes"):
        deleter.execute_statement(f"UPDATE {table} SET chat = NULL WHERE NOT {_IN_PROJECT_SQL} AND chat IN {chat_ids}")
    deleter.delete_rows("projects", f"id IN {_PROJECT_IDS_SQL} AND id")  # the global project has id 0, and stays
    deleter.delete_rows("idempotency_keys", "TRUE")
