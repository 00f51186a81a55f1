"""Storage of claims on paths and named resources, and detection of conflicts between them.

A claim is active while its chat is open and has not been idle for too long. After that it is dormant: it is kept for
the chat's return or for its successor, until another chat claims an overlapping target.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import SELF_NAMED_KEY_PREFIX, Chat
from ncp_broker.coordination import claim_waits
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import messages
from ncp_broker.os_compat import paths
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree import glob_patterns
from ncp_broker.worktree.project_discovery import convert_uri_to_path, get_chat_project

CLAIMS_TOPIC = "claims"

EXPIRED_CLAIM_RETENTION_SECONDS = 7 * 86_400


class Claim(NamedTuple):
    """A row of the `claims` table. The last three fields describe the chat that holds it."""

    id: int
    chat: int
    worktree: str
    pattern: str
    reason: str
    created_at: float
    is_active: bool
    parent: int | None
    address: str
    is_self_named: bool

    @property
    def target(self) -> ClaimTarget:
        """The claimed pattern with its worktree."""
        return ClaimTarget(self.worktree, self.pattern)

    def is_shared_with(self, chat: Chat) -> bool:
        """Return whether `chat` is the holder, its parent or its subagent. Two subagents of one chat do conflict."""
        return self.chat in (chat.id, chat.parent) or self.parent == chat.id

    def format_pattern_for_chat(self, reader: Chat) -> str:
        """Return `pattern`, prefixed with the relative path to its worktree if that is not the one of `reader`."""
        if not (self.worktree and reader.working_directory):
            return self.pattern
        reader_project = get_chat_project(reader.working_directory)
        if reader_project.worktree_uri == self.worktree:
            return self.pattern
        relative_worktree = paths.get_relative_path(convert_uri_to_path(self.worktree), reader_project.worktree)
        return f"{replace_surrogates(relative_worktree)}/{self.pattern}"


class ClaimConflict(NamedTuple):
    """Another chat's active `claim` that overlaps `target`."""

    target: ClaimTarget
    claim: Claim

    @property
    def path(self) -> str:
        """The narrower pattern: the target's if it is a literal path, or else the claim's."""
        return self.target.pattern if glob_patterns.is_literal_path(self.target.pattern) else self.claim.pattern

    @property
    def is_in_other_worktree(self) -> bool:
        """Whether the claim is in another worktree, in which case it causes only a warning."""
        return self.target.worktree != self.claim.worktree


_IS_ACTIVE = "(holder.closed_at IS NULL AND NOT claims.is_expired)"
_SELECT_CLAIMS = f"""
    SELECT claims.id, claims.chat, claims.worktree, claims.pattern, claims.reason, claims.created_at,
           {_IS_ACTIVE} AS is_active, holder.parent, holder.address,
           holder.key LIKE '{SELF_NAMED_KEY_PREFIX}%' AS is_self_named
    FROM claims CROSS JOIN chats holder ON holder.id = claims.chat
"""
# For a file, SQLite's looser GLOB rules out nearly all claims that start above it before the exact comparison.
_SELECT_CLAIMS_AT_OR_ABOVE = f"""
    {_SELECT_CLAIMS}
    WHERE {{scope}} AND claims.literal_prefix IN (SELECT value FROM json_each(:ancestors))
      AND (:file IS NULL OR :file || '/' GLOB replace(replace(claims.pattern, '[', '[[]'), '**/', '*') || '*')
"""
_SELECT_CLAIMS_ABOVE_OR_BELOW = f"""
    {_SELECT_CLAIMS_AT_OR_ABOVE} UNION ALL {_SELECT_CLAIMS}
    WHERE {{scope}} AND claims.literal_prefix > :directory AND claims.literal_prefix < :directory || char(0x10ffff)
"""
_PROJECT_SCOPE = "claims.project = :project"
_WORKTREE_SCOPE = "claims.worktree = :worktree AND claims.project NOT IN (SELECT value FROM json_each(:excluded))"


def _is_case_insensitive(worktree: str) -> bool:
    return bool(worktree) and paths.is_case_insensitive(convert_uri_to_path(worktree))


def normalize_pattern(pattern: str, worktree: str) -> str:
    """Return `pattern` in the form in which patterns of `worktree` are compared.

    On most macOS and Windows volumes `New.py` is `new.py`, even before the file exists.
    """
    return paths.fold_path_case(pattern) if _is_case_insensitive(worktree) else pattern


def list_overlapping_claims(
    db: DatabaseConnection, project_id: int, target: ClaimTarget, *, is_file: bool = False
) -> list[Claim]:
    """Return the active and dormant claims, in every worktree, that overlap `target`.

    Pass `is_file` if `target` is known not to be a directory, which allows a cheaper query.
    """
    return _list_claims_in_scope(db, _PROJECT_SCOPE, {"project": project_id}, target, is_file=is_file)


def list_worktree_claims(
    db: DatabaseConnection, target: ClaimTarget, excluded_project_ids: Collection[int], *, is_file: bool = False
) -> list[Claim]:
    """Return the active and dormant claims that overlap `target` in its own worktree, except in the given projects."""
    bindings: NamedBindings = {"worktree": target.worktree, "excluded": json.dumps(list(excluded_project_ids))}
    return _list_claims_in_scope(db, _WORKTREE_SCOPE, bindings, target, is_file=is_file)


def list_claimed_worktrees(db: DatabaseConnection) -> list[str]:
    """Return the URI of each worktree that has a claim, with one index lookup for each."""
    sql = """
        WITH RECURSIVE worktrees (uri) AS (
            VALUES ('') UNION ALL
            SELECT (SELECT min(worktree) FROM claims WHERE worktree > uri) FROM worktrees WHERE uri IS NOT NULL
        )
        SELECT uri FROM worktrees WHERE uri != ''
    """
    return [uri for (uri,) in db.execute(sql)]


def can_claim_overlap(claim: Claim, target: ClaimTarget) -> bool:
    """Return whether one relative path could match both, or they are the same named resource."""
    if not (claim.worktree and target.worktree):
        return claim.target == target
    return glob_patterns.can_patterns_overlap(
        normalize_pattern(claim.pattern, target.worktree), normalize_pattern(target.pattern, target.worktree)
    )


def _list_claims_in_scope(
    db: DatabaseConnection, scope: str, scope_bindings: NamedBindings, target: ClaimTarget, *, is_file: bool
) -> list[Claim]:
    pattern = normalize_pattern(target.pattern, target.worktree)
    prefix = glob_patterns.get_literal_prefix(pattern)
    bindings: NamedBindings = {
        **scope_bindings,
        "ancestors": json.dumps(glob_patterns.list_ancestor_paths(prefix)),
        "directory": f"{prefix}/" if prefix else "",
        "file": pattern if is_file and not _is_case_insensitive(target.worktree) else None,
    }
    sql = _SELECT_CLAIMS_AT_OR_ABOVE if is_file else _SELECT_CLAIMS_ABOVE_OR_BELOW
    candidates = db.fetch_all(Claim, sql.format(scope=scope), bindings)
    return [claim for claim in candidates if can_claim_overlap(claim, target)]


def find_claim_conflicts(
    db: DatabaseConnection, project_id: int, chat: Chat, targets: Sequence[ClaimTarget], *, is_file: bool = False
) -> list[ClaimConflict]:
    """Return the active claims, in every worktree, that overlap `targets` and are not shared with `chat`."""
    return [
        ClaimConflict(target, claim)
        for target in targets
        for claim in list_overlapping_claims(db, project_id, target, is_file=is_file)
        if claim.is_active and not claim.is_shared_with(chat)
    ]


def list_chat_claims(db: DatabaseConnection, chat_id: int) -> list[Claim]:
    """Return the active and dormant claims of a chat, oldest first."""
    return db.fetch_all(Claim, f"{_SELECT_CLAIMS} WHERE claims.chat = ? ORDER BY claims.id", (chat_id,))


def list_claimed_patterns(db: DatabaseConnection, chat: Chat, reader: Chat | None = None) -> list[str]:
    """Return the patterns of the unexpired claims of `chat`, formatted for `reader`, which defaults to `chat`."""
    sql = f"{_SELECT_CLAIMS} WHERE claims.chat = ? AND NOT claims.is_expired ORDER BY claims.id"
    return [claim.format_pattern_for_chat(reader or chat) for claim in db.fetch_all(Claim, sql, (chat.id,))]


def list_active_claims(db: DatabaseConnection, project_id: int) -> list[Claim]:
    """Return the active claims of a project, oldest first."""
    sql = f"{_SELECT_CLAIMS} WHERE claims.project = ? AND {_IS_ACTIVE} ORDER BY claims.id"
    return db.fetch_all(Claim, sql, (project_id,))


def save_claim(db: DatabaseConnection, chat: Chat, target: ClaimTarget, reason: str) -> int:
    """Insert or renew the claim of `chat` on `target`, and return its id. An empty `reason` keeps the stored one."""
    sql = """
        INSERT INTO claims (chat, project, worktree, pattern, literal_prefix, reason, created_at, is_expired)
        VALUES (:chat, :project, :worktree, :pattern, :literal_prefix, :reason, :now, FALSE)
        ON CONFLICT DO UPDATE SET is_expired = FALSE, reason = iif(excluded.reason = '', reason, excluded.reason)
        RETURNING id
    """
    bindings: NamedBindings = {
        "chat": chat.id,
        "project": chat.project,
        "worktree": target.worktree,
        "pattern": target.pattern,
        "literal_prefix": glob_patterns.get_literal_prefix(normalize_pattern(target.pattern, target.worktree)),
        "reason": reason,
        "now": db.clock(),
    }
    db.publish_after_commit(CLAIMS_TOPIC)
    return int(db.execute(sql, bindings).get)


def transfer_claim(db: DatabaseConnection, claim: Claim, successor: Chat) -> None:
    """Give `claim` to `successor`. It keeps its id, so other chats that wait for it keep waiting."""
    db.execute("UPDATE OR REPLACE claims SET chat = ?, is_expired = FALSE WHERE id = ?", (successor.id, claim.id))
    claim_waits.delete_claim_wait(db, claim.id, successor.id)
    db.publish_after_commit(CLAIMS_TOPIC)


def delete_claims(db: DatabaseConnection, ended_claims: Sequence[Claim]) -> None:
    """Delete `ended_claims`, and notify the chats that wait for them."""
    if not ended_claims:
        return
    ids_json = json.dumps([claim.id for claim in ended_claims])
    # Expire them first, because the deletion cascades to the waits that must be notified.
    db.execute("UPDATE claims SET is_expired = TRUE WHERE id IN (SELECT value FROM json_each(?))", (ids_json,))
    claim_waits.notify_ended_waits(db)
    db.execute("DELETE FROM claims WHERE id IN (SELECT value FROM json_each(?))", (ids_json,))
    db.publish_after_commit(CLAIMS_TOPIC)


def record_claim_event(db: DatabaseConnection, chat: Chat, action: str, patterns: Sequence[str]) -> None:
    """Append "<address> <action> <patterns>" to the event log."""
    events.record_event(db, chat.project, "claim", f"{chat.address} {action} {format_path_list(patterns)}")


def get_next_claim_deadline(db: DatabaseConnection, idle_seconds: float) -> float | None:
    """Return the next time at which `expire_idle_claims` has work, or None if no claim can expire."""
    if claim_waits.has_ended_waits(db):
        return db.clock()
    sql = "SELECT min(last_seen_at) + ? FROM chats WHERE id IN (SELECT chat FROM claims WHERE NOT is_expired)"
    deadline: float | None = db.execute(sql, (idle_seconds,)).get
    return deadline


def expire_idle_claims(db: DatabaseConnection, idle_seconds: float) -> None:
    """Expire the claims of chats that were last seen `idle_seconds` ago or earlier. Notify holders and waiters."""
    sql = """
        UPDATE claims SET is_expired = TRUE
        WHERE NOT is_expired AND (SELECT last_seen_at FROM chats WHERE id = claims.chat) + ? <= ?
        RETURNING chat, pattern
    """
    patterns_by_chat_id = defaultdict[int, list[str]](list)
    for chat_id, pattern in db.execute(sql, (idle_seconds, db.clock())):
        patterns_by_chat_id[chat_id].append(pattern)
    for chat_id, patterns in patterns_by_chat_id.items():
        chat = chat_records.get_chat_by_id(db, chat_id)
        if not chat.closed_at:
            text = f"Your claims lapsed while you were idle: {format_path_list(patterns)}. Claim again to go on."
            messages.send_deduplicated_notice(db, chat, text)
            record_claim_event(db, chat, "was idle, and no longer holds", patterns)
    claim_waits.notify_ended_waits(db)
    db.publish_after_commit(CLAIMS_TOPIC)


def delete_expired_rows(db: DatabaseConnection) -> None:
    """Delete the expired claims of chats that have not been seen for `EXPIRED_CLAIM_RETENTION_SECONDS`."""
    sql = "DELETE FROM claims WHERE is_expired AND (SELECT last_seen_at FROM chats WHERE id = claims.chat) < ?"
    db.execute(sql, (db.clock() - EXPIRED_CLAIM_RETENTION_SECONDS,))
