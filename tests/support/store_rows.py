"""Insertion of records into a store through the importer, for tests of code that works on rows."""

from ncp_broker.data_transfer.importer import RecordImporter
from ncp_broker.data_transfer.validated_record import ValidatedRecord


def insert_record(db, kind, **fields):
    """Import one export record."""
    with db.open_transaction():
        importer = RecordImporter(db, 0, use_current_project=False, require_signatures=False)
        importer.import_record(ValidatedRecord({"kind": kind, **fields}))


def insert_note(db, root, note_id, **fields):
    """Insert a note that was written now into the project at `root`."""
    defaults = {"content": f"The content of {note_id}.", "written_by": "writer", "trust": 0.5, "base_trust": 0.5}
    times = {"created_at": db.clock(), "refreshed_at": db.clock()}
    insert_record(db, "note", project=root, id=note_id, **(defaults | times | fields))


def list_note_ids(db, root):
    """Return the ids of the notes of the project at `root`, in order of insertion."""
    sql = "SELECT n.id FROM notes n JOIN projects p ON p.id = n.project WHERE p.root = ? ORDER BY n.seq"
    return [note_id for (note_id,) in db.execute(sql, (root,))]
