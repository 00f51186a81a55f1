"""The operations behind `ncp project`."""

import asyncio
import contextlib
import json

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.services import earlier_projects, project_relocation, project_resolution
from ncp_broker.services.earlier_projects import ProjectState, ProjectSummary
from ncp_broker.store import idempotency, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, serialize_json


class MergeProjectArguments(OperationArguments):
    """The arguments of `project_merge`."""

    project: str = Field(description="The root of the project to merge into this one.")
    share: bool = Field(False, description="The user agrees to share all the records, if either project is shared.")
    dry_run: bool = False


@define_operation(
    "project_list",
    result_description="projects[]: project, path, state, notes, messages, turns, memos, is_shared",
    audience="user",
    requires_project=False,
)
async def list_projects(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """List every project, with the state of its directory."""
    store = context.store
    for record in await store.run_read_transaction(project_records.list_project_records):
        # The replacement may be a fresh clone of the project. If it is not, the project's root is relabeled.
        state = await asyncio.to_thread(earlier_projects.get_project_state, record)
        if state == ProjectState.REPLACED and not record.is_displaced:
            with contextlib.suppress(Refusal):
                await project_resolution.resolve_project_location(store, record.last_path.absolute().as_uri())
    summaries = await store.run_read_transaction(_summarize_projects)
    return OperationResult("", {"projects": [summary.to_json() for summary in summaries]})


@define_operation(
    "project_merge", result_description="source{}, target{}, each as in project_list; shared_as", audience="user"
)
async def merge_project(context: RequestContext, arguments: MergeProjectArguments) -> OperationResult:
    """Move all the records of another project into this one."""
    store = context.store
    if stored_result := idempotency.find_stored_result(store.event_loop_reader, *context.idempotency_key):
        return OperationResult("", json.loads(stored_result))
    target_id = context.project_location.project_id
    source_id = projects.require_project_id(store.event_loop_reader, arguments.project)
    if source_id == target_id:
        raise Refusal(
            f"{arguments.project[:200]!r} is this project. Run `ncp project list` for the names of the others.",
            ErrorCode.INVALID_ARGUMENT,
        )
    manager = context.broker.replication_manager
    target_replicator = await manager.get_replicator(target_id)
    replicator = target_replicator or await manager.get_replicator(source_id)
    shared_name = replicator.membership.name if replicator else None
    summaries = await store.run_read_transaction(_describe_merge, source_id, target_id)
    if arguments.dry_run:
        return OperationResult("", summaries | {"shared_as": shared_name})
    if target_replicator and not arguments.share:
        raise Refusal(
            f"This project is shared as {shared_name}, so the merged notes would be sent to its other machines. "
            "Pass --share to agree, or run `ncp sync leave` first.",
            ErrorCode.CONFIRMATION_REQUIRED,
        )
    result = summaries | {"shared_as": shared_name if arguments.share else None}

    def merge_records(db: DatabaseConnection) -> None:
        project_relocation.merge_projects(db, _get_record(db, source_id), _get_record(db, target_id))
        idempotency.run_idempotently(db, *context.idempotency_key, lambda: serialize_json(result))

    await manager.merge_projects(source_id, target_id, merge_records, should_share=bool(result["shared_as"]))
    context.broker.search.invalidate_indexes()
    return OperationResult("", result)


def _summarize_projects(db: DatabaseConnection) -> list[ProjectSummary]:
    records = sorted(project_records.list_project_records(db), key=lambda record: record.root)
    return [earlier_projects.summarize_project(db, record) for record in records]


def _describe_merge(db: DatabaseConnection, source_id: int, target_id: int) -> JsonObject:
    return {
        "source": earlier_projects.summarize_project(db, _get_record(db, source_id)).to_json(),
        "target": earlier_projects.summarize_project(db, _get_record(db, target_id)).to_json(),
    }


def _get_record(db: DatabaseConnection, project_id: int) -> ProjectRecord:
    record = project_records.find_project_record(db, project_id)
    if not record:
        raise Refusal(
            "The project has just been merged or erased. Run `ncp project list`.", ErrorCode.PROJECT_NOT_FOUND
        )
    return record
