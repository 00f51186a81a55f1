"""A client for Python programs. The sidecar itself never imports it.

with Client("planner") as ncp:
    ncp.write_memory("The cache TTL is 60 s.", src="tool_result")
    print(ncp.get_context("tune the cache")["context"])

Each method takes its tool's other arguments by keyword, and raises `Refusal`, with a `code`, if the call fails.
The names of the classes and methods here are public.
"""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict, cast

from ncp_sidecar.broker_client import DELIVERIES_KEY, BrokerClient, convert_result_for_host
from ncp_sidecar.errors import Refusal
from ncp_sidecar.jsonrpc import JsonObject, get_error_code
from ncp_sidecar.working_directory import convert_path_to_uri

__all__ = ["Ask", "Client", "Context", "Message", "Note", "Peer", "Refusal"]

Layer = Literal["episodic", "procedural", "semantic", "social", "reasoning_trace"]
Source = Literal["agent_inferred", "tool_result", "synthesis", "user_verified", "skill_ref", "subcon_retrieved"]
WhisperType = Literal["share", "request", "alert", "dissent", "nudge", "world_check", "consolidation_ready"]
Verdict = Literal["approved", "changes_requested", "commented"]


class Context(TypedDict):
    """The result of `ncp_get_context`."""

    context: str
    chunk_ids: list[str]
    pending_whisper_ids: list[str]
    budget_exceeded: NotRequired[bool]


class Note(TypedDict):
    """A note in the result of `ncp_fetch`."""

    chunk_id: str
    content: str
    written_by: str
    layer: Layer
    src: Source
    trust: float
    stale: list[str]
    disputed: bool
    verified: bool


Message = TypedDict("Message", {"id": str, "from": str, "type": str, "text": str, "ref": str | None, "nmp": JsonObject})


class Ask(TypedDict):
    """The state of an ask for one recipient."""

    id: str
    to: str
    state: str
    answer: str | None
    verdict: NotRequired[Verdict | Literal["lapsed"] | None]  # only for a review


class Peer(TypedDict):
    """A chat in the result of `ncp_peers`."""

    address: str
    agent: str
    title: str
    state: str


class _UnacknowledgedDeliveries(threading.local):
    """The deliveries that a thread was shown. Its next call under the same name acknowledges them."""

    def __init__(self) -> None:
        self.readers: dict[int, tuple[object, object]] = {}  # delivery id to (agent name, pipeline)


class Client:
    """One agent. It starts the broker if needed, survives broker restarts, and may be shared by threads."""

    def __init__(self, name: str = "", *, cwd: Path | str = ".", pipeline_id: str = "") -> None:
        self._broker_client = BrokerClient()
        self._caller = {
            "kind": "program",
            "client": "program",
            "results": "json",
            "cwd": convert_path_to_uri(Path(cwd).resolve(strict=True)),
            "agent": name or os.environ.get("NCP_AGENT", ""),
            "pipeline": pipeline_id or os.environ.get("NCP_PIPELINE", ""),
        }
        self._unacknowledged = _UnacknowledgedDeliveries()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        """Acknowledge the messages that were read last, and close. After an exception they are delivered again."""
        with contextlib.closing(self):
            if exception_type is None:
                for agent_id, pipeline_id in set(self._unacknowledged.readers.values()):
                    self.peers(agent_id=agent_id, pipeline_id=pipeline_id)

    def close(self) -> None:
        """Disconnect from the broker without acknowledging anything."""
        self._broker_client.close()

    def call(self, tool: str, /, **arguments: object) -> JsonObject:
        """Call any tool, and return its whole JSON result."""
        readers = self._unacknowledged.readers
        result = self._broker_client.call_operation(tool, arguments, {**self._caller, "receipts": list(readers)})
        deliveries = result.get("_meta", {}).get(DELIVERIES_KEY, {})
        for delivery_id in deliveries.get("acknowledged", ()):
            readers.pop(delivery_id, None)
        agent_name = arguments.get("from") or arguments.get("agent_id")
        for delivery_id in deliveries.get("shown", ()):
            readers[delivery_id] = (agent_name, arguments.get("pipeline_id"))
        data: JsonObject = convert_result_for_host(result, as_json=True)["structuredContent"]
        if result.get("isError"):
            raise Refusal(data["error"], get_error_code(result))
        return data

    def get_context(self, task: str = "", **options: Any) -> Context:
        """Return the notes and messages that are relevant to `task`, within the token budget."""
        return cast(Context, self.call("ncp_get_context", task=task, **options))

    def write_memory(
        self, content: str, *, layer: Layer = "episodic", src: Source = "agent_inferred", **options: Any
    ) -> str:
        """Store a note, and return its id."""
        return str(self.call("ncp_write_memory", content=content, layer=layer, src=src, **options)["chunk_id"])

    def fetch(self, query: str = "", **options: Any) -> list[Note]:
        """Return the notes that match `query`, or with `id` that one note."""
        return cast(list[Note], self.call("ncp_fetch", query=query, **options)["notes"])

    def emit_whisper(
        self, target: str, payload: str | JsonObject, *, type: WhisperType = "share", **options: Any
    ) -> str:
        """Send a message that needs no answer, and return its id."""
        return str(self.call("ncp_emit_whisper", target=target, payload=payload, type=type, **options)["whisper_id"])

    def inbox(self, wait_seconds: float = 0, **options: Any) -> list[Message]:
        """Return the unread messages, waiting up to `wait_seconds` if there are none."""
        return cast(list[Message], self.call("ncp_inbox", wait_seconds=wait_seconds, **options)["messages"])

    def peers(self, **options: Any) -> list[Peer]:
        """Return the other chats in the project."""
        return cast(list[Peer], self.call("ncp_peers", **options)["peers"])

    def ask(self, to: str, message: str, **options: Any) -> list[Ask]:
        """Ask the agent `to`, wait for the answer, and return one entry for each recipient."""
        return cast(list[Ask], self.call("ncp_ask", to=to, message=message, **options)["asks"])

    def reply(self, ask_id: str, message: str, *, verdict: Verdict | None = None, **options: Any) -> None:
        """Answer the ask `ask_id`. A review is approved only by `verdict="approved"`."""
        self.call("ncp_reply", id=ask_id, message=message, verdict=verdict, **options)

    def post_turn(self, result_summary: str, **options: Any) -> str:
        """Record a finished turn, and return its id."""
        return str(self.call("ncp_post_turn", result_summary=result_summary, **options)["turn_id"])

    def record_decision(self, decision: str, rationale: str, **options: Any) -> str:
        """Store a decision as a note, and return the id of the note."""
        return str(self.call("ncp_record_decision", decision=decision, rationale=rationale, **options)["chunk_id"])

    def record_outcome(self, success: bool, chunk_ids: Sequence[str] = (), **options: Any) -> str:
        """Record whether the notes `chunk_ids` held up, and return the id of the outcome."""
        return str(self.call("ncp_record_outcome", success=success, chunk_ids=list(chunk_ids), **options)["outcome_id"])
