"""Scanner for credentials that their position identifies: in command lines, SQL statements and calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.value_classification import CredentialType, ValueSyntax
from ncp_broker.validation.secrets.value_reading import read_secret


class _Rule(NamedTuple):
    """`pattern` ends where the value starts. It is searched only in a text whose lower case contains `keyword`."""

    keyword: str
    pattern: re.Pattern[str]
    credential_type: CredentialType


# The other arguments of a command, up to the end of its line or pipeline stage.
_ARGUMENTS = r"(?:[^\n|;&]|(?<=\\)\n){0,200}?"
_ARGUMENT = r"[^\s|;]{1,100}+ +"
_USER = r"""["']?[\w.@\\/$-]{0,64}+"""
_FIRST_STRING = r"""\(\s{0,40}["'][^"'\n]{0,80}["'], ?(?=["'])"""
_ECHO = r"""echo (?:-n )?(?:["']?[\w.-]{1,32}:)?"""

# The option that takes a password, for each program. `-p` is a port or a flag in most others.
_PASSWORD_OPTIONS = {
    "mysql": r"-p(?=\S)",
    "mariadb": r"-p(?=\S)",
    "sshpass": r"(?<=sshpass )-p ?",
    "redis-cli": "-a ",
    "valkey-cli": "-a ",
    "mongo": "-p ",
    "cqlsh": "-p ",
    "cypher-shell": "-p ",
    "login": "-p ",  # docker, podman, helm, oc, az and cf
    "sqlcmd": "-P ?",
    "bcp ": "-P ?",
    "mosquitto_": "-P ",
    "ipmitool": "-P ",
    "zip": "-P ",
    "7z": r"-p(?=\S)",
    "rar ": r"-h?p(?=\S)",
    "ldap": "-w ",
    "openssl": "(?:-k |pass:)",
    "ssh-keygen": "-[NP] ",
    "security add-": "-w ",
    "smbclient": rf"-U ?{_USER}%",
    "lftp": rf"-u {_USER},",
    "http": rf"(?:-a|--auth) {_USER}:",
}
_PASSWORD_PATTERNS = [
    *((program, rf"{program}(?!s?:){_ARGUMENTS}(?<= ){option}") for program, option in _PASSWORD_OPTIONS.items()),
    ("-u", rf"-(?<![\w-]-)(?:[a-zA-Z]{{0,3}}u ?|-user[ =]|-proxy-user ){_USER}:(?![0-9]+\b|//)"),
    ("htpasswd", rf"htpasswd -\w{{0,4}}b\w{{0,4}} (?:{_ARGUMENT}){{1,4}}?(?=\S{{1,100}}+(?:\s*$|\s[|>&]|\n))"),
    ("rabbitmqctl", rf"rabbitmqctl (?:add_user|change_password) {_ARGUMENT}"),
    ("net use", rf"net use(?:r {_ARGUMENT}|{_ARGUMENTS}/user:{_ARGUMENT})(?!/)"),
    ("securestring", r"""SecureString (?:-String )?(?=["'])"""),
    ("echo ", rf"{_ECHO}(?=\S{{1,100}}+ ?\|{_ARGUMENTS}(?:chpasswd|sudo -S|--password-stdin|passwd --stdin))"),
    ("identified ", r"IDENTIFIED (?:WITH \w{1,40} )?BY (?:PASSWORD )?"),
    ("identified ", r"""(?i:user|grant)\b[^\n;]{1,200}? identified (?:with \w{1,40} )?by """),
    ("password for", r"(?i:set password for \S{1,100} ?= ?(?:password\()?)"),
    ("password '", r"(?i:(?:with|encrypted|login|user \S{1,64}) password )(?=')"),
    ("auth", rf"[aA]uth(?: ?= ?)?{_FIRST_STRING}"),
    ("credential", rf"Credentials?{_FIRST_STRING}"),
    ("getconnection(", r"""getConnection\([^,\n]{1,200},[^,\n]{1,80}, ?(?=")"""),
    ("login(", rf"login{_FIRST_STRING}"),
]
_USER_AND_PASSWORD = r"(?i:(?:credentials|creds|login|log in with)(?::| are| is)? [\w.@-]{1,40}+(?: / |[/:](?!/)))"
_VALUE_BEFORE_NAME = r" (?=\S{6,100}+ (?:is|as) the pass(?:word|phrase))"
# The header may be in HTTP, JSON, YAML or a call, and have any scheme.
_AUTHORIZATION_HEADER = r"""(?i:authorization)\\?["']?\]?(?:[:,]| ?=>?) ?\\?["'`]?(?:[A-Za-z][\w-]{1,24} (?=\S{8}))?"""
_SESSION_COOKIE = r"(?i:cookie:(?:[^\n]{0,200}?[ ;])??[\w.-]{0,24}(?:session|sid)[\w.-]{0,16}=)"

_RULES = [
    *(_Rule(keyword, re.compile(pattern), CredentialType.PASSWORD) for keyword, pattern in _PASSWORD_PATTERNS),
    _Rule("cred", re.compile(_USER_AND_PASSWORD), CredentialType.QUALIFIED_PASSWORD),
    _Rule("log", re.compile(_USER_AND_PASSWORD), CredentialType.QUALIFIED_PASSWORD),
    _Rule(" the pass", re.compile(_VALUE_BEFORE_NAME), CredentialType.QUALIFIED_PASSWORD),
    _Rule(":5432:", re.compile(r":5432:[\w*-]{1,64}:[\w*-]{1,64}:"), CredentialType.PASSWORD),  # .pgpass
    _Rule("vault login ", re.compile("vault login "), CredentialType.KEY),
    _Rule("sig=", re.compile("[?&]sig="), CredentialType.KEY),  # an Azure shared access signature
    _Rule("authorization", re.compile(_AUTHORIZATION_HEADER), CredentialType.TOKEN),
    _Rule("bearer ", re.compile("[Bb]earer "), CredentialType.TOKEN),
    _Rule("basic ", re.compile(r"Basic (?=[A-Za-z0-9+/]{16})"), CredentialType.TOKEN),
    _Rule("cookie:", re.compile(_SESSION_COOKIE), CredentialType.TOKEN),
]  # fmt: skip


def iter_positional_secrets(text: str, lowered_text: str) -> Iterator[SecretFinding]:
    """Yield the secrets that their position identifies. `lowered_text` is `text` in lower case."""
    for keyword, pattern, credential_type in _RULES:
        if keyword not in lowered_text:
            continue
        offset = 0
        while context := pattern.search(text, offset):
            offset = context.end()
            if finding := read_secret(text, offset, credential_type, ValueSyntax.LITERAL):
                offset = finding.end
                is_header = credential_type is CredentialType.TOKEN
                yield finding._replace(kind="an authorization header's credential") if is_header else finding
