"""Hook text about other chats' work. Like all hook text, it has only NCP's own words and sanitized names and paths."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from ncp_broker import text_formatting
from ncp_broker.chats import chat_records
from ncp_broker.coordination.claims import ClaimConflict
from ncp_broker.coordination.uncommitted_edits import AffectedEdits
from ncp_broker.store.connection import DatabaseConnection

_MAX_LISTED_ITEMS = 8
_MAX_LISTED_GIT_COMMANDS = 3
_MAX_PATH_LENGTH = 120


def render_conflict_denial(
    db: DatabaseConnection, conflicts: Sequence[ClaimConflict], affected_edits: Sequence[AffectedEdits]
) -> str:
    """Render why a tool call is denied, and how the model can proceed."""
    reasons = [_describe_claims(conflicts)] if conflicts else []
    reasons += [_describe_affected_edits(db, group) for group in affected_edits[:_MAX_LISTED_GIT_COMMANDS]]
    alternative = "Name only your own files" if affected_edits else "Work on something else"
    return (
        f"NCP stopped this call once, because {', and '.join(reasons)}. {alternative}, or ask that agent with ncp_ask. "
        "If the call is still right, repeat it: it will go through, and that agent will be told."
    )


def render_other_worktree_warning(conflicts: Sequence[ClaimConflict]) -> str:
    """Render the warning for an edit of paths that are claimed in another worktree."""
    return (
        f"NCP notes that in another worktree {_describe_claims(conflicts)}. "
        "Your edit goes ahead, but the two may not merge."
    )


def render_claim_reminder(patterns: Sequence[str]) -> str:
    """Render the reminder that a chat still holds claims on `patterns`."""
    return f"You have claimed {_format_sanitized_paths(patterns)}. Release them with ncp_claim when you are done."


def render_inner_projects_notice(paths: Sequence[str]) -> str:
    """Render the notice that the repositories at `paths` are not part of the chat's project."""
    return (
        f"These repositories below your directory are separate projects: {_format_sanitized_paths(paths)}. "
        "Their claims hold for you, but only a chat that starts in one shares its notes and mail."
    )


def _format_sanitized_paths(paths: Iterable[str]) -> str:
    sanitized_paths = [_sanitize_path(path) for path in dict.fromkeys(paths)]
    return text_formatting.format_truncated_list(sanitized_paths, _MAX_LISTED_ITEMS)


def _sanitize_path(path: str) -> str:
    """Reduce `path`, which an agent chose, to one short word that cannot contain a sentence or markup."""
    escaped_path = "".join(
        character if character.isalnum() else quote(character, safe="/@+[]()*?:")
        for character in path[-_MAX_PATH_LENGTH:]
    )
    return f"…{escaped_path}" if len(path) > _MAX_PATH_LENGTH else escaped_path


def _describe_claims(conflicts: Sequence[ClaimConflict]) -> str:
    paths_by_holder = defaultdict[str, list[str]](list)
    for conflict in conflicts:
        holder = "another agent (ncp_claim would name it)" if conflict.claim.is_self_named else conflict.claim.address
        paths_by_holder[holder].append(conflict.path)
    return "; ".join(
        f"{holder} has claimed {_format_sanitized_paths(paths_by_holder[holder])}"
        for holder in list(paths_by_holder)[:_MAX_LISTED_ITEMS]
    )


def _describe_affected_edits(db: DatabaseConnection, group: AffectedEdits) -> str:
    editors = "; ".join(
        f"{chat_records.get_chat_by_id(db, chat_id).address} in {_format_sanitized_paths(sorted(paths))}"
        for chat_id, paths in sorted(group.group_paths_by_chat().items())[:_MAX_LISTED_ITEMS]
    )
    action = "take away" if group.git_effect.is_destructive else "sweep up"
    return f"`git {group.git_effect.subcommand}` would {action} the uncommitted edits of {editors}"
