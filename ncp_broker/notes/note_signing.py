"""What a note's signature covers. Local writes, import and sync must agree on it."""

from ncp_broker.identity.signatures import SignedContent
from ncp_broker.notes.note_records import NoteLayer, NoteSource


def build_signed_note(
    *,
    author: str,
    raw_content: str,
    pipeline: str,
    src: NoteSource,
    layer: NoteLayer,
    details: object = None,
    claimed_signer: str | None = None,
) -> SignedContent:
    """Return the content to sign or verify for a note. Its label is hashed into `signature_uses`, a stored format.

    `raw_content` is the text as it was written, before terminal output was filtered out. Only a local write has
    `details`, and only a record from an export or another machine has a `claimed_signer`.
    """
    return SignedContent(author, raw_content, pipeline, f"{src} {layer}", details, claimed_signer=claimed_signer)
