"""Recording a finished turn, with its notes, acknowledgements, drift and spending, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from ncp_broker.chats import agent_state
from ncp_broker.chats.agent_state import Turn
from ncp_broker.costs import spending, usage_matching
from ncp_broker.costs.spending import SpendingLimit, TokenUsage
from ncp_broker.costs.usage_matching import UsageReport
from ncp_broker.embedding.embedder import Embedder
from ncp_broker.messaging import deliveries
from ncp_broker.services import agent_state_updates, note_writing
from ncp_broker.services.actor import Actor
from ncp_broker.services.agent_state_updates import AgentStateUpdate
from ncp_broker.services.note_preparation import PreparedNote
from ncp_broker.services.note_writing import NoteWriteResult
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.ids import generate_id
from ncp_broker.trust import drift, note_impressions
from ncp_sidecar.jsonrpc import JsonObject


@dataclass(frozen=True, slots=True)
class ReportedUsage:
    """What the agent reports that a turn consumed. None means not reported."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    latency_ms: int | None = None
    cost_usd: float | None = None

    def to_json(self) -> JsonObject:
        """Return the reported values as `turns.usage` stores them. The keys are a stored format."""
        values = {
            "model": self.model,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "latency_ms": self.latency_ms,
            "cost_usd": self.cost_usd,
        }
        return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True, slots=True)
class TurnReport:
    """A finished turn, with everything that is stored with it."""

    summary: str
    state_update: AgentStateUpdate
    id: str | None = None  # None means a random one
    task: str = ""
    full_result: str = ""
    usage: ReportedUsage = ReportedUsage()
    intent_similarity: float | None = None  # from `measure_intent_similarity`
    notes: Sequence[PreparedNote] = ()
    acknowledged_message_ids: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class PostedTurn:
    """The effects of posting a turn."""

    id: str
    note_results: list[NoteWriteResult]
    acknowledged_message_ids: list[str]
    spending_limit: SpendingLimit | None


async def measure_intent_similarity(embedder: Embedder, settings: Settings, intent: str, summary: str) -> float | None:
    """Return the cosine between a turn's summary and the agent's intent, or None if it would not be meaningful."""
    if not intent or not settings.embedding.enabled:
        return None
    intent_text = drift.normalize_drift_text(intent)
    summary_text = drift.normalize_drift_text(summary)
    if not drift.can_measure_drift(intent_text, summary_text):
        return None
    return await embedder.compute_cosine_similarity(intent_text, summary_text)


def post_turn(db: DatabaseConnection, actor: Actor, report: TurnReport) -> PostedTurn:
    """Store `report` in the caller's transaction, which must roll back if this raises `Refusal`."""
    chat = actor.chat
    agent_state_updates.apply_state_update(db, actor, report.state_update)
    turn = Turn(report.id or generate_id(), chat.agent, db.clock(), report.summary)
    turn_seq = agent_state.add_turn(
        db, chat, actor.pipeline, turn, report.task, report.full_result, report.usage.to_json()
    )
    note_impressions.assign_impressions_to_turn(db, chat, turn_seq)
    if report.intent_similarity is not None:  # before the notes, which take the resulting drift
        drift.record_turn_similarity(db, chat, report.intent_similarity, actor.settings)
    note_results = [note_writing.store_note(db, prepared_note) for prepared_note in report.notes]
    acknowledged_ids = deliveries.acknowledge_messages(db, chat, report.acknowledged_message_ids)
    spending_limit = _record_spending(db, actor, report.usage)
    return PostedTurn(turn.id, note_results, acknowledged_ids, spending_limit)


def _record_spending(db: DatabaseConnection, actor: Actor, usage: ReportedUsage) -> SpendingLimit | None:
    token_usage = TokenUsage(
        turns=1,
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        cache_read_tokens=usage.cache_read_tokens or 0,
        usd=usage.cost_usd or 0,
    )
    source: spending.UsageSource = "turns" if usage.cost_usd is None else "priced_turns"
    report = UsageReport(actor.pipeline, usage.model or actor.chat.model, source, token_usage)
    return usage_matching.record_chat_usage(db, actor.chat, report, actor.settings)
