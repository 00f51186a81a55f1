"""The changes to the store that follow a repository which has moved, been replaced, or been merged with another."""

import itertools
from pathlib import Path

from ncp_broker.chats import chat_records
from ncp_broker.coordination import claims, file_watches
from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.messaging import deliveries
from ncp_broker.services.project_matching import ProjectMatch
from ncp_broker.store import project_contents, project_merge, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.fingerprints import Fingerprint
from ncp_broker.worktree.project_discovery import convert_uri_to_path, format_root


def apply_project_match(db: DatabaseConnection, match: ProjectMatch, fingerprint: Fingerprint) -> int:
    """Give the root of `fingerprint` to the matched project or to a new one, and return that project's id."""
    root = format_root(fingerprint.root_path)
    record = project_records.find_project_record(db, match.record.id) if match.record else None
    occupant = project_records.find_project_record(db, projects.find_project_id(db, root) or projects.GLOBAL_PROJECT_ID)
    if occupant and not (record and record.id == occupant.id):
        _displace_project(db, occupant)
    if not record:
        record = project_records.find_project_record(db, projects.register_project(db, root))
        assert record
        record.history.related_uids = match.related_uids
    elif record.root != root:
        _move_directories(db, record, fingerprint.root_path)
        projects.set_project_root(db, record.id, root)
        _record_departure(db, record)
        if record.last_path != fingerprint.root_path:
            record.history.former_root_uris.append(record.last_path.as_uri())
    if record.fingerprint and record.fingerprint.identity != fingerprint.identity:
        record.history.former_identities.append(record.fingerprint.identity)
        db.publish_after_commit(file_watches.FILE_WATCHES_TOPIC)
    record.fingerprint = _keep_missing_evidence(record.fingerprint, fingerprint)
    project_records.save_project_record(db, record)
    return record.id


def update_fingerprint(db: DatabaseConnection, project_id: int, fingerprint: Fingerprint) -> None:
    """Store a new observation of a project, unless it has moved or been replaced since."""
    record = project_records.find_project_record(db, project_id)
    if not (record and record.fingerprint):
        return
    if record.fingerprint.identity == fingerprint.identity and record.fingerprint.root_uri == fingerprint.root_uri:
        record.fingerprint = _keep_missing_evidence(record.fingerprint, fingerprint)
        project_records.save_project_record(db, record)


def merge_projects(
    db: DatabaseConnection, source: ProjectRecord, target: ProjectRecord, subdirectory: str = ""
) -> None:
    """Move all records of `source`, which must not be shared, to `target`.

    With `subdirectory`, the source's worktree is that part of the target's. Otherwise the target's replaces it.
    """
    if subdirectory:
        project_merge.prefix_cited_paths(db, source.id, subdirectory)
    elif not source.exists_at_root:
        _move_directories(db, source, target.last_path)
        target.history.former_root_uris.append(source.last_path.absolute().as_uri())
    _record_departure(db, source)
    target.history.departures[:0] = source.history.departures
    project_records.save_project_record(db, target)
    project_records.delete_project_record(db, source.id)
    project_merge.merge_project_rows(db, source.id, target.id)
    for agent in dict.fromkeys(chat.agent for chat in chat_records.list_open_chats(db, target.id)):
        deliveries.reassign_queued_deliveries(db, target.id, agent)


def _keep_missing_evidence(old: Fingerprint | None, new: Fingerprint) -> Fingerprint:
    """Return `new` with what it lacks from `old`, because git may have failed or `.git` be absent for a while."""
    if old and old.git_directory_id and not new.git_directory_id:
        return old._replace(root_uri=new.root_uri, identity=new.identity, state=new.state)
    if old and not new.commits:
        return new._replace(commits=old.commits, origin=new.origin or old.origin)
    return new


def _record_departure(db: DatabaseConnection, record: ProjectRecord) -> None:
    if not record.is_displaced:
        record.history.departures.append((record.root, db.clock()))


def _displace_project(db: DatabaseConnection, record: ProjectRecord) -> None:
    """Relabel a project whose path has been taken. Its claims and edits then match no file of its successor."""
    suffix = next(
        f"#{number}" for number in itertools.count(1) if not projects.find_project_id(db, f"{record.root}#{number}")
    )
    _move_directories(db, record, Path(f"{record.last_path}{suffix}"))
    projects.set_project_root(db, record.id, record.root + suffix)
    _record_departure(db, record)
    record.history.former_root_uris.append(record.last_path.as_uri())
    project_records.save_project_record(db, record)


def _move_directories(db: DatabaseConnection, record: ProjectRecord, new_root: Path) -> None:
    """Rewrite the working directories and worktrees in the project's rows."""
    old_root = record.last_path
    stored_root = Path(f"{old_root}#{record.root.rpartition('#')[2]}") if record.is_displaced else old_root
    # If an ancestor was renamed, the linked worktrees beside the root have moved too.
    old_ancestor = old_root
    new_ancestor = new_root
    while old_ancestor.name and old_ancestor.name == new_ancestor.name:
        old_ancestor = old_ancestor.parent
        new_ancestor = new_ancestor.parent

    def convert_uri(uri: str) -> str:
        path = convert_uri_to_path(uri)
        if path.is_relative_to(stored_root):
            return (new_root / path.relative_to(stored_root)).as_uri()
        if path.is_relative_to(old_ancestor) and not path.exists():
            moved_path = new_ancestor / path.relative_to(old_ancestor)
            return moved_path.as_uri() if moved_path.exists() else uri
        return uri

    project_contents.rewrite_directory_uris(db, record.id, convert_uri)
    for topic in (file_watches.FILE_WATCHES_TOPIC, claims.CLAIMS_TOPIC, chat_records.CHAT_STATE_TOPIC):
        db.publish_after_commit(topic)
