"""A temporary PostgreSQL server on the loopback interface, for the replication benchmark and the sync tests."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psycopg

_DATABASE_USER = "team"


class PostgresServer:
    """A new database cluster in `directory`, with a free port and a random password. It is not started yet."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.password = f"p@ss/{secrets.token_hex(8)}"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port: int = listener.getsockname()[1]
        (directory / "password").write_text(self.password)
        self._system_user: str | None = None
        if sys.platform != "win32" and os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._system_user = "nobody"
            shutil.chown(directory, self._system_user)
        authentication_options = ["--username", _DATABASE_USER, "--pwfile=password", "--auth=scram-sha-256"]
        self._run_program("initdb", *authentication_options, "--no-sync", "-E", "UTF8")

    def start_process(self) -> None:
        """Start the server, and wait until it accepts connections."""
        self._run_program("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''")

    def crash_process(self) -> None:
        """Stop the server without a clean shutdown."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def build_url(self, database: str = "postgres", port: int | None = None) -> str:
        """Return the URL of `database`, without the password. Pass `port` to connect through a proxy."""
        return f"postgresql://{_DATABASE_USER}@127.0.0.1:{port or self.port}/{database}"

    def connect(self, database: str = "postgres") -> psycopg.Connection:
        """Open an autocommit connection to `database`."""
        return psycopg.connect(self.build_url(database), password=self.password, autocommit=True)

    def _run_program(self, program: str, *arguments: str) -> None:
        subprocess.run(
            [f"{find_bin_directory()}/{program}", "--pgdata=data", *arguments],
            cwd=self._directory,
            env={"PATH": os.defpath, "LANG": "C.UTF-8"},
            user=self._system_user,
            check=True,
            capture_output=True,
        )


def find_bin_directory() -> Path | None:
    """Return the directory of `initdb` and `pg_ctl`, or None. Debian installs them outside the PATH."""
    initdb_path = shutil.which("initdb")
    if initdb_path is None:
        initdb_path = max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
    return Path(initdb_path).parent if initdb_path else None


@contextlib.contextmanager
def start_server() -> Iterator[PostgresServer]:
    """Start a server. On exit, stop it and delete its files."""
    with tempfile.TemporaryDirectory(prefix="ncp-pg-") as directory:
        server = PostgresServer(Path(directory))
        server.start_process()
        try:
            yield server
        finally:
            server.crash_process()
