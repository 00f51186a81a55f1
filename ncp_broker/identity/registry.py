"""The `identities` table: the public keys that this broker knows, and their labels."""

from pathlib import Path
from typing import NamedTuple

from ncp_broker.identity import keys
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.errors import ErrorCode, Refusal

_SELECT_IDENTITIES = """
    SELECT id, public_key, label, key_file AS key_file_uri, created_at, revoked_at, source_project FROM identities
"""


class Identity(NamedTuple):
    """A public key. Its label is the name of the agent that it signs for."""

    id: str
    public_key: str
    label: str | None
    key_file_uri: str | None  # None if the private key is not on this machine
    created_at: float
    revoked_at: float | None
    source_project: int | None  # the shared project that it came from

    @property
    def key_file(self) -> Path | None:
        """The path at which the private key was last seen. The file may no longer exist."""
        return convert_uri_to_path(self.key_file_uri) if self.key_file_uri else None

    def sign_statement(self, statement: bytes) -> str | None:
        """Return the signature of `statement`, or None if the private key cannot be read."""
        key_file = self.key_file
        return keys.sign_statement(key_file, statement) if key_file else None


def find_identity(db: DatabaseConnection, id_or_label: str, preferred_id: str | None = None) -> Identity | None:
    """Return the identity with this id or label.

    A revoked identity and one from another machine may share a label with others. `preferred_id` is then chosen
    first, a local identity next, and one that is not revoked after that.
    """
    sql = f"""
        {_SELECT_IDENTITIES} WHERE id = :name OR label = :name
        ORDER BY id IS NOT :preferred_id, source_project IS NOT NULL, revoked_at IS NOT NULL LIMIT 1
    """
    return db.fetch_one(Identity, sql, {"name": id_or_label, "preferred_id": preferred_id})


def require_identity(db: DatabaseConnection, id_or_label: str) -> Identity:
    """Return the identity with this id or label, or raise a `Refusal`."""
    identity = find_identity(db, id_or_label)
    if not identity:
        raise Refusal(
            f"No identity has the id or label {id_or_label[:60]!a}. Run `ncp identity list` to list the identities.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return identity


def list_identities(db: DatabaseConnection) -> list[Identity]:
    """Return all identities, including revoked ones, oldest first."""
    return db.fetch_all(Identity, f"{_SELECT_IDENTITIES} ORDER BY created_at")


def check_label_available(db: DatabaseConnection, label: str | None) -> None:
    """Raise a `Refusal` if a local identity that is not revoked has `label`."""
    holder = find_identity(db, label) if label else None
    if holder and not holder.revoked_at and not holder.source_project:
        raise Refusal(
            f"Identity {holder.id} already has the label {label}. "
            f"Choose another label, or first run `ncp identity revoke {holder.id}`.",
            ErrorCode.ALREADY_EXISTS,
        )


def register_identity(
    db: DatabaseConnection, public_key: str, key_file: Path | None, label: str | None = None
) -> Identity:
    """Insert the identity of `public_key`. One that exists keeps its label and its revocation."""
    sql = """
        INSERT INTO identities (id, public_key, label, key_file, created_at) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE
        SET key_file = coalesce(excluded.key_file, key_file), label = coalesce(label, excluded.label)
    """
    identity_id = keys.compute_identity_id(public_key)
    key_file_uri = key_file.as_uri() if key_file else None
    db.execute(sql, (identity_id, public_key, label, key_file_uri, db.clock()))
    return require_identity(db, identity_id)


def mark_identity_revoked(db: DatabaseConnection, identity_id: str, revoked_at: float) -> None:
    """Set `revoked_at` unless it is already set. `services.identities.revoke_identity` performs a full revocation."""
    sql = "UPDATE identities SET revoked_at = coalesce(revoked_at, ?) WHERE id = ?"
    db.execute(sql, (revoked_at, identity_id))
