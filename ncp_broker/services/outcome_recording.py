"""Recording of an outcome against the notes that it concerns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ncp_broker.identity.signatures import SignedContent
from ncp_broker.notes.note_records import Note
from ncp_broker.services.actor import Actor
from ncp_broker.services.note_dependencies import resolve_note_id
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.ids import generate_id
from ncp_broker.trust import note_impressions, outcomes
from ncp_broker.trust.outcomes import Outcome
from ncp_sidecar.errors import ErrorCode, Refusal

_MAX_MODEL_WEIGHT = 1


@dataclass(frozen=True)
class OutcomeReport:
    """A success or failure as a caller reports it."""

    success: bool
    note_ids: Sequence[str] = ()  # if empty, the notes that were shown during the turn
    turn_id: str | None = None  # if None, the actor's latest turn
    remark: str = ""
    weight: float = 1
    outcome_id: str | None = None
    signature: str | None = None


class RecordedOutcome(NamedTuple):
    """The result of recording an outcome."""

    outcome_id: str
    note_ids: list[str]  # the notes that gained evidence
    is_new: bool


def record_outcome(db: DatabaseConnection, actor: Actor, report: OutcomeReport) -> RecordedOutcome:
    """Store `report` as evidence for calibration. An `outcome_id` that already exists has no effect."""
    weight = report.weight if actor.is_trusted else min(_MAX_MODEL_WEIGHT, report.weight)
    outcome = Outcome(report.outcome_id or generate_id(), report.success, weight, report.remark)
    note_ids = list(dict.fromkeys(report.note_ids))
    signed_text = _build_signed_text(report, note_ids)
    content = SignedContent(actor.chat.agent, signed_text, actor.pipeline, label="outcome", details=outcome.id)
    actor.sign_or_verify_content(db, content, report.signature)
    if note_ids:
        notes = [resolve_note_id(db, actor, note_id) for note_id in note_ids]
    elif report.turn_id:
        notes = _list_posted_turn_notes(db, actor, report.turn_id)
    else:
        notes = note_impressions.list_latest_turn_notes(db, actor.chat)
    is_new = outcomes.insert_outcome(
        db, actor.chat, outcome, notes, has_explicit_notes=bool(note_ids), is_reported_by_model=not actor.is_trusted
    )
    return RecordedOutcome(outcome.id, [note.id for note in notes] if is_new else [], is_new)


def _build_signed_text(report: OutcomeReport, note_ids: Sequence[str]) -> str:
    """Return the text that the signature of an outcome covers. Programs build the same text."""
    words = ["success" if report.success else "failure", *note_ids]
    if report.turn_id:
        words.append(report.turn_id)
    return " ".join(words)


def _list_posted_turn_notes(db: DatabaseConnection, actor: Actor, turn_id: str) -> list[Note]:
    turn_seqs = note_impressions.find_turn_seqs_by_id(
        db, actor.chat, actor.pipeline, turn_id, include_other_agents=actor.is_trusted
    )
    if not turn_seqs:
        raise Refusal(
            f"Nothing was recorded, because you have posted no turn with the id {turn_id}. Omit `turn_id`.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    if len(turn_seqs) > 1:
        raise Refusal(
            f"Nothing was recorded, because several turns have the id {turn_id}. Pass `agent_id` and `pipeline_id`.",
            ErrorCode.AMBIGUOUS_NAME,
        )
    return note_impressions.list_turn_notes(db, turn_seqs[0])
