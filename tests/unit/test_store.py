"""The store's schema, migrations, typed reads, idempotency keys and event log."""

import contextlib
import re
from typing import NamedTuple

import apsw
import pytest

from ncp_broker.store import events, idempotency, pipeline_filter, schema
from ncp_sidecar.errors import Refusal


class ProjectRow(NamedTuple):
    id: int
    root: str


def read_normalized_schema(db):
    """Return each object's definition without comments, identifier quotes or whitespace."""
    rows = db.execute("SELECT name, sql FROM sqlite_schema WHERE sql IS NOT NULL")
    return {name: re.sub(r"""--.*|["'\s]""", "", sql) for name, sql in rows}


def test_a_new_store_equals_the_result_of_all_migrations(db):
    with contextlib.closing(apsw.Connection(":memory:")) as migrated:
        schema.apply_migrations(migrated)
        assert read_normalized_schema(db) == read_normalized_schema(migrated)
        for sql in ("PRAGMA user_version", "PRAGMA application_id", "SELECT id, root FROM projects"):
            assert db.execute(sql).fetchall() == migrated.execute(sql).fetchall()


def test_a_later_migration_runs_once_and_keeps_the_data(db):
    db.execute("INSERT INTO projects (id, root, uid) VALUES (1, 'kept', 'kept')")
    migrations = [*schema.STORE_MIGRATIONS, "ALTER TABLE projects ADD COLUMN name TEXT DEFAULT 'new'"]
    schema.apply_migrations(db, migrations)
    schema.apply_migrations(db, migrations)
    assert db.execute("SELECT root, name FROM projects WHERE id = 1").get == ("kept", "new")
    with pytest.raises(Refusal) as raised:
        schema.check_store_format(db)
    assert raised.value.code == "format_too_new"


def test_a_failed_migration_leaves_the_previous_version(db):
    with pytest.raises(apsw.SQLError):
        schema.apply_migrations(db, [*schema.STORE_MIGRATIONS, "DELETE FROM projects; SELECT no_such_function()"])
    assert db.pragma("user_version") == len(schema.STORE_MIGRATIONS)
    assert db.execute("SELECT count(*) FROM projects").get == 1


def test_typed_reads_require_matching_column_names(db):
    assert db.fetch_all(ProjectRow, "SELECT id, root FROM projects") == [ProjectRow(0, "")]
    assert db.fetch_one(ProjectRow, "SELECT id, root FROM projects WHERE id = ?", (7,)) is None
    with pytest.raises(TypeError):
        db.fetch_all(ProjectRow, "SELECT root, id FROM projects")


def test_a_failed_savepoint_discards_its_deferred_statements(db):
    sql = "INSERT INTO projects (root, uid) VALUES (?1, ?1)"
    with db.open_transaction():
        db.defer_until_commit(sql, ("kept",))
        with contextlib.suppress(ValueError), db.open_savepoint():
            db.defer_until_commit(sql, ("discarded",))
            raise ValueError
    assert db.execute("SELECT root FROM projects WHERE id").fetchall() == [("kept",)]


def test_an_idempotency_key_returns_its_first_result_for_a_day(db, clock):
    assert idempotency.run_idempotently(db, "client", 1, lambda: "first") == "first"
    clock.advance_time(hours=23)
    idempotency.delete_expired_idempotency_keys(db)
    assert idempotency.run_idempotently(db, "client", 1, lambda: "second") == "first"
    clock.advance_time(hours=2)
    idempotency.delete_expired_idempotency_keys(db)
    assert idempotency.run_idempotently(db, "client", 1, lambda: "third") == "third"


def test_events_are_kept_for_a_week(db, clock, location):
    events.record_event(db, location.project_id, "chat", "old")
    clock.advance_time(hours=6 * 24)
    events.record_event(db, location.project_id, "chat", "recent")
    clock.advance_time(hours=2 * 24)
    events.delete_expired_events(db)
    assert [event.description for event in events.list_events_after(db, 0, None)] == ["recent"]


@pytest.mark.parametrize(
    ("build_predicate", "pipeline", "expected"),
    [
        (pipeline_filter.build_visibility_predicate, "", [""]),
        (pipeline_filter.build_visibility_predicate, "a", ["", "a"]),
        (pipeline_filter.build_inclusive_predicate, "", ["", "a", "b"]),
        (pipeline_filter.build_inclusive_predicate, "a", ["", "a"]),
        (pipeline_filter.build_exact_predicate, "", ["", "a", "b"]),
        (pipeline_filter.build_exact_predicate, "a", ["a"]),
    ],
)
def test_pipeline_predicates(db, build_predicate, pipeline, expected):
    sql = f"""SELECT value FROM json_each('["", "a", "b"]') WHERE {build_predicate("value")}"""
    assert [value for (value,) in db.execute(sql, {"pipeline": pipeline})] == expected
