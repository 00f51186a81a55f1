"""The queries to the PostgreSQL server. Every method blocks, so use a client through `ThreadedConnection`."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from ncp_broker.bearer_auth import LOOPBACK_HOSTS
from ncp_broker.store.ids import generate_id
from ncp_broker.sync.entries import (
    LOG_ORDERED_KINDS,
    MAX_PAGE_BYTES,
    MAX_PAGE_ENTRIES,
    EntryKind,
    LogEntry,
    LogPage,
    SyncMachine,
)
from ncp_broker.sync.memberships import SyncMembership
from ncp_broker.sync.shared_projects import LogCursor
from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

logging.getLogger("psycopg").setLevel(logging.ERROR)

_SQL_DIRECTORY = Path(__file__).parent
POSTGRES_MIGRATIONS = [path.read_text("utf-8") for path in sorted((_SQL_DIRECTORY / "server_schema").glob("*.sql"))]

_SCHEMA_LOCK_KEY = int.from_bytes(b"NCP")
_NUMBERED_NAME_PREFIX_LENGTH = 11  # leaves space for a number within the limit of a machine's name
_HAS_CHECKPOINT_SQL = "ncp.has_checkpoint(%(project)s, %(checkpoint_position)s, %(checkpoint_stamp)s)"

# With these, a connection that drops silently is detected within 30 seconds.
_TIMEOUT_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}

# Entries for other machines, and those that this connection wrote, are selected without a body to advance the cursor.
_READ_PAGE_SQL = f"""
    SELECT position, kind, body::text, vector, extract(epoch FROM now() - at)::float8, machine FROM (
        SELECT *, sum(octet_length(body::text))
                  OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS preceding_bytes
        FROM (
            SELECT position, at, kind, machine, CASE WHEN is_relevant THEN body END AS body,
                   CASE WHEN is_relevant THEN vector END AS vector
            FROM ncp.log, LATERAL (
                SELECT coalesce(recipient = %(machine)s, TRUE)
                   AND (writer != %(writer)s OR kind = ANY (%(log_ordered_kinds)s))
            ) AS relevance (is_relevant)
            WHERE project = %(project)s AND position > %(position)s AND position <= %(head_position)s
              AND body IS NOT NULL
            ORDER BY position LIMIT {MAX_PAGE_ENTRIES}
        ) AS page
    ) AS sized_page WHERE coalesce(preceding_bytes, 0) < {MAX_PAGE_BYTES} ORDER BY position
"""


class _LogRow(NamedTuple):
    """A row of `_READ_PAGE_SQL`."""

    position: int
    kind: EntryKind
    body_json: str | None
    vector: bytes | None
    age_seconds: float
    machine_id: str


class PostgresClient:
    """One connection to the server of a shared project."""

    def __init__(self, membership: SyncMembership) -> None:
        self._membership = membership
        self._writer_id = generate_id()  # marks this connection's entries and notifications
        self._connection: psycopg.Connection | None = None
        self._server_project_id = 0
        self._appended_position = 0  # the head after the last append, until a checkpoint covers it

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise a `Refusal` for a psycopg error, with only its first line, because the rest may quote an entry."""
        try:
            yield
        except psycopg.Error as error:
            first_line = " ".join(str(error).strip().partition("\n")[0].split())
            raise Refusal(
                f"PostgreSQL at {self._membership.url}: {first_line.removesuffix('.')}.", ErrorCode.SYNC_SERVER_FAILED
            ) from None

    def open_connection(self) -> None:
        """Connect to the server. TLS is required for a remote host, unless the URL sets `sslmode`."""
        url_options = conninfo_to_dict(self._membership.url)
        hosts = str(url_options.get("hostaddr") or url_options.get("host", "")).split(",")
        is_local = all(host in (*LOOPBACK_HOSTS, "::1", "") or host.startswith("/") for host in hosts)
        options: dict[str, Any] = {
            **_TIMEOUT_OPTIONS,
            "application_name": "ncp",
            "sslmode": "prefer" if is_local else "require",
            **url_options,
            "password": self._membership.password,
            "client_encoding": "utf8",
        }
        self._connection = psycopg.connect(autocommit=True, **options)
        # Override the server's defaults: `ncp.append` needs this isolation level, and the outbox durable commits.
        self._execute_sql("SET default_transaction_isolation = 'read committed'; SET synchronous_commit = on")
        self._execute_sql("SET statement_timeout = '5min'; SET idle_in_transaction_session_timeout = '1min'")

    def close(self) -> None:
        """Close the connection, if it was opened."""
        if self._connection:
            self._connection.close()

    def register_machine(self, *, rename_machine: bool = False) -> list[SyncMachine]:
        """Create the schema, the project and this machine if they are missing, and return the project's machines."""
        assert self._connection
        with self._connection.transaction():
            self._execute_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK_KEY})")
            self._migrate_schema()
            # The role may lack the privilege to install pgvector, and replication does not depend on it.
            with contextlib.suppress(errors.ProgrammingError, errors.NotSupportedError), self._connection.transaction():
                self._install_pgvector()
            self._server_project_id = self._find_project_id() or self._fetch_value(
                "INSERT INTO ncp.projects (name) VALUES (%(name)s) RETURNING id", name=self._membership.name
            )
            self._save_machine(rename_machine=rename_machine)
        return self._list_machines()

    def is_cursor_valid(self, cursor: LogCursor) -> bool:
        """Return False if the log lacks the checkpoint of `cursor`, as after the server was emptied or restored."""
        return bool(self._fetch_value(f"SELECT {_HAS_CHECKPOINT_SQL}", **_build_checkpoint_bindings(cursor)))

    def report_progress(self, cursor: LogCursor) -> LogCursor:
        """Report that the store has the entries up to `cursor`, and return it with the log's head as its checkpoint.

        The server then empties the mail that this machine has stored, and compacts the log.
        """
        sql = f"""
            SELECT (checkpoint).last_position, (checkpoint).last_stamp FROM (
                SELECT ncp.advance_machine(%(project)s, %(machine)s, %(position)s) AS checkpoint
                WHERE {_HAS_CHECKPOINT_SQL} AND EXISTS (
                    SELECT FROM ncp.machines
                    WHERE project = %(project)s AND id = %(machine)s AND seen_position >= %(appended_position)s
                )
            ) AS advanced
        """
        row = self._execute_sql(
            sql,
            position=cursor.log_position,
            appended_position=self._appended_position,
            **_build_checkpoint_bindings(cursor),
        ).fetchone()
        if not row:
            raise _create_replaced_log_error()
        self._appended_position = 0
        head_position, head_stamp = row
        return cursor._replace(checkpoint_position=head_position, log_stamp=head_stamp)

    def send_heartbeat(self, chats_json: str, *, notify_peers: bool) -> None:
        """Publish this machine's open chats."""
        sql = """
            WITH updated_machine AS (
                UPDATE ncp.machines SET chats = %(chats)s::json, seen_at = now()
                WHERE project = %(project)s AND id = %(machine)s
            ) SELECT pg_notify('ncp_' || %(project)s, %(writer)s) WHERE %(notify_peers)s
        """
        self._execute_sql(sql, chats=chats_json, notify_peers=notify_peers)

    def clear_open_chats(self) -> None:
        """Publish that this machine has no open chats. This does not require `register_machine`."""
        self._server_project_id = self._find_project_id() or 0
        self.send_heartbeat("[]", notify_peers=True)

    def append_entries(self, entries: Sequence[LogEntry], cursor: LogCursor) -> None:
        """Append `entries` in one statement. The server skips duplicates, and entries on an erased subject."""
        sql = f"""
            SELECT ncp.append(
                %(project)s, %(machine)s, %(writer)s, %(ages)b::float8[], %(recipients)b::text[], %(kinds)b::text[],
                %(subjects)b::text[], %(keys)b::bytea[], %(bodies)b::text[], %(vectors)b::bytea[],
                %(dependency_lists)b::text[]
            ) WHERE {_HAS_CHECKPOINT_SQL}
        """
        head_position = self._fetch_value(
            sql,
            ages=[entry.age_seconds for entry in entries],
            recipients=[entry.recipient for entry in entries],
            kinds=[entry.kind for entry in entries],
            subjects=[entry.subject for entry in entries],
            keys=[entry.deduplication_key for entry in entries],
            bodies=[entry.body_json for entry in entries],
            vectors=[entry.vector for entry in entries],
            dependency_lists=[json.dumps(entry.dependencies) for entry in entries],
            **_build_checkpoint_bindings(cursor),
        )
        if head_position is None:
            raise _create_replaced_log_error()
        self._appended_position = head_position

    def read_log_page(self, cursor: LogCursor) -> LogPage:
        """Report `cursor` as applied, and return the page of entries after it."""
        self._check_project_and_schema()
        cursor = self.report_progress(cursor)
        result = self._execute_sql(
            _READ_PAGE_SQL,
            position=cursor.log_position,
            head_position=cursor.checkpoint_position,
            log_ordered_kinds=list(LOG_ORDERED_KINDS),
        )
        rows = [_LogRow(*row) for row in result]
        entries = [
            LogEntry(
                row.kind,
                _parse_entry_body(row.body_json),
                vector=row.vector,
                age_seconds=row.age_seconds,
                machine_id=row.machine_id,
            )
            for row in rows
            if row.body_json
        ]
        next_position = rows[-1].position if rows else cursor.checkpoint_position
        return LogPage(entries, cursor._replace(log_position=next_position), self._list_machines())

    def list_erasures(self, cursor: LogCursor) -> list[LogEntry]:
        """Return the erasure entries up to `cursor`."""
        sql = """
            SELECT body::text, machine FROM ncp.log
            WHERE project = %(project)s AND kind = 'erasure' AND position <= %(position)s AND body IS NOT NULL
        """
        rows = self._execute_sql(sql, position=cursor.log_position)
        return [LogEntry("erasure", _parse_entry_body(body), machine_id=machine_id) for body, machine_id in rows]

    def subscribe_to_notifications(self, query_client: PostgresClient) -> None:
        """Listen for changes to the project that `query_client` registered, other than those that it makes."""
        self._writer_id = query_client._writer_id
        self._execute_sql(f"LISTEN ncp_{query_client._server_project_id}")

    def wait_for_notification(self, timeout_seconds: float) -> bool:
        """Wait for a notification, and return whether another machine sent one."""
        assert self._connection
        notifications = list(self._connection.notifies(timeout=timeout_seconds, stop_after=1))
        return any(notification.payload != self._writer_id for notification in notifications)

    def _execute_sql(self, sql: str, **bindings: object) -> psycopg.Cursor:
        """Run `sql`, which may also use the bindings `project`, `machine` and `writer`."""
        assert self._connection
        if "%(" not in sql:  # psycopg accepts several statements at once only without bindings
            return self._connection.execute(sql.encode())
        bindings |= {"project": self._server_project_id, "machine": self._membership.machine, "writer": self._writer_id}
        return self._connection.execute(sql.encode(), bindings)

    def _fetch_value(self, sql: str, **bindings: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self._execute_sql(sql, **bindings).fetchone()
        return row[0] if row else None

    def _migrate_schema(self) -> None:
        if not self._fetch_value("SELECT to_regclass('ncp.version')"):
            # IF NOT EXISTS would require the privilege to create a schema, even if this one exists.
            if not self._fetch_value("SELECT to_regnamespace('ncp')"):
                self._execute_sql("CREATE SCHEMA ncp")
            self._execute_sql("CREATE TABLE ncp.version AS SELECT 0 AS number")
        version = self._fetch_value("SELECT number FROM ncp.version")
        _check_schema_version(version)
        for migration in POSTGRES_MIGRATIONS[version:]:
            self._execute_sql(f"{migration}; UPDATE ncp.version SET number = number + 1")

    def _install_pgvector(self) -> None:
        sql = "SELECT to_regclass('ncp.passages') IS NULL FROM pg_available_extensions WHERE name = 'vector'"
        if self._fetch_value(sql):
            self._execute_sql((_SQL_DIRECTORY / "pgvector.sql").read_text("utf-8"))

    def _find_project_id(self) -> int | None:
        sql = "SELECT id FROM ncp.projects WHERE name = %(name)s"
        project_id: int | None = self._fetch_value(sql, name=self._membership.name)
        return project_id

    def _save_machine(self, *, rename_machine: bool) -> None:
        """Insert or rename this machine. Names appear in addresses, so one that is in use gains a number."""
        names_by_id = {machine.id: machine.name for machine in self._list_machines()}
        current_name = names_by_id.pop(self._membership.machine, None)
        if current_name and not rename_machine:
            return
        requested_name = self._membership.machine_name
        prefix = requested_name[:_NUMBERED_NAME_PREFIX_LENGTH]
        candidates = [requested_name, *(f"{prefix}-{number}" for number in range(2, len(names_by_id) + 2))]
        sql = """
            INSERT INTO ncp.machines (project, id, name) VALUES (%(project)s, %(machine)s, %(name)s)
            ON CONFLICT (project, id) DO UPDATE SET name = excluded.name
        """
        self._execute_sql(sql, name=next(name for name in candidates if name not in names_by_id.values()))

    def _list_machines(self) -> list[SyncMachine]:
        sql = """
            SELECT id, name, chats::text, extract(epoch FROM now() - seen_at)::float8
            FROM ncp.machines WHERE project = %(project)s ORDER BY name
        """
        return [SyncMachine(*row) for row in self._execute_sql(sql)]

    def _check_project_and_schema(self) -> None:
        """Raise a `Refusal` unless the project exists and the schema's version is supported."""
        version = self._fetch_value("SELECT number FROM ncp.projects, ncp.version WHERE id = %(project)s")
        if version is None:
            raise Refusal(
                f"The shared project {self._membership.name} has been deleted from the server.",
                ErrorCode.PROJECT_NOT_FOUND,
            )
        _check_schema_version(version)


def _build_checkpoint_bindings(cursor: LogCursor) -> dict[str, object]:
    position = cursor.checkpoint_position or cursor.log_position
    return {"checkpoint_position": position, "checkpoint_stamp": cursor.log_stamp}


def _create_replaced_log_error() -> Refusal:
    return Refusal(
        "The server's log has lost entries, as after a restore. NCP reconnects and sends them again.",
        ErrorCode.SYNC_SERVER_FAILED,
    )


def _parse_entry_body(body_json: str) -> JsonObject:
    """Parse an entry's body. An invalid one becomes an empty object, which its handler then rejects."""
    body = jsonrpc.decode_frame(body_json.encode())
    return body if isinstance(body, dict) else {}


def _check_schema_version(version: int) -> None:
    if version > len(POSTGRES_MIGRATIONS):
        raise Refusal(
            f"A newer NCP has upgraded the server's schema to version {version}. "
            "Upgrade NCP on this machine too; no change is lost meanwhile.",
            ErrorCode.FORMAT_TOO_NEW,
        )
