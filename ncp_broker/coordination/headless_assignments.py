"""Storage of the handoffs and requests that are reserved for a headless run. Unless it succeeds, they wait again.

A run is identified by the process of its `ncp handoff` command.
"""

from typing import NamedTuple

from ncp_broker.chats import process_identity
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import handoffs
from ncp_broker.coordination.handoffs import UNADDRESSED_HANDOFF_TARGET
from ncp_broker.messaging import deliveries
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate

MAX_ASSIGNMENTS_PER_RUN = 20


class HeadlessAssignment(NamedTuple):
    """A row of the `headless_assignments` table, with fields of its message."""

    message: int
    id: str
    sender: int
    pipeline: str
    delivery: int | None  # None for an unaddressed handoff
    assignee: int | None  # the run's chat, once it has opened the message


def reserve_assignments(
    db: DatabaseConnection, project_id: int, agent: str, pipeline: str, process: str
) -> list[HeadlessAssignment]:
    """Reserve the oldest work that waits for `agent` or for any chat, so that no other chat does it meanwhile."""
    requeue_orphaned_assignments(db)
    sql = f"""
        INSERT OR IGNORE INTO headless_assignments (message, process, delivery, original_recipient, assignee)
        SELECT m.seq, :process, waiting.delivery, waiting.chat, NULL FROM (
            SELECT message, id AS delivery, chat FROM deliveries
            WHERE project = :project AND agent = :agent AND state = 'queued' AND is_reassignable
              AND coalesce(due_at > :now, TRUE)
            UNION ALL SELECT message, NULL, NULL FROM handoffs WHERE is_waiting
        ) waiting JOIN messages m ON m.seq = waiting.message LEFT JOIN handoffs h ON h.message = m.seq
        WHERE (m.type = 'request' OR h.is_waiting)
          AND (waiting.delivery IS NOT NULL OR (m.target = '{UNADDRESSED_HANDOFF_TARGET}' AND m.project = :project))
          AND {build_inclusive_predicate("m.pipeline")}
          AND m.seq NOT IN (SELECT message FROM headless_assignments)
        ORDER BY m.seq LIMIT {MAX_ASSIGNMENTS_PER_RUN}
    """
    bindings: NamedBindings = {
        "project": project_id,
        "agent": agent,
        "pipeline": pipeline,
        "process": process,
        "now": db.clock(),
    }
    db.execute(sql, bindings)
    assignments = list_run_assignments(db, process)
    deliveries.reserve_deliveries(db, [assignment.delivery for assignment in assignments if assignment.delivery])
    return assignments


def list_run_assignments(db: DatabaseConnection, process: str) -> list[HeadlessAssignment]:
    """Return the assignments of the run `process`, oldest first."""
    sql = """
        SELECT a.message, m.id, m.sender, m.pipeline, a.delivery, a.assignee
        FROM headless_assignments a JOIN messages m ON m.seq = a.message WHERE a.process = ? ORDER BY m.seq
    """
    return db.fetch_all(HeadlessAssignment, sql, (process,))


def accept_assignment(db: DatabaseConnection, chat: Chat, message_id: str) -> None:
    """Assign the message `message_id` to `chat` if it is reserved and has no assignee.

    This identifies the run's chat: it opens an id that only its prompt contained.
    """
    sql = """
        UPDATE headless_assignments SET assignee = :chat
        WHERE assignee IS NULL AND message = (SELECT seq FROM messages WHERE id = :id AND project = :project)
        RETURNING delivery
    """
    delivery_id = db.execute(sql, {"chat": chat.id, "id": message_id, "project": chat.project}).get
    if delivery_id:
        deliveries.assign_reserved_delivery(db, delivery_id, chat)


def complete_assignment(db: DatabaseConnection, assignment: HeadlessAssignment) -> None:
    """Delete `assignment`, and acknowledge its message for the run's chat."""
    deliveries.finish_run_deliveries(db, assignment.message, assignment.assignee, succeeded=True)
    db.execute("DELETE FROM headless_assignments WHERE message = ?", (assignment.message,))


def requeue_assignment(db: DatabaseConnection, assignment: HeadlessAssignment) -> None:
    """Delete `assignment` and make its message wait again, even if the run's chat has acknowledged it."""
    sql = "DELETE FROM headless_assignments WHERE message = ? RETURNING original_recipient"
    original_recipient_id = db.execute(sql, (assignment.message,)).get
    handoffs.requeue_handoff(db, assignment.message)
    deliveries.finish_run_deliveries(db, assignment.message, assignment.assignee, succeeded=False)
    if assignment.delivery:
        deliveries.release_reserved_delivery(db, assignment.delivery, original_recipient_id)


def requeue_orphaned_assignments(db: DatabaseConnection) -> None:
    """Requeue the assignments of each run whose command was killed before it could report a result."""
    for (process,) in list(db.execute("SELECT DISTINCT process FROM headless_assignments")):
        if process_identity.has_process_ended(process):
            for assignment in list_run_assignments(db, process):
                requeue_assignment(db, assignment)
