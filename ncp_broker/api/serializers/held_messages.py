"""The JSON form of the messages that await the user's approval."""

from ncp_broker.chats import chat_records
from ncp_broker.messaging import held_messages
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject


def serialize_held_messages(db: DatabaseConnection) -> list[JsonObject]:
    """Return the held messages of all projects."""
    return [
        {
            "id": message.id,
            "from": chat_records.get_chat_by_id(db, message.sender).address,
            "to": message.target,
            "text": message.text,
            "seconds_left": max(0, round(message.due_at - db.clock())),
        }
        for message in held_messages.list_held_messages(db)
    ]
