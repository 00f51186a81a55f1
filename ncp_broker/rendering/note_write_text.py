"""The text that a writer reads after a note write."""

from collections.abc import Sequence

from ncp_broker.notes.note_records import Note, NoteSource
from ncp_broker.rendering import formatting

SOURCE_DOWNGRADED_NOTICE = "Only the user can verify a note, so it was stored as agent_inferred."
GLOBAL_SCOPE_DENIED_NOTICE = "Only the user can make a note global, so it stays in this project."
RAW_CONTENT_NOTICE = "Terminal noise was filtered out. The text as it came can be fetched by its raw id."


def render_stored_note(
    note: Note,
    superseded_notes: Sequence[Note],
    disputed_notes: Sequence[Note],
    notices: Sequence[str],
    *,
    is_verified: bool,
    raw_id: str | None,
) -> str:
    """Render the header of a stored note, followed by one line for each of `notices`."""
    header = formatting.render_header(
        f"stored chunk:{note.id}",
        trust=f"{note.trust:.2f}",
        verified=is_verified,
        supersedes=",".join(superseded_note.id for superseded_note in superseded_notes),
        disputes=",".join(disputed_note.id for disputed_note in disputed_notes),
        raw=raw_id,
    )
    return formatting.join_sections(header + "\n".join(notices))


def format_trust_cap_notice(src: NoteSource, trust: float) -> str:
    """Report that the requested `base_trust` was lowered to `trust`."""
    return f"base_trust cannot exceed that of {src}, so it is {trust:.2f}."


def format_unresolved_files_notice(paths: Sequence[str]) -> str:
    """Report the entries of `files` that match no file, or more than one."""
    return (
        f"No one file was found for {formatting.format_header_list(paths)}, "
        "so a change there will not mark the note stale. "
        "If the path is wrong, write the note again with the right one."
    )


def format_user_override_notice(superseded_note: Note) -> str:
    """Report that the write superseded a note that the user had verified."""
    return f"{superseded_note.id} was the user's own note. Tell the user that you replaced it, and why."


def format_dispute_notice(disputed_note: Note) -> str:
    """Report that a model's correction of a user's note was stored as a dispute."""
    return (
        f"{disputed_note.id} is the user's note, so it was not superseded. Yours is shown as a dispute of it, and the "
        "user has been asked to decide. Until then, follow the user's note, and tell the user why you disagree."
    )


def format_retained_note_notice(user_note: Note) -> str:
    """Report that the write superseded a dispute, but not the note that it disputed."""
    return f"The note that it disputed, {user_note.id}, still stands. Supersede it too if it is wrong."


def format_duplicate_notice(existing_note: Note) -> str:
    """Report that the write refreshed an existing note."""
    return f"That was known already, so the note was refreshed. It keeps its layer, {existing_note.layer}."


def format_signature_error_notice(signature_error: str) -> str:
    """Report why the supplied signature was rejected."""
    return f"It is not verified, because {signature_error}."


def format_conflicting_correction_notice(correction: Note) -> str:
    """Report an earlier correction of the same note that is still current."""
    return f"An earlier correction, {correction.id}, still stands. Read it, and supersede it too if it is wrong."
