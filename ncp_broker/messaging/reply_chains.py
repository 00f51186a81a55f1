"""Chains of replies and forwards. The messages of a chain share one budget, and their trust never rises."""

import json

from ncp_broker.chats.chat_records import Chat
from ncp_broker.messaging import inbox
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar import nmp


def extend_reply_chain(db: DatabaseConnection, sender: Chat, message: OutgoingMessage, settings: Settings) -> bool:
    """Append `message` to the chain of its `ref`, or else of its trace id. Return False if the chain was exhausted."""
    body = message.body
    parent = inbox.get_visible_message(db, sender, message.ref) if message.ref else None
    last_step = _get_last_step(db, sender.project, parent.body.trace_id if parent else body.trace_id)
    if last_step:
        # An answer inherits the trust of its ask, because its sender has not seen the other answers.
        trust_source = parent.body if parent and message.type == "answer" else last_step
        body.trust_level = min(body.trust_level, trust_source.trust_level)
        body.trace_id = last_step.trace_id
        body.budget.max_tokens = min(body.budget.max_tokens, last_step.budget.max_tokens)
        body.budget.tokens_used = max(body.budget.tokens_used, last_step.budget.tokens_used)
        body.trace = max(body.trace, last_step.trace, key=len)
    has_budget = not body.budget.exhausted and len(body.trace) < settings.mail.chain_steps
    body.add_trace(sender.agent, message.type, message.token_count)
    body.budget.tokens_used = min(body.budget.tokens_used, body.budget.max_tokens)  # a larger value is invalid NMP
    return has_budget


def _get_last_step(db: DatabaseConnection, project_id: int, trace_id: str) -> nmp.Message | None:
    """Return the newest message with `trace_id` that was sent from or delivered to the project."""
    sql = """
        SELECT nmp FROM messages m WHERE trace_id = :trace_id AND (
            project = :project OR EXISTS (SELECT 1 FROM deliveries WHERE message = m.seq AND project = :project)
        ) ORDER BY seq DESC LIMIT 1
    """
    nmp_json = db.execute(sql, {"trace_id": trace_id, "project": project_id}).get
    return nmp.Message.from_dict(json.loads(nmp_json)) if nmp_json else None
