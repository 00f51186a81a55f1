"""Opening a handoff: resolving the name that a chat gives, and deciding whether that chat takes the work over."""

from dataclasses import dataclass, field

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.coordination import handoffs, headless_assignments, successors, work_transfer
from ncp_broker.coordination.handoffs import AvailableHandoff
from ncp_broker.coordination.work_transfer import TransferredWork
from ncp_broker.messaging import deliveries, inbox
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.rendering import formatting, handoff_section
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

MAX_LISTED_HANDOFFS = 20


@dataclass(frozen=True)
class Takeover:
    """The result of opening a handoff."""

    author_id: int
    message_id: str | None  # None for an automatic handoff
    assignee_id: int | None  # the chat that now has the work, which need not be the actor
    transferred_work: TransferredWork = field(default_factory=TransferredWork)


def list_openable_handoffs(db: DatabaseConnection, actor: Actor) -> list[AvailableHandoff]:
    """Return the first `MAX_LISTED_HANDOFFS` handoffs that the actor can open, old ones included."""
    available = handoffs.list_available_handoffs(db, actor.chat, actor.pipeline, actor.settings, include_old=True)
    return available[:MAX_LISTED_HANDOFFS]


def open_handoff(db: DatabaseConnection, actor: Actor, name: str) -> Takeover:
    """Open the handoff `name`, and take its work over if that is available.

    `name` is the id of a handoff or a request, or a chat's address or agent name. For a chat, its latest waiting
    handoff is opened if it wrote one.
    """
    if message := _open_message(db, actor, name):
        return _take_written_handoff(db, actor, message)
    author = _resolve_author(db, actor, name)
    message_id = handoffs.find_waiting_handoff_by_author(db, author, actor.chat, actor.pipeline)
    if message_id and (message := _open_message(db, actor, message_id)):
        return _take_written_handoff(db, actor, message)
    return _take_automatic_handoff(db, actor, author)


def _open_message(db: DatabaseConnection, actor: Actor, message_id: str) -> InboxMessage | None:
    """Return the handoff or request `message_id` if the actor may open it, creating a delivery if it has none."""
    chat = actor.chat
    headless_assignments.accept_assignment(db, chat, message_id)
    message_seq = handoffs.find_accessible_handoff(db, chat, actor.pipeline, message_id)
    if message_seq and not inbox.get_visible_message(db, chat, message_id):
        # The delivery lets the chat fetch the part of the text that does not fit its budget.
        deliveries.create_delivery(db, message_seq, chat, is_reassignable=False)
    message = inbox.get_visible_message(db, chat, message_id)
    return message if message and message.type in ("handoff", "request") else None


def _resolve_author(db: DatabaseConnection, actor: Actor, name: str) -> Chat:
    """Return the top-level chat that `name` denotes. Raise a `Refusal` if the actor may not see its work."""
    author = chat_records.get_chat_by_address(db, name) or handoffs.find_predecessor_by_name(db, actor.chat, name)
    if (
        not author
        or author.agent == USER_AGENT_NAME
        or author.project != actor.chat.project
        or not author.is_in_pipeline(actor.pipeline)
    ):
        alternatives = handoff_section.render_available_handoffs(list_openable_handoffs(db, actor))
        raise Refusal(
            f"No handoff or chat in this project is named {formatting.collapse_whitespace(name)}. {alternatives}",
            ErrorCode.RECORD_NOT_FOUND,
        )
    if not actor.create_router(db).chat_links.get_link_kind(author):
        raise Refusal(
            f"You have no line to {author.address}. "
            f"Ask the user to create one with `ncp link {actor.chat.address} {author.address}`.",
            ErrorCode.NO_LINE,
        )
    return chat_records.get_chat_by_id(db, author.root_chat_id)


def _take_written_handoff(db: DatabaseConnection, actor: Actor, message: InboxMessage) -> Takeover:
    """Assign the handoff to the actor if it is waiting, or if its last assignee has stopped."""
    author = chat_records.get_chat_by_address(db, message.sender_address)
    assert author
    handoff = handoffs.get_handoff(db, message.id)
    if not handoff:  # a request has no work to transfer
        return Takeover(author.id, message.id, assignee_id=None)
    holder = chat_records.get_chat_by_id(db, handoff.holder)
    is_own_work = holder.id in (actor.chat.id, actor.chat.parent)
    is_available = handoff.is_waiting or handoffs.has_chat_stopped(holder, db.clock())
    if is_own_work or not is_available:
        return Takeover(author.id, message.id, handoff.assignee)
    handoffs.assign_handoff(db, handoff, actor.chat)
    written_at = None if handoff.assignee else handoff.created_at  # only the author keeps its later work
    work = work_transfer.transfer_work(db, holder, actor.chat, actor.settings, written_at)
    return Takeover(author.id, message.id, actor.chat.id, work)


def _take_automatic_handoff(db: DatabaseConnection, actor: Actor, author: Chat) -> Takeover:
    """Transfer the work of `author` if it has stopped and has no successor. Otherwise its work is only shown."""
    work = TransferredWork()
    is_own_work = author.id == actor.chat.root_chat_id
    if not is_own_work and handoffs.has_chat_stopped(author, db.clock()) and not successors.get_successor(db, author):
        work = work_transfer.transfer_work(db, author, actor.chat, actor.settings)
    successor = successors.get_successor(db, author)
    return Takeover(author.id, message_id=None, assignee_id=successor.id if successor else None, transferred_work=work)
