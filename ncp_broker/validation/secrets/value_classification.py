"""Classification of a value as a literal credential, or else a type, an expression, a placeholder or a reference."""

import enum
import re

from ncp_broker.validation.secrets.randomness import has_long_hexadecimal_run, measure_randomness, split_words


class CredentialType(enum.Enum):
    """The type of credential that the name or syntax around a value implies."""

    PASSWORD = enum.auto()  # may be any string that a person chose
    QUALIFIED_PASSWORD = enum.auto()  # as in `password_x`, which may be a password or a setting about passwords
    KEY = enum.auto()  # usually generated, as in `client_secret`
    TOKEN = enum.auto()  # always generated; the word has other meanings too
    POSSIBLE_KEY = enum.auto()  # as in `key`, which more often identifies a record

    @property
    def is_password(self) -> bool:
        """Whether the value is a password, if it is a credential."""
        return self in (CredentialType.PASSWORD, CredentialType.QUALIFIED_PASSWORD)


class ValueSyntax(enum.Enum):
    """How certain it is that a value is a string literal."""

    QUOTED = enum.auto()
    LITERAL = enum.auto()  # unquoted in an environment variable, a command line, a URL or XML
    AMBIGUOUS = enum.auto()  # unquoted after `=` or `:`, so possibly code
    PROSE = enum.auto()  # after "is" or a space, so possibly the next word of a sentence


_MIN_PASSWORD_LENGTH = 6
_MIN_RANDOM_PASSWORD_BITS = 5
_MIN_RANDOM_WORD_BITS = 10  # for one or two words, which may be an abbreviation
_MIN_KEY_LENGTH = 12
_MIN_RANDOM_KEY_BITS = 12
_MIN_POSSIBLE_KEY_LENGTH = 20
_MIN_POSSIBLE_KEY_BITS = 30
# A random string can have the form of an expression or a path by chance. It then scores above this.
_MAX_CODE_BITS_PER_CHARACTER = 1.2
_MAX_CODE_BITS = 16

_ELISION = re.compile(r"\*\*\*|\.\.\.|…|••|(?i:xxxx|\bxxx\b)|####|____|\(masked")
# Forms that a random string is very unlikely to have.
_REFERENCE = re.compile(
    r"""
    # A variable or a command substitution.
    \$[A-Z_][A-Z0-9_]*(?:$|/) | \$\{[\w{\#!] | \$\((?:[a-z]{2}|[A-Z_]{3}|<) | \$env: | %\w+%$
    # A template, a format string or a regular expression.
    | %\(\w+\) | \{\{ | \{% | <%= | \#\{\w | (?:%[sdrv]|\{\w*\}|\\[nrt]|[\W_])+$ | \(\?[:=!<P]
    # A location in a secret store or a file system, or an encrypted value.
    | [a-z][a-z0-9+-]+:// | arn: | ENC[\[(] | \{cipher\} | @Microsoft\.KeyVault | projects/[^/]+/secrets/
    | (?:vault|env|file|ssm|secrets?|secretsmanager|keyring|keychain|kv|ref\+\w+)[:/]
    | /(?:tmp|run|etc|var|home|Users|opt|mnt)/
    # A public key, or the name of a test, which follows "PASS:".
    | (?:pk|pub)[_-](?:live|test)[_-] | AAAA(?:[BC]3Nza|E2Vj)
    | Test[A-Z][a-z]+(?<!Pass)(?<!Password)(?:[A-Z]|[0-9]?$) | test_[a-z]+_
    # A date, a version, a code point or a color.
    | [0-9]{4}-[0-9]{2}-[0-9]{2} | v?[0-9]+(?:\.[0-9]+)+[\w.+-]{0,8}$ | U\+[0-9A-F]{4} | \#[0-9a-fA-F]{3,8}$
    """,
    re.VERBOSE,
)
# Forms that a random string may have by chance.
_TEMPLATE_OR_PATH = re.compile(
    r"""
    # A variable with a sigil, a name in snake case, an option, or an operand of a concatenation.
    [$@%:&*!?]+[A-Za-z_][A-Za-z_.:>-]*[0-9]?$ | \$[A-Za-z_]\w*(?:$|[\[(.:@-]) | [a-z]+(?:[_.][a-z]+)+$
    | --?[a-z][a-z_-]+(?:$|=) | [+.,].*[+.,]$
    # A placeholder in brackets, a format string or a regular expression.
    | <[^<>]*(?:>|$) | \[[^\[\]]*(?:\]|$) | \( | .*\{[\w.\[\]()!: ]*(?:\}|$) | .*%[sd]\b | \^[\[(\\]
    # A path, a file name or an email address.
    | (?:~|\.{0,2}|[A-Z]:)[/\\] | [\w.-]+(?:/[\w.-]+)+(?:\#\w+)?$ | [\w.+-]+@[\w-]+(?:\.[a-z]{2,})+$
    | [\w.-]+\.(?:env|txt|json|ya?ml|toml|ini|conf|pem|key|gpg|age|enc|kdbx|py|js|ts|sh|md|html)\b
    """,
    re.VERBOSE,
)
_EXPRESSION = re.compile(
    r"[!&*({\[]*[A-Za-z_$][\w$]*(?:(?:\??\.|->|::)[A-Za-z_$#]|!?[(\[<]|[|,=][A-Za-z_]|(?<=[a-z]{3})=)"
)
# Minified code scores as random. One match may be chance, and two are not.
_CODE_FRAGMENT = re.compile(
    r"===|&&|\|\||=>|\)\{|\}\)|\(\)|(?<![^=:,])![01]\b|[,{;][a-z][A-Za-z-]{3,}[:=]"
    r"|\b(?:this|function|return|null|if)\b|\\[sSdw][*+]|\(\?[:P]|[aA]-[zZ]|0-9"
)
# Terms whose digits are no sign of a password.
_TECHNICAL_TERM = re.compile(
    r"""
    (?:base|sha|md|aes|rsa|utf|u?int|float|bytes|crc|blake|pbkdf|argon|chacha|poly|oauth|http|tls|ssl|ipv|pkcs|rfc|iso
       |fips|nist|cve|latin|win|uuid|ntlm|secp|fido|ecdsa|curve|varchar|auth|mldsa|mlkem|psycopg|sqlite|python|boto|ext)
    [_-]?v?
    (?:[0-589]|1[0-26]|3[26]|44|58|6[245]|8[57]|128|140|192|224|256|384|512|2048|25519|[0-9]{4}(?<!20..)(?<!1234))
    (?![0-9])
    | (?:ed|x)(?:25519|448|509) | [hrep]s(?:256|384|512)
    | (?<![a-z])(?:[a-z]{1,2}[0-9]|b64|[ui](?:16|32|64))(?![0-9a-z])
    | (?<![a-z0-9])(?:1password|2fa|k8s|i18n|e2e|3des|[0-9]+(?:st|nd|rd|th))(?![a-z])
    | ^[<>=~]*[0-9]{1,4}(?:[,.-][0-9]{1,3})*[+_-]*
      (?:bit|byte|char|digit|letter|word|day|hour|min|sec|week|month|year|[a-z]{0,2}$)
    """,
    re.VERBOSE,
)
_TICKET_ID = re.compile(r"[A-Z][A-Z0-9]+-[0-9]+")
_PASSWORD_SYMBOL = re.compile(r"[!@#$%^&*+?=~]")
_INTERIOR_PASSWORD_SYMBOL = re.compile(r"[A-Za-z][!@#$%^]+[A-Za-z]")
_CHOSEN_PASSWORD_CHARACTERS = re.compile(r"[\w!@#$%^&*+?=~./-]+")
_TOKEN_CHARACTERS = re.compile(r"[\w+/=.~:%|-]+", re.ASCII)
_DIGIT = re.compile(r"[0-9]")
_DIGIT_PAIR = re.compile(r"[0-9]{2}")
_LETTER = re.compile(r"[^\W\d_]")
_HASH_OR_UUID = re.compile(r"[0-9a-fA-F-]+")
_LOWER_CASE_NAME = re.compile(r"[a-z0-9]++(?:[_.:/-]++[a-z0-9]++)++")
_WORD_SEQUENCE = re.compile(r"[A-Za-z]+!?|[A-Za-z]+(?:[ -][A-Za-z]+){3,7}")

# A value with one of these words asks to be replaced.
_PLACEHOLDER_WORDS = frozenset(
    """
    your yourpassword example placeholder changeme changeit change replace replaceme insert here todo tbd fixme dummy
    fake sample redacted masked hidden removed omitted required optional nullable
    """.split()
)
# A value with one of these words is a name, unless it has the digits and symbols that people add to a password.
_CREDENTIAL_WORD = re.compile(
    r"pass|pwd|secret|token|(?<!mon|don|tur|hoc|mic)key|cred|hash|crypt|auth|login|user|field|value|param|\barg"
)
# Types, states, defaults of development setups, and the function words of a sentence.
_NON_PASSWORD_WORDS = frozenset(
    """
    str string text bytes boolean number integer object array any none null nil undefined true false empty blank unset
    default unknown missing invalid incorrect wrong expired valid correctly enabled disabled present provided set
    plain plaintext cleartext encoded random generated generate prompt stdin input ask env environment config vault
    sensitive private protected secure strong weak short long new old current same different unchanged changed reset
    confirm error failed ignored unused something anything whatever foo bar foobar test testing demo dev development
    local localhost admin root guest postgres postgresql mysql mariadb redis mongo rabbitmq minioadmin docker
    a an the is are was be not no must should cannot can may of to for in on at by with from and or if it this that
    my some please enter too least
    """.split()
)


def is_secret_value(value: str, credential_type: CredentialType, syntax: ValueSyntax) -> bool:
    """Return whether `value` is the credential itself, given the type that its context implies and its syntax."""
    if len(value) < _MIN_PASSWORD_LENGTH or _ELISION.search(value) or _REFERENCE.match(value):
        return False
    if len(_CODE_FRAGMENT.findall(value)) > 1:
        return False
    if " " in value:
        return credential_type is CredentialType.PASSWORD and _is_word_password(value)
    randomness = measure_randomness(value)
    if _may_be_code(value, randomness) and _is_code_or_placeholder(value, syntax):
        return False
    if credential_type.is_password:
        return _is_password(value, randomness, credential_type, syntax)
    return _is_key(value, randomness, credential_type, syntax)


def is_short_url_password(value: str) -> bool:
    """Return whether `value`, which is too short for `is_secret_value`, is a password in the user part of a URL."""
    return len(value) < _MIN_PASSWORD_LENGTH and value.isalnum() and bool(_DIGIT.search(value))


def _may_be_code(value: str, randomness: float) -> bool:
    return randomness < min(_MAX_CODE_BITS_PER_CHARACTER * len(value), _MAX_CODE_BITS)


def _is_code_or_placeholder(value: str, syntax: ValueSyntax) -> bool:
    if _TEMPLATE_OR_PATH.match(value) or not _PLACEHOLDER_WORDS.isdisjoint(split_words(value)):
        return True
    return syntax is not ValueSyntax.QUOTED and bool(_EXPRESSION.match(value))


def _is_password(value: str, randomness: float, credential_type: CredentialType, syntax: ValueSyntax) -> bool:
    is_exact_name = credential_type is CredentialType.PASSWORD
    is_literal = syntax in (ValueSyntax.QUOTED, ValueSyntax.LITERAL)
    if value.isdigit():
        return len(set(value)) > 1 and (is_exact_name or (is_literal and len(value) >= _MIN_KEY_LENGTH))
    if syntax is ValueSyntax.PROSE and _TICKET_ID.fullmatch(value):
        return False
    if _is_chosen_password(value, is_literal=is_literal and is_exact_name):
        return True
    if is_exact_name and is_literal and _is_word_password(value):
        return True
    if _may_be_code(value, randomness) and _has_known_term(value):
        return False
    may_be_abbreviation = value.isalpha() and len(split_words(value)) <= 2
    return randomness >= (_MIN_RANDOM_WORD_BITS if may_be_abbreviation else _MIN_RANDOM_PASSWORD_BITS)


def _is_key(value: str, randomness: float, credential_type: CredentialType, syntax: ValueSyntax) -> bool:
    is_literal = syntax in (ValueSyntax.QUOTED, ValueSyntax.LITERAL)
    if not (is_literal or credential_type is CredentialType.KEY or _TOKEN_CHARACTERS.fullmatch(value)):
        return False
    if credential_type is CredentialType.POSSIBLE_KEY:
        is_long_and_random = len(value) >= _MIN_POSSIBLE_KEY_LENGTH and randomness >= _MIN_POSSIBLE_KEY_BITS
        return is_long_and_random and not _HASH_OR_UUID.fullmatch(value)
    if len(value) >= _MIN_KEY_LENGTH and randomness >= max(_MIN_RANDOM_KEY_BITS, min(len(value), 64) / 2):
        return True
    if has_long_hexadecimal_run(value):
        return True
    # A key that a person chose. One in lower case with separators is more often the name of a stored secret.
    min_length = _MIN_PASSWORD_LENGTH + 2 if credential_type is CredentialType.KEY and is_literal else _MIN_KEY_LENGTH
    if len(value) < min_length or _LOWER_CASE_NAME.fullmatch(value) or syntax is ValueSyntax.PROSE:
        return False
    return _is_chosen_password(value, is_literal=False)


def _has_known_term(value: str) -> bool:
    lowered_value = value.lower()
    return bool(_TECHNICAL_TERM.search(lowered_value) or _CREDENTIAL_WORD.search(lowered_value))


def _is_chosen_password(value: str, *, is_literal: bool) -> bool:
    """Return whether `value` has the form that people give to passwords: words with digits or symbols."""
    if not (_LETTER.search(value) and (is_literal or _CHOSEN_PASSWORD_CHARACTERS.fullmatch(value))):
        return False
    remainder = _TECHNICAL_TERM.sub("", value.lower())
    if not _DIGIT.search(remainder):
        return bool(_INTERIOR_PASSWORD_SYMBOL.search(value)) and not _CREDENTIAL_WORD.search(remainder)
    if not _CREDENTIAL_WORD.search(remainder):
        return True
    return is_literal or bool(_DIGIT_PAIR.search(remainder) or _PASSWORD_SYMBOL.search(remainder))


def _is_word_password(value: str) -> bool:
    """Return whether `value` is one word or a passphrase, and not a placeholder, a state or a sentence."""
    if not _WORD_SEQUENCE.fullmatch(value) or _CREDENTIAL_WORD.search(value.lower()):
        return False
    words = split_words(value)
    return _NON_PASSWORD_WORDS.isdisjoint(words) and _PLACEHOLDER_WORDS.isdisjoint(words)
