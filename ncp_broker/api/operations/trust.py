"""Operations that calibrate trust, and list the reputations of authors."""

import time

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.identity import reputation
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import evidence
from ncp_broker.trust.calibration import CalibrationRun

_MAX_LISTED_CHANGES = 50


class CalibrateArguments(OperationArguments):
    """The arguments of `calibrate`."""

    feedback: bool = True
    dry_run: bool = False


@define_operation(
    "calibrate",
    result_description="applied, pending, adjusted, protected, changes[{chunk_id, old_trust, new_trust}]",
    audience="user",
)
async def calibrate_trust(context: RequestContext, arguments: CalibrateArguments) -> OperationResult:
    """Apply the pending evidence and reads. `changes` lists the largest changes."""
    started_at = time.monotonic()
    store = context.store
    project_id = context.project_location.project_id
    run = CalibrationRun(
        context.settings, project_id, context.pipeline, include_evidence=arguments.feedback, dry_run=arguments.dry_run
    )
    evidence_count = await store.run_read_transaction(evidence.count_pending_evidence, project_id, context.pipeline)
    await store.flush_writes()
    while await store.run_background_step(run.process_next_batch, dry_run=arguments.dry_run):
        await context.report_progress(run.applied_count, evidence_count)
    changes = run.list_trust_changes()
    data = {
        "dry_run": arguments.dry_run,
        "applied": run.applied_count,
        "pending": max(0, evidence_count - run.applied_count),
        "adjusted": len(changes),
        "protected": len(run.protected_note_seqs),
        "changes": [
            {"chunk_id": change.note_id, "old_trust": change.old_trust, "new_trust": change.new_trust}
            for change in changes[:_MAX_LISTED_CHANGES]
        ],
        "duration_seconds": round(time.monotonic() - started_at, 3),
    }
    return OperationResult("", data)


@define_operation(
    "reputation", result_description="authors[{author, score, confidence, alpha, beta, observations}]", audience="user"
)
async def list_reputations(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """List the authors that have evidence, the highest score first."""
    project_id = context.project_location.project_id

    def read_reputations(db: DatabaseConnection) -> OperationResult:
        reputations = reputation.get_project_reputations(db, project_id)
        authors = [
            {
                "author": author,
                "score": reputations[author].score,
                "confidence": reputations[author].compute_confidence(context.settings.reputation),
                **reputations[author].to_json(),
            }
            for author in sorted(reputations, key=lambda author: -reputations[author].score)
        ]
        return OperationResult("", {"authors": authors, "pending": evidence.count_pending_evidence(db, project_id)})

    return await context.store.run_read_transaction(read_reputations)
