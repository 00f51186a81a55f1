"""Serialization of the store as JSON Lines. SQLite builds each record's JSON."""

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ncp_broker.data_transfer.export_record import ColumnMapping, ExportRecord, list_column_mappings
from ncp_broker.data_transfer.record_schemas import RECORD_TYPES_BY_KIND
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import serialize_json

# JSON allows these characters unescaped, but some line readers treat them as line breaks.
_UNICODE_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


def generate_export_lines(
    db: DatabaseConnection, project_id: int, pipeline: str, *, include_all_projects: bool
) -> Iterator[str]:
    """Yield each record of the project and pipeline, or of the whole store, as a line that ends with a newline.

    The start record makes an import require the end record, which proves that no line is missing.
    """
    yield serialize_json({"kind": "export_start"}) + "\n"
    record_count = 0
    bindings: NamedBindings = {"all": include_all_projects, "project": project_id, "pipeline": pipeline}
    for kind, record_type in RECORD_TYPES_BY_KIND.items():
        is_without_rowid = db.execute("SELECT wr FROM pragma_table_list(?)", (record_type.table_name,)).get
        order_clause = "" if is_without_rowid else "ORDER BY t.rowid"
        sql = build_record_query(kind, f"WHERE {record_type.export_filter_sql} {order_clause}")
        for (record_json,) in db.execute(sql, bindings):
            yield _UNICODE_LINE_BREAKS.sub(_escape_character, record_json) + "\n"
            record_count += 1
    yield serialize_json({"kind": "export_end", "records": record_count}) + "\n"


def write_export_file(lines: Iterable[str], directory: Path) -> Path:
    """Write `lines` to a new file in `directory`, and return its path. A failure leaves no partial file."""
    try:
        directory.mkdir(exist_ok=True)
        with contextlib.ExitStack() as cleanup_on_failure:
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=directory, delete=False) as file:
                path = Path(file.name)
                cleanup_on_failure.callback(path.unlink, missing_ok=True)
                file.writelines(lines)
            cleanup_on_failure.pop_all()
    except OSError as error:
        raise Refusal(
            f"The export could not be written in NCP_HOME ({error.strerror}). Free some disk space there.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None
    return path


def build_record_query(kind: str, clauses: str, excluded_fields: Collection[str] = ()) -> str:
    """Return a query for the JSON records of `kind`. `clauses` follows the FROM clause, whose table is `t`."""
    record_type = RECORD_TYPES_BY_KIND[kind]
    fields = [
        f"'{mapping.json_field}', {_build_value_sql(record_type, mapping)}"
        for mapping in list_column_mappings(record_type)
        if mapping.json_field not in excluded_fields
    ]
    return f"SELECT json_object('kind', '{kind}', {', '.join(fields)}) FROM {record_type.table_name} t {clauses}"


def _build_value_sql(record_type: type[ExportRecord], mapping: ColumnMapping) -> str:
    column = f't."{mapping.column_name}"'
    if mapping.conversion:
        return mapping.conversion.export_sql.replace("{}", column)
    if record_type.model_fields[mapping.attribute_name].annotation in (bool, bool | None):
        return f"json(CASE WHEN {column} THEN 'true' WHEN NOT {column} THEN 'false' END)"
    return column


def _escape_character(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
