"""The operation result of sending a whisper or an addressed handoff."""

from ncp_broker.api.request_context import OperationResult, RequestContext
from ncp_broker.chats.chat_records import USER_AGENT_NAME, ChatState
from ncp_broker.messaging import asks, routing
from ncp_broker.messaging.deliveries import BROADCAST_TARGET
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.rendering import formatting, hook_messages
from ncp_broker.services import message_sending
from ncp_broker.services.message_sending import WhisperResult
from ncp_sidecar.jsonrpc import JsonObject

SEND_STATUS_KEY = "fate"  # part of the results stored under idempotency keys, but never returned to the caller


def build_whisper_result(context: RequestContext, whisper: WhisperResult) -> OperationResult:
    """Return the result to store for `whisper`. After the commit, pass it through `check_send_result`."""
    notices = _list_notices(context, whisper)
    verb = "sent" if whisper.status == SendStatus.QUEUED else "held"
    header = formatting.render_header(
        f"{verb} id:{whisper.message_id}", to=routing.format_chat_addresses(whisper.reached_chats, ",")
    )
    data: JsonObject = {
        "emitted": True,
        "whisper_id": whisper.message_id,
        "delivered_to": [chat.address for chat in whisper.reached_chats],
        "held": whisper.status == SendStatus.HELD,
        "notices": notices,
        SEND_STATUS_KEY: whisper.status,
        "verified": bool(whisper.message.signer),
    }
    if whisper.message.type == "dissent":
        data["dissent_recorded"] = whisper.has_disputed_note
    return OperationResult(formatting.join_sections(header + " ".join(notices)), data)


def check_send_result(result: OperationResult) -> OperationResult:
    """Remove the send status from a stored `result` and return the rest. Raise a `Refusal` if nothing was sent."""
    message_sending.check_send_status(result.data.pop(SEND_STATUS_KEY))
    return result


def _list_notices(context: RequestContext, whisper: WhisperResult) -> list[str]:
    now = context.store.clock()
    notices = []
    if whisper.signature_error:
        notices.append(f"It is not verified, because {whisper.signature_error}.")
    notices += [
        asks.format_block_reason(chat) for chat in whisper.reached_chats if chat.get_state(now) == ChatState.BLOCKED
    ]
    if not whisper.reached_chats:
        notices.append(_describe_pending_delivery(whisper))
    if context.is_disconnected_from(whisper.recipients):
        notices.append(hook_messages.SYNC_OFFLINE_NOTICE)
    if whisper.message.type == "dissent" and whisper.status == SendStatus.QUEUED and not whisper.has_disputed_note:
        notices.append("No note was marked as disputed. For that, put its id in `ref`.")
    return notices


def _describe_pending_delivery(whisper: WhisperResult) -> str:
    """Explain why `whisper` reached no open chat."""
    target = whisper.message.body.to_agent
    if whisper.status == SendStatus.HELD:
        return hook_messages.render_approval_notice(whisper.message_id)
    if whisper.status == SendStatus.HOSTILE:
        return "It is marked hostile, so it goes to the user and to no model."
    if target == BROADCAST_TARGET:
        return "No other agent has joined yet. It is queued for the first that does."
    if target.lower() == USER_AGENT_NAME:
        return "It is queued for the user, who reads it with `ncp inbox`. For anything pressing, say it in your reply."
    if whisper.recipients and whisper.recipients[0].machine:
        return f"It goes to {whisper.recipients[0].machine}, and waits there until it is read."
    peer_list = routing.format_peer_list(whisper.reachable_peers)
    if whisper.recipients:
        return f"{target} has closed. It is queued for its return, or the next chat of its name. {peer_list}"
    return f"No agent named {target} has joined yet, or it has left. It is queued for it. {peer_list}"
