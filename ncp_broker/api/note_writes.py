"""The steps that every operation which writes a note shares: scheduling its preparation, and building its result."""

import asyncio

from ncp_broker.api.argument_models.notes import NoteArguments
from ncp_broker.api.broker import THREAD_OFFLOAD_CHARACTERS
from ncp_broker.api.request_context import OperationResult, RequestContext
from ncp_broker.api.serializers.notes import serialize_write_result
from ncp_broker.rendering import note_write_text
from ncp_broker.services import note_preparation, note_writing
from ncp_broker.services.note_preparation import NoteDraft, PreparedNote
from ncp_broker.services.note_writing import NoteWriteResult


async def write_note(context: RequestContext, args: NoteArguments) -> OperationResult:
    """Store a note under the name of the caller's chat, at most once for each request."""
    return await write_draft(context, args.build_draft(context.chat.agent))


async def write_draft(context: RequestContext, draft: NoteDraft) -> OperationResult:
    """Store `draft`, at most once for each request."""
    prepared_note = await _prepare_draft(context, draft)
    return await context.run_idempotent_write(lambda db: build_write_result(note_writing.store_note(db, prepared_note)))


async def prepare_note(context: RequestContext, args: NoteArguments, author: str) -> PreparedNote:
    """Prepare a note for its transaction, on a worker thread if it is long or may cite a file."""
    return await _prepare_draft(context, args.build_draft(author))


async def _prepare_draft(context: RequestContext, draft: NoteDraft) -> PreparedNote:
    task_cache = context.broker.current_task_cache
    if len(draft.content) >= THREAD_OFFLOAD_CHARACTERS or draft.may_cite_files:
        return await asyncio.to_thread(note_preparation.prepare_note, context.actor, draft, task_cache)
    return note_preparation.prepare_note(context.actor, draft, task_cache)


def build_write_result(result: NoteWriteResult) -> OperationResult:
    """Return the text and JSON that report a note write."""
    data = serialize_write_result(result)
    text = note_write_text.render_stored_note(
        result.note,
        result.superseded_notes,
        result.disputed_notes,
        data["notices"],
        is_verified=result.is_verified,
        raw_id=data["raw_ref"],
    )
    return OperationResult(text, data)
