"""Export records of messages, deliveries, asks and handoffs."""

from typing import Annotated, ClassVar

from pydantic import Field

from ncp_broker.data_transfer.column_mappings import (
    CHAT_FOREIGN_KEY,
    CURRENT_PROJECT_PLACEHOLDER,
    DELIVERY_FOREIGN_KEY,
    MESSAGE_FOREIGN_KEY,
    ValueMapping,
    build_delivery_index_sql,
)
from ncp_broker.data_transfer.export_filters import PIPELINE_FILTER_SQL, PROJECT_FILTER_SQL, build_chat_filter
from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.field_types import (
    ChatReference,
    NmpMessageJson,
    NonNegativeCount,
    OptionalChatReference,
    PipelineId,
    ProjectReference,
    RecordId,
    RecordName,
    Timestamp,
    UnitInterval,
    require_pattern,
)
from ncp_broker.messaging.asks import AskOutcome
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.messaging.messages import MessageType

# A message whose sender is in another project is omitted, because an import could not resolve that sender.
_EXPORTED_MESSAGES_SQL = f"""(
    SELECT seq FROM messages t
    WHERE {PIPELINE_FILTER_SQL} AND (t.sender IS NULL OR {build_chat_filter("sender")})
)"""


class MessageRecord(ExportRecord):
    """A whisper, ask, answer or handoff."""

    kind = "message"
    table_name = "messages"
    export_filter_sql = f"t.seq IN {_EXPORTED_MESSAGES_SQL}"
    column_by_field: ClassVar = {"from": "sender"}

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    id: RecordId
    sender: Annotated[str | None, Field(validation_alias="from"), CHAT_FOREIGN_KEY]
    target: str
    type: MessageType
    detail: RecordName | None = None
    ref: RecordId | None = None
    confidence: UnitInterval | None = None
    created_at: Timestamp
    expires_at: Timestamp | None = None
    urgency: UnitInterval = 0.5
    inhibition: UnitInterval = 0
    trace_id: str = ""
    signer: RecordName | None = None
    signature: str | None = None
    text: str
    nmp: NmpMessageJson


class DeliveryRecord(ExportRecord):
    """The state of a message for one recipient. `place` is its index among the deliveries of that message."""

    kind = "delivery"
    table_name = "deliveries"
    export_filter_sql = f"t.message IN {_EXPORTED_MESSAGES_SQL} AND {PROJECT_FILTER_SQL}"
    column_by_field: ClassVar = {"may_pass": "is_reassignable"}

    message: Annotated[str, MESSAGE_FOREIGN_KEY]
    place: Annotated[NonNegativeCount, ValueMapping(build_delivery_index_sql("t"), import_sql=None)] = 0
    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    agent: Annotated[str, require_pattern(r"[\w.-]{1,64}|\*")]
    chat: OptionalChatReference = None
    may_pass: bool = True
    state: DeliveryState
    due_at: Timestamp | None = None


class AskRecord(ExportRecord):
    """The deadline and outcome of an ask for one recipient."""

    kind = "ask"
    table_name = "asks"
    export_filter_sql = f"t.delivery IN (SELECT id FROM deliveries t WHERE {DeliveryRecord.export_filter_sql})"

    delivery: Annotated[tuple[str, NonNegativeCount], DELIVERY_FOREIGN_KEY]
    asker: ChatReference
    due_at: Timestamp
    outcome: AskOutcome | None = None
    answer: Annotated[str | None, MESSAGE_FOREIGN_KEY] = None


class HandoffRecord(ExportRecord):
    """The assignment of a handoff message."""

    kind = "handoff"
    table_name = "handoffs"
    export_filter_sql = f"t.message IN {_EXPORTED_MESSAGES_SQL}"
    column_by_field: ClassVar = {"taker": "assignee"}

    message: Annotated[str, MESSAGE_FOREIGN_KEY]
    taker: OptionalChatReference = None
    is_waiting: bool
