"""The table of delivery transitions, and the SQL that applies it."""

import itertools

import pytest

from ncp_broker.messaging import deadlines, deliveries, messages
from ncp_broker.messaging.delivery_states import TRANSITIONS, DeliveryEvent, DeliveryState

STATE_CHANGING_EVENTS = [event for event, transition in TRANSITIONS.items() if transition.target_state]


def test_every_event_has_a_transition():
    assert set(TRANSITIONS) == set(DeliveryEvent)


def test_every_state_is_reachable_from_held_and_none_returns_to_it():
    target_states = {
        transition.target_state for transition in TRANSITIONS.values() if transition.target_state is not None
    }
    assert target_states == set(DeliveryState) - {DeliveryState.HELD}


def test_only_these_events_revoke_an_acknowledgement():
    revoking_events = {
        event
        for event, transition in TRANSITIONS.items()
        if DeliveryState.ACKNOWLEDGED in transition.source_states
        and transition.target_state not in (None, DeliveryState.ACKNOWLEDGED)
    }
    assert revoking_events == {
        DeliveryEvent.ASK_REPEATED,
        DeliveryEvent.TRANSFERRED,
        DeliveryEvent.RUN_FAILED,
        DeliveryEvent.RUN_RELEASED,
    }


def test_each_event_changes_exactly_its_source_states(db, create_chat):
    messages.send_system_message(db, create_chat("reader"), "text")
    delivery_id = db.execute("SELECT id FROM deliveries").get
    for event, state in itertools.product(STATE_CHANGING_EVENTS, DeliveryState):
        db.execute("UPDATE deliveries SET state = ?", (state,))

        deliveries.apply_event(db, event, [delivery_id])

        transition = TRANSITIONS[event]
        expected_state = transition.target_state if state in transition.source_states else state
        assert db.execute("SELECT state FROM deliveries").get == expected_state, (event, state)


@pytest.mark.parametrize(
    "run_update",
    [
        pytest.param(lambda db, chat: deliveries.mark_deliveries_shown(db, chat, [1]), id="show"),
        pytest.param(lambda db, chat: deliveries.acknowledge_deliveries(db, [1]), id="acknowledge"),
        pytest.param(deliveries.acknowledge_shown_deliveries, id="acknowledge_all"),
        pytest.param(deliveries.requeue_deliveries, id="requeue"),
        pytest.param(lambda db, chat: deliveries.reassign_queued_deliveries(db, chat.project, "reader"), id="reassign"),
        pytest.param(lambda db, chat: deliveries.approve_held_deliveries(db, 1), id="approve"),
        pytest.param(lambda db, chat: deliveries.apply_event_to_message(db, DeliveryEvent.EXPIRED, 1), id="withdraw"),
        pytest.param(lambda db, chat: deadlines.process_message_deadlines(db), id="expire"),
    ],
)
def test_update_searches_an_index(db, create_chat, run_update):
    chat = create_chat("reader")
    statements = []

    def record_statement(_cursor, sql, bindings):
        statements.append((sql, bindings))
        return True

    db.exec_trace = record_statement
    run_update(db, chat)
    db.exec_trace = None

    ((sql, bindings),) = [(sql, bindings) for sql, bindings in statements if sql.startswith("UPDATE deliveries")]
    plan = [detail for *_ids, detail in db.execute(f"EXPLAIN QUERY PLAN {sql}", bindings)]
    assert any(step.startswith("SEARCH deliveries") for step in plan), plan
    assert not any(step.startswith("SCAN deliveries") for step in plan), plan
