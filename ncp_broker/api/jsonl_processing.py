"""What `batch` and `import` share: lines of JSON, each of which succeeds or fails independently."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

from pydantic import Field, ValidationError

from ncp_broker.api.arguments import OperationArguments, TextField, format_validation_error
from ncp_broker.api.request_context import OperationResult, RequestContext
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import InvalidFrame, JsonObject


class JsonLinesArguments(OperationArguments):
    """The arguments of an operation that takes JSON Lines."""

    lines: list[str] = Field(max_length=1000)

    @override
    def iter_text_fields(self) -> Iterator[TextField]:
        # Each line is validated separately, so that one with a secret does not cause the others to be rejected.
        return (text_field for text_field in super().iter_text_fields() if text_field.name != "lines")


class _SavepointsRequiredError(Exception):
    """Rolls back a transaction in which an item failed without a savepoint."""


def parse_json_line(line: str) -> JsonObject:
    """Parse `line` as one JSON object, or raise a `Refusal` that explains why it is not one."""
    parsed_line = jsonrpc.decode_frame(line.encode())
    if isinstance(parsed_line, InvalidFrame):
        raise Refusal(f"{_describe_invalid_line(line)}. Put each object on a line of its own.", ErrorCode.INVALID_JSON)
    return parsed_line


def _describe_invalid_line(line: str) -> str:
    try:
        if isinstance(json.loads(line), list):
            return "The line is a JSON array"
    except json.JSONDecodeError as error:
        return f"The line is not JSON ({error.msg}: column {error.colno})"
    except ValueError, RecursionError:
        pass
    return f"The line is not one JSON object of at most {jsonrpc.MAX_NESTING_DEPTH} levels, in UTF-8"


def catch_refusal[T](function: Callable[[], T]) -> T | Refusal:
    """Return the result of `function`, or the `Refusal` that it raises. A validation error becomes a `Refusal`."""
    try:
        return function()
    except Refusal as refusal:
        return refusal
    except ValidationError as error:
        return Refusal(format_validation_error(error), ErrorCode.INVALID_RECORD)


async def store_items[T](
    context: RequestContext,
    items: Sequence[T | Refusal],
    create_storer: Callable[[DatabaseConnection], Callable[[T], object]],
    *,
    stop_on_error: bool = False,
) -> list[Any]:
    """Store `items` in one idempotent transaction, with the function that `create_storer` returns for it.

    Return for each item its `Refusal`, or the storer's result after a round trip through JSON. With `stop_on_error`,
    the list ends at the first `Refusal`. Savepoints cost a third of the time, so the first attempt uses none.
    """

    def store_all(db: DatabaseConnection, *, use_savepoints: bool) -> OperationResult:
        store_item = create_storer(db)
        outcomes = []
        for item in items:
            outcome = _try_store_item(db, item, store_item, use_savepoint=use_savepoints)
            outcomes.append(outcome)
            if stop_on_error and "ok" not in outcome:
                break
        return OperationResult("", {"outcomes": outcomes})

    try:
        result = await context.run_idempotent_write(lambda db: store_all(db, use_savepoints=False))
    except _SavepointsRequiredError:
        result = await context.run_idempotent_write(lambda db: store_all(db, use_savepoints=True))
    return [_decode_outcome(outcome) for outcome in result.data["outcomes"]]


def _try_store_item[T](
    db: DatabaseConnection, item: T | Refusal, store_item: Callable[[T], object], *, use_savepoint: bool
) -> JsonObject:
    """Return the item's outcome in the form that is stored under the idempotency key."""
    if isinstance(item, Refusal):
        return item.to_json()
    try:
        with db.open_savepoint() if use_savepoint else contextlib.nullcontext():
            return {"ok": store_item(item)}
    except Refusal as refusal:
        if not use_savepoint:
            raise _SavepointsRequiredError from None
        return refusal.to_json()


def _decode_outcome(outcome: JsonObject) -> Any:
    if "ok" in outcome:
        return outcome["ok"]
    # An outcome that release 0.1.0 stored has no `code`.
    return Refusal(outcome["error"], outcome.get("code", ErrorCode.INVALID_RECORD))
