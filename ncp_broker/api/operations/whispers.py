"""The operations that send a whisper and read the inbox."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, override

from pydantic import BeforeValidator, Field, model_validator

from ncp_broker.api.argument_models.messages import OutgoingMessageArguments
from ncp_broker.api.arguments import AgentArguments, BoundedList, TextField, UnitInterval, decode_json_string
from ncp_broker.api.message_preparation import build_outgoing_message
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.whispers import build_whisper_result, check_send_result
from ncp_broker.messaging import deliveries, inbox, messages, routing
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.messaging.messages import WHISPER_TYPE_BY_PAYLOAD_TYPE, WhisperType
from ncp_broker.rendering import formatting, watch_text
from ncp_broker.rendering.token_budget import UNLIMITED_TOKEN_BUDGET, pack_messages
from ncp_broker.services import message_sending, watches
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar import nmp
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

_INBOX_PAGE_SIZE = 50
_UNREAD_NOTICE_TOKENS = 16
_MAX_TTL_SECONDS = 10 * 365 * 86_400
_MAX_REPORTED_NMP_ERRORS = 3


def _serialize_structured_payload(payload: object) -> object:
    return serialize_json(payload) if isinstance(payload, dict | list) else payload


class EmitWhisperArguments(OutgoingMessageArguments):
    """The arguments of `ncp_emit_whisper`."""

    advertised_fields: ClassVar = ("target", "payload", "type", "ref", "signals")
    described_fields: ClassVar = ("target", "ref", "signals")
    byte_limits: ClassVar = {"payload": input_validation.MAX_MESSAGE_BYTES}

    target: str = Field(description="A name, an address, or * for all.")
    payload: Annotated[str, BeforeValidator(_serialize_structured_payload)] = Field(description="The message.")
    type: WhisperType = "share"
    confidence: UnitInterval | None = Field(None, description="How sure the sender is.")
    ttl_seconds: float | None = Field(None, gt=0, le=_MAX_TTL_SECONDS, description="Expire if unread for this long.")
    nmp: JsonObject | None = Field(None, description="A whole NMP 1.0 message, in place of `target` and `payload`.")

    @model_validator(mode="before")
    @classmethod
    def _unpack_nmp_message(cls, raw_arguments: Any) -> Any:
        """Derive `target`, `payload` and the defaults of `type` and `from` from the argument `nmp`."""
        if not isinstance(raw_arguments, dict):
            return raw_arguments
        nmp_fields = decode_json_string(raw_arguments.get("nmp"))
        if not nmp_fields:
            return raw_arguments
        if errors := nmp.validate_message(nmp_fields):
            raise ValueError(f"`nmp` is not an NMP 1.0 message: {'; '.join(errors[:_MAX_REPORTED_NMP_ERRORS])}")
        assert isinstance(nmp_fields, dict)
        body = nmp.Message.from_dict(nmp_fields)
        if not (body.to_agent and body.content) or raw_arguments.get("target") or raw_arguments.get("payload"):
            raise ValueError(
                "`nmp` must have `to` and `payload.content`, and cannot be combined with `target` or `payload`"
            )
        unpacked_arguments = {
            **raw_arguments,
            "nmp": nmp_fields,
            "target": body.to_agent,
            "payload": body.content,
            "type": raw_arguments.get("type") or WHISPER_TYPE_BY_PAYLOAD_TYPE.get(body.payload_type, "share"),
        }
        if body.from_agent:
            unpacked_arguments.setdefault("from", body.from_agent)
        return unpacked_arguments

    @override
    def iter_text_fields(self) -> Iterator[TextField]:
        yield from super().iter_text_fields()
        if self.nmp:
            yield TextField("nmp", serialize_json(self.nmp), 2 * input_validation.MAX_MESSAGE_BYTES)


class InboxArguments(AgentArguments):
    """The arguments of `ncp_inbox`."""

    advertised_fields: ClassVar = ("wait_seconds", "watch")
    described_fields: ClassVar = ("watch",)

    wait_seconds: float = Field(0, ge=0, le=3600, description="If it is empty, wait this long.")
    watch: BoundedList[str] = Field([], description="Paths: you get mail when one next changes or appears.")
    ack_whisper_ids: BoundedList[str] = Field([], description="Messages that were shown and are dealt with.")


@define_operation(
    "ncp_emit_whisper",
    result_description="emitted, whisper_id, delivered_to, held, verified, notices, dissent_recorded",
)
async def emit_whisper(context: RequestContext, arguments: EmitWhisperArguments) -> OperationResult:
    """Tell another agent something that needs no answer."""
    if arguments.nmp:
        body = nmp.Message.from_dict(arguments.nmp)
    else:
        body = messages.build_message_body(arguments.type, "", arguments.payload)
    body.to_agent = routing.normalize_recipient(arguments.target)
    message = await build_outgoing_message(context, arguments, arguments.type, body)
    message.confidence = arguments.confidence
    message.ttl_seconds = arguments.ttl_seconds
    await context.broker.presence.close_dead_chats(context.project_location.project_id)

    def store_whisper(db: DatabaseConnection) -> OperationResult:
        whisper = message_sending.send_whisper(db, context.actor, message, arguments.signature)
        return build_whisper_result(context, whisper)

    return check_send_result(await context.run_idempotent_write(store_whisper))


@define_operation(
    "ncp_inbox",
    result_description=(
        "messages[{id, from, address, type, kind, state, text, ref, verified, sent_at, nmp, …}], unread, watching"
    ),
)
async def read_inbox(context: RequestContext, arguments: InboxArguments) -> OperationResult:
    """Read your whispers, asks and answers."""
    chat = context.chat
    if arguments.ack_whisper_ids:
        await context.store.run_write_transaction(deliveries.acknowledge_messages, chat, arguments.ack_whisper_ids)
    watch_result = await _start_watches(context, arguments.watch) if arguments.watch else None
    await context.wait_until(
        deliveries.get_inbox_topic(chat.id), arguments.wait_seconds, lambda: context.count_unread_messages() > 0
    )
    result = await context.store.run_read_transaction(_build_inbox_result, context)
    if watch_result:
        return replace(result, text=watch_result.text + result.text, data=result.data | watch_result.data)
    return result


async def _start_watches(context: RequestContext, paths: list[str]) -> OperationResult:
    actor = context.actor
    scans = await asyncio.to_thread(watches.scan_watched_paths, actor, paths)

    def store_watches(db: DatabaseConnection) -> OperationResult:
        started = watches.start_watches(db, actor, scans)
        text = watch_text.render_watch_header(started.patterns, started.unmatched_patterns)
        return OperationResult(text, {"watching": started.patterns})

    return await context.run_idempotent_write(store_watches)


def _build_inbox_result(db: DatabaseConnection, context: RequestContext) -> OperationResult:
    page = inbox.list_waiting_messages(db, context.chat, context.pipeline, _INBOX_PAGE_SIZE)
    waiting_count = len(page)
    if waiting_count == _INBOX_PAGE_SIZE:
        waiting_count = inbox.count_waiting_deliveries(db, context.chat, context.pipeline)
    shown_messages = page
    message_text = ""
    if context.caller.results == "text":  # a caller that requests JSON has no token budget
        agent_budget = context.settings.budget.read_token_budget - _UNREAD_NOTICE_TOKENS
        section = pack_messages(page, UNLIMITED_TOKEN_BUDGET if context.is_user else agent_budget, now=db.clock())
        shown_messages = section.items
        message_text = section.text
    unread_count = waiting_count - len(shown_messages)
    unread_notice = formatting.render_unread_notice(unread_count, context.inbox_instruction) if unread_count else ""
    return OperationResult(
        formatting.join_sections(message_text, unread_notice) or "No mail.",
        {"messages": [_serialize_message(message) for message in shown_messages], "unread": unread_count},
        shown_messages=shown_messages,
        includes_unread_count=True,
    )


def _serialize_message(message: InboxMessage) -> JsonObject:
    fields: JsonObject = {
        "id": message.id,
        "from": message.sender,
        "address": message.sender_address,
        "type": message.type,
        "text": message.text,
        "ref": message.ref,
        "confidence": message.confidence,
        "verified": bool(message.signer),
    }
    if message.detail:
        fields["kind" if message.type == "ask" else "state"] = message.detail
    fields["sent_at"] = message.created_at
    fields["nmp"] = message.body.to_dict()
    return fields
