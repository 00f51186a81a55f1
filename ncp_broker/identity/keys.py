"""Ed25519 keys and key files, in the encodings of neural-context-protocol. This module does not use the store."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ncp_broker.os_compat import disk
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.os_compat import create_private_directory

_IDENTITY_ID_LENGTH = 16


class KeyPair(NamedTuple):
    """A public key in base64, and the file that holds its private key."""

    public_key: str
    key_file: Path


def compute_identity_id(public_key: str) -> str:
    """Return the id that is derived from a base64 `public_key`, or raise a `Refusal` if the key is malformed."""
    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key, validate=True))
    except ValueError:
        raise Refusal(
            "`public_key` is not an Ed25519 public key. Pass its 32 bytes in base64.", ErrorCode.INVALID_ARGUMENT
        ) from None
    digest = hashlib.sha256(key.public_bytes_raw()).digest()
    return base64.b32encode(digest).decode().lower()[:_IDENTITY_ID_LENGTH]


def create_key_pair(keystore: Path) -> KeyPair:
    """Generate a key pair, and write its private key to a new file in the directory `keystore`."""
    create_private_directory(keystore)
    private_key = Ed25519PrivateKey.generate()
    public_key = _encode_public_key(private_key)
    key_file = keystore / f"{compute_identity_id(public_key)}.key"
    with key_file.open("x") as file:
        file.write(_encode_base64(private_key.private_bytes_raw()))
    disk.sync_file(key_file)
    return KeyPair(public_key, key_file)


def list_keystore_keys(keystore: Path) -> Iterator[KeyPair]:
    """Yield the key pair of each valid key file in the directory `keystore`."""
    for key_file in sorted(keystore.glob("*.key")):
        if private_key := _load_private_key(key_file):
            yield KeyPair(_encode_public_key(private_key), key_file)


def build_signed_statement(author: str, text: str, pipeline: str) -> bytes:
    """Return the bytes that a signature covers."""
    return f"{author}|{hashlib.sha256(text.encode()).hexdigest()}|{pipeline}".encode()


def sign_statement(key_file: Path, statement: bytes) -> str | None:
    """Return the base64 signature of `statement`, or None if `key_file` cannot be read."""
    private_key = _load_private_key(key_file)
    return _encode_base64(private_key.sign(statement)) if private_key else None


def is_valid_signature(public_key: str, statement: bytes, signature: str) -> bool:
    """Return whether `signature` is that of `statement` by `public_key`. A malformed value is invalid."""
    try:
        Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key)).verify(base64.b64decode(signature), statement)
    except InvalidSignature, ValueError:
        return False
    return True


def _load_private_key(key_file: Path) -> Ed25519PrivateKey | None:
    try:
        return Ed25519PrivateKey.from_private_bytes(base64.b64decode(key_file.read_bytes()))
    except OSError, ValueError:
        return None


def _encode_public_key(private_key: Ed25519PrivateKey) -> str:
    return _encode_base64(private_key.public_key().public_bytes_raw())


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
