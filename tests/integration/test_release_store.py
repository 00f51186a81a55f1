"""The store and the export of release 0.1.0 open without loss."""

import contextlib
import hashlib
import json
import socket
import subprocess
from collections import Counter

import apsw
import pytest

from ncp_broker.store import schema
from tests.support import release_fixtures
from tests.support.environment import assert_store_integrity, wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository
from tests.support.release_fixtures import list_columns, list_tables, load_fixture_json

# For each table of format 1: its current name, and the current names of its renamed columns.
CURRENT_NAMES = {
    "anchors": ("file_references", {"sums": "checksums", "copies": "occurrence_count"}),
    "arrivals": ("inbound_deliveries", {}),
    "asks": ("asks", {}),
    "boxes": ("canvas_positions", {}),
    "calls": ("idempotency_keys", {"link": "client_id", "number": "request_number", "at": "created_at"}),
    "chats": (
        "chats",
        {
            "folder": "working_directory",
            "seen_at": "last_seen_at",
            "link": "client_id",
            "blocked_by": "block_reason",
            "inbox": "inbox_socket",
            "reading": "transcript_state",
            "asks_first": "requires_approval",
            "own_turns": "automatic_turn_count",
        },
    ),
    "claim_waits": ("claim_waits", {}),
    "claims": ("claims", {"stem": "literal_prefix", "has_lapsed": "is_expired"}),
    "commits": ("commits", {"at": "committed_at"}),
    "counters": ("counters", {}),
    "decisions": ("decisions", {"stated": "initial_outcome"}),
    "deliveries": ("deliveries", {"may_pass": "is_reassignable"}),
    "edges": ("edges", {}),
    "edits": ("edits", {"at": "edited_at"}),
    "errands": ("headless_assignments", {"was_for": "original_recipient", "reader": "assignee"}),
    "events": ("events", {"at": "created_at", "what": "description"}),
    "evidence": ("evidence", {}),
    "handoffs": ("handoffs", {"taker": "assignee"}),
    "heirs": ("chat_successors", {"heir": "successor", "at": "created_at"}),
    "identities": ("identities", {"via": "source_project"}),
    "lines": ("chat_links", {"other": "peer", "is_drawn": "is_linked"}),
    "lookouts": ("file_watches", {"folders": "directories"}),
    "memo_notes": ("memo_notes", {}),
    "memos": ("memos", {}),
    "messages": ("messages", {}),
    "note_files": ("note_files", {}),
    "note_tasks": ("task_embeddings", {}),
    "notes": ("notes", {"reads": "read_count", "is_doubted": "has_negative_evidence"}),
    "offered_vectors": ("vectors", {}),
    "originals": ("raw_contents", {}),
    "outbox": ("outbox", {"names": "arguments", "at": "created_at"}),
    "outcomes": ("outcomes", {"at": "created_at"}),
    "passages": ("passages", {"words": "word_count"}),
    "prods": ("notifications", {"way": "kind"}),
    "projects": ("projects", {}),
    "reputations": ("reputations", {}),
    "review_files": ("review_files", {"outline": "line_checksums"}),
    "reviews": ("reviews", {}),
    "shares": (
        "shared_projects",
        {
            "position": "log_position",
            "stamp": "log_stamp",
            "refused": "rejected_count",
            "last_refusal": "last_rejection",
        },
    ),
    "sightings": ("note_impressions", {"uncounted": "pending_read_count"}),
    "signature_uses": ("signature_uses", {}),
    "spending": ("spending", {}),
    "states": ("agent_states", {}),
    "subagent_calls": ("subagent_calls", {"call": "call_id", "chat": "chat_key", "at": "created_at"}),
    "turn_notes": ("turn_notes", {}),
    "turns": ("turns", {"full": "full_result"}),
    "vectors": ("vectors", {}),
    "verdicts": ("verdicts", {}),
    "wakes": ("wakes", {"at": "created_at", "problem": "error"}),
    "warnings": ("conflict_attempts", {"tries": "attempt_count", "at": "attempted_at"}),
}
EDGE_TYPES = {"caused_by", "supersedes", "supports", "contradicts", "refines", "derived_from", "absorbs"}
RECORD_KINDS = {
    *("identity", "chat", "state", "line", "note", "edge", "anchor", "decision", "turn", "turn_note", "message"),
    *("delivery", "ask", "handoff", "edit", "commit", "outcome", "evidence", "reputation", "memo", "memo_note"),
    *("spending", "counter"),
}
CLAUDE_SESSION_ID = "11111111-1111-4111-8111-111111111111"
CODEX_SESSION_ID = "22222222-2222-4222-8222-222222222222"

# Sends the calls on its stdin under their original idempotency keys, as the release's client does after a restart.
RESEND_SCRIPT = """
import itertools, json
from ncp_sidecar.link import Link
calls = json.load(sys.stdin)
link = Link()
link._id, link._numbers = calls[0]["client_id"], itertools.count(calls[0]["request_number"])
print(json.dumps([link.call(call["tool"], call["arguments"], call["caller"]) for call in calls]))
"""


@pytest.fixture
def original_store(tmp_path):
    """Yield a connection to the unmodified format-1 store."""
    path = release_fixtures.extract_store(tmp_path / "original.db")
    with contextlib.closing(apsw.Connection(str(path))) as connection:
        yield connection


@pytest.fixture
def migrated_store(tmp_path):
    """Yield a connection to the migrated store. No broker runs on it, so only the migrations change it."""
    path = release_fixtures.extract_store(tmp_path / "migrated.db")
    with contextlib.closing(apsw.Connection(str(path))) as connection:
        connection.pragma("foreign_keys", True)
        schema.create_or_migrate_store(connection)
        yield connection


@pytest.fixture
def upgraded_environment(environment):
    """Return an environment whose broker has opened the release's store."""
    release_fixtures.install_store(environment)
    release_fixtures.start_broker_at_fixture_time(environment)
    return environment


def count_rows(connection, table, columns):
    """Return a multiset of the rows of `table`, restricted to `columns`."""
    column_list = ", ".join(f'{table}."{column}"' for column in columns)
    return Counter(connection.execute(f"SELECT {column_list} FROM {table}"))


def send_release_calls(environment):
    """Send the calls of `calls.json` with the release's client, and return their JSON results."""
    fixture_text = release_fixtures.relocate_paths(release_fixtures.read_fixture_text("calls.json"), environment)
    process = subprocess.run(
        release_fixtures.build_release_command(environment, RESEND_SCRIPT),
        input=json.dumps(json.loads(fixture_text)["calls"]).encode(),
        env=environment.variables,
        cwd=environment.project,
        stdout=subprocess.PIPE,
        check=True,
    )
    results = json.loads(process.stdout)
    assert not [result for result in results if result.get("isError")]
    return [result["structuredContent"] for result in results]


def select_fields(actual, expected):
    """Return the fields of `actual` that `expected` has, so that results can gain fields."""
    return {name: actual[name] for name in expected if name in actual}


def list_upgrade_backups(environment):
    return list(environment.home.backup_directory.glob("before-upgrade-*.db"))


def compute_conflict_digests(session_id, worktree_uri, claim_id, editor_chat_id):
    """Return the release's keys for an edit of the claimed `src/cache.py`, and a reset of the edited `src/pool.py`."""
    hashed_texts = [
        f"(('{session_id}', ''), {claim_id}, Target(worktree='{worktree_uri}', pattern='src/cache.py'))",
        f"(('{session_id}', ''), 'git reset --hard', [({editor_chat_id}, '{worktree_uri}', 'src/pool.py')])",
    ]
    return {hashlib.blake2b(text.encode(), digest_size=16).digest() for text in hashed_texts}


def test_fixtures_cover_every_table_edge_type_and_record_kind(original_store):
    assert original_store.pragma("user_version") == 1
    assert list_tables(original_store) == sorted(CURRENT_NAMES)
    assert not [table for table in CURRENT_NAMES if not original_store.execute(f"SELECT count(*) FROM {table}").get]
    assert {edge_type for (edge_type,) in original_store.execute("SELECT type FROM edges")} == EDGE_TYPES
    records = release_fixtures.parse_json_lines(release_fixtures.read_fixture_text("export.jsonl"))
    assert {record["kind"] for record in records} == RECORD_KINDS


def test_migration_preserves_local_and_remote_vectors(original_store, migrated_store):
    expected_rows = set(original_store.execute("SELECT * FROM vectors UNION ALL SELECT * FROM offered_vectors"))
    assert set(migrated_store.execute("SELECT passage, vector FROM vectors")) == expected_rows


@pytest.mark.parametrize("table", sorted(CURRENT_NAMES.keys() - {"edges", "vectors", "offered_vectors"}))
def test_migration_preserves_every_value(original_store, migrated_store, table):
    current_table, renamed_columns = CURRENT_NAMES[table]
    columns = list_columns(original_store, table)
    current_columns = [renamed_columns.get(column, column) for column in columns]
    assert count_rows(migrated_store, current_table, current_columns) == count_rows(original_store, table, columns)


def test_migration_preserves_edges_and_moves_merge_time_out_of_weight(original_store, migrated_store):
    expected_rows = Counter(
        (source, edge_type, target, 1, weight) if edge_type == "absorbs" else (source, edge_type, target, weight, None)
        for source, edge_type, target, weight in original_store.execute("SELECT src, type, dst, weight FROM edges")
    )
    assert count_rows(migrated_store, "edges", ["src", "type", "dst", "weight", "merged_at"]) == expected_rows


def test_migration_preserves_autoincrement_counters(original_store, migrated_store):
    sql = "SELECT name, seq FROM sqlite_sequence"
    expected_counters = {CURRENT_NAMES[table][0]: value for table, value in original_store.execute(sql)}
    assert expected_counters.items() <= dict(migrated_store.execute(sql)).items()


def test_upgraded_store_exports_release_records(upgraded_environment):
    release_fixtures.assert_export_matches_release(upgraded_environment)
    assert_store_integrity(upgraded_environment)


def test_upgraded_store_serves_searches(upgraded_environment):
    for query, expected_notes in load_fixture_json("answers.json")["searches"].items():
        notes = json.loads(upgraded_environment.run_cli_expecting_success("recall", query, "--json"))["notes"]
        # Scores and the lower ranks belong to the ranking, and not to the stored format.
        expected_note = {name: value for name, value in expected_notes[0].items() if name != "score"}
        assert select_fields(notes[0], expected_note) == expected_note


def test_upgraded_store_serves_semantic_search_from_stored_vectors(upgraded_environment):
    vectors_sql = "SELECT passage, vector FROM vectors"
    original_vectors = set(upgraded_environment.query_rows(vectors_sql))
    upgraded_environment.run_cli_expecting_success("config", "embedding.enabled", "true")
    agent = upgraded_environment.start_json_agent()
    agent.call_tool("ncp_peers")
    wait_until(lambda: upgraded_environment.get_status()["embedding"]["ready"])
    upgraded_environment.wait_until_embedded()
    # The query has no word in common with the note.
    assert (
        agent.call_json("ncp_fetch", query="billing documents annual numeration")["notes"][0]["chunk_id"]
        == "by-retired"
    )
    assert original_vectors < set(upgraded_environment.query_rows(vectors_sql))


def test_upgraded_store_delivers_waiting_message(upgraded_environment):
    (expected_message,) = load_fixture_json("answers.json")["auditor_inbox"]
    (message,) = upgraded_environment.start_json_agent("auditor").call_json("ncp_inbox")["messages"]
    assert select_fields(message, expected_message) == expected_message


def test_release_merge_can_be_undone(upgraded_environment):
    upgraded_environment.run_cli_expecting_success("consolidate", "--undo")
    edge_types = {edge["type"] for edge in upgraded_environment.export_records(kind="edge")}
    assert edge_types == EDGE_TYPES - {"absorbs"}


def test_transcript_is_resumed_at_stored_offset(upgraded_environment):
    chat = FakeHostChat(upgraded_environment)
    chat.id = CLAUDE_SESSION_ID
    (chat.transcript_path,) = upgraded_environment.root_directory.glob(f"sessions/{chat.id}/**/chat.jsonl")
    usage = {"input_tokens": 7, "output_tokens": 3}
    chat.append_transcript({"type": "assistant", "message": {"id": "m2", "model": "claude-sonnet-4-5", "usage": usage}})
    chat.submit_prompt()

    def get_token_counts():
        records = upgraded_environment.export_records(kind="spending")
        return [(record["input_tokens"], record["output_tokens"]) for record in records if record["agent"] == "claude"]

    stored_counts = [(10, 5)]
    wait_until(lambda: get_token_counts() != stored_counts)
    assert get_token_counts() == [(17, 8)]


def test_dashboard_keeps_its_port_and_drops_the_reusable_token(environment):
    release_fixtures.install_store(environment)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    state = json.loads(load_fixture_json("home_files.json")[".ncp/dashboard.json"]) | {"port": free_port}
    release_fixtures.write_home_files(environment, {".ncp/dashboard.json": json.dumps(state)})
    release_fixtures.start_broker_at_fixture_time(environment)
    assert json.loads(environment.run_cli_expecting_success("dashboard", "--no-open", "--json"))["url"].startswith(
        f"http://127.0.0.1:{free_port}/"
    )
    assert state["token"] not in environment.home.dashboard_file.read_text()


def test_format_1_backup_is_restored(environment):
    release_fixtures.install_home_files(environment)
    backup_path = release_fixtures.extract_store(environment.root_directory / "backup.db", environment)
    environment.run_cli_expecting_success("remember", "This note is newer than the backup.")
    environment.run_cli_expecting_success("restore", backup_path, "--yes")
    release_fixtures.start_broker_at_fixture_time(environment)
    release_fixtures.assert_export_matches_release(environment)


@pytest.mark.parametrize(
    ("arguments", "erased_text"),
    [
        pytest.param(["ttl"], b"set by TTL_SECONDS", id="note"),
        pytest.param(["repeat-2"], b"secret rotates", id="merged-notes"),
        pytest.param(["y971148802737520"], b"Audit the refund totals", id="message"),
        pytest.param(["planner-8379"], b"settlement runbook", id="chat"),
        pytest.param(["--project"], b"checkout outage", id="project"),
    ],
)
def test_forget_erases_from_format_1_upgrade_backup(upgraded_environment, arguments, erased_text):
    (backup_path,) = list_upgrade_backups(upgraded_environment)
    with contextlib.closing(apsw.Connection(str(backup_path), apsw.SQLITE_OPEN_READONLY)) as backup:
        assert backup.pragma("user_version") == 1
    assert erased_text in backup_path.read_bytes()

    upgraded_environment.run_cli_expecting_success("forget", *arguments, "--yes")

    home_files = [path for path in upgraded_environment.home.path.rglob("*") if path.is_file()]
    assert not [path for path in home_files if erased_text in path.read_bytes()]
    upgraded_environment.run_cli_expecting_success("restore", backup_path, "--yes")
    export_text = upgraded_environment.run_cli_expecting_success("export", "--all")
    assert "static generator" in export_text
    assert erased_text.decode() not in export_text
    assert_store_integrity(upgraded_environment)


def test_resent_calls_get_stored_results_and_have_no_second_effect(upgraded_environment):
    def list_written_records():
        kinds = ("note", "edge", "decision", "outcome", "memo", "turn", "ask", "handoff")
        records = upgraded_environment.export_records("--all")
        return [record for record in records if record["kind"] in kinds or record.get("from")]

    records_before = list_written_records()
    results = send_release_calls(upgraded_environment)
    for call, result in zip(load_fixture_json("calls.json")["calls"], results, strict=True):
        expected_result = {name: value for name, value in call["result"].items() if name != "unread"}
        if call["tool"] == "ncp_ask":  # It reports the current state of the stored ask, which was answered later.
            assert result["asks"][0]["id"] == expected_result["asks"][0]["id"]
            assert result["asks"][0]["answer"] == "Release 4.2."
        else:
            assert select_fields(result, expected_result) == expected_result
    assert list_written_records() == records_before


def test_signature_digests_equal_release_digests(environment):
    release_fixtures.install_home_files(environment)
    records = release_fixtures.load_expected_export(environment)
    identity = next(record for record in records if record["kind"] == "identity" and record["label"] == "signer")
    environment.run_cli_expecting_success("import", "-", stdin=json.dumps(identity).encode())
    environment.run_cli_expecting_success("identity", "list")  # Associates the key file with the identity.
    environment.start_agents("reviewer", "planner")
    send_release_calls(environment)
    sql = "SELECT lower(hex(key)), lower(hex(label)), lower(hex(details)) FROM signature_uses ORDER BY 1"
    assert list(map(list, environment.query_rows(sql))) == load_fixture_json("calls.json")["signature_uses"]


def test_release_signature_verifies_only_for_its_first_use(upgraded_environment):
    calls = load_fixture_json("calls.json")["calls"]
    arguments = next(call["arguments"] for call in calls if call["arguments"].get("chunk_id") == "summary")
    note = next(note for note in upgraded_environment.export_records(kind="note") if note["id"] == "summary")
    arguments |= {"written_by": "signer", "signature": note["signature"]}
    upgraded_environment.run_cli_expecting_success("config", "identity.require_signatures", "true")
    agent = upgraded_environment.start_json_agent()
    assert agent.call_json("ncp_write_memory", **arguments)["verified"]
    upgraded_environment.run_cli_expecting_success("config", "identity.require_signatures", "false")
    other_use = arguments | {"chunk_id": "other-edges", "edges": [{"dst": "ttl", "type": "supersedes"}]}
    assert not agent.call_json("ncp_write_memory", **other_use)["verified"]


def test_release_key_file_signs_new_notes(upgraded_environment):
    agent = upgraded_environment.start_json_agent("signer")
    assert agent.call_json("ncp_write_memory", content="Receipts are sent by email.")["verified"]


def test_conflict_digests_equal_release_digests(environment, original_store):
    # The digests cover an absolute path, so the formula is checked against the release's rows and then applied here.
    original_uri = f"file://{release_fixtures.ORIGINAL_HOME}/payments"
    release_digests = {key for (key,) in original_store.execute("SELECT key FROM warnings")}
    assert compute_conflict_digests(CODEX_SESSION_ID, original_uri, claim_id=2, editor_chat_id=7) == release_digests

    GitRepository.create_with_files(environment, {"src/cache.py": "TTL = 300\n", "src/pool.py": "SIZE = 8\n"})
    holder, other_chat = FakeHostChat(environment), FakeHostChat(environment, "codex")
    holder.call_tool("ncp_claim", paths=["src/*.py"])
    assert not holder.edit_file("src/pool.py")
    assert other_chat.edit_file("src/cache.py")
    assert other_chat.run_shell_tool("git reset --hard")
    ((claim_id, chat_id),) = environment.query_rows("SELECT id, chat FROM claims")
    expected_digests = compute_conflict_digests(other_chat.id, environment.project.as_uri(), claim_id, chat_id)
    assert {key for (key,) in environment.query_rows("SELECT key FROM conflict_attempts")} == expected_digests


def test_release_export_is_imported_and_exported_unchanged(environment):
    release_fixtures.install_home_files(environment)
    release_fixtures.start_broker_at_fixture_time(environment)
    records = release_fixtures.load_expected_export(environment)
    export_bytes = "".join(json.dumps(record) + "\n" for record in records).encode()
    report = json.loads(environment.run_cli_expecting_success("import", "-", "--json", stdin=export_bytes))
    assert report["errors"] == []
    assert report["imported"] == Counter(record["kind"] for record in records)
    # An import verifies each signature again, so equal `signer` fields show that the release's signatures verify.
    release_fixtures.assert_export_matches_release(environment)
