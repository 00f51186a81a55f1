"""Sync loses and duplicates nothing under server crashes, dropped connections, killed brokers and clock skew."""

import collections
import contextlib
import itertools
import random

import pytest

from ncp_sidecar.errors import Refusal
from tests.support.cluster import APPEND_ENTRY_SQL, wait_for_peer
from tests.support.environment import parse_message_ids, wait_until

CLOCK_OFFSET_HOURS_BY_MACHINE = {"a": 0, "b": 5, "c": -5}
SIMULATION_STEP_COUNT = 240


def test_slow_server_transaction_is_not_skipped_and_blocks_no_local_call(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    writer = laptop.start_agent("writer")
    writer.write_note("First.")
    sync_cluster.wait_until_synced()
    late_note_json = sync_cluster.read_log_text().replace("First.", "Late.").replace('"id":"', '"id":"late-')

    with sync_cluster.server.connect(sync_cluster.database_name) as connection, connection.transaction():
        connection.execute(APPEND_ENTRY_SQL, (["note"], [late_note_json]))
        writer.write_note("Prompt.")
        wait_until(lambda: sync_cluster.query_rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
        writer.write_note("Meanwhile.")
        assert "Meanwhile." in writer.fetch_notes("meanwhile")

    sync_cluster.wait_until_synced()
    assert laptop.list_note_texts() == devbox.list_note_texts() == ["First.", "Late.", "Meanwhile.", "Prompt."]


@pytest.mark.parametrize(
    "data_loss_sql",
    ["DROP SCHEMA ncp CASCADE", "DELETE FROM ncp.log WHERE position > 1; UPDATE ncp.projects SET head = 1"],
    ids=["dropped", "truncated"],
)
def test_machines_refill_lost_server_log(sync_cluster, data_loss_sql):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    for number in range(3):
        laptop.run_cli_expecting_success("remember", f"Old fact {number}.")
        sync_cluster.wait_until_synced()
    laptop.proxy.drop_connections()
    devbox.proxy.drop_connections()

    sync_cluster.query_rows(data_loss_sql)
    new_machine = sync_cluster.add_machine("new")
    for number in range(4):  # The log grows past its previous head.
        new_machine.run_cli_expecting_success("remember", f"New fact {number}.")
    sync_cluster.wait_until_synced(new_machine)
    laptop.proxy.accept_connections()
    devbox.proxy.accept_connections()

    wait_until(lambda: all(len(machine.list_note_texts()) == 7 for machine in sync_cluster.machines))
    sync_cluster.assert_converged()


def test_restored_store_recovers_its_later_writes_from_server(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    laptop.run_cli_expecting_success("backup")
    laptop.run_cli_expecting_success("remember", "After the backup.")
    sync_cluster.wait_until_synced()

    laptop.run_cli_expecting_success("restore", "--yes")
    laptop.run_cli_expecting_success("remember", "After the restore.")

    wait_until(lambda: laptop.list_note_texts() == ["After the backup.", "After the restore."])
    sync_cluster.wait_until_synced()
    assert sync_cluster.read_log_text().count("After the") == 2


class FaultSimulation:
    """Random operations and faults on three machines, with a record of every acknowledged operation."""

    def __init__(self, cluster, seed):
        self._cluster = cluster
        self._rng = random.Random(seed)
        self._is_server_running = True
        self._step_number = 0
        self.written_texts = set()
        self.erased_texts = set()
        self.whisper_ids_by_recipient = collections.defaultdict(list)
        self.agents = {}
        for name, offset_hours in CLOCK_OFFSET_HOURS_BY_MACHINE.items():
            machine = cluster.add_machine(name, should_join=False)
            advance_clock = machine.start_broker_with_clock()
            advance_clock(hours=offset_hours)
            machine.join_project()
            (self.agents[machine],) = machine.start_agents(f"on-{name}")
        self._remote_addresses = {
            recipient: wait_for_peer(self.agents[sender], self.agents[recipient], recipient)
            for sender, recipient in itertools.permutations(cluster.machines, 2)
        }

    def run_steps(self, step_count):
        """Run `step_count` random actions, and then restore the server, the connections and the brokers."""
        weights_by_action = {
            self._write_note: 20,
            self._supersede_note: 14,
            self._write_note_with_conflicting_id: 6,
            self._erase_note: 2,
            self._send_dissent: 5,
            self._send_whisper: 16,
            self._toggle_connection: 8,
            self._drop_next_ack: 5,
            self._kill_broker: 1,
            self._toggle_server: 3,
        }
        actions = self._rng.choices(list(weights_by_action), list(weights_by_action.values()), k=step_count)
        try:
            for action in actions:
                action(self._rng.choice(self._cluster.machines))
                self._step_number += 1
        finally:
            if not self._is_server_running:
                self._cluster.server.start_process()
        for machine in self._cluster.machines:
            machine.proxy.accept_connections()
            machine.get_status()

    def _choose_recent_note(self, machine):
        """Return the ID and text of one of the four newest notes on `machine`, or two Nones if it has none."""
        sql = """
            SELECT notes.id, text FROM notes JOIN passages ON note = seq
            WHERE notes.id GLOB '[a-z][0-9][0-9]*' ORDER BY text
        """
        recent_notes = machine.query_rows(sql)[-4:]
        return self._rng.choice(recent_notes) if recent_notes else (None, None)

    def _write_note(self, machine, **arguments):
        text = f"Fact {self._step_number:03}."
        self.agents[machine].write_note(text, **arguments)
        self.written_texts.add(text)

    def _supersede_note(self, machine):
        note_id, _text = self._choose_recent_note(machine)
        with contextlib.suppress(Refusal):  # An erasure can arrive between the query and the write.
            self._write_note(machine, supersedes=note_id)

    def _write_note_with_conflicting_id(self, machine):
        with contextlib.suppress(Refusal):  # This machine may already have a note with the ID.
            self._write_note(machine, chunk_id=f"c{self._step_number // 30}")

    def _erase_note(self, machine):
        note_id, text = self._choose_recent_note(machine)
        if note_id and machine.run_cli("forget", note_id, "--yes").returncode == 0:
            self.erased_texts.add(text)

    def _send_dissent(self, machine):
        note_id, _text = self._choose_recent_note(machine)
        self.agents[machine].send_whisper("user", "I doubt it.", type="dissent", ref=note_id)

    def _send_whisper(self, machine):
        recipient = self._rng.choice([candidate for candidate in self._cluster.machines if candidate is not machine])
        whisper_id = self.agents[machine].send_whisper(self._remote_addresses[recipient], f"Word {self._step_number}.")
        self.whisper_ids_by_recipient[recipient].append(whisper_id)

    def _toggle_connection(self, machine):
        if machine.proxy.is_accepting:
            machine.proxy.drop_connections()
        else:
            machine.proxy.accept_connections()

    def _drop_next_ack(self, machine):
        machine.proxy.should_drop_next_ack = True

    def _kill_broker(self, machine):
        machine.get_broker_process().kill()

    def _toggle_server(self, _machine):
        if self._is_server_running:
            self._cluster.server.crash_process()
        else:
            self._cluster.server.start_process()
        self._is_server_running = not self._is_server_running


def drain_inbox(agent):
    message_ids = []
    while page_ids := parse_message_ids(agent.read_inbox()):
        message_ids += page_ids
    return message_ids


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [1, 2])
def test_random_faults_end_in_converged_notes_and_exactly_once_delivery(sync_cluster, seed):
    simulation = FaultSimulation(sync_cluster, seed)

    simulation.run_steps(SIMULATION_STEP_COUNT)
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    for machine, agent in simulation.agents.items():
        assert machine.list_note_texts() == sorted(simulation.written_texts - simulation.erased_texts)
        assert sorted(drain_inbox(agent)) == sorted(simulation.whisper_ids_by_recipient[machine])
        assert machine.get_sync_status()["refused"] == 0
        assert "Traceback" not in machine.home.log_file.read_text()
