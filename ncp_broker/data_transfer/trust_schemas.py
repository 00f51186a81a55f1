"""Export records of identities, outcomes, evidence, reputations and memos."""

from typing import Annotated, ClassVar

from pydantic import Field

from ncp_broker.data_transfer.column_mappings import (
    CURRENT_PROJECT_PLACEHOLDER,
    MEMO_FOREIGN_KEY,
    NOTE_FOREIGN_KEY,
    PROJECT_FOREIGN_KEY,
    ValueMapping,
)
from ncp_broker.data_transfer.export_filters import PROJECT_FILTER_SQL, build_reference_filter
from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.field_types import (
    NonNegativeCount,
    NoteReference,
    OptionalChatReference,
    PipelineId,
    ProjectReference,
    RecordId,
    RecordName,
    Timestamp,
)
from ncp_broker.trust.evidence import EvidenceKind


class IdentityRecord(ExportRecord):
    """An Ed25519 public key. `via` names the shared project that it came from."""

    kind = "identity"
    table_name = "identities"
    export_filter_sql = "TRUE"
    column_by_field: ClassVar = {"via": "source_project"}

    id: RecordName
    public_key: str
    label: RecordName | None = None
    created_at: Timestamp
    revoked_at: Timestamp | None = None
    via: Annotated[
        str | None,
        ValueMapping(
            f"iif(:all, {PROJECT_FOREIGN_KEY.export_sql}, iif({{}}, '{CURRENT_PROJECT_PLACEHOLDER}', NULL))",
            import_sql=None,
        ),
    ] = None


class OutcomeRecord(ExportRecord):
    """An outcome recorded with `ncp_record_outcome`."""

    kind = "outcome"
    table_name = "outcomes"
    export_filter_sql = PROJECT_FILTER_SQL
    column_by_field: ClassVar = {"at": "created_at"}

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    id: RecordId
    success: bool
    weight: float = 1
    remark: str = ""
    chat: OptionalChatReference = None
    at: Timestamp


class EvidenceRecord(ExportRecord):
    """Evidence for or against a note or an author."""

    kind = "evidence"
    table_name = "evidence"
    export_filter_sql = f"{PROJECT_FILTER_SQL} AND (t.note IS NULL OR {build_reference_filter('note', 'notes')})"
    column_by_field: ClassVar = {"type": "kind"}

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    type: EvidenceKind
    source: str
    note: Annotated[tuple[str | None, str, str] | None, NOTE_FOREIGN_KEY]
    author: RecordName | None = None
    amount: Annotated[float, Field(ge=-100, le=100)]
    is_applied: bool


class ReputationRecord(ExportRecord):
    """The parameters of an author's beta distribution."""

    kind = "reputation"
    table_name = "reputations"
    export_filter_sql = PROJECT_FILTER_SQL

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    author: RecordName
    alpha: Annotated[float, Field(ge=1)]
    beta: Annotated[float, Field(ge=1)]
    observations: NonNegativeCount


class MemoRecord(ExportRecord):
    """A task result, keyed by the task's signature."""

    kind = "memo"
    table_name = "memos"

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    signature: RecordId
    task: str
    result_summary: str
    output_tokens_est: NonNegativeCount = 0
    written_by: RecordName
    created_at: Timestamp
    hit_count: NonNegativeCount = 0
    chat: OptionalChatReference = None


class MemoNoteRecord(ExportRecord):
    """A note that a memo depends on."""

    kind = "memo_note"
    table_name = "memo_notes"
    export_filter_sql = build_reference_filter("memo", "memos")

    memo: Annotated[tuple[str | None, str, str], MEMO_FOREIGN_KEY]
    note: NoteReference
