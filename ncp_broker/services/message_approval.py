"""The user's decision on a held message."""

from ncp_broker.messaging import held_messages
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import feedback


def allow_message(db: DatabaseConnection, message_id: str, settings: Settings) -> None:
    """Deliver a held message. Its dissent, reward or drift report takes effect only now."""
    held_messages.release_held_message(db, held_messages.get_held_message(db, message_id))
    feedback.apply_feedback(db, message_id, settings)


def deny_message(db: DatabaseConnection, message_id: str) -> None:
    """Discard a held message, and notify its sender."""
    held_messages.refuse_held_message(db, held_messages.get_held_message(db, message_id))
