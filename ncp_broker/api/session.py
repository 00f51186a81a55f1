"""One client's connection: the context of each request, and the MCP result that is returned for it."""

import contextlib
import functools
import time
from typing import Any

from cachetools import FIFOCache

from ncp_broker.api import dispatcher, earlier_project_notice
from ncp_broker.api.broker import Broker
from ncp_broker.api.request_context import (
    Audience,
    Caller,
    CallerKind,
    Operation,
    OperationResult,
    ProgressCallback,
    RequestContext,
)
from ncp_broker.chats import chat_records, process_identity
from ncp_broker.hosts import adapter_registry
from ncp_broker.messaging import deliveries
from ncp_broker.rendering import formatting
from ncp_broker.services import moved_directories, project_resolution
from ncp_broker.services.call_attribution import CallOrigin
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.trust import note_impressions
from ncp_broker.validation import input_validation
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.broker_client import DELIVERIES_KEY
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import ERROR_CODE_KEY, JsonObject, serialize_json

_ALLOWED_AUDIENCES: dict[CallerKind, tuple[Audience, ...]] = {
    "agent": ("agent",),
    "program": ("agent",),
    "user": ("agent", "user"),
    "hook": ("hook",),
}
_MAX_CANCELLABLE_RESULTS = 32
_REFRESH_TIMEOUT_SECONDS = 0.25  # how long the first call after a commit waits for git


class ClientSession:
    """Handles the requests of one connection, and caches what they have in common.

    With `fixed_location`, every request acts there, whatever its caller's directory.
    """

    def __init__(self, broker: Broker, fixed_location: ProjectLocation | None = None) -> None:
        self._broker = broker
        self._client_id = ""
        self._fixed_location = fixed_location
        self._find_host_process = functools.cache(process_identity.find_sidecar_host_process)
        # By request number, the deliveries that the request's result was the first to show.
        self._shown_delivery_ids: FIFOCache[int, list[int]] = FIFOCache(_MAX_CANCELLABLE_RESULTS)

    async def close(self) -> None:
        """Detach the client from its chats."""
        await self._broker.presence.disconnect_client(self._client_id)

    async def cancel_request(self, request_number: int) -> None:
        """Requeue the messages of a result that the host abandoned, so that its turn's end acknowledges none."""
        if delivery_ids := self._shown_delivery_ids.pop(request_number, None):
            await self._broker.store.run_write_transaction(deliveries.mark_deliveries_unshown, delivery_ids)

    async def handle_tool_call(
        self, caller: Caller, name: str, raw_arguments: JsonObject, report_progress: ProgressCallback
    ) -> JsonObject:
        """Run the operation `name` and return an MCP tool result. A `Refusal` becomes a result with `isError`."""
        store = self._broker.store
        context = None
        try:
            with (
                store.translate_errors(),
                contextlib.nullcontext() if caller.kind == "user" else store.background_throttle.track_request(),
            ):
                context = await self._create_context(caller, raw_arguments, report_progress)
                with context.exit_stack:
                    result = await dispatcher.dispatch_operation(context, _get_operation(context, name), raw_arguments)
                    await earlier_project_notice.add_notice_if_due(context, name, result)
                    await self._record_shown_items(context, result)
                if context.joined_chat and not context.is_user:
                    self._broker.token_usage_buffer.record_text(context.usage_account, "result_tokens", result.text)
                return _build_tool_result(caller, context, result)
        except Refusal as refusal:
            data = {} if caller.kind == "hook" else refusal.to_json()  # a hook fails open
            tool_result = _build_tool_result(caller, context, OperationResult(str(refusal), data))
            tool_result["_meta"][ERROR_CODE_KEY] = str(refusal.code)
            return tool_result | {"isError": True}

    async def _create_context(
        self, caller: Caller, raw_arguments: JsonObject, report_progress: ProgressCallback
    ) -> RequestContext:
        broker = self._broker
        if caller.kind == "hook":  # its chat and project are in the event
            config = broker.load_user_config()
            return RequestContext(broker, caller, CallOrigin(), ProjectLocation(), "", config, report_progress)
        if self._client_id != caller.link:
            _validate_caller(caller)
            self._client_id = caller.link
        if caller.kind != "user":
            broker.last_request_at = time.monotonic()
        origin = self._resolve_origin(caller, raw_arguments)
        location = broker.chat_locator.locate_call(await self._resolve_chat_location(caller, origin), origin)
        config = broker.load_config(location.project, caller.variables)
        if config.settings.embedding.enabled:
            broker.embedder.request_model_load()
        return RequestContext(broker, caller, origin, location, caller.pipeline, config, report_progress)

    def _resolve_origin(self, caller: Caller, raw_arguments: JsonObject) -> CallOrigin:
        host = adapter_registry.find_adapter_for_client(caller.client, caller.agent)
        if caller.kind == "program" or not host:
            return CallOrigin()
        origin = self._broker.call_attributor.resolve_origin(
            host, self._find_host_process(caller.pid), caller.link, caller.hints, raw_arguments
        )
        chat_keys = f"{origin.chat_key} {origin.subagent_key}".replace("/", " ")
        input_validation.validate_text("the chat's id", chat_keys, input_validation.MAX_LABEL_BYTES)
        return origin

    async def _resolve_chat_location(self, caller: Caller, origin: CallOrigin) -> ProjectLocation:
        """Return the sidecar's location, or the chat's stored one if that is missing, replaced or not a project."""
        if not origin.chat_key:
            return await self._resolve_location(caller.cwd)
        db = self._broker.store.event_loop_reader
        directory = convert_uri_to_path(caller.cwd)
        location = await self._resolve_location(caller.cwd) if directory.is_dir() else ProjectLocation()
        chat = chat_records.get_chat_by_key(db, origin.chat_key)
        if location.project:
            is_in_other_project = chat and not chat.closed_at and chat.project != location.project_id
            if not (chat and is_in_other_project and moved_directories.has_moved_from(db, chat.project, directory)):
                return location
        return await self._resolve_location(chat.working_directory if chat else caller.cwd)

    async def _resolve_location(self, directory_uri: str) -> ProjectLocation:
        return self._fixed_location or await project_resolution.resolve_project_location(
            self._broker.store, directory_uri, self._client_id, refresh_timeout_seconds=_REFRESH_TIMEOUT_SECONDS
        )

    async def _record_shown_items(self, context: RequestContext, result: OperationResult) -> None:
        store = context.store
        if result.shown_notes and not context.is_user:
            store.enqueue_write(note_impressions.record_impressions, context.chat, context.pipeline, result.shown_notes)
        if delivery_ids := [message.delivery for message in result.shown_messages if not message.is_shown]:
            self._shown_delivery_ids[context.caller.number] = delivery_ids
            await store.run_write_transaction(deliveries.mark_deliveries_shown, context.chat, delivery_ids)


def _validate_caller(caller: Caller) -> None:
    if caller.results not in ("text", "json"):
        raise Refusal(
            "NCP_RESULTS must be `text` or `json`. Fix it in the configuration that registers this server.",
            ErrorCode.INVALID_CONFIG,
        )
    input_validation.validate_text("NCP_AGENT", caller.agent or caller.client, input_validation.MAX_LABEL_BYTES)
    input_validation.validate_text("NCP_PIPELINE", caller.pipeline, input_validation.MAX_LABEL_BYTES)


def _get_operation(context: RequestContext, name: str) -> Operation[Any]:
    operation = context.broker.operations.get(name)
    if not operation or operation.audience not in _ALLOWED_AUDIENCES[context.caller.kind]:
        raise Refusal(
            "There is no such tool. If NCP was just upgraded, restart this agent.", ErrorCode.UNKNOWN_OPERATION
        )
    return operation


def _build_tool_result(caller: Caller, context: RequestContext | None, result: OperationResult) -> JsonObject:
    """Convert `result` to MCP, adding the unread notice. `context` is None if the request failed before it had one."""
    text = result.text
    data = result.data
    if context and not result.includes_unread_count:
        unread_count = context.count_unread_messages() - len(result.shown_messages)
        if unread_count > 0:
            text += "\n" + formatting.render_unread_notice(unread_count, context.inbox_instruction)
            data = data | {"unread": unread_count}
    is_json = caller.results == "json"
    tool_result: JsonObject = {"content": [{"type": "text", "text": serialize_json(data) if is_json else text}]}
    # A host that receives both forms shows its model only the structured one, so an agent gets the text alone.
    if data and (is_json or caller.kind != "agent"):
        tool_result["structuredContent"] = data
    delivery_ids = {
        "shown": [message.delivery for message in result.shown_messages],
        "acknowledged": context.acknowledged_delivery_ids if context else [],
    }
    tool_result["_meta"] = {DELIVERIES_KEY: delivery_ids}
    return tool_result
