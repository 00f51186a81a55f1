"""The operations that claim and release paths and resources, and that list and free claims for the user."""

import asyncio
from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import AgentArguments, BoundedList, NonNegativeInteger, OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import claims
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.claims import Claim
from ncp_broker.rendering import claim_text
from ncp_broker.services import claiming
from ncp_broker.services.actor import Actor
from ncp_broker.services.claiming import ClaimRequest
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.jsonrpc import JsonObject


class ClaimArguments(AgentArguments):
    """The arguments of `ncp_claim`."""

    advertised_fields: ClassVar = ("paths", "reason", "release")
    described_fields: ClassVar = ("paths",)
    field_name_corrections: ClassVar = {"path": "paths", "files": "paths"}

    paths: BoundedList[str] = Field(description="Files, folders, globs, or names like port:5432.")
    reason: str = ""
    release: bool = False


class ListClaimsArguments(OperationArguments):
    """The arguments of `claims`."""

    free: BoundedList[str] = Field([], description="Paths or chats whose claims end, or `all`.")
    ids: BoundedList[NonNegativeInteger] = Field([], description="Single claims that end.")


@define_operation(
    "ncp_claim", result_description="granted[], conflicts[{path, holder, claim, reason}], released[], notices"
)
async def claim_or_release_paths(context: RequestContext, arguments: ClaimArguments) -> OperationResult:
    """Keep other agents off what you are about to change. `release` it when done."""
    targets = await asyncio.to_thread(claiming.resolve_claim_targets, context.project_location, arguments.paths)
    if arguments.release:
        released_targets = None if arguments.paths == ["*"] else targets  # `*` also releases named resources
        return await context.run_idempotent_write(lambda db: _release_claims(db, context.chat, released_targets))
    await context.broker.presence.close_dead_chats()  # a holder may be in another project
    scans = await asyncio.to_thread(claiming.scan_claim_targets, targets)
    request = ClaimRequest(targets, arguments.reason, scans)
    return await context.run_idempotent_write(lambda db: _grant_claims(db, context.actor, request))


def _grant_claims(db: DatabaseConnection, actor: Actor, request: ClaimRequest) -> OperationResult:
    result = claiming.grant_claims(db, actor, request)
    if result.conflicts:
        conflicts = [
            {**_serialize_claim(conflict.claim), "path": conflict.target.pattern, "claim": conflict.claim.pattern}
            for conflict in result.conflicts
        ]
        text = claim_text.render_refusal(result.conflicts, db.clock())
        return OperationResult(text, {"granted": [], "conflicts": conflicts, "notices": []})
    notices = claim_text.list_grant_notices(result.other_worktree_conflicts, request.scans)
    text = claim_text.render_grant(result.granted_patterns, notices)
    return OperationResult(text, {"granted": result.granted_patterns, "conflicts": [], "notices": notices})


def _release_claims(db: DatabaseConnection, chat: Chat, targets: list[ClaimTarget] | None) -> OperationResult:
    result = claiming.release_claims(db, chat, targets)
    text = claim_text.render_release(result.released_patterns, result.kept_patterns)
    return OperationResult(text, {"granted": [], "conflicts": [], "released": result.released_patterns, "notices": []})


@define_operation(
    "claims", result_description="claims[{id, path, holder, reason, worktree, created_at}], freed[]", audience="user"
)
async def list_claims(context: RequestContext, arguments: ListClaimsArguments) -> OperationResult:
    """List the project's active claims, after freeing those that `free` or `ids` select."""
    location = context.project_location

    def free_claims(db: DatabaseConnection) -> OperationResult:
        freed_claims = claiming.free_claims(db, location, arguments.free, arguments.ids)
        return OperationResult("", {"freed": [_serialize_claim(claim) for claim in freed_claims]})

    await context.broker.presence.close_dead_chats(location.project_id)
    freed = []
    if arguments.free or arguments.ids:
        freed = (await context.run_idempotent_write(free_claims)).data["freed"]
    active_claims = await context.store.run_read_transaction(claims.list_active_claims, location.project_id)
    serialized_claims = [{**_serialize_claim(claim), "id": claim.id} for claim in active_claims]
    return OperationResult("", {"claims": serialized_claims, "freed": freed})


def _serialize_claim(claim: Claim) -> JsonObject:
    return {
        "path": claim.pattern,
        "holder": claim.address,
        "reason": claim.reason,
        "created_at": claim.created_at,
        "worktree": replace_surrogates(convert_uri_to_path(claim.worktree)) if claim.worktree else None,
    }
