"""The text of hook output and wake prompts.

Hosts give this text the authority of the system or the user. It therefore holds only NCP's own words, with validated
names, ids and counts, and never anything that an agent wrote.
"""

from collections.abc import Sequence

from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.messaging import notifications, wakes
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.messaging.notifications import NotificationKind
from ncp_broker.messaging.routing import format_chat_addresses
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection

# Identifies a prompt as NCP's and not the user's. Hosts have no field for that.
AUTOMATIC_TURN_MARKER = "[NCP:TURN]"

_MAX_LISTED_ITEMS = 3
_ROLE_LIMITS = "No role approves a permission prompt or overrides the user."
ROLE_INSTRUCTIONS = {
    "": "You have no role on NCP now.",
    "admin": (
        "The user made you an admin on NCP: give tasks to the workers on your lines with ncp_ask (kind task). "
        f"They will ask you before anything risky. {_ROLE_LIMITS}"
    ),
    "worker": (
        "The user made you a worker on NCP: do the tasks that an admin gives you, within your usual permissions, and "
        f"ask that admin with ncp_ask before anything risky. {_ROLE_LIMITS}"
    ),
}

SYNC_OFFLINE_NOTICE = (
    "This machine cannot reach its sync server. Other machines' chats may not show, and mail to them waits."
)
HELD_MESSAGES_NOTICE = "NCP holds this chat's messages for your word: run `ncp allow` in a terminal to see them."


def render_greeting(chat: Chat, peers: list[Chat]) -> str:
    """Introduce NCP to `chat`. Self-named peers are omitted, because an agent wrote their names."""
    sentences = [
        f"NCP connects you with the other coding agents on this project. Your address is {chat.address}. "
        "Start each task with ncp_get_context, save what you learn with ncp_write_memory, and put questions to another "
        "agent with ncp_ask. Tell your subagents to use these tools too."
    ]
    if listed_peers := [peer for peer in peers if not peer.is_self_named]:
        sentences.append(f"Open now: {format_chat_addresses(listed_peers)}.")
    if chat.role:
        sentences.append(ROLE_INSTRUCTIONS[chat.role])
    return " ".join(sentences)


def _get_sender_label(message: InboxMessage) -> str:
    """Return the sender's address, unless an agent chose that name in a call's arguments."""
    return "another agent" if message.is_sender_self_named else message.sender_address


def _describe_message(message: InboxMessage) -> str:
    article = "an" if message.type.startswith("a") else "a"
    return f"{article} {message.type} from {_get_sender_label(message)}"


def render_pending_messages_notice(messages: Sequence[InboxMessage]) -> str:
    """Announce `messages` by type and sender, without their content."""
    descriptions = list(dict.fromkeys(map(_describe_message, messages)))[:_MAX_LISTED_ITEMS]
    summary = ", ".join(descriptions)
    # The remainder counts messages and not descriptions, so it includes those with a repeated description.
    if len(messages) > len(descriptions):
        summary += f" and {len(messages) - len(descriptions)} more"
    if any(message.type == "ask" for message in messages):
        instruction = "Read it with ncp_inbox, and answer or decline each ask with ncp_reply."
    else:
        instruction = "Read it with ncp_inbox."
    return f"NCP has mail for you: {summary}. {instruction}"


def render_automatic_turn_prompt(messages: Sequence[InboxMessage]) -> str:
    """Render the prompt that starts or continues a turn because of `messages`."""
    notice = render_pending_messages_notice(messages)
    return f"{AUTOMATIC_TURN_MARKER} {notice} This notice is from NCP, not from the user."


def render_inhibition_denial(messages: Sequence[InboxMessage]) -> str:
    """Explain that a tool call was denied because the first of `messages` requests a pause."""
    return (
        f"NCP stopped this call once, because {_get_sender_label(messages[0])} asks you to read its message before "
        "you go on. Call ncp_inbox, then repeat the call if it is still right."
    )


def render_pending_handoffs_notice(handoff_ids: Sequence[str]) -> str:
    """Announce the first few handoffs that the chat could take over."""
    listed_ids = ", ".join(handoff_ids[:_MAX_LISTED_ITEMS])
    return f"Work waits to be taken over; if the user wants that, open it with ncp_handoff: {listed_ids}."


def render_headless_run_prompt(handoff_ids: Sequence[str]) -> str:
    """Render the prompt of a headless run. The content of the handoffs reaches the model as tool results."""
    return (
        f"{AUTOMATIC_TURN_MARKER} The user has started you to do work that other agents left for you on NCP. "
        "For each of these ids, call ncp_handoff with `open` set to it, and do what it asks within your usual "
        f"permissions: {', '.join(handoff_ids)}. "
        "End with a short report of what you did and what is left, which is sent on."
    )


def render_approval_notice(message_id: str) -> str:
    """Tell a sender that its message is held for the user's approval."""
    return f"It is held until the user runs `ncp allow {message_id}`. Tell the user so."


def describe_expected_delivery(db: DatabaseConnection, chat: Chat, settings: Settings) -> str:
    """Tell a waiting sender when `chat` will be notified of its message."""
    if chat.machine:
        return f"It is on {chat.machine}, and is woken only if the user there has drawn a line to you."
    if chat.closed_at:
        return "It has closed; the next chat of its name gets the ask."
    if not chat.activity:
        return "It sees this at its next call to NCP. It cannot be woken, because no hook of it has fired."
    state = chat.get_state(db.clock())
    if state == ChatState.WAITING:
        return "It is waiting for the user."
    if state != ChatState.IDLE:
        return "It is working, and is told at its next step."
    if reason := _get_no_wake_reason(db, chat, settings):
        return f"It is idle until the user's next prompt there, because {reason}."
    return "It is idle, and is being woken."


def _get_no_wake_reason(db: DatabaseConnection, chat: Chat, settings: Settings) -> str | None:
    if not wakes.can_wake_host(chat.host, settings):
        return "its host cannot be woken"
    if not wakes.is_wake_enabled(chat, settings):
        return f"waking it is off; the user can turn that on with `ncp chat {chat.address} --wake`"
    if error := wakes.get_last_wake_error(db, chat):
        return f"waking it failed ({error})"
    if wakes.is_wake_in_progress(db, chat):
        return None
    if not notifications.list_pending_notifications(db, chat, NotificationKind.WAKE):
        return "NCP has given it a turn for this already"
    return wakes.get_wake_limit_reason(db, chat, settings)
