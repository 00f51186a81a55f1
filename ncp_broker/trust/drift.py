"""Drift, a score from 0 to 1 of how far an agent has moved from its stated intent.

The agent or a peer may report it, and NCP computes it from the similarity of the agent's turns to the intent.
"""

import re
from collections.abc import Sequence

from ncp_broker.chats import agent_state, chat_records
from ncp_broker.chats.agent_state import AgentState
from ncp_broker.chats.chat_records import Chat
from ncp_broker.messaging import messages
from ncp_broker.notes import full_text_search
from ncp_broker.search import relevance_scoring
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import serialize_json

_WINDOW_TURNS = 3
_ON_TOPIC_COSINE = 0.27  # a mean cosine with the intent at or above this is no drift
_MIN_CONTENT_WORDS = 3
_MIN_LATIN_FRACTION = 0.8
_MAX_TEXT_CHARACTERS = 2000
# The alert is re-armed at this fraction of the threshold, so a score that oscillates around it raises one alert.
_RECOVERY_FRACTION = 2 / 3


def get_drift_score(state: AgentState) -> float:
    """Return the larger of the reported and the computed drift."""
    return float(max(state.get("drift_score", 0), state.get("computed_drift", 0)))


def normalize_drift_text(text: str) -> str:
    """Truncate `text` and split it at underscores, since programs write intents such as `fix_the_retry_crash`."""
    return re.sub(r"[_\s]+", " ", text[:_MAX_TEXT_CHARACTERS]).strip()


def can_measure_drift(intent: str, turn: str) -> bool:
    """Return whether both texts are long enough to compare, and in Latin script.

    Any turn is far from an intent such as `ship`, and a turn such as `ok` is far from any intent.
    """
    return _is_measurable(intent) and _is_measurable(turn)


def compute_drift_score(cosines: Sequence[float]) -> float:
    """Return the drift for the cosines of turns with the intent, oldest first. One off-topic turn is no drift."""
    if len(cosines) < _WINDOW_TURNS:
        return 0.0
    mean_cosine = sum(cosines[-_WINDOW_TURNS:]) / _WINDOW_TURNS
    return round(min(1, max(0, 1 - mean_cosine / _ON_TOPIC_COSINE)), 3)


def record_turn_similarity(db: DatabaseConnection, chat: Chat, cosine: float, settings: Settings) -> None:
    """Append a turn's `cosine` with the intent to the chat's window, and recompute its drift."""
    previous_cosines = agent_state.get_agent_state(db, chat).get("cosines", [])
    cosines = [*previous_cosines, round(cosine, 3)][-_WINDOW_TURNS:]
    update_state_and_check_drift(db, chat, settings, cosines=cosines, computed_drift=compute_drift_score(cosines))


def update_state_and_check_drift(db: DatabaseConnection, chat: Chat, settings: Settings, **changes: object) -> None:
    """Apply `changes` to the chat's state, and alert the chat and the user if its drift crosses the threshold.

    A value of None removes its field. A new `intent` resets the computed drift.
    """
    old_state = agent_state.get_agent_state(db, chat)
    if "intent" in changes and changes["intent"] != old_state.get("intent"):
        changes |= {"cosines": None, "computed_drift": None}
    new_state: AgentState = {name: value for name, value in (old_state | changes).items() if value is not None}
    drift_score = get_drift_score(new_state)
    threshold = settings.retrieval.drift_threshold
    if drift_score > threshold and not old_state.get("is_alerted"):
        changes["is_alerted"] = True
        _send_drift_alerts(db, chat, new_state.get("intent", ""), drift_score)
    elif drift_score <= threshold * _RECOVERY_FRACTION:
        changes["is_alerted"] = None
    agent_state.update_agent_state(db, chat, changes)


def _is_measurable(text: str) -> bool:
    content_words = set(full_text_search.extract_terms(text).text.split()) - full_text_search.STOP_WORDS
    if len(content_words) < _MIN_CONTENT_WORDS:
        return False
    return relevance_scoring.compute_latin_fraction(text) > _MIN_LATIN_FRACTION


def _send_drift_alerts(db: DatabaseConnection, chat: Chat, intent: str, drift_score: float) -> None:
    text = (
        f"Your drift is {drift_score:.2f}. Go back to your intent or state a new one; until then your notes rank lower."
    )
    messages.send_deduplicated_notice(db, chat, text)
    payload = {"anchor_intent": intent, "detected_drift": drift_score, "chat": chat.address}
    user_chat = chat_records.get_or_create_user_chat(db, chat.project)
    messages.send_deduplicated_notice(db, user_chat, serialize_json(payload), kind="world_check")
