"""Resolution of what the user named in `ncp forget` to an erasure target."""

from dataclasses import dataclass

from ncp_broker.chats import agent_state, chat_records
from ncp_broker.messaging import message_history, messages
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note
from ncp_broker.rendering import formatting
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class ErasureRequest:
    """What the user asked to erase, and from where."""

    location: ProjectLocation
    pipeline: str = ""
    name: str = ""  # a note's, message's or turn's id, a chat's address, or with `is_project` a project's root
    participants: tuple[int, int] | None = None  # selects the messages of a conversation
    is_project: bool = False


def resolve_erasure_target(db: DatabaseConnection, request: ErasureRequest) -> ErasureTarget:
    """Return the target that `request` names. A name is tried as a message, a note, a turn and a chat."""
    if request.is_project:
        return _resolve_project(db, request)
    name = request.name.removeprefix("chunk:")
    if request.participants or messages.get_stored_message(db, name):
        return _resolve_messages(db, request, name)
    if note := _find_note(db, request, name):
        return ErasureTarget(ErasureKind.NOTE, projects.get_project_root(db, note.project), note.id, note.pipeline)
    if target := _find_turn_target(db, request, name):
        return target
    if chat := chat_records.get_chat_by_address(db, name):
        return ErasureTarget(ErasureKind.CHAT, projects.get_project_root(db, chat.project), chat.address)
    raise Refusal(
        f"No note, message, turn or chat is named {formatting.collapse_whitespace(name)}. "
        "Run `ncp recall` to list note ids, or `ncp status` to list chat addresses.",
        ErrorCode.RECORD_NOT_FOUND,
    )


def _resolve_project(db: DatabaseConnection, request: ErasureRequest) -> ErasureTarget:
    if request.name:
        root = request.name
    elif request.location.project:
        root = request.location.project.root
    else:
        raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
    projects.require_project_id(db, root)
    return ErasureTarget(ErasureKind.PROJECT, root)


def _resolve_messages(db: DatabaseConnection, request: ErasureRequest, message_id: str) -> ErasureTarget:
    project_id = request.location.project_id
    message_ids = message_history.list_deletable_message_ids(db, project_id, request.participants, message_id)
    if not message_ids:
        raise Refusal(
            "Nothing was erased, because no matching message is deletable. An open ask or a held message cannot be "
            "erased until it ends, or you deny it or hang up. Erase any other message from its own project.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return ErasureTarget.from_message_ids(message_ids)


def _find_turn_target(db: DatabaseConnection, request: ErasureRequest, name: str) -> ErasureTarget | None:
    """Return the turns with the id `name` in the request's pipeline, or else in the only pipeline that has any."""
    project_id = request.location.project_id
    turn_id = name.removeprefix("turn:")
    pipelines = agent_state.list_turn_pipelines(db, project_id, turn_id)
    if request.pipeline in pipelines:
        pipelines = [request.pipeline]
    if len(pipelines) > 1:
        raise Refusal(
            f"Several pipelines have a turn {turn_id}: {', '.join(pipelines)}. Pass --pipeline-id.",
            ErrorCode.AMBIGUOUS_NAME,
        )
    if not pipelines:
        return None
    return ErasureTarget(ErasureKind.TURN, projects.get_project_root(db, project_id), turn_id, pipelines[0])


def _find_note(db: DatabaseConnection, request: ErasureRequest, note_id: str) -> Note | None:
    """Return the canonical form of the visible note with `note_id`, or else of the only one in any pipeline."""
    note = note_records.get_note_by_id(db, request.location.get_visibility_scope(request.pipeline), note_id)
    candidates = [note] if note else note_records.list_notes_across_pipelines(db, request.location.project_id, note_id)
    if len(candidates) > 1:
        pipelines = ", ".join(candidate.pipeline for candidate in candidates)
        raise Refusal(
            f"Several pipelines have a note {note_id}: {pipelines}. Pass --pipeline-id.", ErrorCode.AMBIGUOUS_NAME
        )
    return note_records.get_canonical_note(db, candidates[0]) if candidates else None
