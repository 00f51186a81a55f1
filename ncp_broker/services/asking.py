"""Sending an ask and replying to one, with the review that either may carry."""

from dataclasses import dataclass

from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME, Chat
from ncp_broker.coordination.reviews import PreparedReviewReply, ReviewRound, ReviewVerdict
from ncp_broker.messaging import asks, local_model_client, sending, wakes
from ncp_broker.messaging.asks import AskOutcome
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.messaging.sending import SendResult
from ncp_broker.services import message_sending, review_rounds, review_verdicts
from ncp_broker.services.actor import Actor
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import feedback
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class SentReply:
    """The effect of a reply on its ask."""

    outcome: AskOutcome
    verdict: ReviewVerdict | None = None  # set only if the reply answered a review


async def check_local_model_ask(message: OutgoingMessage, settings: Settings) -> None:
    """If the ask `message` targets the local model, raise a `Refusal` unless a model is available to answer it."""
    if message.body.to_agent.lower() != LOCAL_MODEL_AGENT_NAME:
        return
    if message.detail != "question":
        raise Refusal(
            f"`kind` cannot be `{message.detail}` for the local model, which has no access to files and takes only "
            "questions. Omit `kind`, or ask an agent.",
            ErrorCode.INVALID_ARGUMENT,
        )
    await local_model_client.find_local_model(settings.local)


def send_ask(
    db: DatabaseConnection,
    actor: Actor,
    message: OutgoingMessage,
    supplied_signature: str | None = None,
    review_round: ReviewRound | None = None,
) -> SendResult:
    """Sign and send the ask `message`, and store the `review_round` whose diff its text already includes."""
    if actor.is_user:  # the user's ask counts as a prompt
        wakes.reset_automatic_turn_counts(db, actor.chat, actor.settings)
    message_sending.sign_message(db, actor, message, supplied_signature)
    result = sending.send_message(db, actor.chat, message, actor.create_router(db), actor.settings)
    if message.detail == "review" and result.id:
        review_rounds.record_review_round(db, actor, result.id, review_round)
    return result


def should_stop_waiting(db: DatabaseConnection, asker: Chat, ask_id: str) -> bool:
    """Return whether every recipient's ask has ended, or one has asked back, which would otherwise deadlock."""
    awaited_chat_ids = {ask.recipient for ask in asks.list_asks_by_id(db, ask_id) if not ask.outcome}
    if not awaited_chat_ids:
        return True
    return any(
        ask.asker in awaited_chat_ids and ask.state == DeliveryState.QUEUED
        for ask in asks.list_open_asks_for_chat(db, asker)
    )


def send_reply(
    db: DatabaseConnection,
    actor: Actor,
    answer: OutgoingMessage,
    supplied_signature: str | None = None,
    review_reply: PreparedReviewReply | None = None,
) -> SentReply:
    """Sign and send `answer` for the ask in its `ref`. Unless it is hostile, apply its reward and `review_reply`."""
    answer.pipeline = ""  # an answer must reach its asker in any pipeline
    message_sending.sign_message(db, actor, answer, supplied_signature)
    result = asks.reply_to_ask(db, actor.chat, answer, actor.settings)
    if result.outcome != AskOutcome.REFUSED:
        feedback.apply_feedback(db, result.answer_id, actor.settings)
    if review_reply and result.outcome == AskOutcome.ANSWERED:
        return SentReply(result.outcome, review_verdicts.record_review_reply(db, actor.chat, review_reply))
    return SentReply(result.outcome)
