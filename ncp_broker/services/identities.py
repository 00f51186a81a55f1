"""Creation and revocation of identities, and signing on the user's request."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ncp_broker.chats import chat_records
from ncp_broker.identity import keys, registry, signatures
from ncp_broker.identity.registry import Identity
from ncp_broker.messaging import messages
from ncp_broker.notes import note_writer
from ncp_broker.store import note_authors, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import Tombstone, TombstoneKind
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import serialize_json


@contextlib.contextmanager
def open_keystore(db: DatabaseConnection, keystore: Path) -> Iterator[None]:
    """Register the keys in the directory `keystore`, and raise a `Refusal` for any file error in the block.

    The user or neural-context-protocol may have put keys there that the store does not have.
    """
    try:
        for key_pair in keys.list_keystore_keys(keystore):
            registry.register_identity(db, key_pair.public_key, key_pair.key_file)
        yield
    except OSError as error:
        raise Refusal(
            f"Cannot access the keystore {keystore}: {error.strerror}. "
            "Fix the error, or set NCP_KEYSTORE_DIR to another directory.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None


def validate_label(label: str | None) -> None:
    """Raise a `Refusal` if `label` is set but is not a valid agent name."""
    if not label:
        return
    valid_label = chat_records.sanitize_agent_name(label)
    if label != valid_label:
        raise Refusal(
            f"`label` must be a valid agent name, which is one short word. Use {valid_label}.",
            ErrorCode.INVALID_ARGUMENT,
        )


def create_identity(
    db: DatabaseConnection, keystore: Path, label: str | None, public_key: str | None = None
) -> Identity:
    """Register `public_key`, whose private key is elsewhere, or without it generate a key pair in `keystore`."""
    registry.check_label_available(db, label)
    if public_key:
        return registry.register_identity(db, public_key, key_file=None, label=label)
    key_pair = keys.create_key_pair(keystore)
    return registry.register_identity(db, key_pair.public_key, key_pair.key_file, label)


def revoke_identity(db: DatabaseConnection, identity_id: str, revoked_at: float) -> None:
    """Revoke an identity permanently. A stolen key may have signed anything, so its records become unverified."""
    registry.mark_identity_revoked(db, identity_id, revoked_at)
    note_writer.clear_note_signer(db, identity_id)
    note_authors.clear_author_signer(db, identity_id)
    messages.clear_message_signer(db, identity_id)
    identity = registry.find_identity(db, identity_id)
    if identity and not tombstones.find_revocation_time(db, identity_id):
        local_fields = {"public_key": identity.public_key, "label": identity.label}
        detail = "" if identity.source_project else serialize_json(local_fields)
        tombstones.insert_tombstones(db, [Tombstone(TombstoneKind.REVOCATION, identity_id, revoked_at, detail)])


def sign_text(db: DatabaseConnection, author: str, text: str, pipeline: str, whisper_type: str = "") -> str:
    """Return the signature with which a program can write `text` as `author`, an identity's id or label."""
    identity = registry.require_identity(db, author)
    if identity.revoked_at:
        raise Refusal(
            f"Identity {identity.id} is revoked. Create another with `ncp identity create`.", ErrorCode.IDENTITY_REVOKED
        )
    canonical_text = signatures.list_signed_payload_forms(whisper_type, text)[0]
    signature = identity.sign_statement(keys.build_signed_statement(author, canonical_text, pipeline))
    if not signature:
        raise Refusal(
            f"The private key of identity {identity.id} is not in the keystore. "
            "Copy it there, or set NCP_KEYSTORE_DIR.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return signature
