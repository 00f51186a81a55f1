"""Starting and finishing a headless run, in which `ncp handoff HOST` has a host work through what waits for it."""

from dataclasses import dataclass

from ncp_broker.chats import chat_records
from ncp_broker.coordination import headless_assignments
from ncp_broker.coordination.headless_assignments import HeadlessAssignment
from ncp_broker.hosts import adapter_registry
from ncp_broker.identity import signatures
from ncp_broker.messaging import message_signatures, messages, sending
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.messaging.routing import MessageRouter, normalize_recipient
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.rendering import tokenizer
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class HeadlessRun:
    """One invocation of `ncp handoff`."""

    process: str  # the process identity of the command
    project_id: int
    pipeline: str
    settings: Settings
    report_recipient: str | None = None  # by default, the sender of each completed assignment


@dataclass(frozen=True)
class RunReport:
    """The final output of a run's host, ready to be sent."""

    text: str
    token_count: int


@dataclass(frozen=True)
class RunResult:
    """The message ids of a finished run's assignments, and the recipients for which its report was queued."""

    completed_ids: list[str]
    requeued_ids: list[str]
    report_recipients: list[str]


def resolve_enabled_host(name: str, settings: Settings) -> str:
    """Return the canonical name of the host `name`. Raise a `Refusal` if it is unknown or disabled."""
    host = adapter_registry.get_adapter_by_name(name).name
    if settings.hosts.is_disabled(host):
        raise Refusal(f"The host {host} is disabled. Run `ncp on {host}` to enable it.", ErrorCode.HOST_DISABLED)
    return host


def start_run(db: DatabaseConnection, run: HeadlessRun, host: str) -> list[str]:
    """Reserve the handoffs and requests that wait for `host`, and return their message ids."""
    if run.report_recipient:  # refuse an unreachable recipient now, and not after the run
        _create_user_router(db, run).resolve_whisper_recipients(normalize_recipient(run.report_recipient))
    assignments = headless_assignments.reserve_assignments(db, run.project_id, host, run.pipeline, run.process)
    return [assignment.id for assignment in assignments]


def prepare_report(host_output: str) -> RunReport:
    """Redact and truncate `host_output`, and count its tokens. Call this outside the write transaction."""
    text = input_validation.redact_and_truncate(host_output) or "It is done; there is no report."
    return RunReport(text, tokenizer.count_tokens(text))


def finish_run(db: DatabaseConnection, run: HeadlessRun, report: RunReport, *, succeeded: bool) -> RunResult:
    """Complete the assignments that the run opened if it `succeeded`, requeue the others, and send `report`."""
    completed_assignments = []
    requeued_ids = []
    for assignment in headless_assignments.list_run_assignments(db, run.process):
        if succeeded and assignment.assignee:
            headless_assignments.complete_assignment(db, assignment)
            completed_assignments.append(assignment)
        else:
            headless_assignments.requeue_assignment(db, assignment)
            requeued_ids.append(assignment.id)

    # Each recipient gets the report once, as a reply to the last assignment that concerns it.
    assignment_by_recipient = {
        _get_report_recipient(db, run, assignment): assignment for assignment in completed_assignments
    }
    report_recipients = []
    for recipient, assignment in assignment_by_recipient.items():
        if _send_report(db, run, report, assignment, recipient):
            report_recipients.append(recipient)
    return RunResult([assignment.id for assignment in completed_assignments], requeued_ids, report_recipients)


def _get_report_recipient(db: DatabaseConnection, run: HeadlessRun, assignment: HeadlessAssignment) -> str:
    return normalize_recipient(run.report_recipient or chat_records.get_chat_by_id(db, assignment.sender).address)


def _create_user_router(db: DatabaseConnection, run: HeadlessRun) -> MessageRouter:
    """Route along the user's chat links, because the user asked for the report to be sent."""
    return MessageRouter(db, chat_records.get_or_create_user_chat(db, run.project_id), run.pipeline, run.settings)


def _send_report(
    db: DatabaseConnection, run: HeadlessRun, report: RunReport, assignment: HeadlessAssignment, recipient: str
) -> bool:
    """Send `report` from the run's chat, and return whether it was queued."""
    assert assignment.assignee
    sender = chat_records.get_chat_by_id(db, assignment.assignee)
    body = messages.build_message_body("share", recipient, report.text)
    body.budget.max_tokens = run.settings.mail.chain_tokens
    message = OutgoingMessage("share", body, report.token_count, assignment.pipeline, ref=assignment.id)
    content = message_signatures.build_signed_content(
        author=sender.agent,
        message_type=message.type,
        target=recipient,
        text=report.text,
        pipeline=assignment.pipeline,
        details=assignment.id,
    )
    try:
        signature_result = signatures.sign_or_verify_content(
            db, content, None, can_sign=bool(sender.host), is_required=run.settings.identity.require_signatures
        )
        message.signer = signature_result.signer
        message.signature = signature_result.signature
        send_result = sending.send_message(db, sender, message, _create_user_router(db, run), run.settings)
    except Refusal:  # the run still counts, and the command prints the report in any case
        return False
    return send_result.delivery_status == SendStatus.QUEUED
