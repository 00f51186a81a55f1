"""The paths under `NCP_HOME`, through which all of NCP's processes find each other."""

import os
from pathlib import Path

from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.os_compat import create_private_directory


class HomePaths:
    """The files and directories of one home. Their names are part of the stored format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.toml"
        # The store has its own directory, or each commit would trigger the watch on `config_file`.
        self.store_file = path / "store" / "ncp.db"
        self.pending_scrub_marker = path / "store" / "unscrubbed"  # exists while the store may hold erased bytes
        self.restore_directory = path / "store" / "restoring"  # the copies that `ncp restore` works on
        self.restore_lock_file = path / "restore.lock"
        self.tombstone_file = path / "tombstones.jsonl"  # erasures and revocations, which outlive the store
        self.log_file = path / "broker.log"
        self.broker_lock_file = path / "broker.lock"  # held by the broker for its lifetime
        self.pid_file = path / "broker.pid"  # only for error messages, and stale unless the lock is held
        self.start_lock_file = path / "start.lock"  # held by the client that is starting a broker
        self.address_file = path / "broker.address"  # the socket's path, or on Windows the pipe's name
        self.model_path_file = path / "model.path"  # the embedding model's directory
        self.hosts_file = path / "hosts.json"  # what `ncp connect` found and changed
        self.backup_directory = path / "backups"
        self.key_directory = path / "keys"
        self.token_file = path / "token"  # for `ncp serve`
        self.dashboard_file = path / "dashboard.json"  # the dashboard's port and token
        self.sync_credentials_file = path / "sync.json"  # the servers of shared projects, with their passwords
        self.scratch_directory = path / "scratch"
        self.transcript_index_directory = path / "past"
        self.pipe_directory = path / "pipes"
        self.wake_signal_file = path / "bell" / "ncp-doorbell"  # hosts watch its directory, which holds nothing else

    @classmethod
    def from_environment(cls) -> HomePaths:
        """Return the home at `NCP_HOME`, or `~/.ncp`. XDG variables are ignored, since hosts strip them unevenly."""
        path = Path(os.environ.get("NCP_HOME") or "~/.ncp").expanduser()
        if not path.is_absolute():
            raise Refusal(f"NCP_HOME is the relative path {path}. Set it to an absolute path.", ErrorCode.INVALID_HOME)
        return cls(path)

    def is_different_directory(self, hex_path: str) -> bool:
        """Return whether `hex_path` is another home. A copied home's `address_file` names the original's broker."""
        if not hex_path:
            return False
        try:
            return not self.path.samefile(os.fsdecode(bytes.fromhex(hex_path)))
        except OSError, ValueError:  # a sandbox may mount the same directory at another path
            return False

    def create_directory(self) -> None:
        """Create the home for this user only, or check that an existing one is private."""
        create_private_directory(self.path)

    def create_wake_signal_file(self) -> None:
        """Create `wake_signal_file`, which must exist before a host starts to watch it."""
        self.wake_signal_file.parent.mkdir(exist_ok=True)
        if not self.wake_signal_file.exists():
            self.wake_signal_file.touch(0o600)
