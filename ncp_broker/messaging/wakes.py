"""The `wakes` table: when NCP starts a turn in an idle chat, and the limits that stop agents from looping."""

from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.messaging import deliveries, messages, notifications
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.messaging.notifications import NotificationKind
from ncp_broker.settings import Settings
from ncp_broker.store import counters, events
from ncp_broker.store.connection import DatabaseConnection

_RATE_LIMIT_WINDOW_SECONDS = 3600
_IN_PROGRESS_SECONDS = 30  # a message that arrives this soon after a wake is read in the turn that the wake starts
_RETENTION_SECONDS = 86_400


class _Wake(NamedTuple):
    created_at: float
    error: str | None  # None while pending, and '' after success


def can_wake_host(host: str, settings: Settings) -> bool:
    """Return whether `host` offers a way to start a turn, in which case it has a boolean `wake` setting."""
    return isinstance(vars(settings.wake).get(host), bool)


def is_wake_enabled(chat: Chat, settings: Settings) -> bool:
    """Return whether NCP may wake `chat`. The chat's own setting overrides that of its host."""
    if chat.machine or not can_wake_host(chat.host, settings):
        return False
    return bool(vars(settings.wake)[chat.host] if chat.may_wake is None else chat.may_wake)


def get_turn_limit_reason(chat: Chat, settings: Settings) -> str | None:
    """Return an explanation if `chat` has reached `wake.turns_without_user`."""
    if chat.automatic_turn_count >= settings.wake.turns_without_user:
        return f"NCP has started or continued {chat.automatic_turn_count} turns in it with no prompt from the user"
    return None


def get_wake_limit_reason(db: DatabaseConnection, chat: Chat, settings: Settings) -> str | None:
    """Return an explanation if `chat` has reached `wake.turns_without_user` or `wake.per_hour`."""
    if turn_limit_reason := get_turn_limit_reason(chat, settings):
        return turn_limit_reason
    sql = "SELECT count(*) FROM wakes WHERE chat = ? AND created_at > ?"
    wake_count = db.execute(sql, (chat.id, db.clock() - _RATE_LIMIT_WINDOW_SECONDS)).get
    if wake_count >= settings.wake.per_hour:
        return f"it has had its wakes for this hour ({wake_count})"
    return None


def _get_last_wake(db: DatabaseConnection, chat: Chat) -> _Wake | None:
    """Return the latest wake of `chat`, unless the chat has reported an activity since."""
    sql = "SELECT created_at, error FROM wakes WHERE chat = ? AND created_at > ? ORDER BY created_at DESC LIMIT 1"
    return db.fetch_one(_Wake, sql, (chat.id, chat.activity_at))


def is_wake_in_progress(db: DatabaseConnection, chat: Chat) -> bool:
    """Return whether a recent wake has neither failed nor started its turn yet."""
    wake = _get_last_wake(db, chat)
    return wake is not None and not wake.error and wake.created_at > db.clock() - _IN_PROGRESS_SECONDS


def get_last_wake_error(db: DatabaseConnection, chat: Chat) -> str | None:
    """Return why the latest wake of `chat` failed, unless the chat has reported an activity since."""
    wake = _get_last_wake(db, chat)
    return wake.error if wake else None


def get_wake_errors_by_host(db: DatabaseConnection) -> dict[str, str]:
    """Return the error of each host whose latest wake failed."""
    # With `max`, SQLite takes `w.error` from the row that has the maximum.
    sql = "SELECT c.host, w.error, max(w.created_at) FROM wakes w JOIN chats c ON c.id = w.chat GROUP BY c.host"
    return {host: error for host, error, _created_at in db.execute(sql) if error}


def is_wake_due(db: DatabaseConnection, chat: Chat, settings: Settings) -> bool:
    """Return whether `reserve_wake` has work for `chat`: a wake, or a report that a limit prevents one."""
    is_known_idle = bool(chat.activity) and chat.get_state(db.clock()) == ChatState.IDLE  # only hooks report this
    if not is_known_idle or not is_wake_enabled(chat, settings):
        return False
    if not notifications.list_pending_notifications(db, chat, NotificationKind.WAKE) or is_wake_in_progress(db, chat):
        return False
    if get_wake_limit_reason(db, chat, settings):
        return bool(notifications.list_pending_notifications(db, chat, NotificationKind.REPORT))
    return True


def reserve_wake(db: DatabaseConnection, chat_id: int, settings: Settings) -> list[InboxMessage]:
    """Count a wake against the chat's limits, and return the messages to wake it for, or [] if no wake is due now."""
    chat = chat_records.get_chat_by_id(db, chat_id)
    if not is_wake_due(db, chat, settings):
        return []
    if limit_reason := get_wake_limit_reason(db, chat, settings):
        report_wake_limit(db, chat, limit_reason)
        return []
    pending_messages = notifications.list_pending_notifications(db, chat, NotificationKind.WAKE)
    notifications.record_notifications(db, chat, pending_messages, NotificationKind.WAKE)
    chat_records.update_chat(db, chat, automatic_turn_count=chat.automatic_turn_count + 1)
    db.execute("INSERT INTO wakes (chat, created_at, error) VALUES (?, ?, NULL)", (chat.id, db.clock()))
    counters.increment_counter(db, chat.cost_account, "wakes")
    events.record_event(db, chat.project, "wake", f"waking {chat.address}")
    return pending_messages


def report_wake_limit(db: DatabaseConnection, chat: Chat, reason: str) -> str:
    """Notify the user, once for each waiting message, that a limit leaves `chat` idle. Return the notice."""
    text = (
        f"NCP left {chat.address} idle with mail waiting, because {reason}. The agents may be in a loop. "
        "If they are not, prompt it to go on."
    )
    if unreported_messages := notifications.list_pending_notifications(db, chat, NotificationKind.REPORT):
        notifications.record_notifications(db, chat, unreported_messages, NotificationKind.REPORT)
        messages.send_system_message(db, chat_records.get_or_create_user_chat(db, chat.project), text)
    return text


def reset_automatic_turn_counts(db: DatabaseConnection, chat: Chat, settings: Settings) -> None:
    """Reset the turn counts of `chat` and its visible peers after the user has prompted it.

    The peers are included because a chat that only works for other chats never gets a prompt of its own.
    """
    for affected_chat in (chat, *ChatLinks(db, chat, settings).list_visible_chats("")):
        if affected_chat.automatic_turn_count:
            chat_records.update_chat(db, affected_chat, automatic_turn_count=0)
            db.publish_after_commit(deliveries.WAKES_TOPIC)


def record_wake_result(db: DatabaseConnection, chat: Chat, error: str) -> None:
    """Complete the pending wake of `chat`. An empty `error` means success; any other is sent to the user."""
    db.execute("UPDATE wakes SET error = ? WHERE chat = ? AND error IS NULL", (error, chat.id))
    if error:
        text = f"NCP could not wake {chat.address}, which has mail waiting: {error}. Run `ncp doctor`."
        messages.send_system_message(db, chat_records.get_or_create_user_chat(db, chat.project), text)
        db.publish_after_commit(deliveries.WAKES_TOPIC)  # for messages that arrived while the wake was in progress


def retry_interrupted_wakes(db: DatabaseConnection) -> None:
    """Make due again the wakes that a previous broker reserved but did not complete."""
    for (chat_id,) in list(db.execute("DELETE FROM wakes WHERE error IS NULL RETURNING chat")):
        notifications.reset_notifications(db, chat_records.get_chat_by_id(db, chat_id), NotificationKind.WAKE)


def delete_expired_wakes(db: DatabaseConnection) -> None:
    """Delete the wakes that are older than a day."""
    db.execute("DELETE FROM wakes WHERE created_at < ?", (db.clock() - _RETENTION_SECONDS,))
