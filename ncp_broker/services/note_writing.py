"""The transactional part of a note write: sign it, insert it or confirm its duplicate, add edges, send notices."""

from dataclasses import dataclass
from typing import NamedTuple

from ncp_broker.chats import agent_state
from ncp_broker.embedding import task_embeddings
from ncp_broker.identity.signatures import SignatureResult
from ncp_broker.notes import disputes, edge_writer, file_references, note_records, note_signing, note_writer
from ncp_broker.notes.note_records import Note, NoteEdge, VisibilityScope
from ncp_broker.services import context_echo, correction_notices, note_confirmation, note_disputes, note_policy
from ncp_broker.services.actor import Actor
from ncp_broker.services.note_disputes import CorrectionPlan
from ncp_broker.services.note_preparation import PreparedNote
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.ids import generate_id
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.trust import drift
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True, slots=True)
class NoteWriteResult:
    """The stored note, with everything that must be reported to its writer."""

    note: Note
    prepared_note: PreparedNote
    is_duplicate: bool  # an existing note was confirmed, and none was inserted
    signature_error: str  # why a supplied signature was rejected
    superseded_notes: list[Note]
    disputed_notes: list[Note]  # the user's notes that a model's correction did not hide
    retained_user_notes: list[Note]  # those that a superseded note disputed, and that are still current
    overridden_user_notes: list[Note]  # the superseded notes about which the user was notified
    conflicting_corrections: list[Note]  # earlier corrections of the superseded notes, which are still current

    @property
    def is_verified(self) -> bool:
        """Whether the note is signed, and any signature supplied with this write was accepted."""
        return bool(self.note.signer) and not self.signature_error

    @property
    def settles_dispute(self) -> bool:
        """Whether the user confirmed one side of a dispute, which is the only way for a repeat to supersede."""
        return self.is_duplicate and bool(self.superseded_notes)

    @property
    def has_raw_content(self) -> bool:
        """Whether this write stored an unfiltered copy of the content."""
        return bool(self.prepared_note.content.raw_content) and not self.is_duplicate


class _ResolvedEdge(NamedTuple):
    edge: NoteEdge
    target: Note


def get_reported_drift(db: DatabaseConnection, actor: Actor) -> float:
    """Return the drift that the actor's chat last reported, which is the default for its notes."""
    return drift.get_drift_score(agent_state.get_agent_state(db, actor.chat))


def store_note(
    db: DatabaseConnection, prepared_note: PreparedNote, reported_drift: float | None = None
) -> NoteWriteResult:
    """Store a note in the caller's transaction, which must roll back if this raises `Refusal`.

    A caller that stores many notes passes the result of `get_reported_drift`, which saves a query for each.
    """
    actor = prepared_note.actor
    signature = _sign_or_verify_note(db, prepared_note)
    actor_scope = VisibilityScope(actor.project_id, actor.pipeline, now=db.clock())
    edges = _resolve_edges(db, actor_scope, prepared_note)
    targets = [target for edge, target in edges if edge.type == "supersedes"]
    plan = note_disputes.plan_correction(db, actor, actor_scope, targets)
    latest_revisions = [note_records.get_latest_revision(db, actor_scope, note) for note in plan.superseded_notes]
    previously_disputed_notes = [note for target in targets for note in disputes.list_disputed_notes(db, target)]

    duplicate = _find_duplicate(db, prepared_note, plan)
    superseded_notes = plan.superseded_notes
    if prepared_note.trust.src == "user_verified":
        superseded_notes = note_disputes.list_overruled_notes(db, actor, superseded_notes, duplicate)
    if duplicate:
        note = _fold_repeat(db, duplicate, prepared_note, signature, plan, reported_drift)
    else:
        context_echo.reject_echoed_context(db, actor_scope, prepared_note.content.content)
        source_notes = [target for edge, target in edges if edge.type == "derived_from"]
        note = _insert_new_note(db, prepared_note, signature, source_notes, reported_drift)
    _insert_edges(db, note, edges, superseded_notes)
    if prepared_note.file_references:
        file_references.insert_file_references(db, note.seq, prepared_note.file_references)

    disputed_notes = [target for target in plan.disputed_notes if target.seq != note.seq]
    note_disputes.open_disputes(db, actor, note, disputed_notes)
    overridden_user_notes = []
    for superseded_note in superseded_notes:
        is_user_notified = correction_notices.notify_local_correction(db, actor, superseded_note, note)
        if is_user_notified:
            overridden_user_notes.append(superseded_note)
    reported_notes = [*superseded_notes, *disputed_notes]
    return NoteWriteResult(
        note=note,
        prepared_note=prepared_note,
        is_duplicate=duplicate is not None,
        signature_error=signature.error,
        superseded_notes=superseded_notes,
        disputed_notes=disputed_notes,
        retained_user_notes=[target for target in previously_disputed_notes if target not in reported_notes],
        overridden_user_notes=overridden_user_notes,
        conflicting_corrections=[revision for revision in latest_revisions if revision not in reported_notes],
    )


def _fold_repeat(
    db: DatabaseConnection,
    duplicate: Note,
    repeat: PreparedNote,
    signature: SignatureResult,
    plan: CorrectionPlan,
    reported_drift: float | None,
) -> Note:
    edge_types: set[str] = {edge.type for edge in repeat.draft.edges if edge.type != "supersedes"}
    if plan.disputed_notes:
        edge_types.add("disputes")
    drift_score = _resolve_drift(db, repeat, reported_drift)
    note_confirmation.record_repeat_author(
        db, duplicate, repeat, signature, drift_score=drift_score, edge_types=list(edge_types)
    )
    return note_confirmation.confirm_local_repeat(db, duplicate, repeat, signature)


def _insert_edges(db: DatabaseConnection, note: Note, edges: list[_ResolvedEdge], superseded_notes: list[Note]) -> None:
    """Insert the requested `edges`, except that `superseded_notes` decides which notes are superseded."""
    for edge, target in edges:
        if target.seq != note.seq and (edge.type != "supersedes" or target in superseded_notes):
            edge_writer.insert_edge(db, note.seq, edge.type, target.seq, edge.weight)
    for target in superseded_notes:
        edge_writer.insert_edge(db, note.seq, "supersedes", target.seq, 1)


def _sign_or_verify_note(db: DatabaseConnection, prepared_note: PreparedNote) -> SignatureResult:
    draft = prepared_note.draft
    # This tuple is hashed into `signature_uses`, so its order and types are a stored format.
    details = (
        prepared_note.scope.project_id,
        prepared_note.trust.base_trust,
        list(draft.edges),
        draft.valid_from,
        draft.valid_to,
        prepared_note.content.files,
    )
    signed_content = note_signing.build_signed_note(
        author=draft.author,
        raw_content=draft.content,
        pipeline=prepared_note.scope.pipeline,
        src=prepared_note.trust.src,
        layer=draft.layer,
        details=details,
    )
    return prepared_note.actor.sign_or_verify_content(db, signed_content, draft.signature)


def _resolve_edges(db: DatabaseConnection, scope: VisibilityScope, prepared_note: PreparedNote) -> list[_ResolvedEdge]:
    """Look up each edge's target. A correction of a merged note also corrects the note that it was merged into."""
    edges = [
        _ResolvedEdge(edge, _require_edge_target(db, scope, edge, prepared_note.scope.project_id))
        for edge in prepared_note.draft.edges
    ]
    canonical_edges = []
    for edge, target in edges:
        if edge.type == "supersedes":
            canonical_note = note_records.get_canonical_note(db, target)
            if canonical_note != target:
                canonical_edges.append(_ResolvedEdge(edge, canonical_note))
    return edges + canonical_edges


def _require_edge_target(db: DatabaseConnection, scope: VisibilityScope, edge: NoteEdge, project_id: int) -> Note:
    target = note_records.get_note_by_id(db, scope, edge.target_id)
    if not target:
        raise Refusal(
            f"`{edge.type}` refers to {edge.target_id}, but no visible note has that id, so nothing was stored. "
            "Find the note with ncp_fetch or `ncp recall`, and use the id after `chunk:`.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    if target.project not in (project_id, GLOBAL_PROJECT_ID):
        raise Refusal(
            f"A global note cannot refer to {edge.target_id}, which belongs to one project. Remove `{edge.type}`.",
            ErrorCode.INVALID_ARGUMENT,
        )
    return target


def _find_duplicate(db: DatabaseConnection, prepared_note: PreparedNote, plan: CorrectionPlan) -> Note | None:
    """Return the note into which this write is folded, if there is one."""
    if plan.superseded_notes:  # or the sequence FAILED, PASSED, FAILED would end on PASSED
        return None
    draft = prepared_note.draft
    duplicate = note_records.find_duplicate_note(
        db,
        VisibilityScope(prepared_note.scope.project_id, prepared_note.scope.pipeline, now=db.clock()),
        prepared_note.content.digest,
        note_id=draft.id,
        valid_from=draft.valid_from,
        valid_to=draft.valid_to,
    )
    # Folding would make one of the user's notes a dispute of another.
    if duplicate and duplicate.is_user_verified and plan.disputed_notes not in ([], [duplicate]):
        return None
    return duplicate


def _resolve_drift(db: DatabaseConnection, prepared_note: PreparedNote, reported_drift: float | None) -> float:
    drift_score = reported_drift if prepared_note.draft.drift is None else prepared_note.draft.drift
    return get_reported_drift(db, prepared_note.actor) if drift_score is None else drift_score


def _insert_new_note(
    db: DatabaseConnection,
    prepared_note: PreparedNote,
    signature: SignatureResult,
    source_notes: list[Note],
    reported_drift: float | None,
) -> Note:
    draft = prepared_note.draft
    drift_score = _resolve_drift(db, prepared_note, reported_drift)
    now = db.clock()
    note = Note(
        seq=0,  # assigned by the insert
        id=draft.id or generate_id(),
        project=prepared_note.scope.project_id,
        pipeline=prepared_note.scope.pipeline,
        layer=draft.layer,
        src=prepared_note.trust.src,
        trust=note_policy.compute_initial_trust(prepared_note.trust, source_notes),
        author=draft.author,
        drift=drift_score,
        generation=max((source.generation + 1 for source in source_notes), default=0),
        length=len(prepared_note.content.content),
        created_at=now,
        refreshed_at=now,
        valid_from=draft.valid_from,
        valid_to=draft.valid_to,
        signer=signature.signer,
    )
    note = note_writer.insert_note(
        db,
        note,
        prepared_note.content,
        chat_id=prepared_note.actor.chat.root_chat_id,
        base_trust=prepared_note.trust.base_trust,
        signature=signature.signature,
    )
    if prepared_note.task_embedding:
        task_embeddings.insert_task_embedding(db, note.seq, prepared_note.task_embedding)
    return note
