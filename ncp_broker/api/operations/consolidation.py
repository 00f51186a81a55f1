"""The operation that merges duplicate notes, or undoes the last merge."""

import functools
import itertools

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.notes import consolidation, note_records, note_statistics
from ncp_broker.notes.consolidation import DuplicateScanner, MergePlan
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject

_GROUPS_PER_TRANSACTION = 50
_MAX_LISTED_GROUPS = 50


class ConsolidateArguments(OperationArguments):
    """The arguments of `consolidate`."""

    dry_run: bool = False
    undo: bool = Field(False, description="Bring back what the last run merged.")


@define_operation(
    "consolidate", result_description="merged, scanned, groups[{kept, merged, content}]; or restored", audience="user"
)
async def consolidate_notes(context: RequestContext, args: ConsolidateArguments) -> OperationResult:
    """Hide each true repeat behind the best note that says the same. `groups` holds the first."""
    if args.undo:
        return await context.run_idempotent_write(lambda db: _undo_last_run(db, context, args))
    store = context.store
    started_at = store.clock()
    scanner = await _scan_for_duplicates(context)
    groups = scanner.duplicate_groups
    plans: list[MergePlan] = []
    for batch in itertools.batched(groups, _GROUPS_PER_TRANSACTION, strict=False):
        merge_batch = functools.partial(
            consolidation.merge_duplicate_groups,
            project_id=scanner.project_id,
            groups=batch,
            merged_at=started_at,
            dry_run=args.dry_run,
        )
        plans += await store.run_background_step(merge_batch, dry_run=args.dry_run)
    merged_count = sum(len(plan.duplicates) for plan in plans)
    data = {
        "dry_run": args.dry_run,
        "merged": merged_count,
        "scanned": scanner.scanned_count,
        "groups": [_serialize_merge_plan(store.event_loop_reader, plan) for plan in plans[:_MAX_LISTED_GROUPS]],
        # The remaining fields are for compatibility with neural-context-protocol.
        "tombstoned": merged_count,
        "clusters_scanned": len(groups),
        "duration_seconds": round(store.clock() - started_at, 3),
    }
    return OperationResult("", data)


def _undo_last_run(db: DatabaseConnection, context: RequestContext, args: ConsolidateArguments) -> OperationResult:
    project_id = context.project_location.project_id
    restored_count = consolidation.undo_last_consolidation(db, project_id, context.pipeline, dry_run=args.dry_run)
    return OperationResult("", {"restored": restored_count})


async def _scan_for_duplicates(context: RequestContext) -> DuplicateScanner:
    project_id = context.project_location.project_id
    note_count = await context.store.run_read_transaction(note_statistics.count_notes, project_id, context.pipeline)
    scanner = DuplicateScanner(project_id, context.pipeline)
    while await context.store.run_background_step(scanner.scan_next_batch, dry_run=True):
        await context.report_progress(scanner.scanned_count, note_count)
    return scanner


def _serialize_merge_plan(db: DatabaseConnection, plan: MergePlan) -> JsonObject:
    return {
        "kept": plan.canonical_note.id,
        "merged": [note.id for note in plan.duplicates],
        "content": note_records.get_first_passage(db, plan.canonical_note),
    }
