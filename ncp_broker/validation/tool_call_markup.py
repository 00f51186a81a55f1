"""Detection of a tool call's markup at the end of one of its own arguments.

A model sometimes ends an argument with the wrong delimiter. Its host then passes the following arguments as part of
that one, and the call would succeed without them.
"""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

_NAMESPACE = r"(?:\w{1,20}:|[|｜]\w{1,20}[|｜])?"
_CALL_TAG = rf"{_NAMESPACE}(?:invoke|function|function_calls|tool_call|tool_calls|tool_use|parameters|arguments)"
_VALUE_TAG = rf"{_NAMESPACE}(?:parameter|param|arg|argument|arg_value)"

# `<parameter name="x">`, `<parameter=x>`, `<arg_key>x</arg_key><arg_value>` or `<x>`.
_OPENING_TAG = re.compile(
    rf"""<{_VALUE_TAG}(?:\s{{1,4}}name\s?)?=\s?\\?["']?(?P<attribute>\w{{1,40}})[^<>]{{0,40}}>
    | <arg_key>(?P<key>\w{{1,40}})</arg_key>\s{{0,20}}<arg_value>
    | <(?P<element>\w{{1,40}})>""",
    re.VERBOSE,
)
_CLOSING_TAG = re.compile(rf"</{_NAMESPACE}(\w{{1,40}})>")
_FINAL_CLOSING_TAG = re.compile(rf"{_CLOSING_TAG.pattern}\Z")
_CALL_OPENING_TAG = re.compile(rf"<{_CALL_TAG}[\s=>]")
_CALL_TAG_NAME = re.compile(_CALL_TAG)
_VALUE_TAG_NAME = re.compile(_VALUE_TAG)
_JSON_MEMBER = re.compile(r'"\s{0,20},\s{0,20}(?="(\w{1,40})"\s?:)')
_JSON_ENDINGS = ("", "}", '"}')  # the host has consumed one of these

_MAX_TAG_LENGTH = 80
_AMBIGUOUS_ELEMENT_NAME = re.compile("(?!supersedes|layer)[a-z]+")  # such as `src`, which other XML has too


class _Element(NamedTuple):
    """The opening tag of an argument."""

    name: str
    start: int
    end: int
    is_bare: bool  # `<name>`, and not a tag that only tool calls have


def find_leaked_arguments(text: str, field_name: str, argument_names: Collection[str]) -> list[str] | None:
    """Return the other `argument_names` whose markup ends `text`, the value of `field_name`, or None if none leaked.

    The list is empty if only the call's closing tags leaked. Markup that is quoted, is part of a complete example or
    has prose after it is not a leak.
    """
    other_names = set(argument_names) - {field_name}
    leaked_names = _find_leaked_elements(text.rstrip(), field_name, other_names) if "<" in text else None
    if leaked_names is None and '"' in text:
        return _find_leaked_json_members(text.rstrip(), other_names)
    return leaked_names


def _find_leaked_elements(text: str, field_name: str, other_names: set[str]) -> list[str] | None:
    text, ends_call = _remove_call_closing_tags(text)
    elements = _list_elements(text, other_names | {field_name})
    if elements and elements[0].name == field_name:  # the markup is balanced, so it is an example
        return None
    value = text[: elements[0].start] if elements else text
    if value.count("`") % 2 or _CALL_OPENING_TAG.search(value):
        return None
    closed_tag_name = _get_final_tag_name(value.rstrip())
    is_value_closed = _is_value_tag(closed_tag_name, field_name) and f"<{closed_tag_name}" not in value
    if not elements:
        return [] if is_value_closed and ends_call else None
    if not _has_only_elements(text, elements):
        return None
    if is_value_closed or ends_call or _is_unambiguous_markup(value, elements):
        return list(dict.fromkeys(element.name for element in elements))
    return None


def _remove_call_closing_tags(text: str) -> tuple[str, bool]:
    """Return `text` without final tags such as `</invoke>`, and whether it had any."""
    ends_call = False
    for _nesting_level in range(3):
        if _CALL_TAG_NAME.fullmatch(_get_final_tag_name(text)):
            text = text[: text.rindex("<")].rstrip()
            ends_call = True
    return text, ends_call


def _get_final_tag_name(text: str) -> str:
    match = _FINAL_CLOSING_TAG.search(text[-_MAX_TAG_LENGTH:])
    return match[1] if match else ""


def _is_value_tag(tag_name: str, argument_name: str) -> bool:
    return tag_name == argument_name or bool(_VALUE_TAG_NAME.fullmatch(tag_name))


def _list_elements(text: str, names: set[str]) -> list[_Element]:
    return [
        _Element(name, match.start(), match.end(), is_bare=bool(match["element"]))
        for match in _OPENING_TAG.finditer(text)
        if (name := match["attribute"] or match["key"] or match["element"]) in names
    ]


def _has_only_elements(text: str, elements: list[_Element]) -> bool:
    """Return whether `elements` extend to the end of `text`, with no prose between or after them."""
    next_starts = [*(element.start for element in elements[1:]), len(text)]
    for element, next_start in zip(elements, next_starts, strict=True):
        body = text[element.end : next_start].rstrip()
        closing_tags = (tag for tag in _CLOSING_TAG.finditer(body) if _is_value_tag(tag[1], element.name))
        if closing_tag := next(closing_tags, None):
            if _CLOSING_TAG.sub("", body[closing_tag.end() :]).strip():
                return False
        elif not body or body[0] in " .,;:)`":  # the host consumes the last closing tag, but leaves the value
            return False
    return True


def _is_unambiguous_markup(value: str, elements: list[_Element]) -> bool:
    """Return whether `elements` follow a complete `value`, and are unlikely to be other XML."""
    if not (value.rstrip(" \t").endswith(("\n", ".", "!", "?", "。")) and value.strip()) or value.rstrip()[-1] in ":>":
        return False
    names = {element.name for element in elements}
    return len(names) > 1 or not (elements[0].is_bare and _AMBIGUOUS_ELEMENT_NAME.fullmatch(elements[0].name))


def _find_leaked_json_members(text: str, other_names: set[str]) -> list[str] | None:
    """Recognize `value", "name": …`, whose first quotation mark closes no string."""
    member = next((match for match in _JSON_MEMBER.finditer(text) if match[1] in other_names), None)
    if not member:
        return None
    value = text[: member.start()]
    if value.count('"') % 2 or value.count("`") % 2:
        return None
    for ending in _JSON_ENDINGS:
        try:
            members = json.loads("{" + text[member.end() :] + ending, strict=False)
        except ValueError, RecursionError:
            continue
        return [name for name in members if name in other_names]
    return None
