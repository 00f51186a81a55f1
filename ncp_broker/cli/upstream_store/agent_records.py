"""Conversion of the upstream rows that belong to agents: identities, reputations, turns, whispers and costs."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.cli.upstream_store.database import UpstreamDatabase, UpstreamRow, sanitize_id, sanitize_name
from ncp_sidecar import nmp
from ncp_sidecar.jsonrpc import JsonObject


def convert_identity(row: UpstreamRow) -> Iterator[JsonObject]:
    """Yield the identity for a row of `identities`."""
    yield {
        "kind": "identity",
        "id": row["identity_id"],
        "label": sanitize_name(row["label"]) if row["label"] else row["label"],
        "public_key": row["public_key"],
        "created_at": row["created_at"],
        "revoked_at": row["revoked_at"],
    }


def convert_reputation(row: UpstreamRow) -> Iterator[JsonObject]:
    """Yield the reputation for a row of `reputation`."""
    yield {
        "kind": "reputation",
        "author": sanitize_name(row["identity_id"]),
        "alpha": row["alpha"],
        "beta": row["beta"],
        "observations": row["obs_count"],
    }


class ChatConverter:
    """The converter of turns and whispers.

    Upstream has no chats, so each agent name in each pipeline becomes one, as for a program that calls under that name.
    """

    def __init__(self, database: UpstreamDatabase) -> None:
        self._database = database
        self._chat_addresses: set[str] = set()

    def convert_turn(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the turn for a row of `turn_records`, preceded by its chat if that is new."""
        chat = self._build_chat(row["agent_id"], row)
        yield from self._generate_new_chat(chat)
        yield {
            "kind": "turn",
            "id": sanitize_id(row["turn_id"]),
            "chat": chat["address"],
            "agent": chat["agent"],
            "pipeline_id": row["pipeline_id"],
            "created_at": row["created_at"],
            "task": row["task"],
            "result_summary": row["result"],
            "result_full": row["result_full"],
        }

    def convert_whisper(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the message and delivery for an unexpired row of `whispers`, preceded by its chat if that is new."""
        if row["whisper_type"] == "sensor" or row["expires_at"] < time.time():
            return
        chat = self._build_chat(row["from_agent"], row)
        target = "*" if row["target"] == "*" else sanitize_name(row["target"])
        envelope = nmp.Message("", from_agent=chat["agent"], to_agent=target, id=sanitize_id(row["whisper_id"]))
        yield from self._generate_new_chat(chat)
        yield {
            "kind": "message",
            "id": envelope.id,
            "trace_id": envelope.trace_id,
            "nmp": envelope.to_dict(),
            "from": chat["address"],
            "target": target,
            "type": row["whisper_type"],
            "text": row["payload"],
            "ref": sanitize_id(row["ref"]) if row["ref"] else row["ref"],
            "pipeline_id": row["pipeline_id"],
            "confidence": row["confidence"],
            "created_at": row["created_at"],
            "expires_at": row["expires_at"],
        }
        upstream_delivery = self._database.find_row("whisper_deliveries", "whisper_id", row["whisper_id"])
        yield {
            "kind": "delivery",
            "message": envelope.id,
            "agent": target,
            "state": "acknowledged" if upstream_delivery else "queued",
            "due_at": row["expires_at"],
        }

    def _build_chat(self, upstream_agent: object, row: UpstreamRow) -> JsonObject:
        """Return the chat record. Its address is deterministic, so that a repeated import adds nothing."""
        agent = sanitize_name(upstream_agent)
        key = f"named:0:{agent.lower()}:{row['pipeline_id'] or ''}"
        digest = hashlib.sha256(f"{key} {self._database.file_path}".encode()).hexdigest()
        return {
            "kind": "chat",
            "key": key,
            "address": f"{agent}-{digest[:8]}",
            "agent": agent,
            "pipeline_id": row["pipeline_id"],
            "created_at": row["created_at"],
            "opened_at": row["created_at"],
            "seen_at": row["created_at"],
        }

    def _generate_new_chat(self, chat: JsonObject) -> Iterator[JsonObject]:
        if chat["address"] not in self._chat_addresses:
            self._chat_addresses.add(chat["address"])
            yield chat


class _SpendingKey(NamedTuple):
    """The columns by which costs are summed."""

    pipeline_id: str
    agent: str
    model: str
    source: str


def aggregate_spending(database: UpstreamDatabase) -> Iterator[JsonObject]:
    """Yield the sums of `cost_log` as spending records. Only measured dollars are kept."""
    totals: defaultdict[_SpendingKey, Counter[str]] = defaultdict(Counter)
    for row in database.select_rows("cost_log"):
        is_measured = row["cost_usd"] and row.get("cost_source", "measured") == "measured"
        source = "priced_turns" if is_measured else "turns"
        total = totals[_SpendingKey(row["pipeline_id"] or "", sanitize_name(row["agent_id"]), row["model"], source)]
        for column in ("input_tokens", "output_tokens", "cache_read_tokens"):
            total[column] += row.get(column) or 0
        total["turns"] += 1
        total["usd"] += row["cost_usd"] if is_measured else 0
    for key, total in totals.items():
        yield {
            "kind": "spending",
            "pipeline_id": key.pipeline_id,
            "agent": key.agent,
            "model": key.model,
            "source": key.source,
            **total,
        }
