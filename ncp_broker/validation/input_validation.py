"""Validation of text that a caller submits, and redaction of text that NCP captures by itself."""

from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.validation.secrets import masking
from ncp_broker.validation.secrets.detection import find_secret
from ncp_broker.validation.terminal_output_filter import strip_ansi_codes
from ncp_sidecar.errors import ErrorCode, Refusal

MAX_NOTE_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 64 << 10
MAX_LABEL_BYTES = 1 << 10

_TRUNCATION_MARKER = "… (cut)"


def sanitize_label(text: object, max_length: int) -> str:
    """Return `text` as one printable line, or '' if it is not a string.

    This is for labels that NCP captures from a host. There is no caller to refuse, so a secret is masked.
    """
    if not isinstance(text, str):
        return ""
    masked_text = masking.mask_secrets(text[:MAX_MESSAGE_BYTES])
    label = "".join(filter(str.isprintable, " ".join(masked_text[: 4 * max_length].split())))
    if label != masked_text:  # joining the lines may have put a value next to its name
        label = masking.mask_secrets(label)
    return label[:max_length]


def redact_secrets(text: str) -> str:
    """Return text captured from a host or a model in storable form, with the value of each secret masked."""
    return masking.mask_secrets(replace_surrogates(strip_ansi_codes(text).replace("\0", "")))


def redact_and_truncate(text: str) -> str:
    """Apply `redact_secrets`, and truncate the result to `MAX_MESSAGE_BYTES`."""
    encoded_text = redact_secrets(text[: 2 * MAX_MESSAGE_BYTES]).strip().encode()
    if len(encoded_text) <= MAX_MESSAGE_BYTES:
        return encoded_text.decode()
    kept_bytes = MAX_MESSAGE_BYTES - len(_TRUNCATION_MARKER.encode())
    return encoded_text[:kept_bytes].decode(errors="ignore") + _TRUNCATION_MARKER


def validate_text(field_name: str, text: str, max_bytes: int) -> None:
    """Raise `Refusal` if `text` is too long, or contains NUL or a secret. The message never includes `text`."""
    validate_size_and_encoding(field_name, text, max_bytes)
    plain_text = strip_ansi_codes(text)
    if finding := find_secret(plain_text):
        line_number = plain_text.count("\n", 0, finding.start) + 1
        location = f" on line {line_number:,}" if "\n" in plain_text else ""
        raise Refusal(
            f"`{field_name}` contains what looks like {finding.kind}{location}, so nothing was stored. "
            "Replace the value with a reference to where it is stored, or with `***`, and try again.",
            ErrorCode.SECRET_DETECTED,
        )


def validate_size_and_encoding(field_name: str, text: str, max_bytes: int) -> None:
    """Raise `Refusal` if `text` is too long or contains NUL. This is for text whose secrets the caller masks."""
    if len(text) > max_bytes or len(text.encode()) > max_bytes:  # the first test avoids encoding a huge text
        size = f"{max_bytes >> 20} MiB" if max_bytes >= 1 << 20 else f"{max_bytes >> 10} KiB"
        raise Refusal(
            f"`{field_name}` is over the limit of {size}. Shorten or split it, or name a file that contains it.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    if "\0" in text:
        raise Refusal(
            f"`{field_name}` contains a NUL character, which suggests binary data. Remove it and try again.",
            ErrorCode.INVALID_ENCODING,
        )
