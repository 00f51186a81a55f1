"""The steps of one erasure, which run on a worker thread."""

import asyncio
import collections
import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from ncp_broker.chats import chat_records
from ncp_broker.coordination import claims, file_watches
from ncp_broker.messaging import deliveries, message_history
from ncp_broker.notes import note_records, term_erasure
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.services import backup_erasure
from ncp_broker.services.content_purge import ContentPurger
from ncp_broker.services.erasure_resolution import ErasureRequest, resolve_erasure_target
from ncp_broker.services.erasure_results import (
    REPORTED_TABLES,
    ClearResult,
    ErasurePreview,
    ErasureResult,
    ErasureSummary,
)
from ncp_broker.store import backups, erasure, erasure_targets, idempotency, projects
from ncp_broker.store.cascading_delete import DeletedRowCounts
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget, erase_target
from ncp_broker.store.outbox_position import get_last_outbox_seq
from ncp_broker.store.permanent_erasure import erase_target_permanently
from ncp_broker.text_formatting import replace_surrogates
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

type IdempotencyKey = tuple[str, int]  # client id, request number
ClearableTable = Literal["notes", "messages", "turns"]

_BACKUP_KIND_BY_TABLE: dict[ClearableTable, backups.BackupKind] = {
    "notes": "before-clear-notes",
    "messages": "before-clear-messages",
    "turns": "before-clear-turns",
}
_KINDS_WITH_CHATS = (ErasureKind.CHAT, ErasureKind.PROJECT)
_TOPICS_OF_ERASED_CHATS = (
    chat_records.CHAT_STATE_TOPIC,
    chat_records.CHAT_PRESENCE_TOPIC,
    claims.CLAIMS_TOPIC,
    deliveries.DEADLINES_TOPIC,
    file_watches.FILE_WATCHES_TOPIC,
)
_MAX_REINDEXED_PASSAGES = 1000  # in one transaction of the store


class ErasureJob:
    """The blocking part of an erasure. Its thread holds `BACKUP_LOCK`, so no backup or other erasure overlaps it."""

    def __init__(
        self,
        home: HomePaths,
        store: Store,
        remove_indexed_passages: Callable[[list[int]], None],
        loop: asyncio.AbstractEventLoop,
        reader: DatabaseConnection,
    ) -> None:
        self._home = home
        self._store = store
        self._remove_indexed_passages = remove_indexed_passages
        self._loop = loop
        self._reader = reader
        self.purger = ContentPurger(
            self._run_step, store.page_scrubber, store.busy_timeout_seconds, _MAX_REINDEXED_PASSAGES
        )

    def preview_on_copy(self, request: ErasureRequest) -> ErasurePreview:
        """Do a dry run in a temporary copy of the store, because it would occupy the writer for too long."""
        self._home.scratch_directory.mkdir(mode=0o700, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=self._home.scratch_directory) as directory,
            contextlib.closing(DatabaseConnection(Path(directory) / "preview.db", self._store.clock)) as db,
        ):
            db.pragma("synchronous", "off")
            with db.backup("main", self._reader, "main") as backup:
                backup.step()
            return run_dry_run(db, request)

    def run_once(self, erase: Callable[[], JsonObject], idempotency_key: IdempotencyKey) -> JsonObject:
        """Call `erase` unless the request is a resent one that has taken effect, and then purge the store."""
        stored_result = idempotency.find_stored_result(self._reader, *idempotency_key)
        try:
            result: JsonObject = erase() if stored_result is None else json.loads(stored_result)
        finally:
            self._update_search_indexes()
        self.purger.purge_store(self._home)
        return result

    def erase_records(
        self, request: ErasureRequest, idempotency_key: IdempotencyKey, delete_transcript_indexes: Callable[[], None]
    ) -> JsonObject:
        """Delete what `request` names, and return the stored result."""
        target = resolve_erasure_target(self._reader, request)
        if target.kind in _KINDS_WITH_CHATS:
            delete_transcript_indexes()
        # The store comes last: once the target is gone from there, a retry after a crash could not resolve it.
        backup_targets = erasure_targets.resolve_backup_targets(self._reader, [target])
        backup_result = backup_erasure.erase_from_backups(self._home, backup_targets)
        # A project gets one tombstone, and none for its records.
        batch_summary = self._erase_batches(target, erase_target if request.is_project else erase_target_permanently)

        def erase_remainder(db: DatabaseConnection) -> JsonObject:
            if target.kind in _KINDS_WITH_CHATS:
                _prepare_chat_erasure(db)
            summary = _erase_and_summarize(db, request, target).add_batches(batch_summary)
            idempotency.erase_results(db, erasure_targets.list_record_ids(backup_targets))
            return ErasureResult(summary, backup_result.cleaned_count, backup_result.unreadable_names).to_json()

        return self._run_transaction(_make_idempotent(erase_remainder, idempotency_key))

    def clear_records(
        self, project_id: int, project_root: str, table: ClearableTable, idempotency_key: IdempotencyKey
    ) -> JsonObject:
        """Back up the store, delete the project's rows in `table`, and return the stored result."""
        if table != "turns" and projects.is_project_shared(self._reader, project_id):
            raise Refusal(
                f"This project is shared, so clearing its {table} would erase them on other machines too. "
                "Run `ncp sync leave` first.",
                ErrorCode.ALREADY_SHARED,
            )
        if table == "messages":
            message_ids = message_history.list_deletable_message_ids(self._reader, project_id)
            target = ErasureTarget.from_message_ids(message_ids)
        else:
            target = ErasureTarget(ErasureKind(table), project_root)
        target = erasure_targets.limit_to_existing_rows(self._reader, target)
        backup_path = self._back_up_store(_BACKUP_KIND_BY_TABLE[table])
        batch_row_count = self._erase_batches(target, erase_target).row_counts.get(table, 0)

        def clear_remainder(db: DatabaseConnection) -> JsonObject:
            return ClearResult(batch_row_count + erase_target(db, target)[table], backup_path).to_json()

        return self._run_transaction(_make_idempotent(clear_remainder, idempotency_key))

    def erase_replicated_targets(self, targets: Sequence[ErasureTarget]) -> None:
        """Erase `targets` from the backups and the store, and purge it."""
        backup_targets = erasure_targets.resolve_backup_targets(self._reader, targets)
        backup_erasure.erase_from_backups(self._home, backup_targets)
        record_ids = erasure_targets.list_record_ids(backup_targets)
        self._run_transaction(lambda db: idempotency.erase_results(db, record_ids))
        try:
            for target in targets:
                self._run_transaction(functools.partial(erase_target_permanently, target=target))
        finally:
            self._update_search_indexes()
        self.purger.purge_store(self._home)

    def resume_purge(self) -> None:
        """Finish an interrupted purge, also in the backups that have meanwhile copied its `erased_passages`."""
        if term_erasure.has_pending_terms(self._reader):
            backup_erasure.erase_from_backups(self._home, targets=[])
        self.purger.purge_store(self._home)

    def _erase_batches(
        self, target: ErasureTarget, erase: Callable[[DatabaseConnection, ErasureTarget], DeletedRowCounts]
    ) -> ErasureSummary:
        """Apply `erase` to the bulk of a large `target`, in one transaction for each batch."""

        def erase_batch(db: DatabaseConnection, batch: ErasureTarget) -> tuple[DeletedRowCounts, bool]:
            previous_outbox_seq = get_last_outbox_seq(db)
            return erase(db, batch), get_last_outbox_seq(db) > previous_outbox_seq

        row_counts: DeletedRowCounts = collections.Counter()
        is_replicated = False
        for batch in erasure_targets.split_into_batches(self._reader, target):
            batch_counts, is_batch_replicated = self._run_transaction(functools.partial(erase_batch, batch=batch))
            row_counts += batch_counts
            is_replicated |= is_batch_replicated
        return ErasureSummary(target.kind, row_counts, [], is_replicated)

    def _update_search_indexes(self) -> None:
        self._remove_indexed_passages(term_erasure.list_erased_passage_ids(self._reader))

    def _run_step[T](self, step: Callable[[DatabaseConnection], T], /) -> T:
        return asyncio.run_coroutine_threadsafe(self._store.run_on_writer(step), self._loop).result()

    def _run_transaction[T](self, erase: Callable[[DatabaseConnection], T]) -> T:
        def run_erase(db: DatabaseConnection) -> T:
            with erasure.open_erasure_transaction(db, self._home):
                return erase(db)

        return self._run_step(run_erase)

    def _back_up_store(self, kind: backups.BackupKind) -> str:
        try:
            backup_path = backups.create_backup_path(self._home, kind)
            backups.copy_database(self._home.store_file, backup_path)
        except OSError as error:
            raise Refusal(
                f"The backup could not be written ({error.strerror}), so nothing was cleared. "
                "Free some disk space or fix the backup directory's permissions.",
                ErrorCode.FILE_ACCESS_FAILED,
            ) from None
        return replace_surrogates(backup_path)


def _make_idempotent(
    effect: Callable[[DatabaseConnection], JsonObject], idempotency_key: IdempotencyKey
) -> Callable[[DatabaseConnection], JsonObject]:
    def run_once(db: DatabaseConnection) -> JsonObject:
        return dict(json.loads(idempotency.run_idempotently(db, *idempotency_key, lambda: serialize_json(effect(db)))))

    return run_once


def _prepare_chat_erasure(db: DatabaseConnection) -> None:
    """Keep requests in flight from acting as a later chat or project, and have background jobs reload their state."""
    db.reserve_row_ids("chats")
    db.reserve_row_ids("projects")
    for topic in _TOPICS_OF_ERASED_CHATS:
        db.publish_after_commit(topic)
    for chat in chat_records.list_all_open_chats(db):  # it may be waiting for an erased chat's answer
        db.publish_after_commit(deliveries.get_inbox_topic(chat.id))


def run_dry_run(db: DatabaseConnection, request: ErasureRequest) -> ErasurePreview:
    """Erase what `request` names in a transaction that is rolled back, and return the effect."""
    with erasure.open_dry_run_transaction(db):
        target = resolve_erasure_target(db, request)
        summary = _erase_and_summarize(db, request, target)
    return ErasurePreview(summary, target.project_root)


def _erase_and_summarize(db: DatabaseConnection, request: ErasureRequest, target: ErasureTarget) -> ErasureSummary:
    scope = request.location.get_visibility_scope(target.pipeline or request.pipeline)
    superseded_ids = _list_superseded_ids(db, scope, target.name) if target.kind == ErasureKind.NOTE else []
    previous_outbox_seq = get_last_outbox_seq(db)
    row_counts = erase_target_permanently(db, target)
    return ErasureSummary(
        kind=target.kind,
        row_counts={table: row_counts[table] for table in REPORTED_TABLES if row_counts[table]},
        restored_note_ids=[note_id for note_id in superseded_ids if _is_current_note(db, scope, note_id)],
        is_replicated=get_last_outbox_seq(db) > previous_outbox_seq,
    )


def _list_superseded_ids(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> list[str]:
    note = note_records.get_note_by_id(db, scope, note_id)
    if not note:
        return []
    return [edge.target_id for edge in note_records.list_outgoing_edges(db, note) if edge.type == "supersedes"]


def _is_current_note(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> bool:
    note = note_records.get_note_by_id(db, scope, note_id)
    return note is not None and note_records.is_note_current(db, scope, note)
