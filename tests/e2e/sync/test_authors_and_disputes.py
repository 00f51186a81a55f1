"""The authors of a repeated note, and disputes of a user's note, across machines."""

import pytest

FACT = "The ledger rounds amounts half to even."
OPPOSITE = "The ledger rounds amounts half up."


def reconnect_machine(cluster, machine):
    machine.proxy.accept_connections()
    machine.run_cli_expecting_success("stop")  # A new broker connects without waiting for the retry interval.
    machine.get_status()
    cluster.wait_until_synced()


def recall_notes(machine):
    return machine.run_cli_json("recall", "ledger")["notes"]


@pytest.mark.parametrize("is_repeat_offline", [False, True])
def test_erasing_a_chat_leaves_the_note_of_another_machines_user(sync_cluster, is_repeat_offline):
    laptop, devbox = sync_cluster.add_machine("laptop"), sync_cluster.add_machine("devbox")
    agent = laptop.start_agent("quetzal")
    old_id = laptop.start_agent("planner").write_note(OPPOSITE)
    note_id = agent.write_note(FACT, supersedes=old_id, files=["xylophone.py"])
    address = agent.address
    agent.kill()
    sync_cluster.wait_until_synced()
    if is_repeat_offline:
        devbox.proxy.drop_connections()
    devbox.run_cli_expecting_success("remember", FACT)
    if not is_repeat_offline:
        sync_cluster.wait_until_synced()

    laptop.run_cli_expecting_success("forget", address, "--yes")
    sync_cluster.wait_until_synced(laptop)
    reconnect_machine(sync_cluster, devbox)
    sync_cluster.add_machine("tablet")
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    for machine in sync_cluster.machines:
        assert [(note["chunk_id"], note["written_by"]) for note in recall_notes(machine)] == [(note_id, "user")]
        assert machine.get_sync_status()["refused"] == 0
    log_text = sync_cluster.read_log_text()
    assert "quetzal" not in log_text
    assert "xylophone" not in log_text

    laptop.run_cli_expecting_success("forget", note_id, "--yes")
    sync_cluster.wait_until_synced()
    assert [machine.list_note_texts() for machine in sync_cluster.machines] == [[OPPOSITE]] * 3


def test_erased_repeater_leaves_the_server_and_the_note_stays(sync_cluster):
    laptop, devbox = sync_cluster.add_machine("laptop"), sync_cluster.add_machine("devbox")
    laptop.start_agent("planner").write_note(FACT)
    sync_cluster.wait_until_synced()
    agent = devbox.start_agent("quetzal")
    agent.write_note(FACT, files=["xylophone.py"])
    sync_cluster.wait_until_synced()
    devbox.run_cli_expecting_success("forget", agent.address, "--yes")
    sync_cluster.add_machine("tablet")
    sync_cluster.wait_until_synced()
    for machine in sync_cluster.machines:
        assert [(note["written_by"], note["files"]) for note in machine.export_records(kind="note")] == [
            ("planner", [])
        ]
    log_text = sync_cluster.read_log_text()
    assert "quetzal" not in log_text
    assert "xylophone" not in log_text


@pytest.mark.parametrize("is_verification_concurrent", [False, True])
def test_models_correction_from_another_machine_is_a_dispute(sync_cluster, is_verification_concurrent):
    laptop, devbox = sync_cluster.add_machine("laptop"), sync_cluster.add_machine("devbox")
    rule_id = laptop.start_agent("planner").write_note(FACT)
    sync_cluster.wait_until_synced()
    if is_verification_concurrent:
        devbox.proxy.drop_connections()
    laptop.run_cli_expecting_success("confirm", rule_id)
    sync_cluster.wait_until_synced(*([laptop] if is_verification_concurrent else []))
    dispute_id = devbox.start_agent("coder").write_note(OPPOSITE, supersedes=rule_id)
    reconnect_machine(sync_cluster, devbox)

    sync_cluster.assert_converged()
    assert [note["chunk_id"] for note in recall_notes(devbox)] == [rule_id, dispute_id]
    assert f"ncp confirm {dispute_id}" in laptop.run_cli_expecting_success("inbox")

    laptop.run_cli_expecting_success("confirm", dispute_id)
    sync_cluster.add_machine("tablet")
    sync_cluster.wait_until_synced()
    sync_cluster.assert_converged()
    assert [note["chunk_id"] for note in recall_notes(devbox)] == [dispute_id]
