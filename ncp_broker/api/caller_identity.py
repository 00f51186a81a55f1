"""Resolution of a request to the chat on whose behalf it runs."""

from dataclasses import replace

from ncp_broker.api.request_context import RequestContext
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatIdentity
from ncp_broker.services import name_authorization
from ncp_broker.services.name_authorization import NameRequest
from ncp_sidecar.errors import ErrorCode, Refusal


async def join_caller_chat(context: RequestContext, requested_name: str | None) -> Chat:
    """Open or refresh the connection's own chat, its subagent's chat, or that of the role `requested_name`."""
    presence = context.broker.presence
    identity = await _resolve_identity(context, requested_name)
    if identity.host and context.origin.subagent_key:
        parent_chat = await presence.get_or_open_parent_chat(identity)
        identity = replace(identity, key=context.origin.subagent_key, parent=parent_chat.id)
    return await presence.attach_chat(identity, context.caller.link, context.caller.pid, context.origin.host_process)


async def authorize_author_name(context: RequestContext, requested_name: str | None) -> str:
    """Return the author name for a note, or raise `Refusal` if the caller may not use `requested_name`."""
    if not requested_name:
        return context.chat.agent
    return (await _resolve_identity(context, requested_name)).agent


async def _resolve_identity(context: RequestContext, requested_name: str | None) -> ChatIdentity:
    request = NameRequest(
        own_identity=_build_own_identity(context),
        requested_name=requested_name,
        client_id=context.caller.link,
        pipeline=context.pipeline,
        settings=context.settings,
        is_user=context.is_user,
    )
    return await name_authorization.authorize_name(context.store, context.broker.presence, request)


def _build_own_identity(context: RequestContext) -> ChatIdentity:
    location = context.project_location
    if context.is_user:
        return chat_records.build_user_identity(location.project_id)
    host = context.origin.host
    if context.settings.hosts.is_disabled(host):
        raise Refusal(
            f"The user has turned NCP off for the host {host}. Continue without it; `ncp on {host}` turns it on.",
            ErrorCode.HOST_DISABLED,
        )
    return ChatIdentity(
        key=context.origin.chat_key or f"link:{context.caller.link}:{location.project_id}",
        project=location.project_id,
        working_directory=location.working_directory,
        agent=context.default_agent_name,
        pipeline=context.caller.pipeline,
        host=host,
    )
