"""The JSON forms of a search hit and of the result of a note write."""

from ncp_broker.rendering import note_write_text
from ncp_broker.rendering.record_pagination import RAW_ID_PREFIX
from ncp_broker.search.ranking import SearchHit
from ncp_broker.services.note_writing import NoteWriteResult
from ncp_sidecar.jsonrpc import JsonObject


def serialize_search_hit(hit: SearchHit) -> JsonObject:
    """Return the fields that every result reports for a note. `content` is the hit's passage."""
    note = hit.note
    return {
        "chunk_id": note.id,
        "content": hit.text,
        "written_by": note.author,
        "layer": note.layer,
        "src": note.src,
        "trust": note.trust,
        "scope": note.scope,
        "created_at": note.created_at,
        "stale": list(hit.stale_files),
        "disputed": hit.is_disputed,
        "verified": bool(note.signer),
        **({"disputed_by": list(hit.disputing_ids)} if hit.disputing_ids else {}),
        **({"disputes": list(hit.disputed_ids)} if hit.disputed_ids else {}),
        **({"other_worktrees": list(hit.other_worktrees)} if hit.other_worktrees else {}),
    }


def serialize_write_result(result: NoteWriteResult) -> JsonObject:
    """Return the JSON result of `ncp_write_memory`. It is stored under idempotency keys, so its shape is fixed."""
    note = result.note
    return {
        "written": True,
        "chunk_id": note.id,
        "folded": result.is_duplicate,
        "trust": note.trust,
        "scope": note.scope,
        "verified": result.is_verified,
        "raw_ref": RAW_ID_PREFIX + note.id if result.has_raw_content else None,
        "notices": _list_policy_notices(result) + _list_storage_notices(result),
        **({"supersedes": [target.id for target in result.superseded_notes]} if result.settles_dispute else {}),
        **({"disputes": [target.id for target in result.disputed_notes]} if result.disputed_notes else {}),
    }


def _list_policy_notices(result: NoteWriteResult) -> list[str]:
    """Return a sentence for each part of the request that was not applied as it was given."""
    prepared_note = result.prepared_note
    notices = []
    if prepared_note.trust.is_source_downgraded:
        notices.append(note_write_text.SOURCE_DOWNGRADED_NOTICE)
    if prepared_note.trust.is_trust_capped:
        notices.append(note_write_text.format_trust_cap_notice(prepared_note.trust.src, prepared_note.trust.base_trust))
    if prepared_note.scope.is_global_denied:
        notices.append(note_write_text.GLOBAL_SCOPE_DENIED_NOTICE)
    if prepared_note.unresolved_files:
        notices.append(note_write_text.format_unresolved_files_notice(prepared_note.unresolved_files))
    return notices


def _list_storage_notices(result: NoteWriteResult) -> list[str]:
    notices = [note_write_text.format_user_override_notice(note) for note in result.overridden_user_notes]
    notices += [note_write_text.format_dispute_notice(note) for note in result.disputed_notes]
    notices += [note_write_text.format_retained_note_notice(note) for note in result.retained_user_notes]
    if result.is_duplicate:
        notices.append(note_write_text.format_duplicate_notice(result.note))
    if result.has_raw_content:
        notices.append(note_write_text.RAW_CONTENT_NOTICE)
    if result.signature_error:
        notices.append(note_write_text.format_signature_error_notice(result.signature_error))
    notices += [note_write_text.format_conflicting_correction_notice(note) for note in result.conflicting_corrections]
    return notices
