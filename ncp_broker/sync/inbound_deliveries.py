"""The `inbound_deliveries` table: the deliveries whose message came from another machine.

Triggers use it to send that machine a receipt whenever such a delivery changes state.
"""

from ncp_broker.store.connection import DatabaseConnection


def record_inbound_delivery(db: DatabaseConnection, delivery_id: int, machine_id: str, address: str) -> None:
    """Record that the machine `machine_id` sent the delivery's message to `address`."""
    sql = "INSERT INTO inbound_deliveries (delivery, machine, address) VALUES (?, ?, ?)"
    db.execute(sql, (delivery_id, machine_id, address))


def has_inbound_delivery(db: DatabaseConnection, message_id: str, address: str) -> bool:
    """Return whether the message has already arrived for `address`, even if it has been reassigned since."""
    sql = """
        SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq JOIN inbound_deliveries i ON i.delivery = d.id
        WHERE m.id = ? AND i.address = ?
    """
    return bool(db.execute(sql, (message_id, address)).get)
