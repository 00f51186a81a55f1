"""Storage of what hook events and transcripts report about a chat: its title, model, token usage and failures."""

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatActivity
from ncp_broker.costs import counted_responses, usage_matching
from ncp_broker.costs.spending import TokenUsage
from ncp_broker.costs.usage_matching import UsageReport
from ncp_broker.hosts import transcript_metadata
from ncp_broker.hosts.chat_metadata import ZERO_TOKEN_COUNTS, ChatMetadata, ResponseUsage, TranscriptReadState
from ncp_broker.services import chat_activity
from ncp_broker.services.chat_activity import BlockReason
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation

_MAX_TITLE_LENGTH = 100
_MAX_MODEL_NAME_LENGTH = 60
_MAX_TOKEN_COUNT = 2**53
_MAX_BLOCK_SECONDS = 40 * 86_400


def save_chat_metadata(
    db: DatabaseConnection,
    chat: Chat,
    metadata: ChatMetadata,
    settings: Settings,
    read_state: TranscriptReadState | None = None,
) -> Chat:
    """Store the non-empty fields of `metadata`, and `read_state` if it is given. Return the updated chat."""
    title = input_validation.sanitize_label(metadata.title, _MAX_TITLE_LENGTH) or chat.title
    model = "-".join(input_validation.sanitize_label(metadata.model, _MAX_MODEL_NAME_LENGTH).split()) or chat.model
    if title != chat.title or model != chat.model:
        chat = chat_records.update_chat(db, chat, title=title, model=model)
    if not (metadata.token_counts or metadata.is_fork or read_state):
        return chat
    stored_state = transcript_metadata.parse_read_state(chat.transcript_state)
    previous_totals = stored_state.metadata.token_counts or metadata.inherited_token_counts
    increments = _subtract_counts(metadata.token_counts, previous_totals)
    if read_state:
        # The totals also limit the charge, because an imported chat has totals but no registered responses.
        increments = list(map(min, increments, _count_new_responses(db, chat, read_state.responses), strict=True))
    _record_new_usage(db, chat, increments, settings)
    new_state = read_state or stored_state
    if read_state or metadata.token_counts:
        new_state.metadata.token_counts = metadata.token_counts
    new_state.metadata.is_fork = metadata.is_fork or stored_state.metadata.is_fork
    return chat_records.update_chat(db, chat, transcript_state=transcript_metadata.serialize_read_state(new_state))


def _subtract_counts(totals: list[int], previous_totals: list[int]) -> list[int]:
    total_pairs = zip(totals or ZERO_TOKEN_COUNTS, previous_totals or ZERO_TOKEN_COUNTS, strict=True)
    return [total - previous_total for total, previous_total in total_pairs]


def _count_new_responses(db: DatabaseConnection, chat: Chat, responses: list[ResponseUsage]) -> list[int]:
    """Register `responses`, and return the token counts of those that no chat of the project has counted."""
    new_counts = [
        response.token_counts
        for response in responses
        if counted_responses.register_response(db, chat.project, response.key)
    ]
    return [sum(counts) for counts in zip(ZERO_TOKEN_COUNTS, *new_counts, strict=True)]


def _record_new_usage(db: DatabaseConnection, chat: Chat, increments: list[int], settings: Settings) -> None:
    """Charge `increments`, which are in the order of `ChatMetadata.token_counts`, to the chat's current model."""
    increments = [min(max(0, increment), _MAX_TOKEN_COUNT) for increment in increments]
    if not any(increments):
        return
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens = increments
    usage = TokenUsage(
        input_tokens=max(0, input_tokens - cache_read_tokens - cache_write_tokens),
        output_tokens=output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
    )
    usage_matching.record_chat_usage(db, chat, UsageReport(chat.pipeline, chat.model, "host", usage), settings)


def record_turn_failure(db: DatabaseConnection, chat: Chat, metadata: ChatMetadata, failed_at: float) -> Chat:
    """Mark `chat` as blocked if `metadata` has a reason why its next turn would fail too, and otherwise as idle."""
    if not metadata.block_reason:
        return chat_activity.set_activity(db, chat, ChatActivity.IDLE, failed_at)
    is_end_plausible = failed_at < (metadata.blocked_until or 0) < failed_at + _MAX_BLOCK_SECONDS
    block_reason = BlockReason(metadata.block_reason, metadata.blocked_until if is_end_plausible else None)
    return chat_activity.set_activity(db, chat, ChatActivity.BLOCKED, failed_at, block_reason)


def apply_transcript_state(
    db: DatabaseConnection, chat_before_read: Chat, read_state: TranscriptReadState, settings: Settings
) -> None:
    """Store what a read of the chat's transcript has found, unless the chat was cleared during the read."""
    chat = chat_records.get_chat_by_id(db, chat_before_read.id)
    if chat.key != chat_before_read.key:
        return
    metadata = read_state.metadata
    failed_at = read_state.failed_at
    # Only these carry over to the next read. The title, the model and a failure are applied once.
    read_state.metadata = ChatMetadata(token_counts=metadata.token_counts, blocked_until=metadata.blocked_until)
    read_state.failed_at = None
    chat = save_chat_metadata(db, chat, metadata, settings, read_state)
    if failed_at and not chat.closed_at:
        record_turn_failure(db, chat, metadata, failed_at)
