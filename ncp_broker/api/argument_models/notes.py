"""The arguments that describe a note to write."""

from typing import ClassVar, Self, override

from pydantic import Field, model_validator

from ncp_broker.api.arguments import AgentArguments, BoundedList, InputModel, RecordId, Timestamp, UnitInterval
from ncp_broker.notes.note_records import EdgeType, NoteEdge, NoteLayer, NoteScope, NoteSource
from ncp_broker.rendering.record_pagination import RAW_ID_PREFIX
from ncp_broker.services.note_preparation import NoteDraft
from ncp_broker.validation import input_validation


class EdgeArguments(InputModel):
    """An edge from the new note to the note `dst`."""

    dst: RecordId
    type: EdgeType
    weight: float = Field(1, ge=0)  # the default is hashed into `signature_uses` as an int, and must stay one


class NoteArguments(InputModel):
    """One note, as `ncp_write_memory` and each item of `memory_chunks` describe it."""

    byte_limits: ClassVar = {"content": input_validation.MAX_NOTE_BYTES}

    content: str = Field(description="One fact, in words that stand alone. No secrets.")
    layer: NoteLayer = Field("episodic", description="What happened, how to, a standing fact, about people, or why.")
    src: NoteSource = Field("agent_inferred", description="tool_result if you saw it in a tool's output.")
    supersedes: RecordId | None = Field(None, description="The id of the note that this corrects.")
    files: BoundedList[str] = Field([], description="As path or path:line.")
    written_by: str | None = Field(None, description="The name to write under.")
    chunk_id: RecordId | None = Field(None, description="The note's id, unique in its scope. Default: a random one.")
    scope: NoteScope | None = Field(
        None, description="Who sees it. Default: the pipeline if there is one. Only the user can say `global`."
    )
    base_trust: UnitInterval | None = Field(None, description="A trust below that of the source.")
    drift_score: UnitInterval | None = Field(None, description="The writer's drift. Default: what it last reported.")
    caused_by: RecordId | None = Field(None, description="The id of the note that tells the cause.")
    edges: BoundedList[EdgeArguments] = Field([], description="Typed edges from this note: `dst`, `type`, `weight`.")
    valid_from: Timestamp | None = Field(None, description="When it starts to hold.")
    valid_to: Timestamp | None = Field(None, description="When it stops holding.")
    signature: str | None = Field(None, description="See Trust.")

    @model_validator(mode="after")
    def _validate_period_and_id(self) -> Self:
        if self.valid_to is not None and self.valid_to <= (self.valid_from or 0):
            raise ValueError("`valid_to` must be after `valid_from`")
        if self.chunk_id and self.chunk_id.startswith(RAW_ID_PREFIX):
            raise ValueError(f"`chunk_id` cannot start with {RAW_ID_PREFIX}, which is reserved for unfiltered content")
        return self

    def build_draft(self, author: str) -> NoteDraft:
        """Return the input for the note services. `author` is a name that the caller is authorized to use."""
        edges = [NoteEdge(edge.type, edge.dst, edge.weight) for edge in self.edges]
        if self.supersedes:
            edges.append(NoteEdge("supersedes", self.supersedes))
        if self.caused_by:
            edges.append(NoteEdge("caused_by", self.caused_by))
        return NoteDraft(
            content=self.content,
            author=author,
            layer=self.layer,
            src=self.src,
            base_trust=self.base_trust,
            scope=self.scope,
            id=self.chunk_id,
            drift=self.drift_score,
            edges=edges,
            files=self.files,
            valid_from=self.valid_from,
            valid_to=self.valid_to,
            signature=self.signature,
        )


class WriteMemoryArguments(NoteArguments, AgentArguments):
    """The arguments of `ncp_write_memory`, in a call or in a line of a batch."""

    advertised_fields: ClassVar = ("content", "layer", "src", "supersedes", "files")
    described_fields: ClassVar = ("content", "supersedes", "files")

    @property
    @override
    def requested_agent_name(self) -> str | None:
        return self.written_by or self.agent_id
