"""Detection of secrets in a Markdown table, where the name is a column's heading."""

import re
from collections.abc import Iterator

from ncp_broker.validation.secrets.credential_names import classify_name
from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.value_classification import CredentialType, ValueSyntax, is_secret_value

_DELIMITER_ROW_PATTERN = re.compile(r"[ \t|:+-]++\r?")  # `+` is a diff's prefix
_MAX_HEADING_CHARACTERS = 60
_MAX_VALUE_CHARACTERS = 400


def iter_table_secrets(text: str) -> Iterator[SecretFinding]:
    """Yield the cells that hold a credential, in columns whose heading names one."""
    if "|" not in text or "--" not in text:
        return
    types_by_column: dict[int, CredentialType] = {}
    previous_line = ""
    line_offset = 0
    for line in text.split("\n"):
        if "|" not in line:
            types_by_column = {}
        elif _DELIMITER_ROW_PATTERN.fullmatch(line) and "--" in line:
            types_by_column = _classify_columns(previous_line)
        elif types_by_column:
            yield from _iter_row_secrets(line, line_offset, types_by_column)
        previous_line = line
        line_offset += len(line) + 1


def _classify_columns(heading_row: str) -> dict[int, CredentialType]:
    types_by_column: dict[int, CredentialType] = {}
    for column_index, heading in enumerate(heading_row.split("|")):
        name = "_".join(heading[:_MAX_HEADING_CHARACTERS].strip(" *`").split())
        credential_type = classify_name(name, previous_word="") if name else None
        if credential_type and credential_type is not CredentialType.POSSIBLE_KEY:
            types_by_column[column_index] = credential_type
    return types_by_column


def _iter_row_secrets(row: str, offset: int, types_by_column: dict[int, CredentialType]) -> Iterator[SecretFinding]:
    for column_index, cell in enumerate(row.split("|")):
        credential_type = types_by_column.get(column_index)
        value = cell.strip().strip("`")
        is_one_word = len(value) <= _MAX_VALUE_CHARACTERS and len(value.split()) == 1
        if credential_type and is_one_word and is_secret_value(value, credential_type, ValueSyntax.AMBIGUOUS):
            start = offset + cell.index(value)
            kind = "a password" if credential_type.is_password else "a key or token"
            yield SecretFinding(start, start + len(value), kind)
        offset += len(cell) + 1
