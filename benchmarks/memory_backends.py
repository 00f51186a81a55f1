"""The interface of the compared memory systems, and its implementation for NCP."""

import abc
import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple, Self, override

from benchmarks.harness import Harness, open_harness
from benchmarks.mcp_transports import McpClient, call_tool
from benchmarks.measurement import count_tokens
from benchmarks.workloads import Turn
from ncp_broker.cli.stdio_client import StdioClient
from ncp_sidecar.errors import Refusal

NCP_LABEL = "NCP"
NCP_FULL_TEXT_LABEL = "NCP, by words alone"
NCP_LABELS = (NCP_LABEL, NCP_FULL_TEXT_LABEL)


class Context(NamedTuple):
    """The text that a backend retrieved for a task."""

    text: str
    token_count: int  # Of the whole result, including any JSON around the text.

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Create a context whose result is plain text."""
        return cls(text, count_tokens(text))

    @property
    def lines(self) -> list[str]:
        """The lines of the text, without indentation or the list numbers that mcp-memory-service adds."""
        return [re.sub(r"^\d+\. ", "", line).strip() for line in self.text.splitlines()]


class MemoryBackend(abc.ABC):
    """A system that stores notes and retrieves a context for a task."""

    search_modes: tuple[str, ...] = ("",)  # A backend with a single mode leaves it unnamed.
    search_mode = ""  # One of `search_modes`.

    @abc.abstractmethod
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        """Store `note`, as a correction of the note whose text is `superseded_note` if that is not empty."""

    @abc.abstractmethod
    def get_context(self, agent: str, task: str) -> Context:
        """Retrieve the context for `task`."""

    def try_write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        """Write `note`, and ignore its rejection as a duplicate or a secret. It then counts as a retrieval miss."""
        with contextlib.suppress(Refusal):
            self.write_note(agent, note, superseded_note)

    def wait_until_indexed(self) -> None:  # noqa: B027
        """Wait for any background work that follows a write."""

    def begin_turn(self, turn: Turn) -> Context:
        """Return the context with which the agent starts `turn`."""
        return self.get_context(turn.agent, turn.task)

    def end_turn(self, turn: Turn, transcript: str) -> None:
        """Store the result of `turn`. By default, a handoff is stored as a note."""
        if turn.handoff:
            sentences = [f"{field_name.capitalize()}: {text}" for field_name, text in turn.handoff.items()]
            self.try_write_note(turn.agent, " ".join([f"Handoff from {turn.agent}.", *sentences]))
        elif turn.note:
            self.try_write_note(turn.agent, turn.note, turn.superseded_note)


class MemoryServer(MemoryBackend):
    """A backend that is an MCP server."""

    @abc.abstractmethod
    def get_client(self, agent: str) -> McpClient:
        """Return the client that `agent` uses, and connect it on first use."""

    @abc.abstractmethod
    def search_notes(self, agent: str, task: str) -> str:
        """Make the tool call of `get_context` without counting tokens, so that it can be timed."""

    @abc.abstractmethod
    def list_pids(self) -> list[int]:
        """Return the ids of the server's processes."""


class NcpServer(MemoryServer):
    """NCP with one sidecar for each agent. Turns follow the instructions that NCP gives to models."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.is_embedding_enabled = harness.is_model_loaded()
        self._clients_by_agent: dict[str, StdioClient] = {}
        self._note_ids_by_text: dict[str, str] = {}
        self._handoff_id = ""

    @override
    def get_client(self, agent: str) -> StdioClient:
        if agent not in self._clients_by_agent:
            self._clients_by_agent[agent] = self.harness.start_agent(agent)
        return self._clients_by_agent[agent]

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        arguments = {"content": note}
        if superseded_note:
            arguments["supersedes"] = self._note_ids_by_text[superseded_note]
        result_text = call_tool(self.get_client(agent), "ncp_write_memory", **arguments)
        self._note_ids_by_text[note] = parse_first_id(result_text)

    @override
    def search_notes(self, agent: str, task: str) -> str:
        return call_tool(self.get_client(agent), "ncp_get_context", task=task)

    @override
    def get_context(self, agent: str, task: str) -> Context:
        return Context.from_text(self.search_notes(agent, task))

    @override
    def begin_turn(self, turn: Turn) -> Context:
        if not turn.is_takeover:
            return super().begin_turn(turn)
        # The agent lists the available handoffs and then opens one. The tokens of both results count.
        client = self.get_client(turn.agent)
        listing = call_tool(client, "ncp_handoff")
        assert self._handoff_id in listing
        handoff_text = call_tool(client, "ncp_handoff", open=self._handoff_id)
        return Context.from_text(f"{listing}\n{handoff_text}")

    @override
    def end_turn(self, turn: Turn, transcript: str) -> None:
        client = self.get_client(turn.agent)
        if turn.handoff:
            self._handoff_id = parse_first_id(call_tool(client, "ncp_handoff", **turn.handoff))
        else:
            super().end_turn(turn, transcript)
        # The summary contains no required fact, so it adds tokens to later contexts and cannot raise the score.
        call_tool(client, "ncp_post_turn", result_summary=f"Finished: {turn.task}")
        self.wait_until_indexed()

    @override
    def wait_until_indexed(self) -> None:
        if self.is_embedding_enabled:
            self.harness.wait_until_embedded()

    @override
    def list_pids(self) -> list[int]:
        sidecar_pids = [client.process.pid for client in self._clients_by_agent.values()]
        return [self.harness.get_broker_pid(), *sidecar_pids]


@contextlib.contextmanager
def start_ncp_server(*, is_embedding_enabled: bool = True) -> Iterator[NcpServer]:
    """Start NCP on an empty store. All other settings have their defaults."""
    with open_harness() as harness:
        if not is_embedding_enabled:
            harness.run_cli("config", "embedding.enabled", "false")
        server = NcpServer(harness)
        assert server.is_embedding_enabled == is_embedding_enabled
        yield server


def parse_first_id(result_text: str) -> str:
    """Return the first id of a note, message or handoff in the text of an NCP tool result."""
    return str(re.findall(r"(?:chunk|id|handoff):(\w+)", result_text)[0])
