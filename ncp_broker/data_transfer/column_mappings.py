"""Conversions between the columns of a row and the fields of its export record.

Row ids differ between stores, so a record references another by its natural key. Each `export_sql` is an SQL
expression in which `{}` stands for the column. It may use the bindings that `export_filters` describes.
"""

from typing import NamedTuple

CURRENT_PROJECT_PLACEHOLDER = "."  # stands for the exported project, and on import for the importing one


class ForeignKeyMapping(NamedTuple):
    """The conversion of a row id to a natural key, and back."""

    entity_name: str
    export_sql: str
    lookup_sql: str  # selects the row id, with the parts of the key as positional bindings
    starts_with_project: bool = False  # the first part of the key is a project's root


class ValueMapping(NamedTuple):
    """The conversion of a field whose value differs from that of its column."""

    export_sql: str
    import_sql: str | None = "?"  # None if the field is not inserted directly into a column


def build_delivery_index_sql(alias: str) -> str:
    """Return an expression for the index of the delivery `alias` among the deliveries of its message."""
    return f"""(
        SELECT count(*) FROM deliveries earlier WHERE earlier.message = {alias}.message AND earlier.id < {alias}.id
    )"""


def _build_project_root_sql(column: str) -> str:
    return f"""(
        SELECT iif(id = :project AND NOT :all, '{CURRENT_PROJECT_PLACEHOLDER}', nullif(root, ''))
        FROM projects WHERE id = {column}
    )"""


def _build_scoped_foreign_key(entity_name: str, table_name: str, *key_columns: str) -> ForeignKeyMapping:
    """Map a row id to the JSON array of the row's project root, pipeline and `key_columns`."""
    columns = ("pipeline", *key_columns)
    key_parts = [_build_project_root_sql("referenced.project"), *(f"referenced.{column}" for column in columns)]
    condition = " AND ".join(f"{column} = ?" for column in ("project", *columns))
    return ForeignKeyMapping(
        entity_name,
        f"json((SELECT json_array({', '.join(key_parts)}) FROM {table_name} referenced WHERE referenced.seq = {{}}))",
        f"SELECT seq FROM {table_name} WHERE {condition}",
        starts_with_project=True,
    )


_MESSAGE_SEQ_SQL = "(SELECT seq FROM messages WHERE id = ?)"

PROJECT_FOREIGN_KEY = ForeignKeyMapping("project", _build_project_root_sql("{}"), "")  # the importer resolves it
NOTE_FOREIGN_KEY = _build_scoped_foreign_key("note", "notes", "id")
TURN_FOREIGN_KEY = _build_scoped_foreign_key("turn", "turns", "agent", "id")
MEMO_FOREIGN_KEY = _build_scoped_foreign_key("memo", "memos", "signature")
CHAT_FOREIGN_KEY = ForeignKeyMapping(
    "chat", "(SELECT address FROM chats WHERE id = {})", "SELECT id FROM chats WHERE address = ?"
)
MESSAGE_FOREIGN_KEY = ForeignKeyMapping(
    "message", "(SELECT id FROM messages WHERE seq = {})", f"SELECT {_MESSAGE_SEQ_SQL}"
)
DELIVERY_FOREIGN_KEY = ForeignKeyMapping(
    "delivery",
    f"""json((
        SELECT json_array(m.id, {build_delivery_index_sql("d")})
        FROM deliveries d JOIN messages m ON m.seq = d.message WHERE d.id = {{}}
    ))""",
    f"SELECT id FROM deliveries WHERE message = {_MESSAGE_SEQ_SQL} ORDER BY id LIMIT 1 OFFSET ?",
)
JSON_VALUE_MAPPING = ValueMapping("json({})")
HEX_VALUE_MAPPING = ValueMapping("hex({})", "unhex(?)")
