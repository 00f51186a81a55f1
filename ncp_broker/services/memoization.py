"""Recording and lookup of memos, which let an agent reuse a task's result."""

from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.identity.signatures import SignedContent
from ncp_broker.services.actor import Actor
from ncp_broker.services.note_dependencies import resolve_note_id
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import memos
from ncp_broker.trust.memos import Memo, NewMemo
from ncp_sidecar.errors import ErrorCode, Refusal


class MemoLookup(NamedTuple):
    """The result of a lookup. On a miss `memo` is None, and `invalidation_reason` is set if an invalid memo exists."""

    memo: Memo | None = None
    note_ids: Sequence[str] = ()  # the notes that the memo depends on
    invalidation_reason: str | None = None


def require_memoization_enabled(settings: Settings) -> None:
    """Raise a `Refusal` if the user has disabled memos."""
    if not settings.memoization.enabled:
        raise Refusal(
            "Memos are disabled. The user can enable them with `ncp config memoization.enabled true`.",
            ErrorCode.FEATURE_DISABLED,
        )


def record_memo(
    db: DatabaseConnection, actor: Actor, memo: NewMemo, note_ids: Sequence[str], author_signature: str | None = None
) -> None:
    """Store `memo`, which stays valid while the notes `note_ids` do. `author_signature` covers its result."""
    author = actor.chat.agent
    details = (actor.project_id, memo.signature)
    content = SignedContent(author, memo.result_summary, actor.pipeline, label="memo", details=details)
    actor.sign_or_verify_content(db, content, author_signature)
    dependencies = [resolve_note_id(db, actor, note_id) for note_id in note_ids]
    memos.save_memo(
        db, actor.get_visibility_scope(), memo, dependencies, author=author, chat_id=actor.chat.root_chat_id
    )


def look_up_memo(db: DatabaseConnection, actor: Actor, signature: str) -> MemoLookup:
    """Return the valid memo with `signature`. This reads the cited files, so do not call it on the writer."""
    scope = actor.get_visibility_scope()
    memo = memos.find_memo(db, scope, signature)
    if not memo:
        return MemoLookup()
    dependencies = memos.list_memo_dependencies(db, memo)
    max_age_hours = actor.settings.memoization.max_age_hours
    if reason := memos.get_invalidation_reason(db, scope, memo, dependencies, max_age_hours):
        return MemoLookup(invalidation_reason=reason)
    return MemoLookup(memo, [note.id for note in dependencies])


def count_memo_lookup(db: DatabaseConnection, actor: Actor, lookup: MemoLookup) -> dict[str, int]:
    """Count `lookup` as a hit or a miss of `actor`, and return the statistics of the whole project."""
    memos.record_memo_lookup(db, (actor.project_id, actor.pipeline, actor.chat.agent), lookup.memo)
    return memos.get_memo_statistics(db, actor.project_id, pipeline="")
