"""What happens to a note when it is written again, on this machine or on another.

A repeat refreshes the note and may add files or a signature. It changes the note's trust only if it is the user's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ncp_broker.identity.signatures import SignatureResult
from ncp_broker.notes import note_records, note_writer
from ncp_broker.notes.note_records import Note, NoteSource
from ncp_broker.services.note_preparation import PreparedNote
from ncp_broker.store import note_authors
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.note_authors import NoteAuthor


@dataclass(frozen=True, slots=True)
class RemoteRepeat:
    """Another machine's copy of a note that this machine already has."""

    src: NoteSource
    base_trust: float
    refreshed_at: float
    files: Sequence[str] = ()
    signature: str | None = None


@dataclass(frozen=True, slots=True)
class _Confirmation:
    """The changes that a repeat makes. None leaves the stored value as it is."""

    signature: SignatureResult | None
    verified_trust: float | None  # the trust with which the user verifies the note
    ends_dispute: bool
    refreshed_at: float | None
    files: Sequence[str]


def record_repeat_author(
    db: DatabaseConnection,
    note: Note,
    repeat: PreparedNote,
    signature: SignatureResult,
    *,
    drift_score: float,
    edge_types: list[str],
) -> None:
    """Record the writer of `repeat` as an author of `note`. Call it before `confirm_local_repeat`."""
    if not signature.signer or repeat.draft.content != note_records.get_written_content(db, note):
        signature = SignatureResult()  # a repeat may differ in indentation or terminal output
    author = NoteAuthor(
        created_at=db.clock(),
        chat_id=repeat.actor.chat.root_chat_id,
        name=repeat.draft.author,
        src=repeat.trust.src,
        base_trust=repeat.trust.base_trust,
        layer=repeat.draft.layer,
        drift=drift_score,
        signer=signature.signer,
        signature=signature.signature,
        files=repeat.content.files,
        edge_types=edge_types,
    )
    note_authors.record_repeat(db, note.seq, author)


def confirm_local_repeat(db: DatabaseConnection, note: Note, repeat: PreparedNote, signature: SignatureResult) -> Note:
    """Confirm `note` with a local write of the same content, and return the updated note."""
    is_user_verified = repeat.trust.src == "user_verified"
    has_same_source = repeat.trust.src == note.src
    new_signature = None
    if signature.signer and repeat.draft.author == note.author and (is_user_verified or has_same_source):
        new_signature = signature
    elif note.signer and is_user_verified and not has_same_source:
        new_signature = SignatureResult()  # the stored signature is valid only for the previous source
    confirmation = _Confirmation(
        signature=new_signature,
        verified_trust=repeat.trust.base_trust if is_user_verified else None,
        ends_dispute=is_user_verified,
        refreshed_at=db.clock(),
        files=repeat.content.files,
    )
    return _apply_confirmation(db, note, confirmation)


def confirm_remote_repeat(
    db: DatabaseConnection, note: Note, repeat: RemoteRepeat, verify_signer: Callable[[], str | None]
) -> Note:
    """Merge another machine's copy into `note`, and return the updated note. Copies may arrive in any order.

    `verify_signer` is called only if the copy's signature is adopted. It returns the id of the identity that made the
    signature, or None, and may raise `Refusal`.
    """
    is_newly_verified = repeat.src == "user_verified" and note.src != "user_verified"
    is_newly_signed = bool(repeat.signature) and repeat.src == note.src and not note.signer
    new_signature = None
    if is_newly_verified or is_newly_signed:
        new_signature = SignatureResult(verify_signer(), repeat.signature)
    confirmation = _Confirmation(
        signature=new_signature,
        verified_trust=repeat.base_trust if is_newly_verified else None,
        ends_dispute=False,  # the end of a dispute is replicated as an entry of its own
        refreshed_at=repeat.refreshed_at if repeat.refreshed_at > note.refreshed_at else None,
        files=repeat.files,
    )
    return _apply_confirmation(db, note, confirmation)


def _apply_confirmation(db: DatabaseConnection, note: Note, confirmation: _Confirmation) -> Note:
    if confirmation.signature is not None:
        note_writer.set_note_signature(db, note.seq, confirmation.signature.signer, confirmation.signature.signature)
        note = note._replace(signer=confirmation.signature.signer)
    if confirmation.verified_trust is not None:
        note_writer.mark_note_user_verified(db, note.seq, confirmation.verified_trust)
        note = note._replace(src="user_verified", trust=confirmation.verified_trust)
    if confirmation.ends_dispute and note.is_disputed:
        note_writer.set_note_disputed(db, note.seq, is_disputed=False)
        note = note._replace(is_disputed=False)
    if confirmation.refreshed_at is not None:
        note_writer.set_note_refreshed_at(db, note.seq, confirmation.refreshed_at)
        note = note._replace(refreshed_at=confirmation.refreshed_at)
    note_writer.insert_note_files(db, note.seq, confirmation.files)
    return note
