"""The operations that send an ask and reply to one."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from ncp_broker.api.argument_models.findings import FindingArguments
from ncp_broker.api.argument_models.messages import OutgoingMessageArguments
from ncp_broker.api.arguments import BoundedList
from ncp_broker.api.message_preparation import build_outgoing_message
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.asks import build_ask_result
from ncp_broker.api.serializers.whispers import SEND_STATUS_KEY
from ncp_broker.coordination import reviews
from ncp_broker.coordination.reviews import PreparedReviewReply, ReviewVerdict
from ncp_broker.messaging import deliveries, messages, routing
from ncp_broker.messaging.asks import AskOutcome
from ncp_broker.rendering import formatting, review_text
from ncp_broker.services import asking, message_sending, review_rounds, review_verdicts
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_NO_DIFF_NOTICE = "Git shows no change here, so no diff was pinned and only your message was sent."


class AskArguments(OutgoingMessageArguments):
    """The arguments of `ncp_ask`."""

    advertised_fields: ClassVar = ("to", "message", "kind", "wait_seconds")
    described_fields: ClassVar = ("to",)
    byte_limits: ClassVar = {"message": input_validation.MAX_MESSAGE_BYTES}

    to: str = Field(description="A name, an address, * for all, or `local` (a model).")
    message: str
    kind: Literal["question", "task", "review"] = "question"
    wait_seconds: float = Field(25, ge=0, le=3600)
    base: str | None = Field(None, description="For a review, the commit to take the diff against.")


class ReplyArguments(OutgoingMessageArguments):
    """The arguments of `ncp_reply`."""

    advertised_fields: ClassVar = ("id", "message", "verdict", "findings", "decline")
    byte_limits: ClassVar = {"message": input_validation.MAX_MESSAGE_BYTES}

    id: str = Field(description="The ask's id.")
    message: str
    verdict: Literal["approved", "changes_requested", "commented"] | None = Field(
        None, description="For a review. Nothing else approves one."
    )
    findings: BoundedList[FindingArguments] | None = Field(None, description="For a review.")
    decline: bool = Field(False, description="True if you will not do it; say why.")


class _ReplyAssessment(NamedTuple):
    """What the `verdict` and `findings` of a reply amount to."""

    appended_text: str
    verdict: ReviewVerdict | None = None  # None unless the reply answers a review
    review_reply: PreparedReviewReply | None = None  # None also for a review from another machine


@define_operation(
    "ncp_ask",
    result_description="asks[{id, to, state, answer, detail; for a review also round, verdict, findings}], notices",
)
async def send_ask(context: RequestContext, arguments: AskArguments) -> OperationResult:
    """Ask another agent, and wait. A late answer comes as mail. A review adds your diff."""
    actor = context.actor
    body = messages.build_message_body("ask", routing.normalize_recipient(arguments.to), arguments.message)
    message = await build_outgoing_message(context, arguments, "ask", body)
    message.detail = arguments.kind
    await asking.check_local_model_ask(message, actor.settings)

    review_round = None
    notices = []
    if arguments.kind == "review":
        review_round = await context.store.run_read_transaction(
            review_rounds.prepare_review_round, actor, arguments.ref, arguments.base
        )
        notices.append(review_text.render_round_summary(review_round) if review_round else _NO_DIFF_NOTICE)
    if review_round:
        message.body.content += review_text.render_review_request(review_round)
    await context.broker.presence.close_dead_chats(actor.project_id)

    def store_ask(db: DatabaseConnection) -> OperationResult:
        result = asking.send_ask(db, actor, message, arguments.signature, review_round)
        return OperationResult(result.id, {SEND_STATUS_KEY: result.delivery_status})

    stored_result = await context.run_idempotent_write(store_ask)
    message_sending.check_send_status(stored_result.data[SEND_STATUS_KEY], requires_delivery=True)
    ask_id = stored_result.text
    await _wait_for_answers(context, ask_id, arguments.wait_seconds)
    result = await context.store.run_read_transaction(build_ask_result, context, ask_id, notices)
    if not result.data["asks"]:
        raise Refusal(
            f"The user erased the ask {ask_id} or one of its chats, so no answer will come. Continue without it.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return result


async def _wait_for_answers(context: RequestContext, ask_id: str, wait_seconds: float) -> None:
    if not context.is_user:
        wait_seconds = min(wait_seconds, context.broker.options.max_ask_wait_seconds)
    await context.wait_until(
        deliveries.get_inbox_topic(context.chat.id),
        wait_seconds,
        lambda: asking.should_stop_waiting(context.store.event_loop_reader, context.chat, ask_id),
    )


@define_operation("ncp_reply", result_description="state, notices; for a review also verdict")
async def reply_to_ask(context: RequestContext, arguments: ReplyArguments) -> OperationResult:
    """Answer an ask."""
    ask_id = arguments.id.strip().removeprefix("id:")
    body = messages.build_message_body("answer", "", arguments.message)
    answer = await build_outgoing_message(context, arguments, "answer", body)
    answer.ref = ask_id
    answer.detail = "declined" if arguments.decline else "answered"

    assessment = await _assess_reply(context, ask_id, arguments)
    if assessment.appended_text:
        answer.body.content += assessment.appended_text
        input_validation.validate_text("message and findings", answer.body.content, input_validation.MAX_MESSAGE_BYTES)
    notices = []
    if arguments.verdict and not assessment.verdict:
        notices.append(review_text.IGNORED_VERDICT_NOTICE)
    elif not arguments.verdict and assessment.verdict == ReviewVerdict.COMMENTED:
        notices.append(review_text.MISSING_VERDICT_NOTICE)

    def store_reply(db: DatabaseConnection) -> OperationResult:
        reply = asking.send_reply(db, context.actor, answer, arguments.signature, assessment.review_reply)
        data: JsonObject = {"state": reply.outcome}
        if assessment.verdict and reply.outcome == AskOutcome.ANSWERED:
            data["verdict"] = reply.verdict or assessment.verdict
        text = formatting.join_sections(formatting.render_header(f"ask id:{ask_id}", **data), *notices)
        if notices:
            data["notices"] = notices
        return OperationResult(text, data)

    return await context.run_idempotent_write(store_reply)


async def _assess_reply(context: RequestContext, ask_id: str, arguments: ReplyArguments) -> _ReplyAssessment:
    db = context.store.event_loop_reader
    findings = [finding.to_finding() for finding in arguments.findings or ()]
    if arguments.decline or messages.get_ask_kind(db, ask_id) != "review":
        return _ReplyAssessment(review_text.render_findings(findings))
    verdict = review_verdicts.decide_verdict(ReviewVerdict(arguments.verdict) if arguments.verdict else None, findings)
    review = reviews.get_review_by_id(db, ask_id)
    if not review:
        return _ReplyAssessment(review_text.render_reply_without_diff(verdict, findings), verdict)
    review_reply = await context.store.run_read_transaction(
        review_verdicts.prepare_review_reply, review, arguments.message, findings, verdict
    )
    return _ReplyAssessment(review_text.render_review_reply(review_reply), verdict, review_reply)
