"""Verification or creation of the signature on a record that is about to be stored."""

import contextlib
import json
from dataclasses import dataclass
from typing import NamedTuple

from ncp_broker.identity import keys, registry, signature_uses
from ncp_broker.identity.registry import Identity
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, serialize_json


class _PayloadSchema(NamedTuple):
    """The JSON payload of one whisper type in neural-context-protocol."""

    defaults: JsonObject
    plain_text_field: str | None = None  # receives a payload that is not a JSON object


_HANDOFF_PAYLOAD_SCHEMA = _PayloadSchema({"slice": None, "files": [], "ask": ""}, plain_text_field="ask")
_PAYLOAD_SCHEMAS = {
    "share": _HANDOFF_PAYLOAD_SCHEMA,
    "request": _HANDOFF_PAYLOAD_SCHEMA,
    "dissent": _PayloadSchema({"issue": "", "alternatives": []}, plain_text_field="issue"),
    "alert": _PayloadSchema({"alert_code": "", "description": ""}),
    "world_check": _PayloadSchema({"anchor_intent": "", "detected_drift": 0.0}),
}


class SignatureResult(NamedTuple):
    """A verified signature with the id of its identity, or neither."""

    signer: str | None = None
    signature: str | None = None
    error: str = ""  # why a supplied signature was rejected, as a clause for the caller


@dataclass(frozen=True)
class SignedContent:
    """The part of a record that a signature covers, and the part that binds the signature to this use."""

    author: str
    text: str
    pipeline: str
    label: str  # a note's source and layer, or a message's type and target
    details: object = None  # everything else that determines its effect; None for an imported record
    whisper_type: str = ""
    claimed_signer: str | None = None  # unverified; selects among keys to which two machines gave the same label

    def build_statements(self) -> list[bytes]:
        """Return each statement that a valid signature may cover, the canonical one first."""
        return [
            keys.build_signed_statement(self.author, text, self.pipeline)
            for text in list_signed_payload_forms(self.whisper_type, self.text)
        ]


def list_signed_payload_forms(whisper_type: str, text: str) -> list[str]:
    """Return the forms of `text` that neural-context-protocol may have signed. It signs a payload as it stores it."""
    schema = _PAYLOAD_SCHEMAS.get(whisper_type)
    if not schema:
        return [text]
    with contextlib.suppress(ValueError, TypeError, RecursionError, OverflowError):
        fields = json.loads(text)
        if isinstance(fields, dict):
            payload = schema.defaults | fields
            if whisper_type == "world_check":
                payload["detected_drift"] = float(payload["detected_drift"])
            return [json.dumps(payload, sort_keys=True, separators=(",", ":")), serialize_json(payload), text]
    if schema.plain_text_field:
        return [serialize_json(schema.defaults | {schema.plain_text_field: text}), text]
    return [text]


def sign_or_verify_content(
    db: DatabaseConnection, content: SignedContent, supplied_signature: str | None, *, can_sign: bool, is_required: bool
) -> SignatureResult:
    """Verify `supplied_signature`, or without one sign `content` with its author's local key.

    Set `can_sign` only for the name that the user configured for the agent. A name that the agent chose in a call
    must be proved by a supplied signature. With `is_required`, a result without a signer raises a `Refusal`.
    """
    identity = registry.find_identity(db, content.author, content.claimed_signer)
    if not identity:
        result = SignatureResult(error=f"no identity is called {content.author}")
    elif identity.revoked_at:
        result = SignatureResult(error=f"the key of {content.author} is revoked")
    elif supplied_signature:
        result = _verify_signature(db, identity, content, supplied_signature)
    elif can_sign:
        result = _sign_content(db, identity, content)
    else:
        result = SignatureResult(error="it is not signed")
    if is_required and not result.signer:
        raise Refusal(
            f"Signatures are required, but {result.error}, so nothing was stored. An agent signs automatically once "
            "the user has run `ncp identity create --label` with its name; a program must pass `signature`.",
            ErrorCode.SIGNATURE_REQUIRED,
        )
    return result if supplied_signature else result._replace(error="")


def _verify_signature(
    db: DatabaseConnection, identity: Identity, content: SignedContent, signature: str
) -> SignatureResult:
    for statement in content.build_statements():
        if keys.is_valid_signature(identity.public_key, statement, signature):
            if signature_uses.record_signature_use(db, identity.id, statement, content.label, content.details):
                return SignatureResult(identity.id, signature)
            return SignatureResult(error="the signature was used before, with another source or target")
    return SignatureResult(error="the signature is not that of this author, text and pipeline")


def _sign_content(db: DatabaseConnection, identity: Identity, content: SignedContent) -> SignatureResult:
    statement = content.build_statements()[0]
    signature = identity.sign_statement(statement)
    if not (signature and keys.is_valid_signature(identity.public_key, statement, signature)):
        return SignatureResult(error=f"the secret key of {content.author} cannot be read")
    # Recording the use prevents another caller from replaying the signature.
    signature_uses.record_signature_use(db, identity.id, statement, content.label, content.details)
    return SignatureResult(identity.id, signature)
