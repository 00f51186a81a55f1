"""What the signature of a message covers, the same for messages that are sent, synced and imported."""

from ncp_broker.identity.signatures import SignedContent


def build_signed_content(
    *,
    author: str,
    message_type: str,
    target: str,
    text: str,
    pipeline: str,
    details: object = None,
    claimed_signer: str | None = None,
) -> SignedContent:
    """Return the signed content of a message. Its label is a stored format, hashed into `signature_uses`."""
    # An answer is signed before its ask has determined the target.
    signed_target = "" if message_type == "answer" else target.lower()
    return SignedContent(
        author, text, pipeline, f"{message_type} {signed_target}", details, message_type, claimed_signer
    )
