"""Scanner for a value that follows a credential name, in code, configuration, markup or a sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.validation.secrets import credential_names
from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.value_classification import CredentialType, ValueSyntax
from ncp_broker.validation.secrets.value_reading import read_secret

_MAX_NAME_PREFIX_CHARACTERS = 64
_NAME_SUFFIX = re.compile(r"[a-z0-9_-]{0,48}+(?:(?<=[a-z])\.(?:prod|dev|stag|test|live|value|data)[a-z]{0,8})?")
# Matches reversed text: the start of the name, and the word before it.
_REVERSED_NAME_PREFIX = re.compile(r"((?:(?![nrt]\\)[A-Za-z0-9_.-])*+)(?: ([A-Za-z]++))?")

_QUOTE = r"""(?:\\{0,3}["'`])"""
_BEFORE_QUOTE = rf"(?=[bru@]?{_QUOTE})"
_NAME_END = rf"{_QUOTE}?(?:\[[0-9]{{0,4}}\]|[\]*?]{{1,2}})?"  # in code or in Markdown
_SPACE = r"[ \t]{0,40}+"
_LINE_BREAK = r"(?:\r?\n|\\n)[ \t]{0,80}+"
_PREPOSITION = r"(?:for|of|on|to|at|in|used|für|del?|para|do|du|pour|от|для|к)"
_PREPOSITIONAL_PHRASE = rf"{_PREPOSITION}\ (?:[^\s:=,;]{{1,40}}+(?<![.!?])\ ?){{1,8}}?"
_OPERATOR = r"(?::=|=>|[?]?=(?!=)|:(?!:|[a-z]{2,5}:`)|：|＝|<-|->\ |→)"
_BOLD_START = r"(?:\*\*(?=\w))?"
_COPULA = r"(?:is|was|are|ist|lautet|es|est|é|это|—|–)(?:\ (?:now|still|just|currently|set\ to|changed\ to))?:?"


class _Separator(NamedTuple):
    """A syntax between a name and its value. `syntax` applies if the value is unquoted."""

    pattern: str
    syntax: ValueSyntax


# In order of priority. The patterns match lower-case text.
_SEPARATORS = [
    # A `name` and `value` pair in Kubernetes YAML, JSON or XML attributes, and the default of a Terraform variable.
    _Separator(
        rf"{_QUOTE}?(?:</(?:name|key)>|,)?{_SPACE}(?:{_LINE_BREAK})?"
        rf"(?:{_QUOTE}?(?:value|default){_QUOTE}?{_SPACE}[:=]{_SPACE}|<(?:value|string)>)",
        ValueSyntax.LITERAL,
    ),
    _Separator(r'"\ \{[^{}]{0,300}?\sdefault\ {0,40}=\ ', ValueSyntax.AMBIGUOUS),
    # The content of an XML element.
    _Separator(
        rf"""["']?(?:\ [a-z:]{{1,20}}="[^"\n]{{0,120}}"){{0,3}}>"""
        rf"(?:{_LINE_BREAK})?(?:<!\[cdata\[|(?=[^\n]{{0,200}}</|\S{{1,200}}+\s{{0,80}}+(?:</|$)))",
        ValueSyntax.LITERAL,
    ),
    # A declaration with a type after the name.
    _Separator(rf"(?::\ ?|\ )[a-z&][\w.\[\]<>|?&'\ ]{{0,32}}?=\ ?(?:secretstr\()?{_BEFORE_QUOTE}", ValueSyntax.QUOTED),
    # A default in a shell expansion.
    _Separator(r":[-=](?=[^\s}]{1,100}\})", ValueSyntax.LITERAL),
    # A YAML block scalar, or a string on the line after the operator.
    _Separator(rf":\ [|>][+-]?{_LINE_BREAK}", ValueSyntax.AMBIGUOUS),
    _Separator(rf"{_NAME_END}{_SPACE}[=:]\ ?[(\\]?{_LINE_BREAK}{_BEFORE_QUOTE}(?![^\n]{{0,80}}:)", ValueSyntax.QUOTED),
    # A comparison, a fallback, a setter, or a wrapper such as `SecretStr("…")`.
    _Separator(rf"{_NAME_END}\)?\ ?(?:[=!]==?|\|\||\?\?|(?<=[)\]]\ )or\ )\ ?{_BEFORE_QUOTE}", ValueSyntax.PROSE),
    _Separator(
        rf"(?:\ ?[=:]\ ?(?:secret\w{{0,8}}|some|string::from|\[\]byte|buffer\.from))?\({_BEFORE_QUOTE}",
        ValueSyntax.PROSE,
    ),
    # An assignment, or a label with an optional remark in parentheses.
    _Separator(
        rf"{_NAME_END}(?:\ \([^()\n]{{1,40}}\))?{_SPACE}{_OPERATOR}(?:\*\*\ |__\ )?{_SPACE}{_BOLD_START}",
        ValueSyntax.AMBIGUOUS,
    ),
    # The next argument of a call, or the next cell of a table.
    _Separator(rf"{_QUOTE},\ ?(?:default\ ?=\ ?)?{_BEFORE_QUOTE}", ValueSyntax.PROSE),
    _Separator(rf"[`*]{{0,2}}{_SPACE}\|(?!\|){_SPACE}", ValueSyntax.PROSE),
    # A sentence.
    _Separator(
        rf"[`*\"']{{0,2}}\ (?:{_PREPOSITIONAL_PHRASE})??(?:(?<=\ ){_COPULA}|(?<!\ ):|=)\ {_BOLD_START}",
        ValueSyntax.PROSE,
    ),
    _Separator(
        rf"\ (?:(?:has\ been\ |was\ )?(?:set|reset|changed|rotated)\ |{_PREPOSITIONAL_PHRASE})??(?<=\ )to\ ",
        ValueSyntax.PROSE,
    ),
    # A sentence in Chinese, Japanese or Korean, where the value may follow the label directly.
    _Separator(r"\ ?(?:已?(?:设置|修改|重置|改|设)?[是为為成]|は|[는은])\ ?[:：]?\ ?", ValueSyntax.PROSE),
    _Separator(r"(?<![\x00-\u2e7f])(?=[!-~])", ValueSyntax.PROSE),
    # An option, a directive, or `gh secret set NAME --body`.
    _Separator(r"[ \t]{1,40}+(?:(?:--body|-b|--value|--secret-string|-)\ )?", ValueSyntax.PROSE),
]
_SEPARATOR = re.compile("|".join(f"({separator.pattern})" for separator in _SEPARATORS), re.VERBOSE)
_VALUE_START = re.compile(r"""\S{6}|["']""")  # most words of a sentence are too short to be classified


def iter_named_secrets(text: str, lowered_text: str) -> Iterator[SecretFinding]:
    """Yield the secrets that follow a credential name. `lowered_text` is `text` in lower case."""
    offset = 0
    while stem := credential_names.NAME_STEM.search(lowered_text, offset):
        suffix = _NAME_SUFFIX.match(lowered_text, stem.end())
        is_label = credential_names.get_label_type(stem[0]) is not None
        offset = suffix.end() if suffix and not is_label else stem.end()
        separator = _SEPARATOR.match(lowered_text, offset)
        if not (separator and _VALUE_START.match(text, separator.end())):
            continue
        if finding := _read_named_value(text, stem, separator):
            offset = finding.end
            yield finding


def _read_named_value(text: str, stem: re.Match[str], separator: re.Match[str]) -> SecretFinding | None:
    preceding_text = text[max(stem.start() - _MAX_NAME_PREFIX_CHARACTERS, 0) : stem.start()]
    prefix = _REVERSED_NAME_PREFIX.match(preceding_text[::-1])
    if not (prefix and separator.lastindex):
        return None
    name = text[stem.start() - len(prefix[1]) : separator.start()]
    credential_type = credential_names.get_label_type(stem[0]) or credential_names.classify_name(
        name, previous_word=(prefix[2] or "")[::-1]
    )
    if not credential_type:
        return None
    syntax = _SEPARATORS[separator.lastindex - 1].syntax
    if syntax is ValueSyntax.PROSE:
        if name.lower() == "pass" and text[separator.end() : separator.end() + 1] in "`-":  # the verb
            return None
        credential_type = _get_type_in_prose(credential_type, name, separator[0])
    elif separator[0] == "=" and (name.isupper() or name.startswith("-") or preceding_text.endswith((";", "&", "?"))):
        syntax = ValueSyntax.LITERAL
    return read_secret(text, separator.end(), credential_type, syntax)


def _get_type_in_prose(credential_type: CredentialType, name: str, separator_text: str) -> CredentialType:
    """Return the type that applies where no operator binds the value to `name`, which needs more evidence."""
    is_sentence = separator_text.rstrip().endswith((" is", " to", "是"))
    if credential_type is CredentialType.PASSWORD and not (is_sentence or name.isupper() or name.startswith("--")):
        return CredentialType.QUALIFIED_PASSWORD
    return credential_type
