"""Opening and closing chats, and passing their messages on when they close."""

from collections.abc import Callable
from dataclasses import replace

from ncp_broker.chats import chat_links, chat_records, process_identity
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat, ChatActivity, ChatIdentity
from ncp_broker.messaging import asks, deliveries, notifications
from ncp_broker.messaging.notifications import NotificationKind
from ncp_broker.settings import Settings
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store

_INACTIVITY_TIMEOUT_SECONDS = 86_400
_HEARTBEAT_INTERVAL_SECONDS = 60  # `last_seen_at` is written no more often, so that most calls need no commit


class PresenceTracker:
    """Tracks which clients are connected, opens their chats, and closes the chats that have ended."""

    def __init__(self, store: Store, load_settings: Callable[[], Settings]) -> None:
        self._store = store
        self._load_settings = load_settings
        self.connected_client_ids: set[str] = set()

    async def attach_chat(self, identity: ChatIdentity, client_id: str, pid: int, host_process: str) -> Chat:
        """Return the chat of a tool call, opening it or updating its row only if that is needed."""
        self.connected_client_ids.add(client_id)
        chat = chat_records.get_chat_by_key(self._store.event_loop_reader, identity.key)
        if (
            chat
            and has_recent_heartbeat(chat, self._store.clock())
            and chat.client_id == client_id
            and chat.project == identity.project
            and chat.working_directory == identity.working_directory
            and chat.activity != ChatActivity.BLOCKED
        ):
            return chat
        await self.close_dead_chats(identity.project)
        process = process_identity.get_process_identity(pid)
        return await self._store.run_write_transaction(_record_tool_call, identity, client_id, process, host_process)

    async def get_or_open_parent_chat(self, identity: ChatIdentity) -> Chat:
        """Return the parent chat of a subagent. The subagent's call does not update a parent that is open."""
        chat = chat_records.get_chat_by_key(self._store.event_loop_reader, identity.key)
        if chat and not chat.closed_at:
            return chat
        if chat and chat.project == identity.project:  # the subagent may be in a worktree of its own
            identity = replace(identity, working_directory=chat.working_directory)
        return await self._store.run_write_transaction(record_heartbeat, identity)

    async def disconnect_client(self, client_id: str) -> None:
        """Close the chats of a client whose connection has ended, since they can neither read nor answer."""
        if client_id in self.connected_client_ids:
            self.connected_client_ids.remove(client_id)
            await self._store.run_write_transaction(_close_client_chats, client_id)

    async def close_dead_chats(self, project_id: int | None = None) -> bool:
        """Close the local chats that timed out, were turned off or lost their process. Return whether any did."""
        db = self._store.event_loop_reader
        settings = self._load_settings()
        if project_id is None:
            open_chats = chat_records.list_all_open_chats(db)
        else:
            open_chats = chat_records.list_open_chats(db, project_id)
        dead_chats = [chat for chat in open_chats if not chat.machine and self._is_chat_dead(chat, settings)]
        if dead_chats:
            await self._store.run_write_transaction(_close_unchanged_chats, dead_chats)
        return bool(dead_chats)

    def _is_chat_dead(self, chat: Chat, settings: Settings) -> bool:
        has_timed_out = self._store.clock() - chat.last_seen_at > _INACTIVITY_TIMEOUT_SECONDS
        if has_timed_out or settings.hosts.is_disabled(chat.host):
            return True
        if chat.client_id in self.connected_client_ids:
            return False
        return process_identity.has_process_ended(chat.process or chat.host_process)


def has_recent_heartbeat(chat: Chat, now: float) -> bool:
    """Return whether `chat` is open and its `last_seen_at` needs no update at `now`."""
    return not chat.closed_at and abs(now - chat.last_seen_at) < _HEARTBEAT_INTERVAL_SECONDS


def record_heartbeat(db: DatabaseConnection, identity: ChatIdentity) -> Chat:
    """Update `last_seen_at` and return the chat. A new or closed chat opens, and receives the messages that wait."""
    chat = chat_records.get_chat_by_key(db, identity.key) or chat_records.create_chat(db, identity)
    now = db.clock()
    if not chat.closed_at:
        return chat_records.update_chat(db, chat, last_seen_at=now)
    chat_links.delete_expired_chat_links(db, chat)
    chat = chat_records.update_chat(
        db,
        chat,
        project=identity.project,
        working_directory=identity.working_directory,
        opened_at=now,
        last_seen_at=now,
        closed_at=None,
    )
    record_chat_event(db, chat, "opened")
    db.publish_after_commit(chat_records.CHAT_PRESENCE_TOPIC)
    deliveries.notify_recipient(db, chat)
    deliveries.reassign_queued_deliveries(db, chat.project, chat.agent)
    return chat


def _record_tool_call(
    db: DatabaseConnection, identity: ChatIdentity, client_id: str, process: str, host_process: str
) -> Chat:
    """Update a chat from its sidecar, whose name and location override those that a hook reported."""
    chat = record_heartbeat(db, identity)
    if chat.client_id and chat.client_id != client_id:
        asks.requeue_open_asks(db, chat)
    is_renamed = chat.agent.lower() != identity.agent.lower()
    updated_chat = chat_records.update_chat(
        db,
        chat,
        address=chat_records.generate_address(db, identity.agent) if is_renamed else chat.address,
        # A model that has just made a call is no longer blocked.
        activity=ChatActivity.WORKING if chat.activity == ChatActivity.BLOCKED else chat.activity,
        project=identity.project,
        working_directory=identity.working_directory,
        pipeline=identity.pipeline,
        agent=identity.agent,
        client_id=client_id,
        process=process,
        host_process=chat.host_process or host_process,
    )
    if updated_chat.project != chat.project or updated_chat.agent != chat.agent:
        deliveries.reassign_queued_deliveries(db, updated_chat.project, updated_chat.agent)
    return updated_chat


def _close_client_chats(db: DatabaseConnection, client_id: str) -> None:
    close_chats(db, *chat_records.list_chats_for_client(db, client_id))


def _close_unchanged_chats(db: DatabaseConnection, chats: list[Chat]) -> None:
    """Close `chats`, except those that have made a call since they were read."""
    unchanged_chats = []
    for chat in chats:
        current_chat = chat_records.get_chat_by_id(db, chat.id)
        if current_chat.client_id == chat.client_id and current_chat.last_seen_at == chat.last_seen_at:
            unchanged_chats.append(current_chat)
    close_chats(db, *unchanged_chats)


def close_chats(db: DatabaseConnection, *chats: Chat) -> None:
    """Close `chats` with their subagents, and pass their unread messages to their successors."""
    for chat in chats:
        _mark_chat_closed(db, chat_records.get_chat_by_id(db, chat.id))
    # Reassign only after all have closed, or a message could go to a chat that is about to close.
    for chat in chats:
        deliveries.reassign_queued_deliveries(db, chat.project, chat.agent)
        db.publish_after_commit(deliveries.DEADLINES_TOPIC)
        db.publish_after_commit(chat_records.CHAT_PRESENCE_TOPIC)


def _mark_chat_closed(db: DatabaseConnection, chat: Chat) -> None:
    if chat.closed_at:
        return
    for subagent in chat_records.list_open_subagents(db, chat):
        _mark_chat_closed(db, subagent)
    asks.requeue_open_asks(db, chat)
    deliveries.requeue_deliveries(db, chat)
    notifications.reset_notifications(db, chat, NotificationKind.WAKE)
    activity = ChatActivity.IDLE if chat.activity in (ChatActivity.WORKING, ChatActivity.WAITING) else chat.activity
    closed_chat = chat_records.update_chat(db, chat, closed_at=db.clock(), client_id="", process="", activity=activity)
    record_chat_event(db, closed_chat, "closed")


def record_chat_event(db: DatabaseConnection, chat: Chat, description: str) -> None:
    """Log and publish a change of `chat`, unless it is the user's chat or a subagent."""
    if chat.agent != USER_AGENT_NAME and not chat.parent:
        events.record_event(db, chat.project, "chat", f"{chat.address} {description}")
        db.publish_after_commit(chat_records.CHAT_STATE_TOPIC)
