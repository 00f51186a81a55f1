"""The operations behind `ncp identity`."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.identity import registry
from ncp_broker.identity.registry import Identity
from ncp_broker.messaging.messages import WhisperType
from ncp_broker.services import identities
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.jsonrpc import JsonObject


class KeystoreArguments(OperationArguments):
    """The arguments that all identity operations share."""

    keystore: str | None = Field(None, description="A file URI. Default: `keys` in NCP's home.")


class CreateIdentityArguments(KeystoreArguments):
    """The arguments of `identity_create`."""

    label: str | None = None
    public_key: str | None = Field(None, description="Register this key, whose private key is elsewhere.")


class IdentityArguments(KeystoreArguments):
    """Arguments that name an identity by its id or label."""

    identity: str


class SignTextArguments(IdentityArguments):
    """The arguments of `identity_sign`."""

    byte_limits: ClassVar = {"text": input_validation.MAX_NOTE_BYTES}

    text: str
    whisper_type: WhisperType | None = None


@define_operation(
    "identity_create", result_description="identity_id, label, public_key", audience="user", requires_project=False
)
async def create_identity(context: RequestContext, arguments: CreateIdentityArguments) -> OperationResult:
    """Generate a key pair, or register a public key."""
    identities.validate_label(arguments.label)
    keystore = _get_keystore_path(context, arguments)

    def register_key(db: DatabaseConnection) -> JsonObject:
        return _serialize_identity(identities.create_identity(db, keystore, arguments.label, arguments.public_key))

    return await _run_with_keystore(context, arguments, register_key)


@define_operation("identity_list", result_description="identities[]", audience="user", requires_project=False)
async def list_identities(context: RequestContext, arguments: KeystoreArguments) -> OperationResult:
    """List all identities."""

    def read_identities(db: DatabaseConnection) -> JsonObject:
        return {"identities": [_serialize_identity(identity) for identity in registry.list_identities(db)]}

    return await _run_with_keystore(context, arguments, read_identities)


@define_operation(
    "identity_revoke", result_description="identity_id, revoked_at", audience="user", requires_project=False
)
async def revoke_identity(context: RequestContext, arguments: IdentityArguments) -> OperationResult:
    """Revoke an identity permanently."""

    def revoke_key(db: DatabaseConnection) -> JsonObject:
        identity_id = registry.require_identity(db, arguments.identity).id
        identities.revoke_identity(db, identity_id, db.clock())
        return _serialize_identity(registry.require_identity(db, identity_id))

    return await _run_with_keystore(context, arguments, revoke_key)


@define_operation("identity_sign", result_description="signature, written_by", audience="user", requires_project=False)
async def sign_text(context: RequestContext, arguments: SignTextArguments) -> OperationResult:
    """Sign a text, so that a program can write it under the name in `identity`."""

    def create_signature(db: DatabaseConnection) -> JsonObject:
        whisper_type = arguments.whisper_type or ""
        signature = identities.sign_text(db, arguments.identity, arguments.text, context.pipeline, whisper_type)
        return {"signature": signature, "written_by": arguments.identity}

    return await _run_with_keystore(context, arguments, create_signature)


def _get_keystore_path(context: RequestContext, arguments: KeystoreArguments) -> Path:
    return convert_uri_to_path(arguments.keystore) if arguments.keystore else context.broker.home.key_directory


async def _run_with_keystore(
    context: RequestContext, arguments: KeystoreArguments, effect: Callable[[DatabaseConnection], JsonObject]
) -> OperationResult:
    keystore = _get_keystore_path(context, arguments)

    def run_effect(db: DatabaseConnection) -> OperationResult:
        with identities.open_keystore(db, keystore):
            return OperationResult("", effect(db))

    return await context.run_idempotent_write(run_effect)


def _serialize_identity(identity: Identity) -> JsonObject:
    key_file = identity.key_file
    return {
        "identity_id": identity.id,
        "label": identity.label,
        "public_key": identity.public_key,
        "created_at": identity.created_at,
        "revoked_at": identity.revoked_at,
        "is_local": key_file is not None and key_file.is_file(),
    }
