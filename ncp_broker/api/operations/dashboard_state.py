"""The operations behind the dashboard's team view: a long-polled snapshot, and the layout of its canvas."""

import itertools
from typing import Annotated, NamedTuple

from pydantic import Field

from ncp_broker.api.arguments import NonNegativeInteger, OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.chats import serialize_chat_settings
from ncp_broker.api.serializers.held_messages import serialize_held_messages
from ncp_broker.chats import canvas_positions
from ncp_broker.chats.canvas_positions import CanvasPosition
from ncp_broker.chats.chat_links import ChatLinkKind, ChatLinks
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import claims
from ncp_broker.host_metadata import WAKE_EXPLANATION
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.messaging import inbox, message_history, wakes
from ncp_broker.services import chat_lookup
from ncp_broker.settings import Settings
from ncp_broker.store import events, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import COMMITS_TOPIC
from ncp_sidecar.jsonrpc import JsonObject

_MIN_UPDATE_INTERVAL_SECONDS = 0.5  # applies to changes without an event; an event is reported at once

CanvasCoordinate = Annotated[int, Field(ge=0, le=100_000)]


class DashboardStateArguments(OperationArguments):
    """The arguments of `team`."""

    after: NonNegativeInteger | None = Field(None, description="The `next` of the previous result.")
    version: str = Field("", description="The `version` of the previous result. The call waits until it changes.")
    wait_seconds: float = Field(0, ge=0, le=60)


class CanvasPositionsArguments(OperationArguments):
    """The arguments of `move`."""

    boxes: list[tuple[NonNegativeInteger, CanvasCoordinate, CanvasCoordinate]] = Field(
        [], description="Each item is a chat's id, x and y."
    )
    tidy: NonNegativeInteger | None = Field(None, description="The id of a project to reset to the automatic layout.")


class _DisplayedLink(NamedTuple):
    """Serialized as a JSON array."""

    chat_id: int
    peer_id: int
    kind: ChatLinkKind


@define_operation(
    "team",
    result_description="projects[], chats[], lines[], held[], crossings[], latest[], next, version",
    audience="user",
    requires_project=False,
)
async def get_dashboard_state(context: RequestContext, arguments: DashboardStateArguments) -> OperationResult:
    """Return every project's chats, lines and held messages, and the messages delivered since the event `after`."""
    store = context.store
    after_seq = events.get_last_event_seq(store.event_loop_reader) if arguments.after is None else arguments.after

    def has_new_event() -> bool:
        return events.get_last_event_seq(store.event_loop_reader) != after_seq

    throttle_seconds = min(arguments.wait_seconds, _MIN_UPDATE_INTERVAL_SECONDS)
    await context.wait_until(events.EVENTS_TOPIC, throttle_seconds, has_new_event)
    await context.wait_until(COMMITS_TOPIC, arguments.wait_seconds, lambda: store.data_version != arguments.version)
    if not has_new_event():  # checking the chats' processes is slow, and must not delay an event
        await context.broker.presence.close_dead_chats()
    version = store.data_version
    snapshot = await store.run_read_transaction(_build_snapshot, context, after_seq)
    return OperationResult("", {**snapshot, "version": version})


def _build_snapshot(db: DatabaseConnection, context: RequestContext, after_seq: int) -> JsonObject:
    open_chats = chat_lookup.list_open_agent_chats(db)
    links_by_chat_id = {chat.id: ChatLinks(db, chat, context.settings) for chat in open_chats}
    linked_chats = [peer for links in links_by_chat_id.values() for peer in links.list_linked_chats()]
    displayed_chats = list({chat.id: chat for chat in open_chats + linked_chats}.values())
    return {
        "projects": [
            {
                "id": project_id,
                "root": root,
                "sharing": context.broker.replication_manager.get_sharing_summary(project_id),
            }
            for project_id, root in projects.list_projects(db)
        ],
        "chats": _serialize_chats(db, displayed_chats, context.settings),
        "lines": _list_displayed_links(displayed_chats, links_by_chat_id),
        "held": serialize_held_messages(db),
        "crossings": message_history.list_recent_message_routes(db, after_seq),
        "latest": message_history.list_recent_message_previews(db),
        "next": events.get_last_event_seq(db),
        "wake_means": WAKE_EXPLANATION,
    }


def _list_displayed_links(chats: list[Chat], links_by_chat_id: dict[int, ChatLinks]) -> list[_DisplayedLink]:
    """Return the links among `chats`, in which the open chats precede the closed ones."""
    displayed_links = []
    for chat, peer in itertools.combinations(chats, 2):
        if chat.id not in links_by_chat_id:
            continue
        kind = links_by_chat_id[chat.id].get_link_kind(peer)
        if kind and (kind == "drawn" or _is_default_link_displayed(chat, peer)):
            displayed_links.append(_DisplayedLink(chat.id, peer.id, kind))
    return displayed_links


def _is_default_link_displayed(chat: Chat, peer: Chat) -> bool:
    are_both_remote = bool(chat.machine and peer.machine)
    return not peer.closed_at and not are_both_remote and peer.is_in_pipeline(chat.pipeline)


def _serialize_chats(db: DatabaseConnection, chats: list[Chat], settings: Settings) -> list[JsonObject]:
    chat_ids = [chat.id for chat in chats]
    positions = canvas_positions.get_positions(db, chat_ids)
    unread_counts = inbox.count_waiting_deliveries_by_chat(db, chat_ids)
    return [
        {
            **serialize_chat_settings(chat, settings, db.clock()),
            "x": positions[chat.id].x if chat.id in positions else None,
            "y": positions[chat.id].y if chat.id in positions else None,
            "unread": unread_counts[chat.id],
            "id": chat.id,
            "project": chat.project,
            "pipeline": chat.pipeline,
            "claims": claims.list_claimed_patterns(db, chat),
            "label": HOST_ADAPTERS[chat.host].display_name if chat.host in HOST_ADAPTERS else chat.agent,
            "can_wake": wakes.can_wake_host(chat.host, settings),
        }
        for chat in sorted(chats, key=lambda chat: chat.id)
    ]


@define_operation("move", result_description="moved", audience="user", requires_project=False)
async def set_canvas_positions(context: RequestContext, arguments: CanvasPositionsArguments) -> OperationResult:
    """Store the positions of chats' boxes within their project's frame."""

    def store_positions(db: DatabaseConnection) -> None:
        if arguments.tidy is not None:
            canvas_positions.delete_project_positions(db, arguments.tidy)
        canvas_positions.save_positions(db, [CanvasPosition(chat_id, x, y) for chat_id, x, y in arguments.boxes])

    await context.store.run_write_transaction(store_positions)
    return OperationResult("", {"moved": len(arguments.boxes)})
