"""Application of the erasures and revocations that happened after a copy of the store was made."""

import json
from collections.abc import Iterable

from ncp_broker.identity import registry
from ncp_broker.services import identities
from ncp_broker.store import erasure, permanent_erasure, tombstone_file, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import Tombstone, TombstoneKind
from ncp_sidecar.home_paths import HomePaths


def list_pending_tombstones(db: DatabaseConnection, known_tombstones: Iterable[Tombstone]) -> list[Tombstone]:
    """Return those of `known_tombstones` that are not in effect in the store `db`."""
    return [tombstone for tombstone in known_tombstones if not tombstones.has_tombstone(db, tombstone)]


def apply_tombstones(db: DatabaseConnection, pending_tombstones: list[Tombstone]) -> None:
    """Repeat each erasure and revocation. Call it in a transaction with foreign keys disabled."""
    tombstones.insert_tombstones(db, pending_tombstones)
    permanent_erasure.repeat_erasures(db, pending_tombstones)
    for tombstone in pending_tombstones:
        if tombstone.kind == TombstoneKind.REVOCATION:
            _repeat_revocation(db, tombstone)


def replay_tombstone_file(db: DatabaseConnection, home: HomePaths) -> None:
    """Apply the tombstones that the store lacks, because its file was deleted or replaced by hand."""
    pending_tombstones = list_pending_tombstones(db, tombstone_file.read_tombstones(home.tombstone_file))
    if pending_tombstones:
        with erasure.open_erasure_transaction(db, home):
            apply_tombstones(db, pending_tombstones)


def _repeat_revocation(db: DatabaseConnection, tombstone: Tombstone) -> None:
    """Revoke the identity. One that the store lacks is inserted, or the keystore would register it as valid."""
    if tombstone.detail:
        detail = json.loads(tombstone.detail)
        registry.register_identity(db, detail["public_key"], key_file=None, label=detail["label"])
    identities.revoke_identity(db, tombstone.key, tombstone.created_at)
