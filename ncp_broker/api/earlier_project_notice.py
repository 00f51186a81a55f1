"""The notice that a project may be the continuation of an earlier one, whose notes it does not have."""

from ncp_broker.api.request_context import OperationResult, RequestContext
from ncp_broker.services import earlier_projects
from ncp_broker.text_formatting import replace_surrogates

_CONTEXT_OPERATION = "ncp_get_context"
_SEARCH_OPERATION = "ncp_fetch"


async def add_notice_if_due(context: RequestContext, operation_name: str, result: OperationResult) -> None:
    """Add the notice to a chat's first context or empty search, and to each empty result for the user."""
    if operation_name not in (_CONTEXT_OPERATION, _SEARCH_OPERATION) or not context.project_location.project:
        return
    is_empty_search = not result.shown_notes and "next_id" not in result.data
    if not is_empty_search and (context.is_user or operation_name == _SEARCH_OPERATION):
        return
    project_id = context.project_location.project_id
    if not context.is_user:
        checked_chats = context.broker.chats_checked_for_earlier_projects
        if checked_chats.get(context.chat.id) == project_id:
            return
        checked_chats[context.chat.id] = project_id
    summaries = await context.store.run_read_transaction(earlier_projects.list_earlier_projects, project_id)
    if not summaries:
        return
    summary = summaries[0]
    # A path is not trusted text, so one that could start a line of its own is not quoted.
    if summary.root.isprintable():
        notice = f"This may be the earlier project {summary.path}, whose notes are not served here."
        command = summary.merge_command
    else:
        notice = "This may be an earlier project, whose notes are not served here."
        command = "ncp status"
    subject = "you" if context.is_user else "the user"
    result.text += replace_surrogates(f"\n{notice} If it is, {subject} can run: {command}")
    result.data |= {"earlier_project": summary.to_json() | {"command": summary.merge_command}}
