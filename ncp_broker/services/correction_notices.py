"""Notices about a superseded or disputed note: to each chat that was shown it, and to the user if it is theirs."""

import shlex

from ncp_broker.chats import chat_records
from ncp_broker.messaging import messages
from ncp_broker.notes.note_records import Note
from ncp_broker.services.actor import Actor
from ncp_broker.store import note_authors
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import note_impressions


def notify_local_correction(db: DatabaseConnection, actor: Actor, superseded_note: Note, correction: Note) -> bool:
    """Send the notices for a correction that `actor` wrote, and return whether the user was notified."""
    note_impressions.notify_note_superseded(db, actor.chat.id, superseded_note, correction)
    if not superseded_note.is_user_verified or actor.is_user:
        return False
    _notify_user(db, actor.project_id, actor.chat.address, superseded_note, correction)
    return True


def notify_remote_correction(
    db: DatabaseConnection, machine_name: str, superseded_note: Note, correction: Note
) -> None:
    """Send the notices for a correction from another machine. The user is notified only about notes written here."""
    note_impressions.notify_note_superseded(db, None, superseded_note, correction)
    overrides_user = superseded_note.is_user_verified and not correction.is_user_verified
    if overrides_user and note_authors.has_local_author(db, superseded_note.seq):
        writer_name = f"{correction.author} on {machine_name}"
        _notify_user(db, superseded_note.project, writer_name, superseded_note, correction)


def notify_local_dispute(db: DatabaseConnection, actor: Actor, disputed_note: Note, dispute: Note) -> None:
    """Send the notices for a dispute that `actor` wrote."""
    note_impressions.notify_note_disputed(db, actor.project_id, actor.chat.address, disputed_note, [actor.chat.id])
    _request_decision(db, actor.chat.address, disputed_note, dispute)


def notify_remote_dispute(db: DatabaseConnection, machine_name: str, disputed_note: Note, dispute: Note) -> None:
    """Send the notices for a dispute from another machine. The user is notified only about notes written here."""
    note_impressions.notify_note_disputed(db, dispute.project, f"a chat on {machine_name}", disputed_note, [])
    if note_authors.has_local_author(db, disputed_note.seq):
        _request_decision(db, f"{dispute.author} on {machine_name}", disputed_note, dispute)


def _request_decision(db: DatabaseConnection, writer_name: str, disputed_note: Note, dispute: Note) -> None:
    text = (
        f"{writer_name} disputes your note {disputed_note.id} with {dispute.id}. Yours stands until you decide. "
        f"To keep it, run `{_format_confirm_command(disputed_note)}`. "
        f"To replace it, run `{_format_confirm_command(dispute)}`."
    )
    messages.send_system_message(db, chat_records.get_or_create_user_chat(db, dispute.project), text, dispute.id)


def _format_confirm_command(note: Note) -> str:
    options = ["--pipeline-id", note.pipeline] if note.pipeline else []
    if note.id.startswith("-"):
        options.append("--")
    return shlex.join(["ncp", "confirm", *options, note.id])


def _notify_user(
    db: DatabaseConnection, project_id: int, writer_name: str, superseded_note: Note, correction: Note
) -> None:
    text = f"{writer_name} has superseded your note {superseded_note.id} with {correction.id}."
    messages.send_system_message(db, chat_records.get_or_create_user_chat(db, project_id), text, correction.id)
