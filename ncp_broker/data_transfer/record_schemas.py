"""The registry of the record kinds in an export."""

from ncp_broker.data_transfer import chat_schemas, cost_schemas, message_schemas, note_schemas, trust_schemas
from ncp_broker.data_transfer.export_record import ExportRecord

# In export order: each kind references only earlier ones.
_RECORD_TYPES: tuple[type[ExportRecord], ...] = (
    trust_schemas.IdentityRecord,
    chat_schemas.ChatRecord,
    chat_schemas.AgentStateRecord,
    chat_schemas.ChatLinkRecord,
    note_schemas.NoteRecord,
    note_schemas.NoteAuthorRecord,
    note_schemas.EdgeRecord,
    note_schemas.FileReferenceRecord,
    note_schemas.DecisionRecord,
    chat_schemas.TurnRecord,
    chat_schemas.TurnNoteRecord,
    message_schemas.MessageRecord,
    message_schemas.DeliveryRecord,
    message_schemas.AskRecord,
    message_schemas.HandoffRecord,
    chat_schemas.EditRecord,
    chat_schemas.CommitRecord,
    trust_schemas.OutcomeRecord,
    trust_schemas.EvidenceRecord,
    trust_schemas.ReputationRecord,
    trust_schemas.MemoRecord,
    trust_schemas.MemoNoteRecord,
    cost_schemas.SpendingRecord,
    cost_schemas.CounterRecord,
)
RECORD_TYPES_BY_KIND = {record_type.kind: record_type for record_type in _RECORD_TYPES}
