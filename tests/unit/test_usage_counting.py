"""Counting each token once: across posted turns and transcripts, and across a chat and its forks."""

import itertools

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.costs import spending, usage_matching
from ncp_broker.costs.spending import TokenUsage
from ncp_broker.costs.usage_matching import UsageReport
from ncp_broker.hook_handling import metadata_updates
from ncp_broker.hosts import transcript_metadata
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.settings import Settings

SETTINGS = Settings.model_validate({"cost": {"prices": {"small": {"input": 1e6, "output": 1e6}}}})  # $1 a token
HOST_REPORT = UsageReport("", "small", "host", TokenUsage(input_tokens=10, output_tokens=5, cache_read_tokens=90))
CODEX_FORK_RECORD = {"type": "session_meta", "payload": {"forked_from_id": "parent"}}


@pytest.fixture
def chat(create_chat):
    return create_chat("claude", host="claude")


def get_totals(db, chat, pipeline=""):
    return spending.compute_spending_totals(spending.list_spending_rows(db, chat.project, pipeline, SETTINGS))


def apply_records(db, chat, *records):
    chat = chat_records.get_chat_by_id(db, chat.id)
    state = transcript_metadata.parse_read_state(chat.transcript_state)
    for record in records:
        HOST_ADAPTERS[chat.host].apply_transcript_record(record, chat.host_chat_id, state)
    metadata_updates.apply_transcript_state(db, chat, state, SETTINGS)


def build_claude_response(message_id, output_tokens=1):
    usage = {"input_tokens": 100, "output_tokens": output_tokens}
    return {"type": "assistant", "message": {"id": message_id, "model": "small", "usage": usage}}


def build_codex_response(total_tokens, response_id=None):
    token_info = {"total_token_usage": {"input_tokens": total_tokens}, "last_token_usage": {"input_tokens": 100}}
    id_records = [{"type": "token_usage_record", "payload": {"response_id": response_id}}] if response_id else []
    return [*id_records, {"payload": {"type": "token_count", "info": token_info}}]


@pytest.mark.parametrize("is_host_first", [True, False])
@pytest.mark.parametrize(
    ("source", "usage", "expected_usd"),
    [
        ("priced_turns", TokenUsage(1, 10, 5, 90, usd=2), 2),
        ("priced_turns", TokenUsage(1, 100, 5), 0),
        ("priced_turns", TokenUsage(1, 10, 5, usd=2), 92),
        ("priced_turns", TokenUsage(1, usd=2), 2),
        ("turns", TokenUsage(1, 100, 5), 105),
        ("turns", TokenUsage(1), 105),
    ],
    ids=["priced", "free", "partial", "cost only", "unpriced", "no usage"],
)
def test_turn_that_both_sides_report_counts_once(db, chat, is_host_first, source, usage, expected_usd):
    posted_report = UsageReport("", "alias", source, usage)

    for report in (HOST_REPORT, posted_report) if is_host_first else (posted_report, HOST_REPORT):
        usage_matching.record_chat_usage(db, chat, report, SETTINGS)

    totals = get_totals(db, chat)
    assert (totals.turns, totals.input_tokens, totals.output_tokens, totals.cache_read_tokens) == (1, 10, 5, 90)
    assert (totals.total_usd, totals.unpriced_tokens) == (expected_usd, 0)


def test_order_of_partial_reports_does_not_change_totals(db, create_chat):
    for index, sources in enumerate(itertools.permutations(["host", "host", "host", "turns"])):
        chat = create_chat("claude", host="claude", pipeline=str(index))
        for source in sources:
            usage = TokenUsage(input_tokens=10 if source == "host" else 15)
            usage_matching.record_chat_usage(db, chat, UsageReport(chat.pipeline, "small", source, usage), SETTINGS)

        assert get_totals(db, chat, chat.pipeline).total_usd == 30


def test_cost_without_tokens_covers_only_its_own_turn(db, chat):
    cost_report = UsageReport("", "small", "priced_turns", TokenUsage(1, usd=2))

    for reports in ([HOST_REPORT], [HOST_REPORT, cost_report, HOST_REPORT], [HOST_REPORT]):
        usage_matching.start_turn(db, chat)
        for report in reports:
            usage_matching.record_chat_usage(db, chat, report, SETTINGS)

    assert get_totals(db, chat).total_usd == 105 + 2 + 105


def test_turn_of_another_chat_is_not_matched(db, chat, create_chat):
    usage_matching.record_chat_usage(db, chat, HOST_REPORT, SETTINGS)
    other_chat = create_chat("claude", host="claude")

    usage_matching.record_chat_usage(db, other_chat, HOST_REPORT._replace(source="turns"), SETTINGS)

    assert get_totals(db, chat).total_usd == 210


def test_copied_claude_responses_count_once(db, chat, create_chat):
    apply_records(db, chat, build_claude_response("m1"))
    apply_records(db, chat, build_claude_response("m1", output_tokens=7))
    marked_copy = build_claude_response("m0") | {"sessionId": "fork", "requestSessionId": "grandparent"}

    fork = create_chat("claude", host="claude")
    apply_records(db, fork, marked_copy, build_claude_response("m1", output_tokens=7), build_claude_response("m2"))

    assert get_totals(db, chat).total_usd == 107 + 101


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("inherited_form", ["reference", "copy", "repeated totals"])
def test_codex_fork_counts_only_its_own_responses(db, create_chat, has_ids, inherited_form):
    parent, fork, unrelated_chat = (create_chat("codex", host="codex") for _ in range(3))
    history = [
        *build_codex_response(100, "r1" if has_ids else None),
        *build_codex_response(200, "r2" if has_ids else None),
    ]
    inherited_records = {"reference": [], "copy": history, "repeated totals": history[-1:]}[inherited_form]
    apply_records(db, parent, *history)

    apply_records(db, fork, CODEX_FORK_RECORD)
    apply_records(db, fork, *inherited_records, *build_codex_response(300, "r3" if has_ids else None))
    apply_records(db, unrelated_chat, *build_codex_response(100, "r4" if has_ids else None))

    assert get_totals(db, parent).input_tokens == 400
