"""Resolution of the note ids that an outcome or a memo depends on."""

from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


def resolve_note_id(db: DatabaseConnection, actor: Actor, note_id: str) -> Note:
    """Return the note with `note_id` that `actor` can see, or raise a `Refusal`.

    Programs written for neural-context-protocol pass no pipeline with an outcome or a memo. So a trusted actor without
    a pipeline may also name a note of any pipeline, if only one has that id.
    """
    if note := note_records.get_note_by_id(db, actor.get_visibility_scope(), note_id):
        return note
    candidates: list[Note] = []
    if actor.is_trusted and not actor.pipeline:
        candidates = note_records.list_notes_across_pipelines(db, actor.project_id, note_id)
    if not candidates:
        raise Refusal(
            f"Nothing was recorded, because no visible note has the id {note_id}. Use the id after `chunk:`.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    if len(candidates) > 1:
        raise Refusal(
            f"Nothing was recorded, because several pipelines have a note with the id {note_id}. Pass `pipeline_id`.",
            ErrorCode.AMBIGUOUS_NAME,
        )
    return candidates[0]
