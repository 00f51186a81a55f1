"""Building a context and posting a turn, with lexical search only."""

import asyncio

import pytest

from ncp_broker.chats import agent_state, chat_records
from ncp_broker.embedding.embedder import Embedder
from ncp_broker.embedding.task_embeddings import CurrentTaskCache
from ncp_broker.notes import note_statistics
from ncp_broker.notes.note_records import NoteEdge
from ncp_broker.search.note_search import NoteSearcher
from ncp_broker.services import turn_posting
from ncp_broker.services.agent_state_updates import plan_state_update
from ncp_broker.services.context_building import BlockedContext, BuiltContext, ContextBuilder, ContextRequest
from ncp_broker.services.note_preparation import NoteDraft, prepare_note
from ncp_broker.services.turn_posting import ReportedUsage, TurnReport
from ncp_broker.settings import EmbeddingSettings, Settings
from ncp_sidecar.errors import ErrorCode, Refusal

LEXICAL_SETTINGS = Settings.model_validate({"embedding": {"enabled": False}})


@pytest.fixture
def agent(create_actor):
    return create_actor("writer", settings=LEXICAL_SETTINGS)


@pytest.fixture
def build_context(store, home):
    searcher = NoteSearcher(Embedder(store, home.model_path_file, EmbeddingSettings))
    builder = ContextBuilder(store, searcher, CurrentTaskCache())
    return lambda actor, **fields: asyncio.run(builder.build_context(actor, ContextRequest(**fields)))


@pytest.fixture
def post_turn(db):
    def post_turn(actor, *drafts, reported_state=None, **fields):
        state_update = plan_state_update(db, actor, reported_state or {}, "")
        notes = [prepare_note(actor, draft, CurrentTaskCache()) for draft in drafts]
        with db.open_transaction():
            return turn_posting.post_turn(db, actor, TurnReport("Finished", state_update, notes=notes, **fields))

    return post_turn


def test_a_context_stores_the_reported_state_and_task(db, agent, build_context):
    build_context(agent, task="Review  the\nparser", reported_state={"role": "reviewer"})
    assert agent_state.get_agent_state(db, agent.chat) == {"role": "reviewer"}
    assert chat_records.get_chat_by_id(db, agent.chat.id).task == "Review the parser"


def test_a_drift_alert_appears_in_the_context_that_caused_it(agent, build_context):
    context = build_context(agent, reported_state={"drift_score": 0.9})
    assert context.drift_score == 0.9
    assert [message.type for message in context.assembled.messages] == ["alert"]


def test_a_note_leaves_the_context_when_its_validity_ends(clock, agent, build_context, post_turn):
    post_turn(agent, NoteDraft("The deployment freeze is active", "writer", id="freeze", valid_to=clock.now + 60))
    assert [hit.note.id for hit in build_context(agent, task="deployment freeze").assembled.hits] == ["freeze"]
    clock.advance_time(seconds=60)
    assert build_context(agent, task="deployment freeze").assembled.hits == []


def test_an_enforced_spending_limit_blocks_agents_but_not_the_user(create_actor, build_context, post_turn):
    budget = {"pipeline_budget_usd": 1, "budget_enforcement": "block"}
    settings = Settings.model_validate({"embedding": {"enabled": False}, "budget": budget})
    agent = create_actor("writer", pipeline="build", settings=settings)
    post_turn(agent, usage=ReportedUsage(cost_usd=2))
    assert isinstance(build_context(agent), BlockedContext)
    assert isinstance(build_context(create_actor("user", pipeline="build", settings=settings)), BuiltContext)


def test_a_turns_notes_take_the_drift_that_the_turn_reports(agent, post_turn):
    turn = post_turn(agent, NoteDraft("The port is 80", "writer"), reported_state={"drift_score": 0.2})
    assert turn.note_results[0].note.drift == 0.2


def test_a_refused_note_rolls_back_the_whole_turn(db, agent, post_turn):
    invalid_draft = NoteDraft("The port is 81", "writer", edges=[NoteEdge("supersedes", "missing")])
    with pytest.raises(Refusal) as error:
        post_turn(agent, NoteDraft("The port is 80", "writer"), invalid_draft)
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND
    assert note_statistics.count_all_notes(db) == 0
    assert agent_state.list_recent_turns(db, agent.chat, "", 10, None) == []
