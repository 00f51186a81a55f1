"""The JSON form of a reviewer's verdict and findings."""

from ncp_broker.coordination import reviews
from ncp_broker.coordination.reviews import ReviewFinding
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject


def serialize_review_result(db: DatabaseConnection, ask_id: str, reviewer_id: int) -> JsonObject:
    """Return the `round`, `verdict` and `findings` of one reviewer, or {} if the ask `ask_id` pinned no review."""
    review = reviews.get_review_by_id(db, ask_id)
    if not review:
        return {}
    return {
        "round": review.round,
        "verdict": reviews.get_review_verdict(db, review, reviewer_id),
        "findings": [_serialize_finding(finding) for finding in reviews.list_review_findings(db, review, reviewer_id)],
    }


def _serialize_finding(finding: ReviewFinding) -> JsonObject:
    return {"file": finding.file, "line": finding.line, "severity": finding.severity, "text": finding.text}
