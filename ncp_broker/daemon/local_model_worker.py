"""The job that answers asks to the local model. They are stored like any ask, so they survive a broker restart."""

from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME
from ncp_broker.messaging import asks, deliveries, inbox, local_model_client, messages
from ncp_broker.messaging.asks import Ask, AskOutcome
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.rendering import tokenizer
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal


async def answer_local_model_asks(broker: Broker) -> None:
    """Answer each open ask to the local model, sequentially, as the model's server would process them anyway."""
    store = broker.store
    db = store.event_loop_reader
    with store.change_notifier.subscribe_to_topics(LOCAL_MODEL_AGENT_NAME) as change_event:
        while True:
            change_event.clear()
            for ask in asks.list_open_asks(db):
                if ask.delivery_state == DeliveryState.HELD:
                    continue
                if chat_records.get_chat_by_id(db, ask.recipient).agent == LOCAL_MODEL_AGENT_NAME:
                    await _answer_ask(store, ask, broker.load_user_settings())
            await change_event.wait()


async def _answer_ask(store: Store, ask: Ask, settings: Settings) -> None:
    recipient = chat_records.get_chat_by_id(store.event_loop_reader, ask.recipient)
    await store.run_write_transaction(deliveries.mark_deliveries_shown, recipient, [ask.delivery])
    try:
        answer_text = await _query_model(store, ask, settings)
    except Refusal as refusal:
        await store.run_write_transaction(_store_failure, ask, input_validation.redact_and_truncate(str(refusal)))
        return
    answer_text = input_validation.redact_and_truncate(answer_text)
    body = messages.build_message_body("answer", "", answer_text)
    answer = OutgoingMessage("answer", body, tokenizer.count_tokens(answer_text), detail="answered", ref=ask.id)
    await store.run_write_transaction(_store_answer, ask, answer, settings)


async def _query_model(store: Store, ask: Ask, settings: Settings) -> str:
    """Return the model's answer, followed by the names of the model and its provider."""
    model = await local_model_client.find_local_model(settings.local)
    (question,) = inbox.list_messages_by_delivery_ids(store.event_loop_reader, [ask.delivery])
    answer_text = await local_model_client.query_local_model(model, question.text, settings.local.seconds)
    if not answer_text:
        raise Refusal(f"{model.provider_name} gave an empty answer.", ErrorCode.LOCAL_MODEL_UNAVAILABLE)
    return f"{answer_text}\n({model.name}, on {model.provider_name})"


def _has_ended(db: DatabaseConnection, ask: Ask) -> bool:
    """Return whether `ask` has ended, as by its deadline, while the model was running."""
    return bool(asks.list_asks_by_id(db, ask.id)[0].outcome)


def _store_answer(db: DatabaseConnection, ask: Ask, answer: OutgoingMessage, settings: Settings) -> None:
    if not _has_ended(db, ask):
        asks.reply_to_ask(db, chat_records.get_chat_by_id(db, ask.recipient), answer, settings)


def _store_failure(db: DatabaseConnection, ask: Ask, reason: str) -> None:
    if not _has_ended(db, ask):
        asks.end_unanswered_ask(db, ask, AskOutcome.GONE, reason)
