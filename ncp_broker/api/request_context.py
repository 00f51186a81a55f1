"""The definition of an operation, the context that its handler receives, and the result that it returns."""

import contextlib
import inspect
import json
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio
from pydantic import BaseModel

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.messaging import inbox
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.search.ranking import SearchHit
from ncp_broker.services.actor import Actor
from ncp_broker.services.call_attribution import CallOrigin
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.settings import LoadedConfig, Settings
from ncp_broker.store import counters, idempotency
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.worktree.project_discovery import Project
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

Audience = Literal["agent", "user", "hook"]
CallerKind = Literal[Audience, "program"]  # a program is the user's own code, over HTTP or the Python client
type ProgressCallback = Callable[[float, float], Awaitable[None]]  # takes the progress and the total
type OperationHandler[A] = Callable[[RequestContext, A], Awaitable[OperationResult]]

_PROGRESS_INTERVAL_SECONDS = 10  # OpenCode abandons a call after 60 s without progress


class Caller(BaseModel):
    """The metadata that a client adds to each request. Fields may only be added: old sidecars call new brokers."""

    kind: CallerKind
    link: str  # the client's id, which survives reconnection
    number: int  # the request's number, which forms the idempotency key with `link`
    pid: int
    cwd: str  # a file URI, which can encode any path
    waited: float = 0  # seconds since the request was first sent
    client: str = ""  # the host's MCP client name
    hints: dict[str, str] = {}  # metadata and environment variables that may identify the chat
    agent: str = ""
    pipeline: str = ""
    results: str = "text"
    receipts: list[int] = []  # the ids of the deliveries that earlier results showed
    variables: dict[str, str] = {}  # environment variables that override settings


@dataclass
class OperationResult:
    """A result as text and as JSON, with the messages and notes that it shows."""

    text: str
    data: JsonObject
    shown_messages: list[InboxMessage] = field(default_factory=list)
    includes_unread_count: bool = False  # if set, the session appends no unread notice
    shown_notes: list[SearchHit] = field(default_factory=list)


@dataclass
class RequestContext:
    """The state of one request. Handlers pass `actor` to services, never this object."""

    broker: Broker[Operation[Any]]
    caller: Caller
    origin: CallOrigin
    project_location: ProjectLocation
    pipeline: str
    config: LoadedConfig
    report_progress: ProgressCallback
    joined_chat: Chat | None = None
    acknowledged_delivery_ids: list[int] = field(default_factory=list)
    # Closed after the result's messages have been marked as shown.
    exit_stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    idempotency_suffix: str = ""  # distinguishes the lines of a batch

    @property
    def idempotency_key(self) -> tuple[str, int]:
        """The client id and request number, which are the same when a request is resent."""
        return self.caller.link + self.idempotency_suffix, self.caller.number

    @property
    def store(self) -> Store:
        """The broker's store."""
        return self.broker.store

    @property
    def settings(self) -> Settings:
        """The settings of the user, the project and the caller's environment, combined."""
        return self.config.settings

    @property
    def chat(self) -> Chat:
        """The caller's chat. Only operations for agents have one."""
        assert self.joined_chat, "only operations with audience='agent' have a chat"
        return self.joined_chat

    @property
    def project(self) -> Project:
        """The caller's project. Use it only in operations that require one."""
        assert self.project_location.project, "the operation is defined with requires_project=False"
        return self.project_location.project

    @property
    def is_user(self) -> bool:
        """Whether the request comes from the `ncp` command or the dashboard."""
        return self.caller.kind == "user"

    @property
    def is_trusted_caller(self) -> bool:
        """Whether the caller is the user or the user's program. A model cannot raise its own trust."""
        return self.caller.kind in ("user", "program")

    @property
    def default_agent_name(self) -> str:
        """The connection's own agent name, as the user configured it."""
        if self.is_user:
            return USER_AGENT_NAME
        return chat_records.sanitize_agent_name(self.caller.agent or self.origin.host or self.caller.client or "agent")

    @property
    def actor(self) -> Actor:
        """The joined chat with this request's location, authority and settings, as services take it."""
        return Actor(
            chat=self.chat,
            location=self.project_location,
            pipeline=self.pipeline,
            settings=self.settings,
            is_user=self.is_user,
            is_trusted=self.is_trusted_caller,
            signing_name=self.default_agent_name,
        )

    @property
    def usage_account(self) -> counters.CounterOwner:
        """The project, pipeline and agent to which this request's token usage is charged."""
        return self.project_location.project_id, self.pipeline, self.chat.agent

    @property
    def inbox_instruction(self) -> str:
        """The phrase that tells this caller how to read its messages."""
        if not self.is_user:
            return "call ncp_inbox"
        return "run `ncp inbox`" if self.chat.agent == USER_AGENT_NAME else f"run `ncp inbox --agent {self.chat.agent}`"

    def get_visibility_scope(self, as_of: float | None = None, pipeline: str = "") -> VisibilityScope:
        """Return the scope of the notes that the caller sees, optionally at another time or in another pipeline."""
        return self.project_location.get_visibility_scope(pipeline or self.pipeline, as_of)

    def is_disconnected_from(self, chats: Sequence[Chat]) -> bool:
        """Return whether sync is offline and one of `chats` is remote. An empty sequence stands for any remote chat."""
        if chats and not any(chat.machine for chat in chats):
            return False
        return self.broker.replication_manager.is_offline(self.project_location.project_id)

    def count_unread_messages(self) -> int:
        """Return the number of messages that wait for the joined chat, or 0 without one."""
        if not self.joined_chat:
            return 0
        return inbox.count_waiting_deliveries(self.store.event_loop_reader, self.joined_chat, self.pipeline)

    async def run_idempotent_write(self, effect: Callable[[DatabaseConnection], OperationResult]) -> OperationResult:
        """Run `effect` in a write transaction, at most once even if the request is resent after a crash.

        Only the `text` and `data` of its result are stored and returned.
        """

        def run_once(db: DatabaseConnection) -> str:
            def run_and_serialize() -> str:
                result = effect(db)
                return serialize_json([result.text, result.data])

            return idempotency.run_idempotently(db, *self.idempotency_key, run_and_serialize)

        text, data = json.loads(await self.store.run_write_transaction(run_once))
        return OperationResult(text, data)

    async def wait_until(self, topic: Hashable, timeout_seconds: float, is_done: Callable[[], bool]) -> None:
        """Wait until `is_done()`, which is checked whenever `topic` is published, or until the timeout."""
        started_at = time.monotonic() - self.caller.waited  # a resent request does not restart its wait
        # A subscribed chat is not woken, so the subscription must last until its messages are marked as shown.
        change_event = self.exit_stack.enter_context(self.store.change_notifier.subscribe_to_topics(topic))
        while (elapsed_seconds := time.monotonic() - started_at) < timeout_seconds and not is_done():
            await self.report_progress(elapsed_seconds, timeout_seconds)
            with anyio.move_on_after(min(timeout_seconds - elapsed_seconds, _PROGRESS_INTERVAL_SECONDS)):
                await change_event.wait()
            change_event.clear()


@dataclass(frozen=True)
class Operation[A: OperationArguments]:
    """An entry of the operation table. `define_operation` creates it."""

    name: str
    description: str
    argument_model: type[A]
    handler: OperationHandler[A]
    result_description: str  # the fields of the JSON result, for the reference
    audience: Audience  # the user may also call the operations for agents
    requires_project: bool  # applies to the user; agents and programs always need a project


def define_operation[A: OperationArguments](
    name: str, *, result_description: str, audience: Audience = "agent", requires_project: bool = True
) -> Callable[[OperationHandler[A]], Operation[A]]:
    """Return a decorator that makes an operation of a handler.

    The annotation of the handler's second parameter is the argument model. Its docstring is the description, which
    models read in the tool list.
    """

    def create_operation(handler: OperationHandler[A]) -> Operation[A]:
        _context_parameter, arguments_parameter = inspect.signature(handler).parameters.values()
        return Operation(
            name=name,
            description=" ".join((handler.__doc__ or "").split()),
            argument_model=arguments_parameter.annotation,
            handler=handler,
            result_description=result_description,
            audience=audience,
            requires_project=requires_project,
        )

    return create_operation
