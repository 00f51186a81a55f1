"""Matching of the projects in a backup with those in the store, whose repositories may have moved since."""

import itertools

from ncp_broker.identity import project_records
from ncp_broker.restore.row_copier import RowCopier
from ncp_broker.store import project_merge, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.sync import outbox
from ncp_sidecar.errors import ErrorCode, Refusal

_IDENTITY_TABLES = ("project_fingerprints", "project_aliases")


def map_project_ids(source: DatabaseConnection, target: DatabaseConnection) -> dict[int, int]:
    """Return the id in `target` of each project of `source` that both stores have."""
    project_ids = {GLOBAL_PROJECT_ID: GLOBAL_PROJECT_ID}
    for source_id, _root in projects.list_projects(source):
        matches = (
            projects.find_project_id_by_uid(target, uid) for uid in projects.list_project_uids(source, source_id)
        )
        if target_id := next(filter(None, matches), None):
            project_ids[source_id] = target_id
    return project_ids


def align_projects(backup: DatabaseConnection, current: DatabaseConnection, required_uids: set[str]) -> None:
    """Give the projects in `backup` their current uids and roots, and add those of `required_uids` that it lacks."""
    for current_id, root in projects.list_projects(current):
        uids = projects.list_project_uids(current, current_id)
        matches = (projects.find_project_id_by_uid(backup, uid) for uid in uids)
        backup_ids = list(dict.fromkeys(filter(None, matches)))
        if not backup_ids and uids[0] not in required_uids:
            continue
        if backup_ids:
            backup_id, *merged_ids = backup_ids
            for merged_id in merged_ids:
                outbox.stop_sharing_project(backup, merged_id)
                project_records.delete_project_record(backup, merged_id)
                project_merge.merge_project_rows(backup, merged_id, backup_id)
            _vacate_root(backup, root, backup_id)
        else:
            _vacate_root(backup, root, None)
            backup_id = projects.register_project(backup, root)
        projects.set_project_root(backup, backup_id, root)
        projects.set_project_uid(backup, backup_id, uids[0])
        if current.execute("SELECT 1 FROM project_fingerprints WHERE project = ?", (current_id,)).get:
            project_records.delete_project_record(backup, backup_id)
        conditions = dict.fromkeys(_IDENTITY_TABLES, f"project = {current_id:d}")
        RowCopier(current, backup, {current_id: backup_id}).copy_rows(conditions)


def pair_project(backup: DatabaseConnection, current: DatabaseConnection, root: str) -> tuple[int, int]:
    """Return the ids in `backup` and in `current` of the project at `root`, and add it to `current` if needed.

    Call it after `align_projects`. If the store was deleted and recreated, only `root` connects the two.
    """
    backup_id = projects.find_project_id(backup, root)
    if not backup_id:
        known_roots = ", ".join(known_root for _id, known_root in projects.list_projects(backup)[-20:]) or "none"
        raise Refusal(
            f"The backup has no project at {root[:200]!r}, and nothing was changed. "
            f"Its most recent projects are: {known_roots}.",
            ErrorCode.PROJECT_NOT_FOUND,
        )
    backup_uid = projects.get_project_uid(backup, backup_id)
    if current_id := projects.find_project_id_by_uid(current, backup_uid):
        return backup_id, current_id
    current_id = projects.register_project(current, root)
    if projects.is_project_shared(current, current_id):
        raise Refusal(
            f"The project at {root[:200]!r} is shared, and the backup's project at that path may be another "
            "repository's. Nothing was changed. To restore it here anyway, run `ncp sync leave` first.",
            ErrorCode.ALREADY_SHARED,
        )
    projects.set_project_uid(current, current_id, backup_uid)  # the credentials file may still list this uid
    return backup_id, current_id


def _vacate_root(db: DatabaseConnection, root: str, new_owner_id: int | None) -> None:
    """Rename the project at `root`, unless it is `new_owner_id`, as when another repository takes its path."""
    owner_id = projects.find_project_id(db, root)
    if owner_id and owner_id != new_owner_id:
        candidates = (f"{root}#{number}" for number in itertools.count(1))
        projects.set_project_root(
            db, owner_id, next(name for name in candidates if not projects.find_project_id(db, name))
        )
