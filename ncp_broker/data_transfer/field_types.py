"""Validated field types for export records and sync entries.

Both are untrusted input, so every value that may be rendered in a header is restricted here.
"""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints

from ncp_broker.data_transfer.column_mappings import (
    CHAT_FOREIGN_KEY,
    HEX_VALUE_MAPPING,
    JSON_VALUE_MAPPING,
    NOTE_FOREIGN_KEY,
    PROJECT_FOREIGN_KEY,
    ValueMapping,
)
from ncp_sidecar import nmp


def require_pattern(pattern: str) -> AfterValidator:
    """Return a validator that rejects a string unless `pattern` matches all of it."""
    compiled_pattern = re.compile(pattern)

    def validate_string(text: str) -> str:
        if not compiled_pattern.fullmatch(text):
            raise ValueError(f"it has an invalid character or length, and must match {pattern}")
        return text

    return AfterValidator(validate_string)


def _validate_nmp_message(message: dict[str, Any]) -> dict[str, Any]:
    if errors := nmp.validate_message(message):
        raise ValueError(errors[0])
    return message


RecordId = Annotated[str, require_pattern(r"[\w.:/#-]{1,128}")]
RecordName = Annotated[str, require_pattern(r"[\w.-]{1,64}")]
HexString = Annotated[str, StringConstraints(pattern="^([0-9A-Fa-f]{2}){0,2000}$"), HEX_VALUE_MAPPING]
Timestamp = Annotated[float, Field(ge=0, le=2.5e11)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
NonNegativeCount = Annotated[int, Field(ge=0, lt=2**62)]
NmpMessageJson = Annotated[dict[str, Any], AfterValidator(_validate_nmp_message), JSON_VALUE_MAPPING]
ProjectReference = Annotated[str | None, PROJECT_FOREIGN_KEY]  # a root, or None for the global project
PipelineId = Annotated[
    str | None, Field(validation_alias="pipeline_id"), ValueMapping("nullif({}, '')", "coalesce(?, '')")
]
NoteReference = Annotated[tuple[str | None, str, str], NOTE_FOREIGN_KEY]  # project root, pipeline, note id
ChatReference = Annotated[str, CHAT_FOREIGN_KEY]  # an address
OptionalChatReference = Annotated[str | None, CHAT_FOREIGN_KEY]  # imported as NULL if the store has no such chat
