"""Helpers that put records into a test's store through the importer, which needs no embedding model."""

from ncp_broker.data_transfer.importer import RecordImporter
from ncp_broker.data_transfer.validated_record import ValidatedRecord
from ncp_broker.notes import note_records


def import_record(db, project_id, fields, *, require_signatures=False):
    """Import one export record into the project, and return whether it was new."""
    importer = RecordImporter(db, project_id, use_current_project=True, require_signatures=require_signatures)
    with db.open_transaction():
        return importer.import_record(ValidatedRecord(fields))


def build_note_record(db, note_id, **fields):
    """Return the export record of a note by "ada" with a trust of 0.6, overridden by `fields`."""
    return {
        "kind": "note",
        "id": note_id,
        "content": f"The content of {note_id}",
        "written_by": "ada",
        "trust": 0.6,
        "base_trust": 0.6,
        "created_at": db.clock() - 1,
        "refreshed_at": db.clock() - 1,
        **fields,
    }


def import_note(db, project_id, note_id, **fields):
    """Import the note of `build_note_record`, and return it."""
    import_record(db, project_id, build_note_record(db, note_id, **fields))
    return note_records.get_note_in_pipeline(db, project_id, fields.get("pipeline_id", ""), note_id)


def import_edge(db, project_id, source_id, edge_type, target_id):
    """Import an edge between two notes that are in no pipeline."""
    fields = {"kind": "edge", "src": [".", "", source_id], "type": edge_type, "dst": [".", "", target_id]}
    import_record(db, project_id, fields)
