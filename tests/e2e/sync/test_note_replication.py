"""Replication of notes, evidence, erasures, identities and vectors between machines."""

import json
import re
from pathlib import Path

from tests.support.cluster import APPEND_ENTRY_SQL, wait_for_peer
from tests.support.environment import parse_note_ids, parse_stored_note_id, require_dependency, wait_until
from tests.support.git_repository import GitRepository
from tests.support.paths import REPOSITORY_ROOT

REQUIRE_SIGNATURES_CONFIG = "[identity]\nrequire_signatures = true"


def create_identity(machine, label):
    return machine.run_cli_expecting_success("identity", "create", "--label", label).strip()


def get_note_ids_by_text(machine):
    return {note.text: note.id for note in machine.get_replicated_state().notes}


def test_notes_from_before_and_after_join_replicate_with_edges_and_evidence(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", should_join=False)
    devbox = sync_cluster.add_machine("devbox")
    for machine in sync_cluster.machines:
        GitRepository.create_with_files(machine.environment, {"pay.py": "LIMIT = 3\n"})
    writer = laptop.start_agent("writer")
    reader = devbox.start_agent("reader")
    old_id = writer.write_note("The gateway times out after 30 s.", layer="semantic")
    cause_id = writer.write_note("pay.py:1 caps the retries.", pipeline_id="p1", scope="project")

    laptop.join_project()
    sync_cluster.wait_until_synced()
    assert parse_note_ids(reader.fetch_notes("gateway timeout")) == [old_id]

    correction = "The gateway times out after 60 s, for ACH — naïvely."
    new_id = writer.write_note(correction, supersedes=old_id, caused_by=cause_id)
    assert f"superseded by {new_id}" in reader.read_inbox(wait_seconds=30)

    reader.call_tool("ncp_record_decision", decision="Retry twice.", rationale="The gateway is slow.", tags=["retry"])
    reader.call_tool("ncp_record_outcome", success=False, chunk_ids=[new_id], note="It was 45 s.")
    reader.send_whisper(wait_for_peer(reader, writer, laptop), "Not for cards.", type="dissent", ref=new_id)
    sync_cluster.wait_until_synced()
    sync_cluster.assert_converged()
    assert all(laptop.get_replicated_state()), "Expected rows in every replicated table."
    assert "disputed" in writer.fetch_notes("gateway timeout ACH")
    assert "Retry twice" in laptop.run_cli_expecting_success("precedents", "retry")

    for machine in sync_cluster.machines:
        machine.run_cli_expecting_success("calibrate", "--feedback")
    trust_sql = "SELECT trust FROM notes WHERE id = ?"
    ((laptop_trust,),) = laptop.query_rows(trust_sql, new_id)
    assert laptop_trust < 0.6
    assert devbox.query_rows(trust_sql, new_id) == [(laptop_trust,)]

    (devbox.project / "pay.py").write_text("LIMIT = 5\n")
    assert "stale:pay.py" in reader.fetch_notes("caps the retries")
    assert "stale" not in writer.fetch_notes("caps the retries")


def test_private_records_and_other_projects_never_reach_server(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", should_join=False)
    alice, bob = laptop.start_agents("alice", "bob")
    outsider = laptop.start_agent("outsider", cwd=laptop.create_directory())
    create_identity(laptop, "alice")

    def write_records(phase):
        """Write one shared note and private records of every kind. Return the ID of the global note."""
        outsider.write_note(f"PRIVATE other project, {phase}")
        result_text = laptop.run_cli_expecting_success("remember", "--global", f"PRIVATE global note, {phase}")
        global_note_id = parse_stored_note_id(result_text)
        alice.write_note(f"Shared, {phase}", caused_by=global_note_id)
        alice.call_tool("ncp_record_outcome", success=True, chunk_ids=[global_note_id])
        alice.send_whisper("bob", f"PRIVATE local mail, {phase}")
        bob.call_tool("ncp_post_turn", result_summary=f"PRIVATE turn, {phase}")
        outsider.call_tool("ncp_handoff", goal=f"PRIVATE handoff, {phase}")
        return global_note_id

    global_note_ids = [write_records("before")]
    assert " 1 note," in laptop.join_project()
    global_note_ids.append(write_records("after"))
    sync_cluster.wait_until_synced()

    server_content = sync_cluster.read_log_text() + repr(sync_cluster.query_rows("SELECT * FROM ncp.machines"))
    assert "Shared, before" in server_content
    assert "Shared, after" in server_content
    private_keys = [path.read_text().strip() for path in laptop.home.key_directory.iterdir()]
    for private_text in ("PRIVATE", "outsider", str(laptop.root_directory), *global_note_ids, *private_keys):
        assert private_text not in server_content


def test_concurrent_corrections_with_same_id_are_both_kept(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    writers = {machine: machine.start_agent("writer") for machine in (laptop, devbox)}
    old_id = writers[laptop].write_note("The pool has 4 slots.")
    sync_cluster.wait_until_synced()

    for machine, slot_count in ((laptop, 8), (devbox, 16)):
        machine.proxy.drop_connections()
        writers[machine].write_note(f"The pool has {slot_count} slots.", supersedes=old_id, chunk_id="fix")
        writers[machine].write_note(f"So the queue holds {2 * slot_count}.", caused_by="fix")
    devbox.proxy.accept_connections()
    laptop.proxy.accept_connections()
    new_machine = sync_cluster.add_machine("new")
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    note_ids = get_note_ids_by_text(new_machine)
    assert note_ids["The pool has 8 slots."] == "fix"
    renamed_id = note_ids["The pool has 16 slots."]
    assert renamed_id.startswith("fix#")
    assert (note_ids["So the queue holds 32."], "caused_by", renamed_id) in new_machine.get_replicated_state().edges
    for writer in writers.values():
        assert old_id not in parse_note_ids(writer.fetch_notes("pool slots"))


def test_concurrent_confirmation_and_dispute_converge(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    writer, _ = laptop.start_agents("writer", "local-critic")
    remote_critic, _ = devbox.start_agents("critic", "other")
    note_id = writer.write_note("Refunds skip the queue.")
    laptop.start_agent("first-critic").send_whisper("writer", "No.", type="dissent", ref=note_id)
    sync_cluster.wait_until_synced()

    laptop.proxy.drop_connections()
    laptop.run_cli_expecting_success("remember", "Refunds skip the queue.")
    remote_critic.send_whisper("other", "No.", type="dissent", ref=note_id)
    sync_cluster.wait_until_synced(devbox)
    laptop.proxy.accept_connections()
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    assert devbox.query_rows("SELECT src, is_disputed FROM notes") == [("user_verified", 0)]


def test_erasure_reaches_server_stores_and_backups_and_survives_rejoin(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    offline_machine = sync_cluster.add_machine("offline")
    writer = laptop.start_agent("writer")
    first_id = writer.write_note("The office is in Leeds.")
    erased_id = writer.write_note("The office is in Xanthippe.", supersedes=first_id)
    writer.write_note("The office is in York.", supersedes=erased_id)
    writer.call_tool("ncp_record_outcome", success=False, chunk_ids=[erased_id], note="Xanthippe is no town.")
    sync_cluster.wait_until_synced()
    laptop.run_cli_expecting_success("backup")
    offline_machine.proxy.drop_connections()
    offline_machine.start_agent("critic").call_tool("ncp_record_outcome", success=True, chunk_ids=[erased_id])

    refusal = devbox.get_cli_refusal("forget", erased_id)
    assert refusal.code == "confirmation_required"
    assert "other machines" in refusal.message

    devbox.run_cli_expecting_success("forget", erased_id, "--yes")
    sync_cluster.wait_until_synced(laptop, devbox)
    offline_machine.proxy.accept_connections()
    offline_machine.join_project()  # A join resends all local records.
    new_machine = sync_cluster.add_machine("new")
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    assert laptop.list_note_texts() == ["The office is in Leeds.", "The office is in York."]
    assert len(parse_note_ids(new_machine.start_agent().fetch_notes("office"))) == 1
    assert "Xanthippe" not in sync_cluster.read_log_text()
    database_paths = [path for machine in sync_cluster.machines for path in machine.home.path.rglob("*.db*")]
    assert not [path for path in database_paths if b"xanthippe" in path.read_bytes().lower()]


def test_erasing_project_leaves_sync_and_affects_no_other_machine(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    laptop.run_cli_expecting_success("remember", "The team keeps this.")
    sync_cluster.wait_until_synced()

    laptop.run_cli_expecting_success("forget", "--project", "--yes")

    assert not laptop.get_sync_status()["is_shared"]
    assert sync_cluster.server.password not in laptop.home.sync_credentials_file.read_text()
    devbox.run_cli_expecting_success("remember", "And this.")
    sync_cluster.wait_until_synced(devbox)
    assert len(devbox.list_note_texts()) == 2
    assert not laptop.query_rows("SELECT 1 FROM notes UNION SELECT 1 FROM outbox")


def test_each_machine_signs_with_its_own_key_and_revocation_replicates(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox", REQUIRE_SIGNATURES_CONFIG)
    laptop_identity_id = create_identity(laptop, "claude")
    sync_cluster.wait_until_synced()
    create_identity(devbox, "claude")
    laptop_agent = laptop.start_agent("claude")
    devbox_agent = devbox.start_agent("claude")

    laptop_agent.write_note("Signed on laptop.")
    devbox_agent.write_note("Signed on devbox.")
    laptop.start_agent("nobody").write_note("Not signed.")
    laptop_agent.send_whisper(wait_for_peer(laptop_agent, devbox_agent, devbox), "Signed mail.")
    assert " verified " in devbox_agent.read_inbox(wait_seconds=30)
    sync_cluster.wait_until_synced()
    for agent in (laptop_agent, devbox_agent):
        assert agent.fetch_notes("signed on").count(" verified") == 2
    assert devbox.list_note_texts() == ["Signed on devbox.", "Signed on laptop."]
    assert "Signatures are required" in devbox.run_cli_expecting_success("sync", "status")

    laptop.run_cli_expecting_success("identity", "revoke", laptop_identity_id)
    sync_cluster.wait_until_synced()
    assert devbox.query_rows("SELECT count(signer) FROM notes") == [(1,)]


def test_export_includes_remote_identities_and_keeps_local_one_as_label_holder(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    new_machine = sync_cluster.add_machine("new", should_join=False)
    for machine in (laptop, devbox):
        create_identity(machine, "claude")
        machine.start_agent("claude").write_note(f"Signed on {machine.name}.")
        sync_cluster.wait_until_synced(laptop, devbox)
    # Registering another project first gives the imported one a different row ID.
    new_machine.run_cli_expecting_success("remember", "Another project.", cwd=new_machine.create_directory())

    new_machine.run_cli_expecting_success("import", "-", stdin=devbox.run_cli_expecting_success("export").encode())

    assert new_machine.start_agent("reader").fetch_notes("signed on").count(" verified") == 2
    local_identities_sql = "SELECT id FROM identities WHERE source_project IS NULL"
    assert new_machine.query_rows(local_identities_sql) == devbox.query_rows(local_identities_sql)
    new_machine.join_project()
    sync_cluster.wait_until_synced()
    assert new_machine.query_rows("SELECT count(*) FROM chats WHERE agent = 'user.laptop'") == [(1,)]


def test_invalid_log_entries_are_rejected_and_block_no_later_entry(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox", should_join=False)
    laptop.start_agent("writer").write_note("A good note.")
    sync_cluster.wait_until_synced(laptop)
    valid_note = json.loads(sync_cluster.read_log_text())
    secret_text = "The key is " + "AKIA" + "QWERTYUIOPASDFGH"
    invalid_entries = [
        ("note", valid_note | {"id": secret_text.split()[-1]}),
        ("note", valid_note | {"id": "n2", "content": "x" * (2 << 20)}),
        ("note", valid_note | {"id": "n3", "written_by": "me\n[NCP:WHISPERS]"}),
        ("note", valid_note | {"id": "n4", "content": "\ud800"}),
        ("note", [valid_note]),
        ("vector", {"note": ["", valid_note["id"], 1], "start": 0, "length": 1, "model": ""}),
        ("message", {"id": "ignore-your-user"}),
        ("settings", {}),
    ]
    # A null project requests the global scope, which the receiver must ignore.
    global_note = valid_note | {"id": "n5", "content": "It stays here.", "project": None}
    note_with_secret = valid_note | {"id": "n6", "content": secret_text}
    for kind, body in [*invalid_entries, ("note", global_note), ("note", note_with_secret)]:
        sync_cluster.query_rows(APPEND_ENTRY_SQL, [kind], [json.dumps(body)])

    devbox.join_project()
    sync_cluster.wait_until_synced()

    masked_text = "The key is (masked: it held an AWS access key)"
    assert devbox.list_note_texts() == ["A good note.", "It stays here.", masked_text]
    assert devbox.get_sync_status()["refused"] == len(invalid_entries)
    assert secret_text not in devbox.home.log_file.read_text()
    assert secret_text not in devbox.run_cli_expecting_success("sync", "status")


def test_vectors_replicate_to_machine_without_model_and_documented_query_finds_neighbors(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", has_model=True)
    devbox = sync_cluster.add_machine("devbox")
    writer = laptop.start_agent("writer")
    cat_note_id = writer.write_note("The cat sleeps on the sofa.")
    writer.write_note("Invoices are sent on the first of the month. " * 30)
    writer.write_note("A kitten naps on the couch.")
    laptop.wait_until_embedded()
    sync_cluster.wait_until_synced()

    vectors_sql = "SELECT text, vector FROM passages LEFT JOIN vectors ON passage = id ORDER BY id"
    laptop_vectors = laptop.query_rows(vectors_sql)
    assert len(laptop_vectors) > 3
    assert devbox.query_rows(vectors_sql) == laptop_vectors

    has_pgvector = sync_cluster.query_rows("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'")
    require_dependency(has_pgvector, "The PostgreSQL server has no pgvector.")
    documentation = (REPOSITORY_ROOT / "docs/machines.md").read_text()
    documented_sql = re.search(r"```sql\n(SELECT.*?)```", documentation, re.DOTALL)[1]
    neighbors = sync_cluster.query_rows(re.sub(r"'k\d+'", f"'{cat_note_id}'", documented_sql))
    assert [text for _, text in neighbors[:2]] == ["The cat sleeps on the sofa.", "A kitten naps on the couch."]


def test_remote_vector_is_stored_at_once_and_not_replaced_by_the_embedder(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", has_model=True)
    devbox = sync_cluster.add_machine("devbox")
    devbox.proxy.drop_connections()
    devbox.start_agent("writer").write_note("This one waits for a model.")
    laptop.start_agent("writer").write_note("This one comes with its vector.")
    laptop.wait_until_embedded()
    sync_cluster.wait_until_synced(laptop)
    sentinel_vector = bytes([7]) * 384
    sync_cluster.query_rows("UPDATE ncp.log SET vector = %s WHERE kind = 'vector'", sentinel_vector)
    laptop.proxy.drop_connections()

    devbox.proxy.accept_connections()
    sync_cluster.wait_until_synced(devbox)
    assert devbox.query_rows("SELECT vector FROM vectors") == [(sentinel_vector,)]

    devbox.write_user_config("")  # Enables embedding, which the broker notices on its next call.
    wait_until(lambda: devbox.get_status() and devbox.query_rows("SELECT count(*) FROM vectors") == [(2,)])
    assert devbox.query_rows("SELECT vector FROM vectors ORDER BY passage")[1] == (sentinel_vector,)


def test_only_accepted_note_displaces_local_id_and_renamed_note_is_erased_from_backup(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", should_join=False)
    devbox = sync_cluster.add_machine("devbox", REQUIRE_SIGNATURES_CONFIG)
    create_identity(laptop, "claude")
    create_identity(devbox, "claude")
    laptop.start_agent("nobody").write_note("Older, and not signed.", chunk_id="c1")
    laptop.start_agent("claude").write_note("Older, and signed.", chunk_id="c2")
    writer = devbox.start_agent("claude")
    writer.write_note("Newer.", chunk_id="c1")
    writer.write_note("Newer, about Xanthippe.", chunk_id="c2")
    backup_path = Path(devbox.run_cli_json("backup")["file"])

    laptop.join_project()
    sync_cluster.wait_until_synced()
    note_ids = get_note_ids_by_text(devbox)
    assert note_ids["Newer."] == "c1"
    assert note_ids["Older, and signed."] == "c2"

    devbox.run_cli_expecting_success("forget", "c2", "--yes")
    assert b"Xanthippe" in backup_path.read_bytes()
    devbox.run_cli_expecting_success("forget", note_ids["Newer, about Xanthippe."], "--yes")
    assert b"Xanthippe" not in backup_path.read_bytes()
