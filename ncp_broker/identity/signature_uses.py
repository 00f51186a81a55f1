"""The `signature_uses` table, which detects the replay of a signature.

A signature covers only the author, the text and the pipeline. It is therefore bound to its first use: the digests of
that record's label and details are stored, and each later use must match them.
"""

import hashlib
from typing import Protocol, runtime_checkable

from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.nmp import Signals, TrustLevel

_TRUST_LEVEL_SERIALIZATIONS = {
    TrustLevel.HOSTILE: "<TrustLevel.HOSTILE: 0>",
    TrustLevel.UNTRUSTED: "<TrustLevel.UNTRUSTED: 1>",
    TrustLevel.VERIFIED: "<TrustLevel.VERIFIED: 2>",
    TrustLevel.TRUSTED: "<TrustLevel.TRUSTED: 3>",
}


@runtime_checkable
class SignatureSerializable(Protocol):
    """A value in `SignedContent.details` that defines its own serialization."""

    def serialize_for_signature(self) -> str:
        """Return the text that is hashed. It is a stored format, and must not change."""


def record_signature_use(
    db: DatabaseConnection, identity_id: str, statement: bytes, label: str, details: object
) -> bool:
    """Record a use of the signature of `statement`, and return whether it is the first or matches the first.

    If `details` is None, only `label` is compared.
    """
    bindings = {
        "key": _compute_digest((identity_id, statement)),
        "label": _compute_digest(label),
        "details": None if details is None else _compute_digest(details),
    }
    db.execute("INSERT OR IGNORE INTO signature_uses (key, label, details) VALUES (:key, :label, :details)", bindings)
    sql = "SELECT label = :label AND (:details IS NULL OR details IS :details) FROM signature_uses WHERE key = :key"
    return bool(db.execute(sql, bindings).get)


def _compute_digest(value: object) -> bytes:
    return hashlib.blake2b(serialize_digest_input(value).encode(), digest_size=16).digest()


def serialize_digest_input(value: object) -> str:
    """Return the text of `value` that is hashed into `signature_uses`.

    The text is a stored format: if it changes, a signature that is sent again is rejected as reused.

    Raises:
        TypeError: `value` contains a type that has no defined serialization.
    """
    # The exact type is compared, because the `repr` of a subclass may contain class and field names.
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if type(value) is list:
        return f"[{', '.join(map(serialize_digest_input, value))}]"
    if type(value) is tuple:
        items = ", ".join(map(serialize_digest_input, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, TrustLevel):
        return _TRUST_LEVEL_SERIALIZATIONS[value]
    if isinstance(value, Signals):
        return (
            f"Signals(urgency={value.urgency!r}, quality={value.quality!r}, inhibition={value.inhibition!r}, "
            f"activation={value.activation!r}, focus={value.focus!r}, reward={value.reward!r})"
        )
    if isinstance(value, SignatureSerializable):
        return value.serialize_for_signature()
    raise TypeError(f"Cannot serialize a value of type {type(value)} for a signature digest.")
