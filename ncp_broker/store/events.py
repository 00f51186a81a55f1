"""The event log that `ncp watch` and the dashboard follow."""

from typing import Literal, NamedTuple

from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject

type EventKind = Literal["chat", "line", "message", "wake", "claim", "sync"]

EVENTS_TOPIC = "events"

_RETENTION_SECONDS = 7 * 86_400
_PAGE_SIZE = 200
_PREVIEW_CHARACTERS = 200


class EventRecord(NamedTuple):
    """An event, with the start of the message that it concerns."""

    seq: int
    created_at: float
    project_root: str
    kind: EventKind
    description: str
    message_preview: str | None

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "seq": self.seq,
            "at": self.created_at,
            "project": self.project_root,
            "kind": self.kind,
            "what": self.description,
            "text": self.message_preview,
        }


def record_event(
    db: DatabaseConnection, project_id: int, kind: EventKind, description: str, message_seq: int | None = None
) -> None:
    """Append an event, and notify the subscribers of `EVENTS_TOPIC`."""
    sql = "INSERT INTO events (created_at, project, kind, description, message) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (db.clock(), project_id, kind, description, message_seq))
    db.publish_after_commit(EVENTS_TOPIC)


def get_last_event_seq(db: DatabaseConnection) -> int:
    """Return the `seq` of the newest event, or 0 if there is none."""
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM events").get)


def list_events_after(db: DatabaseConnection, seq: int, project_id: int | None) -> list[EventRecord]:
    """Return one page of the events after `seq`, oldest first. A `project_id` of None selects every project."""
    sql = f"""
        SELECT e.seq, e.created_at, p.root AS project_root, e.kind, e.description,
               substr(m.text, 1, {_PREVIEW_CHARACTERS}) AS message_preview
        FROM events e JOIN projects p ON p.id = e.project LEFT JOIN messages m ON m.seq = e.message
        WHERE e.seq > ? AND coalesce(e.project = ?, TRUE) ORDER BY e.seq LIMIT {_PAGE_SIZE}
    """
    return db.fetch_all(EventRecord, sql, (seq, project_id))


def delete_expired_events(db: DatabaseConnection) -> None:
    """Delete the events that are older than a week."""
    db.execute("DELETE FROM events WHERE created_at < ?", (db.clock() - _RETENTION_SECONDS,))
