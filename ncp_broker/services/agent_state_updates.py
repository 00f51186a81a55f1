"""The changes to a chat's reported state and task label that come with a context request or a posted turn."""

from dataclasses import dataclass

from ncp_broker.chats import agent_state, chat_records
from ncp_broker.chats.agent_state import AgentState
from ncp_broker.rendering import formatting
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import drift

_MAX_TASK_LABEL_CHARACTERS = 100


@dataclass(frozen=True, slots=True)
class AgentStateUpdate:
    """The difference between what a request reports and what is stored."""

    state: AgentState  # the whole state after the update
    changes: AgentState  # the reported values that differ from the stored ones
    task_label: str  # what peers see as the chat's task

    @property
    def may_trigger_drift_alert(self) -> bool:
        """Whether applying the update may queue a message for the chat."""
        return "drift_score" in self.changes or "intent" in self.changes


def plan_state_update(db: DatabaseConnection, actor: Actor, reported_state: AgentState, task: str) -> AgentStateUpdate:
    """Compare `reported_state` with the stored state. A blank `task` keeps the chat's label."""
    stored_state = agent_state.get_agent_state(db, actor.chat)
    task_label = formatting.collapse_whitespace(task[: 2 * _MAX_TASK_LABEL_CHARACTERS])[:_MAX_TASK_LABEL_CHARACTERS]
    return AgentStateUpdate(
        state=stored_state | reported_state,
        changes={name: value for name, value in reported_state.items() if stored_state.get(name) != value},
        task_label=task_label or actor.chat.task,
    )


def apply_state_update(db: DatabaseConnection, actor: Actor, update: AgentStateUpdate) -> None:
    """Store `update`, and send an alert if it takes the chat's drift over the threshold."""
    if update.changes:
        drift.update_state_and_check_drift(db, actor.chat, actor.settings, **update.changes)
    chat_records.update_chat(db, actor.chat, task=update.task_label)
