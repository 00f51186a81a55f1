"""The rule that a model cannot hide a note of the user's, and the ways in which the user ends a dispute."""

from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.notes import disputes, edge_writer, note_records
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.services import correction_notices
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID


class CorrectionPlan(NamedTuple):
    """The notes that a correction hides, and those of which it is only a dispute."""

    superseded_notes: list[Note]
    disputed_notes: list[Note]


def plan_correction(
    db: DatabaseConnection, actor: Actor, scope: VisibilityScope, targets: Sequence[Note]
) -> CorrectionPlan:
    """Decide the effect of a note with which `actor` requests to supersede `targets`.

    A model also disputes the user's later revision of a target, and continues each dispute that a target had opened.
    """
    if actor.is_trusted:
        return CorrectionPlan(list(targets), [])
    related_notes = list(targets)
    for target in targets:
        related_notes.append(note_records.get_latest_revision(db, scope, target))
        related_notes += disputes.list_disputed_notes(db, target)
    user_notes = [note for note in dict.fromkeys(related_notes) if note.is_user_verified]
    current_notes = [note for note in user_notes if note_records.get_latest_revision(db, scope, note) == note]
    return CorrectionPlan([note for note in targets if not note.is_user_verified], current_notes or user_notes)


def open_disputes(db: DatabaseConnection, actor: Actor, note: Note, disputed_notes: Sequence[Note]) -> None:
    """Make `note` a dispute of each of `disputed_notes`, and send the notices for those that are new."""
    for disputed_note in disputed_notes:
        if edge_writer.insert_edge(db, note.seq, "disputes", disputed_note.seq, 1):
            correction_notices.notify_local_dispute(db, actor, disputed_note, note)


def list_overruled_notes(
    db: DatabaseConnection, actor: Actor, corrected_notes: Sequence[Note], confirmed_note: Note | None
) -> list[Note]:
    """Return all that a write of the user's supersedes, which corrects `corrected_notes` or repeats `confirmed_note`.

    Confirming a dispute accepts it. Confirming, correcting or replacing a disputed note rejects its other disputes in
    the actor's project.
    """
    overruled_notes = list(corrected_notes)
    if confirmed_note and not confirmed_note.is_user_verified:
        overruled_notes += disputes.list_disputed_notes(db, confirmed_note)
    for decided_note in [*overruled_notes, *filter(None, [confirmed_note])]:
        overruled_notes += [
            disputing_note
            for disputing_note in disputes.list_disputing_notes(db, decided_note)
            if disputing_note != confirmed_note and actor.project_id in (disputing_note.project, GLOBAL_PROJECT_ID)
        ]
    return list(dict.fromkeys(overruled_notes))


def apply_remote_dispute(db: DatabaseConnection, machine_name: str, source: Note, target: Note) -> None:
    """Apply a dispute from another machine, and send the notices if it is new and still open."""
    is_new = edge_writer.insert_edge(db, source.seq, "disputes", target.seq, 1)
    if is_new and source in disputes.list_disputing_notes(db, target):
        correction_notices.notify_remote_dispute(db, machine_name, target, source)


def apply_remote_correction(
    db: DatabaseConnection, machine_name: str, source: Note, target: Note, weight: float, *, may_hide_user_note: bool
) -> None:
    """Apply a correction from another machine. Machines that decide concurrently converge.

    `may_hide_user_note` is set if the writer's machine knew that `target` is the user's, or `source` is the user's.
    """
    if note_records.has_edge(db, source, "supersedes", target):
        return
    if target.is_user_verified and not may_hide_user_note:
        apply_remote_dispute(db, machine_name, source, target)
        return
    if note_records.has_edge(db, target, "supersedes", source):
        # One machine accepted a dispute while another rejected it. Both edges would hide both notes.
        if note_records.has_edge(db, target, "disputes", source):
            return
        if note_records.has_edge(db, source, "disputes", target):
            edge_writer.delete_edge(db, target.seq, "supersedes", source.seq)
    edge_writer.insert_edge(db, source.seq, "supersedes", target.seq, weight)
    correction_notices.notify_remote_correction(db, machine_name, target, source)
