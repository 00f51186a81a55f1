"""The `shared_erasures` table: the erasures that a project's log must contain, even after the server is restored.

A tombstone is a digest, from which no entry can be built. So this table keeps the ids, but only of records that were
erased while their project was shared, or that had been sent to another machine. Triggers insert the local erasures.
"""

import json
from collections.abc import Sequence

from ncp_broker.store import tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import RecordKey, TombstoneKind
from ncp_sidecar.jsonrpc import serialize_json


def insert_shared_erasure(db: DatabaseConnection, project_id: int, arguments: Sequence[object]) -> None:
    """Record an erasure that was read from the log. `arguments` are those of its entry builder."""
    sql = "INSERT OR IGNORE INTO shared_erasures (project, arguments) VALUES (?, ?)"
    db.execute(sql, (project_id, serialize_json(arguments)))


def list_shared_erasures(db: DatabaseConnection, project_id: int) -> list[str]:
    """Return the JSON arguments of each erasure to send in a full sync."""
    rows = list(db.execute("SELECT arguments FROM shared_erasures WHERE project = ?", (project_id,)))
    return [arguments for (arguments,) in rows if not _is_cleared_message(db, project_id, arguments)]


def _is_cleared_message(db: DatabaseConnection, project_id: int, arguments_json: str) -> bool:
    """Return whether a message was deleted without a tombstone. Clearing a table affects only this machine."""
    match json.loads(arguments_json):
        case ["message", message_id]:
            return not tombstones.is_record_erased(db, project_id, RecordKey(TombstoneKind.MESSAGE, message_id))
    return False
