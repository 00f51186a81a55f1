"""The rules that decide a new note's trust and scope. A model cannot raise either beyond its authority."""

from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.notes.note_records import BASE_TRUST_BY_SOURCE, Note, NoteScope, NoteSource
from ncp_broker.services.actor import Actor
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE
from ncp_sidecar.errors import ErrorCode, Refusal


class ResolvedTrust(NamedTuple):
    """The source and base trust that a note gets, and how they differ from the request."""

    src: NoteSource
    base_trust: float
    is_source_downgraded: bool = False
    is_trust_capped: bool = False


class ResolvedScope(NamedTuple):
    """The project and pipeline in which a note is stored."""

    project_id: int
    pipeline: str
    is_global_denied: bool = False


def resolve_trust(src: NoteSource, requested_trust: float | None, *, is_trusted: bool) -> ResolvedTrust:
    """Resolve a note's source and base trust. Only a trusted writer may verify it or exceed its source's trust."""
    is_source_downgraded = src == "user_verified" and not is_trusted
    if is_source_downgraded:
        src = "agent_inferred"
    source_trust = BASE_TRUST_BY_SOURCE[src]
    if requested_trust is None:
        return ResolvedTrust(src, source_trust, is_source_downgraded)
    if requested_trust > source_trust and not is_trusted:
        return ResolvedTrust(src, source_trust, is_source_downgraded, is_trust_capped=True)
    return ResolvedTrust(src, requested_trust, is_source_downgraded)


def resolve_decision_trust(confidence: float | None, *, is_trusted: bool) -> float | None:
    """Return the trust to request for a decision. A trusted writer's default is that of a tool result."""
    if confidence is None and is_trusted:
        return BASE_TRUST_BY_SOURCE["tool_result"]
    return confidence


def compute_initial_trust(resolved_trust: ResolvedTrust, source_notes: Sequence[Note]) -> float:
    """Cap the base trust at that of each note that the new one is derived from, unless the user verified it."""
    if resolved_trust.src == "user_verified":
        return resolved_trust.base_trust
    return min([resolved_trust.base_trust, *(note.trust for note in source_notes)])


def resolve_scope(actor: Actor, requested_scope: NoteScope | None) -> ResolvedScope:
    """Resolve where a note is stored. The default is the actor's pipeline, and `global` requires a trusted actor."""
    if requested_scope == "global":
        if actor.is_trusted:
            return ResolvedScope(GLOBAL_PROJECT_ID, "")
        return ResolvedScope(actor.project_id, actor.pipeline, is_global_denied=True)
    if not actor.location.project:
        raise Refusal(f"{NO_PROJECT_MESSAGE} For a note that every project sees, pass --global.", ErrorCode.NO_PROJECT)
    return ResolvedScope(actor.project_id, "" if requested_scope == "project" else actor.pipeline)
