"""Building the context for an agent's task: its own state, the matching notes and its messages, within one budget."""

import asyncio
from dataclasses import dataclass, field, replace

from ncp_broker.chats import agent_state
from ncp_broker.chats.agent_state import AgentState
from ncp_broker.coordination import claims, handoffs
from ncp_broker.costs import spending
from ncp_broker.costs.spending import SpendingLimit, SpendingStatus
from ncp_broker.embedding.task_embeddings import CurrentTaskCache
from ncp_broker.messaging import inbox
from ncp_broker.rendering import context_assembly, handoff_section
from ncp_broker.rendering.agent_state_section import AgentStateSection
from ncp_broker.rendering.context_assembly import AssembledContext
from ncp_broker.search import recent_notes
from ncp_broker.search.note_search import NoteSearcher, SearchQuery
from ncp_broker.services import agent_state_updates, inner_projects
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.trust import drift

_MAX_LISTED_HANDOFFS = 3
_TASK_UPDATE_TIMEOUT_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class ContextRequest:
    """What an agent reports and requests at the start of a task."""

    task: str = ""
    reported_state: AgentState = field(default_factory=dict)
    max_tokens: int | None = None  # None means the configured budget
    max_notes: int | None = None
    window_usage: float = 0  # the fraction of the agent's context window that is in use
    steps_completed: int = 0
    steps_total: int | None = None
    as_of: float | None = None


@dataclass(frozen=True, slots=True)
class BuiltContext:
    """A rendered context, with the values that the JSON result reports beside it."""

    assembled: AssembledContext
    budget_tokens: int
    unshown_message_count: int
    drift_score: float
    spending_limit: SpendingLimit | None


@dataclass(frozen=True, slots=True)
class BlockedContext:
    """The result for a pipeline that has exceeded an enforced spending limit."""

    spending_limit: SpendingLimit


@dataclass(frozen=True, slots=True)
class ContextBuilder:
    """Builds contexts from the broker's store, search indexes and task cache."""

    store: Store
    searcher: NoteSearcher
    task_cache: CurrentTaskCache

    async def build_context(self, actor: Actor, request: ContextRequest) -> BuiltContext | BlockedContext:
        """Build a context, and store the state that `request` reports. Where possible, both run concurrently."""
        store = self.store
        query_text = f"{request.task} {request.reported_state.get('slot', '')}".strip()
        query = await self.searcher.prepare_query(query_text, actor.settings)
        update = agent_state_updates.plan_state_update(
            store.event_loop_reader, actor, request.reported_state, request.task
        )
        if update.may_trigger_drift_alert:  # the alert must appear in this context, so the write comes first
            await store.run_write_transaction(agent_state_updates.apply_state_update, actor, update)
            stored_state = agent_state.get_agent_state(store.event_loop_reader, actor.chat)
            return await store.run_read_transaction(self._read_context, actor, request, query, stored_state)
        if not update.changes and update.task_label == actor.chat.task:
            return await store.run_read_transaction(self._read_context, actor, request, query, update.state)

        write_task = asyncio.create_task(
            store.run_write_transaction(agent_state_updates.apply_state_update, actor, update)
        )
        write_task.add_done_callback(_retrieve_exception)
        context = await store.run_read_transaction(self._read_context, actor, request, query, update.state)
        if update.changes:
            await write_task
        elif not write_task.done():
            # The task label is only displayed to peers, so it is not worth waiting behind an erasure or a full disk.
            await asyncio.wait([write_task], timeout=_TASK_UPDATE_TIMEOUT_SECONDS)
        return context

    def _read_context(
        self, db: DatabaseConnection, actor: Actor, request: ContextRequest, query: SearchQuery, state: AgentState
    ) -> BuiltContext | BlockedContext:
        chat = actor.chat
        settings = actor.settings
        spending_limit = spending.get_spending_limit(db, chat.project, actor.pipeline, settings)
        if spending_limit and _is_blocked_by_spending(actor, spending_limit):
            return BlockedContext(spending_limit)
        scope = replace(actor.get_visibility_scope(request.as_of), now=db.clock())
        pressure, budget = context_assembly.compute_pressure_and_budget(
            request.window_usage, request.max_tokens or settings.budget.context_token_budget
        )
        unread_count = inbox.count_waiting_deliveries(db, chat, actor.pipeline)
        messages = []
        if unread_count and not actor.is_user:  # the user's messages may be hostile, and only `ncp inbox` shows them
            messages = inbox.list_waiting_messages(db, chat, actor.pipeline, context_assembly.MAX_CONTEXT_MESSAGES)
        state_section = _load_state_section(db, actor, request, state).build_section(scope.now)

        # The search comes last, because the query is being embedded meanwhile.
        if query.text:
            results = self.searcher.find_matches(db, scope, query, budget, request.max_notes)
        else:
            results = recent_notes.list_recent_trusted_notes(db, scope, settings.retrieval)
        if not actor.is_user:  # the user's `ncp recall` is a query, not a task
            self.task_cache.set_current_task(chat.id, query.embedding)

        assembled = context_assembly.assemble_context(
            state_section,
            results,
            messages,
            unread_count,
            scope,
            budget,
            request.max_notes,
            pressure=pressure,
            steps=_format_step_progress(request),
            spent=_format_spending_warning(spending_limit),
        )
        return BuiltContext(
            assembled=assembled,
            budget_tokens=budget,
            unshown_message_count=unread_count - len(assembled.messages),
            drift_score=drift.get_drift_score(state),
            spending_limit=spending_limit,
        )


def _retrieve_exception(task: asyncio.Task[None]) -> None:
    """Keep asyncio from logging the failure of a task that may never be awaited."""
    if not task.cancelled():
        task.exception()


def _is_blocked_by_spending(actor: Actor, spending_limit: SpendingLimit) -> bool:
    is_enforced = actor.settings.budget.budget_enforcement == "block" and not actor.is_user
    return is_enforced and spending_limit.status == SpendingStatus.EXCEEDED


def _load_state_section(
    db: DatabaseConnection, actor: Actor, request: ContextRequest, state: AgentState
) -> AgentStateSection:
    chat = actor.chat
    settings = actor.settings
    available_handoffs = handoffs.list_available_handoffs(db, chat, actor.pipeline, settings)[:_MAX_LISTED_HANDOFFS]
    drift_score = drift.get_drift_score(state)
    project = actor.location.project
    # A repository with others inside it is itself a project, so its chats are notified of them only once.
    inner_paths = []
    if project and not inner_projects.has_git_entry(project.worktree):
        inner_paths = inner_projects.list_inner_projects(db, project)
    return AgentStateSection(
        address=chat.address,
        task=request.task.strip(),
        state=state,
        turns=agent_state.list_recent_turns(db, chat, actor.pipeline, settings.budget.recent_turns, request.as_of),
        claims=claims.list_claimed_patterns(db, chat),
        handoffs=[handoff_section.format_available_handoff(handoff) for handoff in available_handoffs],
        drift=drift_score if drift_score > settings.retrieval.drift_threshold else 0.0,
        inner_projects=inner_paths,
    )


def _format_step_progress(request: ContextRequest) -> str | None:
    if not request.steps_completed and not request.steps_total:
        return None
    return f"{request.steps_completed}/{request.steps_total or '?'}"


def _format_spending_warning(spending_limit: SpendingLimit | None) -> str | None:
    if spending_limit is None or spending_limit.status == SpendingStatus.OK:
        return None
    return str(spending_limit)
