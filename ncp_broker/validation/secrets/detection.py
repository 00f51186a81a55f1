"""The entry points of secret detection, which run every scanner."""

from collections.abc import Iterator

from ncp_broker.validation.secrets.connection_strings import iter_connection_secrets
from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.named_values import iter_named_secrets
from ncp_broker.validation.secrets.positional_values import iter_positional_secrets
from ncp_broker.validation.secrets.private_keys import iter_private_keys
from ncp_broker.validation.secrets.table_columns import iter_table_secrets
from ncp_broker.validation.secrets.token_formats import iter_known_tokens

_MIN_TEXT_LENGTH = 9  # a label, an operator and the shortest password


def iter_secrets(text: str) -> Iterator[SecretFinding]:
    """Yield the secrets in `text`, those with the most specific kinds first. Their spans may overlap."""
    if len(text) < _MIN_TEXT_LENGTH:
        return
    yield from iter_private_keys(text)
    yield from iter_known_tokens(text)
    yield from iter_connection_secrets(text)
    lowered_text = text.replace("İ", "I").lower()  # no other character changes its length in lower case
    yield from iter_positional_secrets(text, lowered_text)
    yield from iter_named_secrets(text, lowered_text)
    yield from iter_table_secrets(text)


def find_secret(text: str) -> SecretFinding | None:
    """Return one secret in `text`, or None if it has none."""
    return next(iter_secrets(text), None)
