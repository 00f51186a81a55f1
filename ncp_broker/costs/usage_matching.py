"""Counting once the tokens that both a chat's posted turns and its host report.

Each report is charged at once, and stays in `unmatched_usage` until the other side reports the same tokens. Matched
tokens are charged as the host classifies them, to the posted turn's pipeline. They cost what the turn reported, or else
the price of the host's model.
"""

from typing import NamedTuple

from ncp_broker.chats.chat_records import Chat
from ncp_broker.costs import spending
from ncp_broker.costs.spending import SpendingLimit, TokenUsage, UsageSource
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection, NamedBindings

# A turn cannot report cache writes, and may include its cache reads in its input. So these match each other.
_INPUT_FIELDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens")
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class UsageReport(NamedTuple):
    """Usage from a posted turn or from the host, and where it is charged."""

    pipeline: str
    model: str
    source: UsageSource
    usage: TokenUsage

    @property
    def covers_whole_turn(self) -> bool:
        """Whether this is a cost without token counts, which pays for all that the host reports in its turn."""
        return self.source == "priced_turns" and not self.usage.total_tokens


class _UnmatchedRow(NamedTuple):
    id: int
    is_current_turn: bool
    report: UsageReport


class _MatchedTokens(NamedTuple):
    """The same tokens, as each side classifies them."""

    host: TokenUsage
    posted: TokenUsage


def record_chat_usage(
    db: DatabaseConnection, chat: Chat, report: UsageReport, settings: Settings
) -> SpendingLimit | None:
    """Charge `report`, less what the other side has reported. Return the limit of its pipeline, if that has one."""
    is_matchable = chat.host and (report.usage.total_tokens or report.covers_whole_turn)
    opposite_rows = _list_opposite_rows(db, chat, report) if is_matchable else []
    pipelines = {report.pipeline, *(row.report.pipeline for row in opposite_rows)}
    old_limits = {pipeline: spending.get_spending_limit(db, chat.project, pipeline, settings) for pipeline in pipelines}
    _charge_usage(db, chat, report, report.usage)
    if is_matchable:
        _match_report(db, chat, report, opposite_rows)
    limits = {
        pipeline: spending.check_spending_limit(db, chat.project, pipeline, old_limit, settings)
        for pipeline, old_limit in old_limits.items()
    }
    return limits[report.pipeline]


def start_turn(db: DatabaseConnection, chat: Chat) -> None:
    """End the reach of the costs that `chat` posted without token counts, since it has a new prompt."""
    db.execute("UPDATE unmatched_usage SET is_current_turn = FALSE WHERE chat = ? AND is_current_turn", (chat.id,))


def _match_report(db: DatabaseConnection, chat: Chat, report: UsageReport, opposite_rows: list[_UnmatchedRow]) -> None:
    remaining_usage = report.usage
    for row in opposite_rows:
        remainder = report._replace(usage=remaining_usage)
        is_host_report = report.source == "host"
        host_report, posted_report = (remainder, row.report) if is_host_report else (row.report, remainder)
        if not posted_report.covers_whole_turn:
            matched = _match_tokens(host_report.usage, posted_report.usage)
        elif row.is_current_turn:
            matched = _MatchedTokens(host_report.usage, TokenUsage())
        else:
            continue
        if not matched.host.total_tokens:
            continue
        _merge_charges(db, chat, host_report, posted_report, matched)
        _reduce_row(db, row, matched.posted if is_host_report else matched.host)
        remaining_usage = _subtract_tokens(remaining_usage, matched.host if is_host_report else matched.posted)
        if not (remaining_usage.total_tokens or report.covers_whole_turn):
            return
    _insert_row(db, chat, report._replace(usage=remaining_usage))


def _match_tokens(host_usage: TokenUsage, posted_usage: TokenUsage) -> _MatchedTokens:
    host_counts = {name: min(getattr(host_usage, name), getattr(posted_usage, name)) for name in _TOKEN_FIELDS}
    posted_counts = dict(host_counts)
    for posted_name in _INPUT_FIELDS:
        for host_name in _INPUT_FIELDS:
            count = min(
                getattr(posted_usage, posted_name) - posted_counts[posted_name],
                getattr(host_usage, host_name) - host_counts[host_name],
            )
            posted_counts[posted_name] += count
            host_counts[host_name] += count
    return _MatchedTokens(TokenUsage(**host_counts), TokenUsage(**posted_counts))


def _merge_charges(
    db: DatabaseConnection, chat: Chat, host_report: UsageReport, posted_report: UsageReport, matched: _MatchedTokens
) -> None:
    """Replace the two charges for `matched` with one."""
    merged_report = posted_report
    if posted_report.source == "turns" and host_report.model:
        merged_report = posted_report._replace(model=host_report.model)
    _charge_usage(db, chat, merged_report, matched.host)
    for report, usage in ((host_report, matched.host), (posted_report, matched.posted)):
        spending.refund_tokens(db, (chat.project, report.pipeline, chat.agent), report.model, report.source, usage)


def _charge_usage(db: DatabaseConnection, chat: Chat, report: UsageReport, usage: TokenUsage) -> None:
    spending.add_usage(db, (chat.project, report.pipeline, chat.agent), report.model, report.source, usage)


def _subtract_tokens(usage: TokenUsage, subtrahend: TokenUsage) -> TokenUsage:
    return TokenUsage(**{name: getattr(usage, name) - getattr(subtrahend, name) for name in _TOKEN_FIELDS})


def _list_opposite_rows(db: DatabaseConnection, chat: Chat, report: UsageReport) -> list[_UnmatchedRow]:
    """Return the chat's unmatched reports from the other side that `report` may match, newest first."""
    sql = """
        SELECT id, is_current_turn, pipeline, model, source,
               input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
        FROM unmatched_usage WHERE chat = :chat AND (source = 'host') != (:source = 'host') ORDER BY id DESC
    """
    rows = db.execute(sql, {"chat": chat.id, "source": report.source})
    return [
        _UnmatchedRow(row_id, is_current_turn, UsageReport(pipeline, model, source, TokenUsage(0, *counts)))
        for row_id, is_current_turn, pipeline, model, source, *counts in rows
    ]


def _reduce_row(db: DatabaseConnection, row: _UnmatchedRow, matched_usage: TokenUsage) -> None:
    if row.report.covers_whole_turn:
        return
    usage = _subtract_tokens(row.report.usage, matched_usage)
    if not usage.total_tokens:
        db.execute("DELETE FROM unmatched_usage WHERE id = ?", (row.id,))
        return
    assignments = ", ".join(f"{name} = :{name}" for name in _TOKEN_FIELDS)
    db.execute(f"UPDATE unmatched_usage SET {assignments} WHERE id = :id", {"id": row.id, **usage.to_json()})


def _insert_row(db: DatabaseConnection, chat: Chat, report: UsageReport) -> None:
    """Store `report`. A host reports many times in a turn, so its reports share a row."""
    bindings: NamedBindings = {
        "chat": chat.id,
        "pipeline": report.pipeline,
        "model": report.model,
        "source": report.source,
        **report.usage.to_json(),
    }
    if report.source == "host":
        additions = ", ".join(f"{name} = min({name} + :{name}, 1 << 60)" for name in _TOKEN_FIELDS)
        sql = f"""
            UPDATE unmatched_usage SET {additions}
            WHERE chat = :chat AND is_current_turn AND pipeline = :pipeline AND model = :model AND source = :source
        """
        db.execute(sql, bindings)
        if db.changes():
            return
    sql = """
        INSERT INTO unmatched_usage (
            chat, pipeline, model, source, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
        ) VALUES (
            :chat, :pipeline, :model, :source, :input_tokens, :output_tokens, :cache_read_tokens, :cache_write_tokens
        )
    """
    db.execute(sql, bindings)
