"""Export records of notes, and of their authors, edges, file references and decisions."""

from typing import Annotated, ClassVar

from pydantic import Field

from ncp_broker.data_transfer.column_mappings import CURRENT_PROJECT_PLACEHOLDER, JSON_VALUE_MAPPING, ValueMapping
from ncp_broker.data_transfer.export_filters import build_reference_filter
from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.field_types import (
    HexString,
    NonNegativeCount,
    NoteReference,
    OptionalChatReference,
    PipelineId,
    ProjectReference,
    RecordId,
    RecordName,
    Timestamp,
    UnitInterval,
)
from ncp_broker.notes.note_records import NoteLayer, NoteSource, StoredEdgeType
from ncp_broker.trust.outcomes import DecisionStatus

_CONTENT_SQL = "(SELECT group_concat(text, '' ORDER BY start) FROM passages WHERE note = t.seq)"
_RAW_CONTENT_SQL = "(SELECT text FROM raw_contents WHERE note = t.seq)"
_FILES_SQL = "json((SELECT json_group_array(path) FROM note_files WHERE note = t.seq))"


class NoteRecord(ExportRecord):
    """A note, with its content and files."""

    kind = "note"
    table_name = "notes"
    column_by_field: ClassVar = {"written_by": "author", "reads": "read_count", "is_doubted": "has_negative_evidence"}

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    id: RecordId
    content: Annotated[str, ValueMapping(_CONTENT_SQL, import_sql=None)]
    original: Annotated[str | None, ValueMapping(_RAW_CONTENT_SQL, import_sql=None)] = None
    files: Annotated[list[str], ValueMapping(_FILES_SQL, import_sql=None)] = Field(default_factory=list)
    layer: NoteLayer = "episodic"
    src: NoteSource = "agent_inferred"
    author: Annotated[RecordName, Field(validation_alias="written_by")]
    chat: OptionalChatReference = None
    trust: UnitInterval
    base_trust: UnitInterval
    credit: Annotated[float, Field(ge=-1, le=1)] = 0
    reads: NonNegativeCount = 0
    is_doubted: bool = False
    is_disputed: bool = False
    drift: UnitInterval = 0
    generation: Annotated[int, Field(ge=0, le=10**6)] = 0
    created_at: Timestamp
    refreshed_at: Timestamp
    valid_from: Timestamp | None = None
    valid_to: Timestamp | None = None
    signer: RecordName | None = None
    signature: str | None = None


class NoteAuthorRecord(ExportRecord):
    """One author of a note that was repeated."""

    kind = "author"
    table_name = "note_authors"
    export_filter_sql = build_reference_filter("note", "notes")
    column_by_field: ClassVar = {"written_by": "author"}

    note: NoteReference
    created_at: Timestamp
    chat: OptionalChatReference = None
    author: Annotated[RecordName, Field(validation_alias="written_by")]
    src: NoteSource
    base_trust: UnitInterval
    layer: NoteLayer
    drift: UnitInterval = 0
    signer: RecordName | None = None
    signature: str | None = None
    files: Annotated[list[str], JSON_VALUE_MAPPING] = Field(default_factory=list)
    edge_types: Annotated[list[StoredEdgeType], JSON_VALUE_MAPPING] = Field(default_factory=list)


class EdgeRecord(ExportRecord):
    """An edge between two notes.

    In an export, the `weight` of an `absorbs` edge is the merge time. The store keeps that in `edges.merged_at`.
    """

    kind = "edge"
    table_name = "edges"
    export_filter_sql = build_reference_filter("src", "notes")

    src: NoteReference
    type: StoredEdgeType
    dst: NoteReference
    weight: Annotated[float, ValueMapping("iif(t.type = 'absorbs', t.merged_at, t.weight)", import_sql=None)] = 1

    def split_weight(self) -> dict[str, float | None]:
        """Return the values of the columns `weight` and `merged_at` that the field `weight` stands for."""
        if self.type == "absorbs":
            return {"weight": 1, "merged_at": self.weight}
        return {"weight": self.weight, "merged_at": None}


class FileReferenceRecord(ExportRecord):
    """The checksums of a file or line range that a note cites."""

    kind = "anchor"
    table_name = "file_references"
    export_filter_sql = build_reference_filter("note", "notes")
    column_by_field: ClassVar = {"sums": "checksums", "copies": "occurrence_count"}

    note: NoteReference
    path: str
    line: NonNegativeCount
    sums: HexString
    copies: Annotated[int, Field(ge=1, lt=2**62)]


class DecisionRecord(ExportRecord):
    """The tags and initial outcome of a note that records a decision."""

    kind = "decision"
    table_name = "decisions"
    export_filter_sql = build_reference_filter("note", "notes")
    column_by_field: ClassVar = {"stated": "initial_outcome"}

    note: NoteReference
    tags: Annotated[list[str], JSON_VALUE_MAPPING] = Field(default_factory=list)
    stated: DecisionStatus = "pending"
