"""A sync cluster: isolated environments that act as machines, each behind its own proxy to PostgreSQL."""

import contextlib
import json
import secrets
import socket
import threading
from typing import NamedTuple

from tests.support.environment import create_environment, wait_until

# Appends an entry from an unknown machine to the log of the first project. The bindings are [kind] and [body JSON].
APPEND_ENTRY_SQL = "SELECT ncp.append(1, 'x', 'x', '{0}', '{NULL}', %s, '{NULL}', '{NULL}', %s, '{NULL}')"


class ReplicatedNote(NamedTuple):
    pipeline: str
    id: str
    author: str
    src: str
    layer: str
    base_trust: float
    created_at: float
    refreshed_at: float
    is_disputed: bool
    signer: str | None
    text: str


class ReplicatedState(NamedTuple):
    """The sorted rows that must be equal on all machines of a shared project."""

    notes: list[ReplicatedNote]
    edges: list[tuple]
    evidence: list[tuple]
    outcomes: list[tuple]


class FaultInjectingProxy:
    """A TCP proxy on loopback that can drop its connections, or the acknowledgement of one log append."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._client_sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.is_accepting = True
        self.should_drop_next_ack = False
        threading.Thread(target=self._run_accept_loop, daemon=True).start()

    def _run_accept_loop(self):
        with contextlib.suppress(OSError):
            while True:
                client_socket = self._listener.accept()[0]
                threading.Thread(target=self._proxy_connection, args=(client_socket,), daemon=True).start()

    def _proxy_connection(self, client_socket):
        server_address = ("127.0.0.1", self._server_port)
        with contextlib.suppress(OSError), client_socket, socket.create_connection(server_address) as server_socket:
            self._client_sockets.append(client_socket)
            response_thread = threading.Thread(
                target=self._forward_data, args=(server_socket, client_socket), daemon=True
            )
            response_thread.start()
            self._forward_data(client_socket, server_socket)
            response_thread.join()

    def _forward_data(self, source, destination):
        with contextlib.suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self.is_accepting and (data := source.recv(1 << 16)) and self.is_accepting:
                if self.should_drop_next_ack and b"append\0" in data:  # The column name in the server's response.
                    self.should_drop_next_ack = False
                    break
                destination.sendall(data)
        _shut_down_sockets(source, destination)

    def drop_connections(self):
        """Close all connections, and close new ones until `accept_connections` is called."""
        self.is_accepting = False
        _shut_down_sockets(*self._client_sockets)

    def accept_connections(self):
        self.is_accepting = True

    def close(self):
        self.drop_connections()
        _shut_down_sockets(self._listener)
        self._listener.close()


def _shut_down_sockets(*connections):
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class ClusterMachine:
    """One machine of a `SyncCluster`. Unknown attributes are delegated to its `IsolatedEnvironment`."""

    def __init__(self, cluster, name, environment, proxy):
        self._cluster = cluster
        self.name = name
        self.environment = environment
        self.proxy = proxy
        self.url = cluster.server.build_url(cluster.database_name, proxy.port)

    def __getattr__(self, name):
        return getattr(self.environment, name)

    def join_project(self, name="payments", **options):
        """Run `ncp sync join` for the shared project `name`, and return its stdout."""
        arguments = ("sync", "join", self.url, "--name", name, "--machine", self.name, "--yes")
        return self.run_cli_expecting_success(*arguments, PGPASSWORD=self._cluster.server.password, **options)

    def get_sync_status(self):
        return self.run_cli_json("sync", "status")

    def get_replicated_state(self):
        """Return this machine's `ReplicatedState`."""
        notes_sql = """
            SELECT pipeline, id, author, src, layer, base_trust, created_at, refreshed_at, is_disputed, signer,
                   (SELECT group_concat(text, '' ORDER BY start) FROM passages WHERE note = seq)
            FROM notes WHERE project IN (SELECT project FROM shared_projects)
        """
        edges_sql = "SELECT a.id, type, b.id FROM edges e JOIN notes a ON a.seq = e.src JOIN notes b ON b.seq = e.dst"
        evidence_sql = "SELECT id, kind, source, amount FROM evidence JOIN notes n ON n.seq = note"
        return ReplicatedState(
            notes=sorted(map(ReplicatedNote._make, self.query_rows(notes_sql)), key=repr),
            edges=sorted(self.query_rows(edges_sql)),
            evidence=sorted(self.query_rows(evidence_sql)),
            outcomes=sorted(self.query_rows("SELECT id, remark FROM outcomes")),
        )

    def list_note_texts(self):
        """Return the sorted texts of the notes in shared projects."""
        return sorted(note.text for note in self.get_replicated_state().notes)


class SyncCluster:
    """A new database on the PostgreSQL `server`, and the machines that sync through it."""

    def __init__(self, server, model_cache_directory, cleanup):
        self.server = server
        self.machines = []
        self.database_name = f"cluster_{secrets.token_hex(4)}"
        self._model_cache_directory = model_cache_directory
        self._cleanup = cleanup
        with server.connect() as connection:
            connection.execute(f"CREATE DATABASE {self.database_name}")

    def add_machine(self, name, config="", *, has_model=False, should_join=True):
        """Create a machine with the TOML text `config` in its user configuration, and return it."""
        environment = self._cleanup.enter_context(create_environment(self._model_cache_directory))
        proxy = self._cleanup.enter_context(contextlib.closing(FaultInjectingProxy(self.server.port)))
        environment.write_user_config(f"[embedding]\nenabled = {json.dumps(has_model)}\n{config}")
        machine = ClusterMachine(self, name, environment, proxy)
        self.machines.append(machine)
        if should_join:
            machine.join_project()
        return machine

    def query_rows(self, sql, *bindings):
        """Run `sql` on the PostgreSQL database. Return all rows, or None if the statement has no result set."""
        with self.server.connect(self.database_name) as connection:
            cursor = connection.execute(sql, bindings or None)
            return cursor.fetchall() if cursor.description else None

    def back_up_server(self):
        """Copy the database. Open connections to it are terminated, and the machines reconnect."""
        with self._connect_with_database_offline() as connection:
            connection.execute(f"CREATE DATABASE {self.database_name}_backup TEMPLATE {self.database_name}")

    def restore_server(self):
        """Replace the database with the copy that `back_up_server` made."""
        with self.server.connect() as connection:
            connection.execute(f"DROP DATABASE {self.database_name} WITH (FORCE)")
            connection.execute(f"CREATE DATABASE {self.database_name} TEMPLATE {self.database_name}_backup")

    @contextlib.contextmanager
    def _connect_with_database_offline(self):
        terminate_sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        with self.server.connect() as connection:
            connection.execute(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS false")
            wait_until(lambda: not connection.execute(terminate_sql, (self.database_name,)).fetchall())
            yield connection
            connection.execute(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS true")

    def read_all_tables(self):
        """Return every row of the schema `ncp` as text, one per line."""
        table_names = self.query_rows("SELECT tablename FROM pg_tables WHERE schemaname = 'ncp'")
        return "\n".join(
            row for (name,) in table_names for (row,) in self.query_rows(f"SELECT t::text FROM ncp.{name} t")
        )

    def read_log_text(self):
        """Return the bodies of all sync log entries, one per line."""
        return "\n".join(body for (body,) in self.query_rows("SELECT body::text FROM ncp.log WHERE body IS NOT NULL"))

    def wait_until_synced(self, *machines):
        """Wait until each of `machines` (by default all) has an empty outbox and has read the log to its head."""
        position_sql = "SELECT log_position FROM shared_projects WHERE NOT EXISTS (SELECT 1 FROM outbox)"

        def is_synced():
            positions = [machine.query_rows(position_sql) for machine in machines or self.machines]
            head = self.query_rows("SELECT head FROM ncp.projects WHERE name = 'payments'")
            return positions == [head] * len(positions)

        wait_until(is_synced)

    def assert_converged(self):
        """Assert that all machines have the same `ReplicatedState`."""
        first_machine, *other_machines = self.machines
        expected_state = first_machine.get_replicated_state()
        for machine in other_machines:
            state = machine.get_replicated_state()
            assert state == expected_state, (
                f"{machine.name} has {state}, but {first_machine.name} has {expected_state}."
            )


def wait_for_peer(agent, peer, peer_machine):
    """Wait until `agent` lists `peer`, which runs on `peer_machine`, and return the peer's remote address."""
    address = f"{peer.address}.{peer_machine.name}"
    wait_until(lambda: address in agent.call_tool("ncp_peers"))
    return address
