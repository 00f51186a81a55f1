"""The operations before and after `ncp handoff HOST` runs a host, which it does itself in the user's environment."""

from collections.abc import Iterator
from typing import override

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments, TextField
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.chats import process_identity
from ncp_broker.rendering import hook_messages
from ncp_broker.services import headless_runs
from ncp_broker.services.headless_runs import HeadlessRun
from ncp_broker.store.connection import DatabaseConnection


class BeginHeadlessRunArguments(OperationArguments):
    """The arguments of `errand_begin`."""

    host: str
    emit_to: str | None = Field(None, description="Who gets the result. Default: each sender.")


class EndHeadlessRunArguments(BeginHeadlessRunArguments):
    """The arguments of `errand_end`."""

    succeeded: bool
    result: str = ""

    @override
    def iter_text_fields(self) -> Iterator[TextField]:
        # `result` is the host's output, so it is redacted and truncated instead of refused.
        return (text_field for text_field in super().iter_text_fields() if text_field.name != "result")


@define_operation("errand_begin", result_description="prompt, ids[]", audience="user")
async def begin_headless_run(context: RequestContext, arguments: BeginHeadlessRunArguments) -> OperationResult:
    """Reserve the handoffs and requests that wait for `host`, and return the prompt for its run."""
    host = headless_runs.resolve_enabled_host(arguments.host, context.settings)
    run = _build_run(context, arguments)

    def start_run(db: DatabaseConnection) -> OperationResult:
        message_ids = headless_runs.start_run(db, run, host)
        prompt = hook_messages.render_headless_run_prompt(message_ids)
        return OperationResult("", {"prompt": prompt, "ids": message_ids})

    await context.broker.presence.close_dead_chats(run.project_id)
    return await context.run_idempotent_write(start_run)


@define_operation("errand_end", result_description="done[], waiting[], sent_to[]", audience="user")
async def end_headless_run(context: RequestContext, arguments: EndHeadlessRunArguments) -> OperationResult:
    """Acknowledge what a successful run has opened and send its `result`. Requeue everything else."""
    run = _build_run(context, arguments)
    report = headless_runs.prepare_report(arguments.result)

    def finish_run(db: DatabaseConnection) -> OperationResult:
        result = headless_runs.finish_run(db, run, report, succeeded=arguments.succeeded)
        data = {"done": result.completed_ids, "waiting": result.requeued_ids, "sent_to": result.report_recipients}
        return OperationResult("", data)

    return await context.run_idempotent_write(finish_run)


def _build_run(context: RequestContext, arguments: BeginHeadlessRunArguments) -> HeadlessRun:
    return HeadlessRun(
        process=process_identity.get_process_identity(context.caller.pid),
        project_id=context.project_location.project_id,
        pipeline=context.pipeline,
        settings=context.settings,
        report_recipient=arguments.emit_to,
    )
