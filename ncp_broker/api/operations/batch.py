"""The operation behind `ncp batch`, which runs other operations from JSON Lines."""

import asyncio
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ncp_broker.api import caller_identity, dispatcher, jsonl_processing
from ncp_broker.api.argument_models.notes import WriteMemoryArguments
from ncp_broker.api.jsonl_processing import JsonLinesArguments, catch_refusal
from ncp_broker.api.request_context import Operation, OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.notes import serialize_write_result
from ncp_broker.services import note_preparation, note_writing
from ncp_broker.services.actor import Actor
from ncp_broker.services.note_preparation import PreparedNote
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_WRITE_OPERATION = "ncp_write_memory"
_EXCLUDED_OPERATIONS = ("batch", "import", "export", "errand_begin", "errand_end")
_READ_ONLY_OPERATIONS = ("ncp_fetch", "status", "cost", "explain", "viz", "graph", "precedents", "reputation")
_WRITE_RESULT_FIELDS = ("written", "chunk_id", "folded", "verified", "notices")  # each is reported unless it is falsy
_UNKNOWN_OP_MESSAGE = (
    "`op` does not name an operation that a batch can run. "
    "Use write_memory, emit_whisper, query, or another from docs/data.md."
)
_UPSTREAM_WHISPER_FIELDS = {"from_agent": "from", "to": "target", "whisper_type": "type"}


class BatchArguments(JsonLinesArguments):
    """The arguments of `batch`."""

    dry_run: bool = False
    stop_on_error: bool = False


@dataclass
class _BatchLine:
    """One input line. If it could not be parsed, it has no operation and its outcome is already a `Refusal`."""

    index: int
    op: str | None = None  # as the line spells it
    operation_name: str = ""
    arguments: JsonObject = field(default_factory=dict)
    outcome: JsonObject | Refusal | None = None

    @property
    def is_note_write(self) -> bool:
        return self.operation_name == _WRITE_OPERATION

    def to_json(self) -> JsonObject:
        if isinstance(self.outcome, Refusal):
            return {"op": self.op, "ok": False, **self.outcome.to_json()}
        return {"op": self.op, "ok": True, **(self.outcome or {})}


@define_operation("batch", result_description="results[]", audience="user", requires_project=False)
async def run_batch(context: RequestContext, args: BatchArguments) -> OperationResult:
    """Run some lines in order. Writes that follow each other share a transaction."""
    lines = [_parse_line(index, text, context.broker.operations) for index, text in enumerate(args.lines)]
    results: list[JsonObject] = []
    for group in _group_consecutive_writes(lines):
        first_line = group[0]
        # Each group has an idempotency key of its own, so a batch that is resent after a crash repeats no effect.
        group_context = replace(context, idempotency_suffix=f"/{first_line.index}")
        if first_line.is_note_write:
            await _run_note_writes(group_context, args, group)
        elif first_line.operation_name:
            first_line.outcome = await _run_operation(group_context, first_line, dry_run=args.dry_run)
        for line in group:
            results.append(line.to_json())
            if args.stop_on_error and isinstance(line.outcome, Refusal):
                return OperationResult("", {"results": results})
    return OperationResult("", {"results": results})


def _group_consecutive_writes(lines: list[_BatchLine]) -> Iterator[list[_BatchLine]]:
    """Yield each run of note writes as one group, and every other line as a group of its own."""
    for is_note_write, consecutive_lines in itertools.groupby(lines, lambda line: line.is_note_write):
        if is_note_write:
            yield list(consecutive_lines)
        else:
            yield from ([line] for line in consecutive_lines)


def _parse_line(index: int, text: str, operations: Mapping[str, Operation[Any]]) -> _BatchLine:
    try:
        arguments = jsonl_processing.parse_json_line(text)
    except Refusal as refusal:
        return _BatchLine(index, outcome=refusal)
    op = arguments.pop("op", None)
    operation_name = "ncp_fetch" if op == "query" else str(op)
    operation = operations.get(operation_name) or operations.get(f"ncp_{operation_name}")
    if not operation or operation.name in _EXCLUDED_OPERATIONS or operation.audience == "hook":
        return _BatchLine(index, outcome=Refusal(_UNKNOWN_OP_MESSAGE, ErrorCode.UNKNOWN_OPERATION))
    return _BatchLine(index, op, operation.name, _convert_upstream_arguments(op, arguments))


def _convert_upstream_arguments(op: str, arguments: JsonObject) -> JsonObject:
    """Apply the field names and defaults of the three `op` values that neural-context-protocol defines."""
    match op:
        case "emit_whisper":
            renamed_arguments = {_UPSTREAM_WHISPER_FIELDS.get(name, name): value for name, value in arguments.items()}
            return {"confidence": 0.8, **renamed_arguments}
        case "write_memory" if arguments.get("src") == "user_verified":
            return {"written_by": "batch_agent", **arguments}
        case "write_memory":
            return {"written_by": "batch_agent", "base_trust": 0.7, **arguments}
        case "query":
            return {"query": arguments.get("text"), "max_tokens": 1 << 24, **arguments}
    return arguments


def _convert_to_upstream_query_result(fetch_result: JsonObject) -> JsonObject:
    notes = fetch_result["notes"]
    return {"results": [{**note, "relevance": note.get("score"), "base_trust": note["trust"]} for note in notes]}


async def _run_operation(context: RequestContext, line: _BatchLine, *, dry_run: bool) -> JsonObject | Refusal:
    """Dispatch one line. In a dry run, an operation that writes and has no `dry_run` argument is only validated."""
    operation = context.broker.operations[line.operation_name]
    supports_dry_run = "dry_run" in operation.argument_model.model_fields or operation.name in _READ_ONLY_OPERATIONS
    arguments = {**line.arguments, "dry_run": True} if dry_run else line.arguments
    try:
        if dry_run and not supports_dry_run:
            operation.argument_model.parse_arguments(line.arguments).validate_text_fields()
            return {}
        result = await dispatcher.dispatch_operation(context, operation, arguments)
    except Refusal as refusal:
        return refusal
    return _convert_to_upstream_query_result(result.data) if line.op == "query" else result.data


async def _run_note_writes(context: RequestContext, args: BatchArguments, lines: list[_BatchLine]) -> None:
    """Store the notes of `lines` in one transaction, and set the outcome of each line that was attempted."""
    context.broker.embedder.pause_embedding()
    context.joined_chat = await caller_identity.join_caller_chat(context, None)
    prepared_notes = await _prepare_notes(context, lines)

    def create_note_storer(db: DatabaseConnection) -> Callable[[PreparedNote], JsonObject]:
        reported_drift = note_writing.get_reported_drift(db, context.actor)

        def store_note(prepared_note: PreparedNote) -> JsonObject:
            if args.dry_run:
                return {"written": False}
            data = serialize_write_result(note_writing.store_note(db, prepared_note, reported_drift))
            return {name: data[name] for name in _WRITE_RESULT_FIELDS if data[name]}

        return store_note

    outcomes = await jsonl_processing.store_items(
        context, prepared_notes, create_note_storer, stop_on_error=args.stop_on_error
    )
    for line, outcome in zip(lines, outcomes, strict=False):
        line.outcome = outcome


async def _prepare_notes(context: RequestContext, lines: list[_BatchLine]) -> list[PreparedNote | Refusal]:
    """Parse, authorize and prepare each line. The slow steps of all lines share one trip to a worker thread."""
    parsed_notes = [
        catch_refusal(functools.partial(WriteMemoryArguments.parse_arguments, line.arguments)) for line in lines
    ]
    requested_names = {note.requested_agent_name for note in parsed_notes if not isinstance(note, Refusal)}
    author_by_name = {name: await _authorize_author(context, name) for name in requested_names}

    @functools.cache
    def get_actor(pipeline: str | None) -> Actor:
        return replace(context.actor, pipeline=pipeline or context.pipeline)

    def prepare_note(note: WriteMemoryArguments | Refusal) -> PreparedNote:
        if isinstance(note, Refusal):
            raise note
        author = author_by_name[note.requested_agent_name]
        if isinstance(author, Refusal):
            raise author
        draft = note.validate_text_fields().build_draft(author)
        return note_preparation.prepare_note(get_actor(note.pipeline_id), draft, context.broker.current_task_cache)

    return await asyncio.to_thread(
        lambda: [catch_refusal(functools.partial(prepare_note, note)) for note in parsed_notes]
    )


async def _authorize_author(context: RequestContext, requested_name: str | None) -> str | Refusal:
    try:
        return await caller_identity.authorize_author_name(context, requested_name)
    except Refusal as refusal:
        return refusal
