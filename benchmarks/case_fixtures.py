"""Open chats on a populated store, and the records that the arguments of a timed case refer to."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable

from benchmarks import populated_store, sample_corpus
from benchmarks.harness import Harness, encode_json_lines, open_harness
from benchmarks.memory_backends import parse_first_id
from benchmarks.populated_store import CHAT_NAMES

_BATCH_NOTE_COUNT = 1000
_CALLER_NAME = CHAT_NAMES[0]
_SUPERVISED_CHAT_NAME = CHAT_NAMES[2]  # Its messages are held for the user's approval.
_HELD_MESSAGE_RECIPIENT_NAME = CHAT_NAMES[3]
_LINKED_CHAT_NAME = CHAT_NAMES[-1]


class CaseFixtures:
    """Creates a new record for each placeholder, such as `{note}`, in a case's arguments. This work is not timed."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.case_cleanup = contextlib.ExitStack()  # Stops the processes that a case started, after it was timed.
        harness.run_cli("config", "memoization.enabled", "true")
        harness.run_cli("config", "wake.codex", "false")
        self.caller, self._peer, self._supervised_chat, *_ = populated_store.start_chats(harness)
        self.claude_chat = harness.start_agent("claude")
        harness.run_cli("chat", _SUPERVISED_CHAT_NAME, "--sending", "ask-first")
        self._numbers = itertools.count()
        self._queries = itertools.cycle(sample_corpus.list_queries())
        # The report prints these names in the labels of commands.
        self._factories_by_placeholder: dict[str, Callable[[], object]] = {
            "number": self.generate_number,
            "text": self.generate_text,
            "note": self._create_note,
            "ask": self._create_ask,
            "mail": self._queue_whisper,
            "handoff": self.create_handoff,
            "linked": self._link_chat,
            "held": self._create_held_message,
            "identity": self._create_identity,
            "batch": self._write_batch_file,
            "export": self._write_export_file,
        }

    def expand_argument(self, value: object) -> object:
        """Expand the placeholders in a string or a list of strings. Return any other value unchanged."""
        if isinstance(value, list):
            return [self.expand_argument(item) for item in value]
        if isinstance(value, str):
            return self.expand_placeholders(value)
        return value

    def expand_placeholders(self, template: str) -> str:
        """Replace each placeholder in `template` with the result of its factory."""
        return re.sub(r"\{(\w+)\}", lambda match: str(self._factories_by_placeholder[match[1]]()), template)

    def generate_number(self) -> int:
        """Return a number that no earlier call returned."""
        return next(self._numbers)

    def generate_text(self) -> str:
        """Return a short text that no earlier call returned."""
        return f"Part {self.generate_number()}: {next(self._queries)}"

    def create_handoff(self) -> str:
        """Write a handoff from another chat, and return its id."""
        return parse_first_id(self._peer.call_tool("ncp_handoff", goal=self.generate_text(), next=self.generate_text()))

    def _create_note(self) -> str:
        return parse_first_id(self._peer.call_tool("ncp_write_memory", content=self.generate_text()))

    def _create_ask(self) -> str:
        """Send an ask to the caller, who reads it, and return its id."""
        self._peer.call_tool("ncp_ask", to=_CALLER_NAME, message=self.generate_text(), wait_seconds=0)
        return str(re.findall(r"wsp id:(\w+)", self.caller.call_tool("ncp_inbox"))[-1])

    def _queue_whisper(self) -> int:
        """Send a whisper to the caller, and return the `wait_seconds` with which to read it."""
        self._peer.call_tool("ncp_emit_whisper", target=_CALLER_NAME, payload=self.generate_text())
        return 0

    def _link_chat(self) -> str:
        """Link the caller to another chat, and return that chat's name."""
        self.harness.run_cli("link", _CALLER_NAME, _LINKED_CHAT_NAME)
        return _LINKED_CHAT_NAME

    def _create_held_message(self) -> str:
        """Send a message that needs approval, and return its id once the broker holds it."""
        self._supervised_chat.start_tool_call(
            "ncp_emit_whisper", target=_HELD_MESSAGE_RECIPIENT_NAME, payload=self.generate_text()
        )
        while True:
            held_messages = json.loads(self.harness.run_cli("allow", "--json"))["held"]
            if held_messages:
                return str(held_messages[-1]["id"])

    def _create_identity(self) -> str:
        label = f"signer{self.generate_number()}"
        self.harness.run_cli("identity", "create", "--label", label)
        return label

    def _write_batch_file(self) -> str:
        batch_path = self.harness.root_directory / "batch.jsonl"
        operations = ({"op": "write_memory", "content": self.generate_text()} for _ in range(_BATCH_NOTE_COUNT))
        batch_path.write_bytes(encode_json_lines(operations))
        return str(batch_path)

    def _write_export_file(self) -> str:
        """Export new notes from a separate store, and return the path of the export."""
        export_path = self.harness.root_directory / "export.jsonl"
        with open_harness() as source_harness:
            source_harness.run_cli("config", "embedding.enabled", "false")
            source_harness.run_cli("batch", self._write_batch_file())
            export_path.write_bytes(source_harness.run_cli("export"))
        return str(export_path)
