"""Spending limits and the cost report."""

from ncp_broker.costs import spending, usage_matching
from ncp_broker.costs.spending import SpendingStatus, TokenUsage
from ncp_broker.costs.usage_matching import UsageReport
from ncp_broker.services.cost_report import build_cost_report
from ncp_broker.settings import Settings

SETTINGS = Settings.model_validate(
    {"budget": {"pipeline_budget_usd": 10}, "cost": {"prices": {"small": {"input": 1, "output": 2}}}}
)


def test_the_user_is_notified_once_when_a_pipeline_reaches_its_limit(db, create_chat):
    chat = create_chat("ada", pipeline="build")
    reports = [UsageReport("build", "small", "priced_turns", TokenUsage(usd=usd)) for usd in (7, 1, 2, 1)]

    limits = [usage_matching.record_chat_usage(db, chat, report, SETTINGS) for report in reports]

    assert [limit.status for limit in limits] == [
        SpendingStatus.OK,
        SpendingStatus.WARNING,
        SpendingStatus.EXCEEDED,
        SpendingStatus.EXCEEDED,
    ]
    assert db.execute("SELECT count(*) FROM messages").get == 1


def test_the_report_separates_reported_estimated_and_unpriced_usage(db, location):
    for pipeline, agent, model, source, usage in [
        ("", "ada", "small", "priced_turns", TokenUsage(input_tokens=1_000_000, usd=0.5)),
        ("build", "bob", "small", "host", TokenUsage(output_tokens=1_000_000, cache_read_tokens=1_000_000)),
        ("", "eve", "", "turns", TokenUsage(input_tokens=7)),
    ]:
        spending.add_usage(db, (location.project_id, pipeline, agent), model, source, usage)

    report = build_cost_report(db, location.project_id, "", SETTINGS)

    assert (report.totals.measured_usd, report.totals.estimated_usd, report.totals.unpriced_tokens) == (0.5, 3, 7)
    assert [group.name for group in report.by_agent] == ["bob", "ada", "eve"]
    assert [(group.name, group.limit) for group in report.by_pipeline] == [("build", (3, 10)), ("", None)]
    assert build_cost_report(db, location.project_id, "build", SETTINGS).totals.measured_usd == 0
