"""Stores results by idempotency key, so that a resent request takes effect once."""

from collections.abc import Callable, Collection

from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

_RETENTION_SECONDS = 86_400
_ERASED_RESULT = ""
_MAX_SEARCHED_IDS = 16  # each takes a scan of the table


def find_stored_result(db: DatabaseConnection, client_id: str, request_number: int) -> str | None:
    """Return the result that is stored for this key, or None if its request has not taken effect."""
    sql = "SELECT result FROM idempotency_keys WHERE client_id = ? AND request_number = ?"
    result: str | None = db.execute(sql, (client_id, request_number)).get
    if result == _ERASED_RESULT:
        raise Refusal(
            "This request has already taken effect, but `ncp forget` has erased its result. Do not repeat it.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return result


def run_idempotently(db: DatabaseConnection, client_id: str, request_number: int, effect: Callable[[], str]) -> str:
    """Return the stored result for this key, or run `effect` and store its result in the same transaction."""
    result = find_stored_result(db, client_id, request_number)
    if result is None:
        result = effect()
        sql = "INSERT INTO idempotency_keys (client_id, request_number, created_at, result) VALUES (?, ?, ?, ?)"
        db.execute(sql, (client_id, request_number, db.clock(), result))
    return result


def erase_results(db: DatabaseConnection, record_ids: Collection[str]) -> None:
    """Erase the results that may name one of `record_ids`. Their keys stay, so a resent write revives no record."""
    if len(record_ids) > _MAX_SEARCHED_IDS:
        db.execute("UPDATE idempotency_keys SET result = ?1 WHERE result != ?1", (_ERASED_RESULT,))
        return
    for record_id in record_ids:
        sql = "UPDATE idempotency_keys SET result = ? WHERE instr(result, json_quote(?))"
        db.execute(sql, (_ERASED_RESULT, record_id))


def delete_expired_idempotency_keys(db: DatabaseConnection) -> None:
    """Delete the results that are older than a day."""
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", (db.clock() - _RETENTION_SECONDS,))
