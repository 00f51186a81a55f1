"""Validation of an export record. It is the slow part of an import, so it runs outside the transaction."""

from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.note_schemas import NoteRecord
from ncp_broker.data_transfer.record_schemas import RECORD_TYPES_BY_KIND
from ncp_broker.notes.note_writer import TokenizedContent
from ncp_broker.validation import input_validation
from ncp_broker.validation.secrets import masking
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

_LABEL_ATTRIBUTES = ("key", "pipeline")  # limited like labels; all other text is limited like a note


class ValidatedRecord:
    """An export record that has passed its schema and the size limits, with its secrets masked.

    The store that it comes from accepted it, so refusing it for a secret would lose it and every record that refers
    to it. Masking invalidates its signature.
    """

    def __init__(self, fields: JsonObject) -> None:
        kind = fields.get("kind")
        if not (isinstance(kind, str) and kind in RECORD_TYPES_BY_KIND):
            raise Refusal(
                "The record has no `kind` that `ncp export` writes. For lines with an `op`, use `ncp batch`.",
                ErrorCode.INVALID_RECORD,
            )
        self.kind = kind
        self.record = RECORD_TYPES_BY_KIND[kind].model_validate(fields)
        _validate_text_fields(self.record)
        masked_fields = {name: _mask_field(value) for name, value in fields.items()}
        self.is_masked = masked_fields != fields
        if self.is_masked:  # validated again, since a masked id or name is not valid
            self.record = RECORD_TYPES_BY_KIND[kind].model_validate(masked_fields)
        self.tokenized_content: TokenizedContent | None = None  # set for a note
        if isinstance(self.record, NoteRecord):
            self.tokenized_content = TokenizedContent(self.record.original or self.record.content, self.record.files)


def mask_transferred_text(text: str) -> str:
    """Return `text`, from an export or the sync log, with its secrets masked and still within the limit of a note."""
    masked_text = masking.mask_secrets(text)
    if masked_text is text or len(masked_text.encode()) <= input_validation.MAX_NOTE_BYTES:
        return masked_text
    return masking.mask_secrets(text, masking.SHORT_MASK)


def _validate_text_fields(record: ExportRecord) -> None:
    for name, value in vars(record).items():
        if value and isinstance(value, str | list | dict):
            text = value if isinstance(value, str) else serialize_json(value)
            max_bytes = (
                input_validation.MAX_LABEL_BYTES if name in _LABEL_ATTRIBUTES else input_validation.MAX_NOTE_BYTES
            )
            input_validation.validate_size_and_encoding(name, text, max_bytes)


def _mask_field(value: object) -> object:
    return mask_transferred_text(value) if isinstance(value, str) else masking.mask_json_value(value)
