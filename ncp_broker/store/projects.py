"""The `projects` and `project_aliases` tables.

Other tables reference a project's `id`. Its `root` changes when its repository moves, and its `uid` never does.
"""

import secrets

from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

GLOBAL_PROJECT_ID = 0  # holds the notes that every project sees

_MAX_SUGGESTED_PROJECTS = 20


def find_project_id(db: DatabaseConnection, root: str) -> int | None:
    """Return the id of the project at `root`, or None if it is not registered."""
    project_id: int | None = db.execute("SELECT id FROM projects WHERE root = ?", (root,)).get
    return project_id


def require_project_id(db: DatabaseConnection, root: str) -> int:
    """Return the id of the project at `root`, or raise a `Refusal` that lists the most recent projects."""
    project_id = find_project_id(db, root)
    if not project_id:
        recent_roots = [known_root for _id, known_root in list_projects(db)[-_MAX_SUGGESTED_PROJECTS:]]
        raise Refusal(
            f"NCP has no project at {root[:200]!r}. The most recent projects are: {', '.join(recent_roots) or 'none'}.",
            ErrorCode.PROJECT_NOT_FOUND,
        )
    return project_id


def register_project(db: DatabaseConnection, root: str) -> int:
    """Return the id of the project at `root`, inserting it if it is new."""
    if project_id := find_project_id(db, root):
        return project_id
    sql = "INSERT INTO projects (id, root, uid) VALUES (?, ?, ?) RETURNING id"
    return int(db.execute(sql, (db.allocate_row_id("projects"), root, secrets.token_hex(16))).get)


def get_project_uid(db: DatabaseConnection, project_id: int) -> str:
    """Return the uid of a project that is known to exist."""
    return str(db.execute("SELECT uid FROM projects WHERE id = ?", (project_id,)).get)


def list_project_uids(db: DatabaseConnection, project_id: int) -> list[str]:
    """Return the uid of a project, followed by those of the projects that were merged into it."""
    aliases = db.execute("SELECT uid FROM project_aliases WHERE project = ? ORDER BY uid", (project_id,))
    return [get_project_uid(db, project_id), *(uid for (uid,) in aliases)]


def find_project_id_by_uid(db: DatabaseConnection, uid: str) -> int | None:
    """Return the id of the project that has `uid` or has absorbed it, or None if there is none."""
    sql = "SELECT id FROM projects WHERE uid = ?1 UNION ALL SELECT project FROM project_aliases WHERE uid = ?1 LIMIT 1"
    project_id: int | None = db.execute(sql, (uid,)).get
    return project_id


def set_project_root(db: DatabaseConnection, project_id: int, root: str) -> None:
    """Change the root of a project to `root`, which no other project may have."""
    db.execute("UPDATE projects SET root = ? WHERE id = ?", (root, project_id))


def set_project_uid(db: DatabaseConnection, project_id: int, uid: str) -> None:
    """Give a project the `uid` that it has in another copy of the store. Its previous uid becomes an alias."""
    sql = "INSERT OR REPLACE INTO project_aliases (uid, project) SELECT uid, id FROM projects WHERE id = ?"
    db.execute(sql, (project_id,))
    db.execute("DELETE FROM project_aliases WHERE uid = ?", (uid,))
    db.execute("UPDATE projects SET uid = ? WHERE id = ?", (uid, project_id))


def replace_project_with_alias(db: DatabaseConnection, source_id: int, target_id: int) -> None:
    """Delete the project `source_id`, which has no records left, and make its uids aliases of `target_id`."""
    sql = "INSERT OR REPLACE INTO project_aliases (uid, project) VALUES (?, ?)"
    db.executemany(sql, [(uid, target_id) for uid in list_project_uids(db, source_id)])
    db.execute("DELETE FROM projects WHERE id = ?", (source_id,))


def find_project_root(db: DatabaseConnection, project_id: int) -> str | None:
    """Return the root of a project, or None if the project has been erased."""
    root: str | None = db.execute("SELECT root FROM projects WHERE id = ?", (project_id,)).get
    return root


def get_project_root(db: DatabaseConnection, project_id: int) -> str:
    """Return the root of a project that is known to exist."""
    return str(find_project_root(db, project_id))


def list_projects(db: DatabaseConnection) -> list[tuple[int, str]]:
    """Return the id and root of each project except the global one, oldest first."""
    return list(db.execute("SELECT id, root FROM projects WHERE id != ? ORDER BY id", (GLOBAL_PROJECT_ID,)))


def list_roots_with_prefix(db: DatabaseConnection, prefix: str, limit: int) -> list[str]:
    """Return the first `limit` roots that start with `prefix`, in order."""
    sql = "SELECT root FROM projects WHERE root > ?1 AND root < ?1 || char(0x10ffff) ORDER BY root LIMIT ?2"
    return [root for (root,) in db.execute(sql, (prefix, limit))]


def is_project_shared(db: DatabaseConnection, project_id: int) -> bool:
    """Return whether the project is replicated through PostgreSQL."""
    return bool(db.execute("SELECT 1 FROM shared_projects WHERE project = ?", (project_id,)).get)
