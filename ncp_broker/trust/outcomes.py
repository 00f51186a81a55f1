"""The `outcomes` and `decisions` tables: reported successes and failures, and the status of each decision."""

import json
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ncp_broker.chats.chat_records import Chat
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import evidence
from ncp_sidecar.jsonrpc import JsonObject

DecisionStatus = Literal["pending", "succeeded", "failed", "superseded"]


class Outcome(NamedTuple):
    """A reported success or failure."""

    id: str
    success: bool
    weight: float
    remark: str


class DecisionOutcome(NamedTuple):
    """The status of a decision, derived from the outcomes that reference it."""

    status: DecisionStatus
    success_count: int
    failure_count: int
    last_remark: str
    tags: list[str]

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "outcome": self.status,
            "succeeded": self.success_count,
            "failed": self.failure_count,
            "remark": self.last_remark,
            "tags": self.tags,
        }


def insert_outcome(
    db: DatabaseConnection,
    chat: Chat,
    outcome: Outcome,
    notes: Sequence[Note],
    *,
    has_explicit_notes: bool,
    is_reported_by_model: bool,
) -> bool:
    """Store `outcome` with evidence on each of `notes`. Return False if the project already has its id.

    Without `has_explicit_notes` the notes were merely shown. They then share the weight, since few will have mattered.
    """
    sql = """
        INSERT OR IGNORE INTO outcomes (project, id, success, weight, remark, chat, created_at)
        VALUES (?, ?, ?, ?, ?, ?, ?)
    """
    db.execute(sql, (chat.project, outcome.id, outcome.success, outcome.weight, outcome.remark, chat.id, db.clock()))
    if not db.changes():
        return False
    amount = outcome.weight if outcome.success else -outcome.weight
    if notes and not has_explicit_notes:
        amount /= math.sqrt(len(notes))
    for note in notes:
        if is_reported_by_model and outcome.success and note.author.lower() == chat.agent.lower():
            # A model's report of success for its own note counts once, and never towards its reputation.
            own_amount = 0 if evidence.has_self_reported_success(db, note) else amount
            evidence.insert_evidence(db, chat.project, "outcome", outcome.id, note, author=None, amount=own_amount)
        else:
            evidence.insert_evidence(db, chat.project, "outcome", outcome.id, note, note.author, amount)
    return True


def find_outcome_creation_time(db: DatabaseConnection, project_id: int, outcome_id: str) -> float | None:
    """Return the `created_at` of an outcome, or None if the project has no outcome with `outcome_id`."""
    sql = "SELECT created_at FROM outcomes WHERE project = ? AND id = ?"
    created_at: float | None = db.execute(sql, (project_id, outcome_id)).get
    return created_at


def save_decision(db: DatabaseConnection, note: Note, tags: Sequence[str], initial_status: DecisionStatus) -> None:
    """Mark `note` as a decision. A repeat keeps the first tags, and never resets the status to `pending`."""
    sql = """
        INSERT INTO decisions (note, tags, initial_outcome) VALUES (:note, :tags, :status)
        ON CONFLICT DO UPDATE SET initial_outcome = iif(:status = 'pending', initial_outcome, :status)
    """
    db.execute(sql, {"note": note.seq, "tags": json.dumps(tags), "status": initial_status})


def list_decision_passage_ids(db: DatabaseConnection, tag: str | None) -> list[int]:
    """Return the passages of the decisions that have `tag`, or of all decisions if it is None."""
    sql = """
        SELECT p.id FROM decisions d CROSS JOIN passages p ON p.note = d.note
        WHERE :tag IS NULL OR :tag IN (SELECT value FROM json_each(d.tags))
    """
    return [passage_id for (passage_id,) in db.execute(sql, {"tag": tag})]


def get_decision_outcome(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> DecisionOutcome:
    """Return the status of the decision `note`. Its last outcome takes precedence over its initial status."""
    tags_json, status = db.execute("SELECT tags, initial_outcome FROM decisions WHERE note = ?", (note.seq,)).get
    sql = """
        SELECT o.id, o.success, o.weight, o.remark
        FROM evidence e JOIN outcomes o ON o.project = e.project AND o.id = e.source
        WHERE e.note = ? AND e.kind = 'outcome' ORDER BY e.seq
    """
    outcomes = db.fetch_all(Outcome, sql, (note.seq,))
    if outcomes:
        status = "succeeded" if outcomes[-1].success else "failed"
    elif status == "pending" and note_records.list_corrections(db, scope, note):
        status = "superseded"
    success_count = sum(outcome.success for outcome in outcomes)
    return DecisionOutcome(
        status=status,
        success_count=success_count,
        failure_count=len(outcomes) - success_count,
        last_remark=outcomes[-1].remark if outcomes else "",
        tags=json.loads(tags_json),
    )
