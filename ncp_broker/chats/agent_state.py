"""What an agent reports about itself: its persistent state and its turns."""

import json
from typing import Any, NamedTuple

from ncp_broker.chats.chat_records import Chat
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_sidecar.errors import ErrorCode, Refusal

AgentState = dict[str, Any]


class Turn(NamedTuple):
    """The summary of a turn that an agent posted."""

    id: str
    agent: str
    created_at: float
    summary: str


def get_agent_state(db: DatabaseConnection, chat: Chat) -> AgentState:
    """Return the state that `chat` has reported, which is empty at first."""
    state_json = db.execute("SELECT state FROM agent_states WHERE chat = ?", (chat.id,)).get
    return dict(json.loads(state_json or "{}"))


def update_agent_state(db: DatabaseConnection, chat: Chat, changes: AgentState) -> None:
    """Merge `changes` into the state of `chat`. Other keys keep their values, and None removes a key."""
    sql = """
        INSERT INTO agent_states (chat, state) VALUES (:chat, json_patch('{}', :changes))
        ON CONFLICT DO UPDATE SET state = json_patch(state, :changes)
    """
    db.execute(sql, {"chat": chat.id, "changes": json.dumps(changes)})


def add_turn(
    db: DatabaseConnection, chat: Chat, pipeline: str, turn: Turn, task: str, full_result: str, usage: dict[str, Any]
) -> int:
    """Store `turn` and return its `seq`. Raise a `Refusal` if the agent has already used its id in `pipeline`."""
    sql = """
        INSERT INTO turns (id, agent, created_at, summary, chat, project, pipeline, task, full_result, usage)
        VALUES (:id, :agent, :created_at, :summary, :chat, :project, :pipeline, :task, :full_result, :usage)
        ON CONFLICT DO NOTHING
    """
    bindings: NamedBindings = {
        "id": turn.id,
        "agent": turn.agent,
        "created_at": turn.created_at,
        "summary": turn.summary,
        "chat": chat.id,
        "project": chat.project,
        "pipeline": pipeline,
        "task": task,
        "full_result": full_result,
        "usage": json.dumps(usage),
    }
    db.execute(sql, bindings)
    if not db.changes():
        raise Refusal(
            f"A turn with the `turn_id` {turn.id} already exists. Pass a new `turn_id`, or omit it.",
            ErrorCode.ALREADY_EXISTS,
        )
    return db.last_insert_rowid()


def list_recent_turns(db: DatabaseConnection, chat: Chat, pipeline: str, limit: int, as_of: float | None) -> list[Turn]:
    """Return the newest turns of `chat`, and of the chats of its name that had closed before it opened."""
    sql = """
        SELECT t.id, t.agent, t.created_at, t.summary FROM turns t LEFT JOIN chats c ON c.id = t.chat
        WHERE t.project = :project AND t.agent = :agent AND t.pipeline = :pipeline
          AND coalesce(t.created_at <= :as_of, TRUE)
          AND (c.id = :chat OR c.id IS NULL OR (c.closed_at < :opened_at AND c.parent IS NULL))
        ORDER BY t.seq DESC LIMIT :limit
    """
    bindings: NamedBindings = {
        "project": chat.project,
        "agent": chat.agent,
        "pipeline": pipeline,
        "as_of": as_of,
        "chat": chat.id,
        "opened_at": chat.opened_at,
        "limit": limit,
    }
    return db.fetch_all(Turn, sql, bindings)


def list_turn_pipelines(db: DatabaseConnection, project_id: int, turn_id: str) -> list[str]:
    """Return the pipelines of the project that have a turn with `turn_id`."""
    sql = "SELECT DISTINCT pipeline FROM turns WHERE id = ? AND project = ? ORDER BY pipeline"
    return [pipeline for (pipeline,) in db.execute(sql, (turn_id, project_id))]


def get_turn_by_id(db: DatabaseConnection, chat: Chat, pipeline: str, turn_id: str) -> tuple[Turn, str] | None:
    """Return a turn posted under the agent name of `chat`, and its summary joined with its full result."""
    sql = """
        SELECT agent, created_at, summary, full_result FROM turns
        WHERE id = ? AND project = ? AND pipeline = ? AND agent = ?
    """
    row = db.execute(sql, (turn_id, chat.project, pipeline, chat.agent)).get
    if not row:
        return None
    agent, created_at, summary, full_result = row
    return Turn(turn_id, agent, created_at, summary), "\n".join(filter(None, (summary, full_result)))
