"""Copying of final delivery states into a restored store, so that no request is delivered or taken twice."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import apsw

from ncp_broker.coordination import handoffs
from ncp_broker.data_transfer.column_mappings import build_delivery_index_sql
from ncp_broker.messaging import asks, deliveries
from ncp_broker.store import backups
from ncp_broker.store.connection import DatabaseConnection

# These queries use only columns that format 1 has too.
_DELIVERY_SQL = f"""
    SELECT d.state, (SELECT outcome FROM asks WHERE delivery = d.id)
    FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = :message_id AND d.state IN ('acknowledged', 'expired', 'refused')
    AND {build_delivery_index_sql("d")} = :delivery_index
"""
_TAKEN_HANDOFF_SQL = "SELECT 1 FROM messages m JOIN handoffs h ON h.message = m.seq WHERE m.id = ? AND NOT is_waiting"


class _OpenDelivery(NamedTuple):
    """A delivery that would be shown, or whose ask has no outcome."""

    id: int
    message_id: str
    delivery_index: int  # among the deliveries of its message


def apply_acknowledgements(db: DatabaseConnection, store_paths: Iterable[Path]) -> None:
    """End each open delivery, ask and handoff of `db` that has ended in one of the stores at `store_paths`.

    A store may be damaged, and whatever can be read from it is used.
    """
    for path in store_paths:
        with (
            contextlib.suppress(apsw.CorruptError, apsw.NotADBError, apsw.SQLError, apsw.CantOpenError),
            contextlib.closing(backups.open_read_only(path)) as later_store,
        ):
            _end_deliveries(db, later_store)
            _end_handoffs(db, later_store)


def _end_deliveries(db: DatabaseConnection, later_store: apsw.Connection) -> None:
    sql = f"""
        SELECT d.id, m.id AS message_id, {build_delivery_index_sql("d")} AS delivery_index
        FROM deliveries d JOIN messages m ON m.seq = d.message
        WHERE d.state IN ('held', 'queued', 'shown') OR d.id IN (SELECT delivery FROM asks WHERE outcome IS NULL)
    """
    for delivery in db.fetch_all(_OpenDelivery, sql):
        for state, outcome in later_store.execute(_DELIVERY_SQL, delivery._asdict()):
            deliveries.restore_final_state(db, delivery.id, state)
            if outcome:
                asks.restore_ask_outcome(db, delivery.id, outcome)


def _end_handoffs(db: DatabaseConnection, later_store: apsw.Connection) -> None:
    sql = "SELECT m.seq, m.id FROM handoffs h JOIN messages m ON m.seq = h.message WHERE h.is_waiting"
    for message_seq, message_id in list(db.execute(sql)):
        if later_store.execute(_TAKEN_HANDOFF_SQL, (message_id,)).get:
            handoffs.mark_handoff_taken(db, message_seq)
