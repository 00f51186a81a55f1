"""The `canvas_positions` table: where the user has moved each chat's box on the dashboard."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection


class CanvasPosition(NamedTuple):
    """The coordinates of a chat's box within the frame of its project."""

    chat: int
    x: int
    y: int


def get_positions(db: DatabaseConnection, chat_ids: Sequence[int]) -> dict[int, CanvasPosition]:
    """Return the stored positions of `chat_ids`, keyed by chat id."""
    sql = "SELECT chat, x, y FROM canvas_positions WHERE chat IN (SELECT value FROM json_each(?))"
    return {position.chat: position for position in db.fetch_all(CanvasPosition, sql, (json.dumps(chat_ids),))}


def save_positions(db: DatabaseConnection, positions: Sequence[CanvasPosition]) -> None:
    """Store `positions`, ignoring those of chats that do not exist."""
    sql = "INSERT OR REPLACE INTO canvas_positions (chat, x, y) SELECT id, ?, ? FROM chats WHERE id = ?"
    db.executemany(sql, [(position.x, position.y, position.chat) for position in positions])


def delete_project_positions(db: DatabaseConnection, project_id: int) -> None:
    """Return the boxes of a project to the automatic layout."""
    db.execute("DELETE FROM canvas_positions WHERE chat IN (SELECT id FROM chats WHERE project = ?)", (project_id,))
