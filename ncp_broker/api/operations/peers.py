"""The operations with which a chat lists its peers and hangs up on one."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import AgentArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.chats import serialize_chat
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.rendering import conflict_messages, formatting, hook_messages
from ncp_broker.services import chat_linking, inner_projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject


class HangUpArguments(AgentArguments):
    """The arguments of `ncp_hang_up`."""

    advertised_fields: ClassVar = ("peer",)

    peer: str = Field(description="A name or an address.")


@define_operation(
    "ncp_peers",
    result_description="you, peers[{address, agent, title, state, model, role, machine, line}], separate_projects[]",
)
async def list_peers(context: RequestContext, arguments: AgentArguments) -> OperationResult:
    """List the other agents and their work."""
    await context.broker.presence.close_dead_chats(context.project_location.project_id)
    chat = context.chat
    now = context.store.clock()
    links = ChatLinks(context.store.event_loop_reader, chat, context.settings)
    peer_list = ""
    serialized_peers = []
    for peer in links.list_visible_chats(context.pipeline):
        has_link = bool(links.get_link_kind(peer))
        peer_list += formatting.render_peer(peer, has_link=has_link, now=now)
        fields = {**serialize_chat(peer, now), "line": has_link}
        if not has_link:  # a title is the peer's own text, which may not reach a chat without a link
            fields["title"] = ""
        serialized_peers.append(fields)
    header = formatting.render_header(f"you:{chat.address}", role=chat.role)
    offline_notice = hook_messages.SYNC_OFFLINE_NOTICE if context.is_disconnected_from([]) else ""
    data: JsonObject = {"you": chat.address, "peers": serialized_peers}
    projects_notice = ""
    if inner_paths := inner_projects.list_inner_projects(context.store.event_loop_reader, context.project):
        data["separate_projects"] = inner_paths
        projects_notice = conflict_messages.render_inner_projects_notice(inner_paths)
    text = formatting.join_sections(header + (peer_list or "No other agent is here."), projects_notice, offline_notice)
    return OperationResult(text, data)


@define_operation("ncp_hang_up", result_description="ended")
async def hang_up_peer(context: RequestContext, arguments: HangUpArguments) -> OperationResult:
    """End your line to a peer until the user draws it."""

    def remove_links(db: DatabaseConnection) -> OperationResult:
        addresses = [peer.address for peer in chat_linking.hang_up_peer(db, context.actor, arguments.peer)]
        return OperationResult(f"hung up on {', '.join(addresses)}", {"ended": addresses})

    return await context.run_idempotent_write(remove_links)
