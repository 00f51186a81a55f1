"""An editor for JSON with comments and trailing commas, which preserves all text outside the edited member."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

KeyPath = tuple[str | int, ...]

_TRIVIA_PATTERN = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)  # whitespace and comments
_CLOSING_BRACKETS = {"{": "}", "[": "]"}
_decode_scalar = json.JSONDecoder().raw_decode


@dataclass
class _Node:
    """A parsed value and its offsets in the text."""

    start: int
    end: int = 0
    value: Any = None
    member_start: int = 0  # the offset of the key in an object, and `start` in an array
    comma_offset: int | None = None  # the offset of the following comma
    children: dict[str | int, _Node] = field(default_factory=dict)


class _Replacement(NamedTuple):
    """New text for the range from `start` to `end`."""

    start: int
    end: int
    text: str


class JsoncDocument:
    """A JSONC document. New members follow its indentation and line endings."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent_match = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._indent_unit = indent_match[1] if indent_match else "  "
        if _skip_trivia(text, 0) == len(text):  # the document has no value yet
            if text.strip():
                text += self._newline
            text += "{}" + self._newline
        self._load_text(text)

    def _load_text(self, text: str) -> None:
        self._root = _parse_node(text, _skip_trivia(text, 0))
        end = _skip_trivia(text, self._root.end)
        if end != len(text):
            raise json.JSONDecodeError("Extra data", text, end)
        self.text = text

    @property
    def value(self) -> Any:
        """The parsed content."""
        return self._root.value

    def set_value(self, key_path: KeyPath, value: object) -> None:
        """Set a member of an existing container. An index equal to an array's length appends."""
        parent = self._get_node(key_path[:-1])
        key = key_path[-1]
        if node := parent.children.get(key):
            value_text = self._format_value(value, self._get_line_indent(node.member_start))
            self._apply_replacements(_Replacement(node.start, node.end, value_text))
        else:
            self._append_member(parent, key, value)

    def _append_member(self, parent: _Node, key: str | int, value: object) -> None:
        key_text = "" if isinstance(key, int) else f"{json.dumps(key)}: "
        last_child = max(parent.children.values(), key=lambda child: child.end, default=None)
        offset = len(self.text[: parent.end - 1].rstrip())  # after any comment that follows the last member
        parent_indent = self._get_line_indent(parent.start)
        if last_child and "\n" not in self.text[parent.start : parent.end]:
            member_text = f" {key_text}{json.dumps(value, ensure_ascii=False)}"
        else:
            indent = self._get_line_indent(last_child.member_start) if last_child else parent_indent + self._indent_unit
            member_text = f"{self._newline}{indent}{key_text}{self._format_value(value, indent)}"
        if not last_child:
            self._apply_replacements(_Replacement(offset, parent.end - 1, member_text + self._newline + parent_indent))
        elif last_child.comma_offset:
            self._apply_replacements(_Replacement(offset, offset, member_text + ","))
        else:
            self._apply_replacements(
                _Replacement(last_child.end, last_child.end, ","), _Replacement(offset, offset, member_text)
            )

    def remove_value(self, key_path: KeyPath) -> None:
        """Remove an existing member with its comma and leading whitespace. Comments are preserved."""
        parent = self._get_node(key_path[:-1])
        node = parent.children[key_path[-1]]
        start = len(self.text[: node.member_start].rstrip())
        remaining_text = self.text[parent.start + 1 : start] + self.text[node.end : parent.end - 1]
        if not remaining_text.strip(" \t\r\n,"):
            self._apply_replacements(_Replacement(parent.start + 1, parent.end - 1, ""))
            return
        starts_line = "\n" in self.text[start : node.member_start]
        ends_line = re.match(r" *+,? *+\r?\n", self.text[node.end :])
        if starts_line and not ends_line:  # keep the preceding newline, which may terminate a comment
            start = node.member_start
        deletions = [_Replacement(start, node.end, "")]
        comma_offset = node.comma_offset or _find_preceding_comma(parent, node)
        if comma_offset:
            deletions.append(_Replacement(comma_offset, comma_offset + 1, ""))
        self._apply_replacements(*sorted(deletions))

    def _get_node(self, key_path: KeyPath) -> _Node:
        node = self._root
        for key in key_path:
            node = node.children[key]
        return node

    def _get_line_indent(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _format_value(self, value: object, indent: str) -> str:
        return json.dumps(value, indent=self._indent_unit, ensure_ascii=False).replace("\n", self._newline + indent)

    def _apply_replacements(self, *replacements: _Replacement) -> None:
        """Apply `replacements`, which must be in ascending order, and parse the result."""
        text = self.text
        for replacement in reversed(replacements):
            text = text[: replacement.start] + replacement.text + text[replacement.end :]
        self._load_text(text)


def _find_preceding_comma(parent: _Node, node: _Node) -> int | None:
    offsets = (child.comma_offset for child in parent.children.values())
    return max((offset for offset in offsets if offset and offset < node.member_start), default=None)


def _skip_trivia(text: str, offset: int) -> int:
    """Return the offset after the whitespace and comments at `offset`."""
    match = _TRIVIA_PATTERN.match(text, offset)
    return match.end() if match else offset


def _parse_node(text: str, start: int) -> _Node:
    closing_bracket = _CLOSING_BRACKETS.get(text[start : start + 1])
    if not closing_bracket:
        value, end = _decode_scalar(text, start)
        return _Node(start, end, value)
    is_object = closing_bracket == "}"
    node = _Node(start)
    offset = _skip_trivia(text, start + 1)
    while not text.startswith(closing_bracket, offset):
        member_start = offset
        key: str | int = len(node.children)
        if is_object:
            key, offset = _parse_key(text, offset)
        child = _parse_node(text, offset)
        child.member_start = member_start
        node.children[key] = child
        offset = _skip_trivia(text, child.end)
        if text.startswith(",", offset):
            child.comma_offset = offset
            offset = _skip_trivia(text, offset + 1)
        elif not text.startswith(closing_bracket, offset):
            raise json.JSONDecodeError(f"Expecting ',' or '{closing_bracket}'", text, offset)
    values = {key: child.value for key, child in node.children.items()}
    node.end = offset + 1
    node.value = values if is_object else list(values.values())
    return node


def _parse_key(text: str, start: int) -> tuple[str, int]:
    """Return the key at `start`, and the offset of its value."""
    key, end = _decode_scalar(text, start)
    colon_offset = _skip_trivia(text, end)
    if not isinstance(key, str) or not text.startswith(":", colon_offset):
        raise json.JSONDecodeError("Expecting a quoted key and ':'", text, start)
    return key, _skip_trivia(text, colon_offset + 1)
