"""Replacement of the secrets in a text, which leaves the rest of each line unchanged."""

from collections.abc import Iterable

from ncp_broker.validation.secrets.detection import find_secret, iter_secrets
from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.terminal_output_filter import strip_ansi_codes
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

# No secret is shorter, so it never lengthens a text, and it adds no term to a search.
SHORT_MASK = "***"


def mask_secrets(text: str, mask: str | None = None) -> str:
    """Return `text` with `mask` in place of each secret. The default mask names the kind of secret.

    A text without secrets is returned unchanged. Any other also loses its ANSI codes, which may split a secret.
    """
    plain_text = strip_ansi_codes(text)
    findings = list(iter_secrets(plain_text))
    return replace_findings(plain_text, findings, mask) if findings else text


def mask_json_value(value: object) -> object:
    """Return the decoded JSON `value` with the secrets in all its strings masked."""
    match value:
        case str():
            return mask_secrets(value)
        case list():
            return [mask_json_value(item) for item in value]
        case dict():
            return mask_json_object(value)
    return value


def mask_json_object(members: JsonObject) -> JsonObject:
    """Return `members` with their secrets masked. A name such as `password` marks its value as one."""
    return {mask_secrets(name): _mask_json_member(name, value) for name, value in members.items()}


def replace_findings(text: str, findings: Iterable[SecretFinding], mask: str | None = None) -> str:
    """Return `text` with one mask for each group of overlapping `findings`."""
    parts = []
    offset = 0
    for finding in sorted(findings, key=lambda finding: finding.start):
        if finding.start >= offset:
            parts += [text[offset : finding.start], mask or _format_mask(finding)]
        offset = max(offset, finding.end)
    return "".join([*parts, text[offset:]])


def _mask_json_member(name: str, value: object) -> object:
    masked_value = mask_json_value(value)
    if isinstance(value, str) and masked_value == value and (finding := find_secret(serialize_json({name: value}))):
        return _format_mask(finding)
    return masked_value


def _format_mask(finding: SecretFinding) -> str:
    return f"(masked: it held {finding.kind})"
