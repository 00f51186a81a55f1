"""Scanner for the credentials in URLs and in the connection strings that resemble them."""

import re
from collections.abc import Iterator

from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.value_classification import (
    CredentialType,
    ValueSyntax,
    is_secret_value,
    is_short_url_password,
)

# People paste passwords without percent-encoding them, so one may contain `@` or `/`. A port and a path are excluded.
_PASSWORD = r"(?P<password>(?![0-9]{1,5}[/?#,\"'])(?:(?!://)\S){3,200}?)@(?=[\w\[$<{/%-][^\s@/]{0,100}+(?!@))"
_PASSWORD_PATTERNS = [
    re.compile(rf"://(?P<user>[^\s:/\"'\[]{{0,64}}+):{_PASSWORD}"),
    re.compile(rf"(?:jdbc:oracle:\w{{1,8}}:|sqlplus (?:-\w )?|(?:exp|imp)dp )(?P<user>\w{{1,64}}+)/{_PASSWORD}"),
]
_GO_DSN_ADDRESS = re.compile(r"@(?:tcp|unix)\(")
_GO_DSN_CREDENTIALS = re.compile(r"\w:(?!//)(?P<password>\S{3,100})$")
_MAX_GO_DSN_CREDENTIALS_CHARACTERS = 104
_TOKEN_AS_USER = re.compile(r"://([\w.~-]{32,400}+)(?::(?:x-oauth-basic)?)?@")


def iter_connection_secrets(text: str) -> Iterator[SecretFinding]:
    """Yield the passwords and tokens that precede the `@` of a host in `text`."""
    if "@" not in text:
        return
    for pattern in _PASSWORD_PATTERNS:
        for match in pattern.finditer(text):
            if match["password"] != match["user"] and _is_password(match["password"]):
                yield SecretFinding(*match.span("password"), "a password in a URL")
    for match in _TOKEN_AS_USER.finditer(text):
        if is_secret_value(match[1], CredentialType.TOKEN, ValueSyntax.PROSE):
            yield SecretFinding(*match.span(1), "a token in a URL")
    yield from _iter_go_dsn_passwords(text)


def _iter_go_dsn_passwords(text: str) -> Iterator[SecretFinding]:
    previous_end = 0
    for address in _GO_DSN_ADDRESS.finditer(text):
        start = max(address.start() - _MAX_GO_DSN_CREDENTIALS_CHARACTERS, previous_end)
        previous_end = address.end()
        credentials = _GO_DSN_CREDENTIALS.search(text, start, address.start())
        if credentials and _is_password(credentials["password"]):
            yield SecretFinding(*credentials.span("password"), "a password in a URL")


def _is_password(value: str) -> bool:
    return is_short_url_password(value) or is_secret_value(value, CredentialType.PASSWORD, ValueSyntax.QUOTED)
