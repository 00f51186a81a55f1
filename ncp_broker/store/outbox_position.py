"""The position of the sync outbox. Triggers fill the outbox, so a change that advances it will be replicated."""

from ncp_broker.store.connection import DatabaseConnection


def get_last_outbox_seq(db: DatabaseConnection) -> int:
    """Return the `seq` of the newest unsent change of any project, or 0 if there is none."""
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM outbox").get)
