"""Random sequences of queue operations, compared with a model of which messages must still be shown."""

import random
from dataclasses import dataclass, replace

import pytest

from ncp_broker.messaging import deadlines, deliveries, inbox, messages
from ncp_broker.services import message_sending, presence
from ncp_broker.services.message_sending import MessageOptions

STEP_COUNT = 200
TTL_SECONDS = 30


@dataclass
class ExpectedMessage:
    expires_at: float | None
    is_shown: bool = False


class QueueSimulation:
    """One sender, and a succession of recipient chats with the same name."""

    def __init__(self, db, clock, create_actor, create_chat, seed):
        self.db = db
        self.clock = clock
        self.create_chat = create_chat
        self.random = random.Random(seed)
        self.sender = create_actor("sender")
        self.recipient = create_chat("recipient")
        self.unacknowledged = {}
        self.acknowledged_ids = set()
        self.expired_ids = set()
        self.last_result = []

    def send_whisper(self):
        body = messages.build_message_body("share", "recipient", "text")
        message = message_sending.prepare_message(self.sender, "share", body, MessageOptions())
        message = replace(message, ttl_seconds=self.random.choice([None, TTL_SECONDS]))
        message_id = message_sending.send_whisper(self.db, self.sender, message).message_id
        self.unacknowledged[message_id] = ExpectedMessage(self.clock() + TTL_SECONDS if message.ttl_seconds else None)

    def show_messages(self):
        self.last_result = inbox.list_waiting_messages(self.db, self.recipient, "", self.random.randint(1, 4))
        deliveries.mark_deliveries_shown(self.db, self.recipient, [message.delivery for message in self.last_result])
        for message in self.last_result:
            self.unacknowledged[message.id].is_shown = True

    def lose_last_result(self):
        deliveries.mark_deliveries_unshown(self.db, [message.delivery for message in self.last_result])
        for message in self.last_result:
            if message.id in self.unacknowledged:
                self.unacknowledged[message.id].is_shown = False

    def acknowledge_random_messages(self):
        message_ids = [message_id for message_id in self.unacknowledged if self.random.random() < 0.5]
        deliveries.acknowledge_messages(self.db, self.recipient, message_ids)
        self.expect_acknowledgement(message_ids)

    def end_turn(self):
        deliveries.acknowledge_shown_deliveries(self.db, self.recipient)
        self.expect_acknowledgement(list(self.unacknowledged))

    def replace_recipient(self):
        presence.close_chats(self.db, self.recipient)
        self.last_result = []
        for message in self.unacknowledged.values():
            message.is_shown = False
        for _ in range(self.random.randint(0, 2)):
            self.send_whisper()
        self.clock.advance_time(seconds=1)
        self.recipient = self.create_chat("recipient")

    def advance_clock(self):
        self.clock.advance_time(seconds=self.random.randint(1, TTL_SECONDS))

    def expect_acknowledgement(self, message_ids):
        for message_id in message_ids:
            if self.unacknowledged[message_id].is_shown:
                del self.unacknowledged[message_id]
                self.acknowledged_ids.add(message_id)

    def process_deadlines(self):
        deadlines.process_message_deadlines(self.db)
        for message_id, message in list(self.unacknowledged.items()):
            if not message.is_shown and message.expires_at and message.expires_at <= self.clock():
                del self.unacknowledged[message_id]
                self.expired_ids.add(message_id)


@pytest.mark.parametrize("seed", range(5))
def test_message_waits_until_it_is_acknowledged_or_its_expiry_is_reported(db, clock, create_actor, create_chat, seed):
    simulation = QueueSimulation(db, clock, create_actor, create_chat, seed)
    steps = [
        simulation.send_whisper,
        simulation.send_whisper,
        simulation.show_messages,
        simulation.show_messages,
        simulation.lose_last_result,
        simulation.acknowledge_random_messages,
        simulation.end_turn,
        simulation.replace_recipient,
        simulation.advance_clock,
    ]
    for _ in range(STEP_COUNT):
        simulation.random.choice(steps)()
        simulation.process_deadlines()

        waiting_messages = inbox.list_waiting_messages(db, simulation.recipient, "", 1000)
        actual = [(message.id, message.is_shown) for message in waiting_messages]
        assert actual == [(message_id, message.is_shown) for message_id, message in simulation.unacknowledged.items()]

    expiry_notices = inbox.list_waiting_messages(db, simulation.sender.chat, "", 1000)
    assert sorted(notice.ref for notice in expiry_notices) == sorted(simulation.expired_ids)
    assert simulation.acknowledged_ids
    assert simulation.expired_ids
