"""The title, model, token usage and block reason of a chat, as its host reports them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ncp_sidecar.jsonrpc import JsonObject

USAGE_LIMIT_REASON = "it hit its usage limit"
LOGGED_OUT_REASON = "it lost its login"
NO_CREDIT_REASON = "it has run out of credit"
ZERO_TOKEN_COUNTS = (0, 0, 0, 0)


@dataclass
class ChatMetadata:
    """The metadata in a hook event or a transcript. An empty field means that the value was not reported."""

    title: str = ""
    model: str = ""
    # The chat's totals: input, output, cache reads and cache writes. The input includes both cache counts.
    token_counts: list[int] = field(default_factory=list)
    block_reason: str = ""
    blocked_until: float | None = None
    is_fork: bool = False
    inherited_token_counts: list[int] = field(default_factory=list)  # the part of `token_counts` that predates the chat


class ResponseUsage(NamedTuple):
    """The tokens that one transcript record adds, with a key that every copy of the record shares."""

    key: str
    token_counts: list[int]


@dataclass
class TranscriptReadState:
    """The read offsets in a chat's transcript files, and the metadata that was collected up to them."""

    metadata: ChatMetadata = field(default_factory=ChatMetadata)
    offsets: dict[str, int] = field(default_factory=dict)
    # The id of the last counted message, followed by its token counts.
    last_usage: list[Any] = field(default_factory=lambda: ["", *ZERO_TOKEN_COUNTS])
    failed_at: float | None = None  # when the last turn failed, which no hook may have reported
    responses: list[ResponseUsage] = field(default_factory=list)  # of the current read only, and never stored

    def add_usage(self, message_id: str, *token_counts: int) -> None:
        """Add a message's `token_counts`, given in the order of `ChatMetadata.token_counts`, to the totals.

        Hosts write a message several times with its cumulative usage, so a repeated `message_id` replaces its counts.
        """
        last_message_id, *last_counts = self.last_usage
        replaced_counts = last_counts if message_id == last_message_id else ZERO_TOKEN_COUNTS
        counts = list(map(int, token_counts))
        increments = [count - replaced_count for count, replaced_count in zip(counts, replaced_counts, strict=True)]
        totals = self.metadata.token_counts or ZERO_TOKEN_COUNTS
        self.metadata.token_counts = [total + increment for total, increment in zip(totals, increments, strict=True)]
        self.last_usage = [message_id, *counts]
        if any(increments):
            self.responses.append(ResponseUsage(f"{message_id}:{counts}", increments))

    def reset_usage(self) -> None:
        """Discard the token totals, before a transcript is read again from its start."""
        self.metadata.token_counts = []
        self.last_usage = ["", *ZERO_TOKEN_COUNTS]

    def record_failure(self, record: JsonObject, block_reason: str) -> None:
        """Record that a turn failed at the `timestamp` of the transcript record."""
        self.failed_at = datetime.fromisoformat(record["timestamp"]).timestamp()
        self.metadata.block_reason = block_reason
