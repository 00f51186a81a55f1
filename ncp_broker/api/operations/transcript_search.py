"""The tool that searches the caller's own past chats."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import AgentArguments, TokenBudget
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.setup.file_changes import InstallationRecord
from ncp_broker.identity import project_records
from ncp_broker.rendering import formatting, transcript_results
from ncp_broker.rendering.token_budget import BudgetedSection
from ncp_broker.sources.index_manager import LabeledPassage, TranscriptScope
from ncp_sidecar.errors import ErrorCode, Refusal

_FOOTER_TOKENS = 60


class SearchMyChatsArguments(AgentArguments):
    """The arguments of `ncp_search_my_chats`."""

    advertised_fields: ClassVar = ("query", "all_projects")
    query_fields: ClassVar = ("query",)

    query: str
    all_projects: bool = False
    max_tokens: TokenBudget | None = Field(None, description="Default: a context's.")


@define_operation("ncp_search_my_chats", result_description="result, passages[{source, role, at, text}], is_complete")
async def search_my_chats(context: RequestContext, arguments: SearchMyChatsArguments) -> OperationResult:
    """Search your own earlier chats and memory files."""
    host = _get_caller_host(context)
    scope = None
    if not arguments.all_projects:
        project_id = context.project_location.project_id
        root_periods = await context.store.run_read_transaction(project_records.list_root_periods, project_id)
        scope = TranscriptScope(context.project, root_periods)
    results = await context.broker.transcript_index_manager.search_transcripts(
        host, _get_host_environment(context, host), scope, arguments.query
    )
    budget = arguments.max_tokens or context.settings.budget.context_token_budget
    section = _pack_passages(results.passages, budget - _FOOTER_TOKENS, context.project.root, context.store.clock())
    omitted_count = len(results.passages) - len(section.items)
    text = transcript_results.render_search_result(
        section.text, omitted_count, results.unread_bytes, all_projects=arguments.all_projects
    )
    passages = [
        {"source": label, "role": passage.role, "at": passage.created_at, "text": passage.text}
        for label, passage in section.items
    ]
    data = {"result": text, "passages": passages, "is_complete": not results.unread_bytes}
    return OperationResult(formatting.join_sections(text), data)


def _get_caller_host(context: RequestContext) -> HostAdapter:
    if context.origin.host not in HOST_ADAPTERS:
        host_names = ", ".join(host.display_name for host in HOST_ADAPTERS.values())
        raise Refusal(
            f"NCP can search the past chats of {host_names}, and this caller is none of them. Use ncp_fetch.",
            ErrorCode.UNKNOWN_HOST,
        )
    return HOST_ADAPTERS[context.origin.host]


def _get_host_environment(context: RequestContext, host: HostAdapter) -> dict[str, str]:
    """Return the variables that locate the host's transcripts.

    They come from the sidecar's environment. Codex strips them from that, so its come from `ncp connect`'s record.
    """
    names = host.transcript_variables or (host.directory_variable,)
    if names[0] in host.forwarded_variables:
        environment = context.caller.hints
    else:
        environment = InstallationRecord(context.broker.home).hosts.get(host.name, {}).get("environment", {})
    return {name: environment[name] for name in names if name in environment}


def _pack_passages(
    passages: list[LabeledPassage], budget: int, project_root: str, now: float
) -> BudgetedSection[LabeledPassage]:
    section: BudgetedSection[LabeledPassage] = BudgetedSection("", budget)
    for labeled_passage in passages:
        label, passage = labeled_passage
        age_seconds = now - passage.created_at
        header = transcript_results.render_passage_header(
            label, passage.role, age_seconds, passage.project_key, project_root
        )
        section.add_item(labeled_passage, header + formatting.indent_text(passage.text))
    return section
