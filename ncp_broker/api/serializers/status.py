"""The JSON report on the broker and the caller's project, which `status` returns and `explain` summarizes."""

import os
import time

import psutil

from ncp_broker.api.request_context import RequestContext
from ncp_broker.api.serializers.chats import serialize_chat
from ncp_broker.api.serializers.held_messages import serialize_held_messages
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME
from ncp_broker.embedding import model_files, vector_storage
from ncp_broker.embedding.embedder import EmbedderState
from ncp_broker.messaging import inbox, wakes
from ncp_broker.notes import note_statistics
from ncp_broker.services import earlier_projects
from ncp_broker.store import backups
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import evidence, memos
from ncp_sidecar import __version__
from ncp_sidecar.jsonrpc import JsonObject


def collect_status(db: DatabaseConnection, context: RequestContext) -> JsonObject:
    """Return the status report. Outside a project, `notes` counts the whole store."""
    broker = context.broker
    project = context.project_location.project
    project_id = context.project_location.project_id
    pipeline = context.pipeline
    store_note_count = note_statistics.count_all_notes(db)
    return {
        "broker": {
            "pid": os.getpid(),
            "version": __version__,
            "uptime_seconds": round(time.monotonic() - broker.started_at),
            "memory_bytes": psutil.Process().memory_info().rss,
        },
        "home": os.fsencode(broker.home.path).decode(errors="replace"),
        "project": project.root if project else None,
        "earlier_projects": [
            summary.to_json() | {"command": summary.merge_command}
            for summary in earlier_projects.list_earlier_projects(db, project_id)
        ],
        "notes": note_statistics.count_notes(db, project_id, pipeline) if project else store_note_count,
        "notes_in_store": store_note_count,
        "may_be_lost": not store_note_count and bool(backups.find_latest_backup(broker.home)),
        **note_statistics.count_hidden_and_disputed_notes(db, project_id, pipeline),
        "pending_evidence": evidence.count_pending_evidence(db, project_id, pipeline),
        "memos": {
            **memos.get_memo_statistics(db, project_id, pipeline),
            "enabled": context.settings.memoization.enabled,
        },
        "chats": [
            serialize_chat(chat, db.clock())
            for chat in chat_records.list_open_chats(db, project_id)
            if chat.agent != USER_AGENT_NAME and chat.is_in_pipeline(pipeline)
        ],
        "mail": {
            "waiting": inbox.count_waiting_messages_in_project(db, project_id),
            "for_user": inbox.count_waiting_messages_in_project(db, project_id, USER_AGENT_NAME),
        },
        "sharing": broker.replication_manager.get_sharing_summary(project_id),
        "held": serialize_held_messages(db),
        "hooks": chat_records.get_last_hook_times_by_host(db),
        "wake_problems": wakes.get_wake_errors_by_host(db),
        "embedding": _collect_embedding_status(db, context),
        "ignored_settings": context.config.ignored_keys,
    }


def _collect_embedding_status(db: DatabaseConnection, context: RequestContext) -> JsonObject:
    is_enabled = context.settings.embedding.enabled
    model_state = context.broker.embedder.state
    return {
        "ready": is_enabled and model_state == EmbedderState.READY,
        "state": model_state if is_enabled else "disabled",
        "problem": context.broker.embedder.load_error if model_state == EmbedderState.FAILED else None,
        "pending": vector_storage.count_unembedded_notes(db) if is_enabled else 0,
        "model": model_files.MODEL_REPOSITORY,
    }
