"""The `ncp_record_memo` and `ncp_lookup_memo` tools."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from ncp_broker.api.arguments import AgentArguments, BoundedList, MissingArgumentError, NonNegativeInteger, RecordId
from ncp_broker.api.broker import run_cpu_bound
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.rendering import formatting, tokenizer
from ncp_broker.services import memoization
from ncp_broker.services.memoization import MemoLookup
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import memos
from ncp_broker.trust.memos import NewMemo
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject


class LookupMemoArguments(AgentArguments):
    """The arguments of `ncp_lookup_memo`."""

    advertised_fields: ClassVar[tuple[str, ...]] = ("task",)
    byte_limits: ClassVar = dict.fromkeys(("task", "context", "result_summary"), input_validation.MAX_MESSAGE_BYTES)
    query_fields: ClassVar[tuple[str, ...]] = ("task", "context")

    task: str = ""
    context: str = Field("", description="What else the result depends on.")
    signature: RecordId | None = Field(None, description="The memo's key. Default: a digest of `task` and `context`.")

    @model_validator(mode="after")
    def _require_task_or_signature(self) -> Self:
        if not (self.signature or self.task.strip()):
            raise MissingArgumentError("Pass `task`, or a memo's `signature`")
        return self

    @property
    def memo_key(self) -> str:
        """The `signature` argument, or the digest that is its default."""
        return self.signature or memos.compute_task_signature(self.task, self.context)


class RecordMemoArguments(LookupMemoArguments):
    """The arguments of `ncp_record_memo`."""

    advertised_fields: ClassVar = ("task", "result_summary", "chunk_ids")
    query_fields: ClassVar = ()

    result_summary: str = ""
    chunk_ids: BoundedList[RecordId] = Field([], description="The notes that it rests on.")
    output_tokens_est: NonNegativeInteger | None = Field(
        None, description="What a hit saves. Default: the result's tokens."
    )
    author_signature: str | None = Field(None, description="Over `result_summary`; see Trust.")


@define_operation("ncp_record_memo", result_description="recorded, signature")
async def record_memo(context: RequestContext, arguments: RecordMemoArguments) -> OperationResult:
    """Keep a task's result for reuse."""
    memoization.require_memoization_enabled(context.settings)
    summary = arguments.result_summary
    if not (summary.strip() or arguments.chunk_ids):
        raise Refusal(
            "A memo requires `result_summary`, or `chunk_ids` of notes that hold the result.",
            ErrorCode.MISSING_ARGUMENT,
        )
    token_count = arguments.output_tokens_est
    if not token_count:
        token_count = await run_cpu_bound(len(summary), lambda: tokenizer.count_tokens(summary))
    memo = NewMemo(arguments.memo_key, arguments.task, summary, token_count)

    def save_memo(db: DatabaseConnection) -> OperationResult:
        memoization.record_memo(db, context.actor, memo, arguments.chunk_ids, arguments.author_signature)
        return OperationResult("recorded memo", {"recorded": True, "signature": memo.signature})

    return await context.run_idempotent_write(save_memo)


@define_operation(
    "ncp_lookup_memo", result_description="found, memo, lapsed, stats{hits, misses, estimated_tokens_saved}"
)
async def look_up_memo(context: RequestContext, arguments: LookupMemoArguments) -> OperationResult:
    """Get a task's kept result."""
    memoization.require_memoization_enabled(context.settings)
    actor = context.actor
    lookup = await context.store.run_read_transaction(memoization.look_up_memo, actor, arguments.memo_key)
    statistics = await context.run_idempotent_write(
        lambda db: OperationResult("", memoization.count_memo_lookup(db, actor, lookup))
    )
    data = {
        "found": lookup.memo is not None,
        "memo": _serialize_memo(lookup),
        "lapsed": lookup.invalidation_reason,
        "stats": statistics.data,
    }
    return OperationResult(_render_lookup(lookup, now=context.store.clock()), data)


def _serialize_memo(lookup: MemoLookup) -> JsonObject | None:
    if not lookup.memo:
        return None
    memo = lookup.memo._replace(hit_count=lookup.memo.hit_count + 1)  # it was read before this hit was counted
    return {**memo.to_json(), "chunk_ids": lookup.note_ids}


def _render_lookup(lookup: MemoLookup, now: float) -> str:
    if lookup.invalidation_reason:
        return f"The memo has lapsed, because {lookup.invalidation_reason}. Do the task."
    if not lookup.memo:
        return "No memo. Do the task."
    header = formatting.render_header(
        "memo",
        by=lookup.memo.author,
        age=formatting.format_age(now - lookup.memo.created_at),
        notes=formatting.format_header_list(lookup.note_ids),
    )
    return formatting.join_sections(header + formatting.indent_text(lookup.memo.result_summary))
