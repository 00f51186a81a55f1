"""Attribution of a tool call to the chat that its host's hook events identify."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import FIFOCache

from ncp_broker.chats import chat_records, subagent_calls
from ncp_broker.hosts.base import ChatIdHint, HostAdapter
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject

_MAX_EXPECTED_CALLS = 1000


class CallOrigin(NamedTuple):
    """The host and chat from which a tool call comes. Unknown fields are empty."""

    host: str = ""
    host_process: str = ""
    chat_key: str = ""  # empty if the host gives its chats no id
    subagent_key: str = ""  # empty unless a subagent of that chat made the call


def build_chat_key(host: HostAdapter, session_id: str) -> str:
    """Return the key of the chat that `host` calls `session_id`."""
    return f"{host.name}:{sanitize_host_id(session_id)}"


def build_subagent_key(parent_key: str, subagent_id: str) -> str:
    """Return the key of a subagent's chat."""
    return f"{parent_key}/{sanitize_host_id(subagent_id)}"


def build_fallback_call_id(host: HostAdapter, host_process: str) -> str:
    """Return the substitute for a call id, for a host that gives its calls none."""
    return f"{host.name}@{host_process}"


def sanitize_host_id(host_id: str) -> str:
    """Return `host_id`, or its digest if it is not safe to store and to put on a command line."""
    if re.fullmatch(r"\w[\w.-]{0,63}", host_id, re.ASCII):
        return host_id
    return hashlib.sha256(host_id.encode()).hexdigest()[:32]


class CallAttributor:
    """Matches tool calls to chats, by the call's own hints and by the before-tool events that precede it."""

    def __init__(self, db: DatabaseConnection, presence: PresenceTracker) -> None:
        self._db = db
        self._presence = presence
        self._chat_keys_by_call_id: FIFOCache[str, str] = FIFOCache(_MAX_EXPECTED_CALLS)

    def register_expected_call(self, call_id: str, chat_key: str) -> None:
        """Record that a before-tool event of the chat `chat_key` has announced the call `call_id`."""
        self._chat_keys_by_call_id[call_id] = chat_key

    def resolve_origin(
        self, host: HostAdapter, host_process: str, client_id: str, hints: Mapping[str, str], arguments: JsonObject
    ) -> CallOrigin:
        """Return the origin of a call: from an authoritative hint, else an announced call, else the likeliest chat."""
        hint = host.identify_chat(hints, arguments)
        if hint.is_authoritative:
            chat_key = build_chat_key(host, hint.session_id)
            hinted_subagent_key = build_subagent_key(chat_key, hint.subagent_id) if hint.subagent_id else ""
            return CallOrigin(host.name, host_process, chat_key, hinted_subagent_key)
        if hint.call_id:
            subagent_key = subagent_calls.get_subagent_key_for_call(self._db, sanitize_host_id(hint.call_id))
            if subagent_key:
                parent_key, _, _subagent_id = subagent_key.partition("/")
                return CallOrigin(host.name, host_process, parent_key, subagent_key)
        expected_key = self._chat_keys_by_call_id.pop(hint.call_id or build_fallback_call_id(host, host_process), None)
        chat_key = expected_key or self._infer_chat_key(host, host_process, client_id, hint)
        return CallOrigin(host.name, host_process, chat_key)

    def _infer_chat_key(self, host: HostAdapter, host_process: str, client_id: str, hint: ChatIdHint) -> str:
        """Choose among the chats that hooks have reported in `host_process`, or fall back to the hint.

        The chat that is attached to this client is preferred, then the hinted one, then one that has no client.
        """
        hinted_key = build_chat_key(host, hint.session_id) if hint.session_id else ""
        process_chats = chat_records.list_chats_in_host_process(self._db, host.name, host_process)
        reported_chats = [chat for chat in process_chats if chat.activity]
        candidates = [
            *(chat for chat in reported_chats if chat.client_id == client_id),
            *(chat for chat in reported_chats if chat.key == hinted_key),
            *(chat for chat in reported_chats if chat.client_id not in self._presence.connected_client_ids),
        ]
        return candidates[0].key if candidates else hinted_key
