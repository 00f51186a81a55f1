"""Copying of the projects' sharing state into a restored store."""

from collections.abc import Mapping

from ncp_broker.restore.row_copier import RowCopier
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync import outbox, remote_chats
from ncp_broker.sync.memberships import SyncMemberships
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths

_SELECT_CHANGES_SQL = "SELECT seq, project, kind, arguments FROM outbox ORDER BY seq"
_KINDS_WITHOUT_ROW_IDS = ("erasure", "receipt")


def list_shared_uids(home: HomePaths, db: DatabaseConnection) -> set[str]:
    """Return the uids of the shared projects. The credentials file decides, or if that is damaged the store `db`."""
    try:
        return set(SyncMemberships.load_from_file(home.sync_credentials_file).projects)
    except Refusal:
        return {uid for (uid,) in db.execute("SELECT uid FROM shared_projects JOIN projects ON id = project")}


def reset_sharing(db: DatabaseConnection, shared_uids: set[str]) -> None:
    """Share exactly the projects in `shared_uids`, each with a full sync that fetches what the backup lacks."""
    for project_id, _root in projects.list_projects(db):
        if projects.get_project_uid(db, project_id) in shared_uids:
            outbox.start_full_sync(db, project_id)
        elif projects.is_project_shared(db, project_id):
            outbox.stop_sharing_project(db, project_id)
            remote_chats.update_proxy_chats(db, project_id, [])


def carry_over_outbox(
    db: DatabaseConnection, current: DatabaseConnection | None, project_ids: Mapping[int, int]
) -> None:
    """Keep only the changes that are still unsent in `current`. The others may have been for another server.

    `project_ids` maps the project ids of `current` to those of `db`.
    """
    unsent_changes = [
        (project_ids[project_id], kind, arguments)
        for _seq, project_id, kind, arguments in (current.execute(_SELECT_CHANGES_SQL) if current else ())
        if project_id in project_ids
    ]
    unsent_change_set = set(unsent_changes)
    for seq, project_id, kind, arguments in list(db.execute(_SELECT_CHANGES_SQL)):
        if kind != "erasure" and (project_id, kind, arguments) not in unsent_change_set:
            outbox.delete_change(db, seq)
    for project_id, kind, arguments in unsent_changes:
        if kind in _KINDS_WITHOUT_ROW_IDS:
            outbox.enqueue_change(db, project_id, kind, arguments)


def carry_over_sync_records(
    db: DatabaseConnection, current: DatabaseConnection, project_ids: Mapping[int, int]
) -> None:
    """Copy the erasures that the server may lose, and the inbound messages that it would deliver again."""
    conditions = {
        "shared_erasures": "TRUE",
        "chats": "project IN (SELECT project FROM shared_projects)",
        "messages": "seq IN (SELECT message FROM deliveries JOIN inbound_deliveries ON delivery = id)",
    }
    RowCopier(current, db, project_ids).copy_rows(conditions)
