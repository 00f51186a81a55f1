"""An editor for TOML that verifies each edit. NCP's own config and the hosts' configs are written with it.

tomlkit preserves a file's style, but it can insert a table where it captures the following keys, and it deletes the
comments after a table together with the table. Whole tables are therefore added and removed as lines, and every result
is parsed again and compared with the expected value.
"""

import copy
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

import tomlkit

# Matches one line. A multiline string counts as part of the line on which it starts.
_LOGICAL_LINE_PATTERN = re.compile(r"(?:#.*|\"\"\"(?s:.*?)\"\"\"|'''(?s:.*?)'''|.)*+\n?")


class TomlDocument:
    """A TOML document whose comments and line endings survive edits. An unsafe edit raises `ValueError`."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.replace("\r\n", "\n")
        self.value: Any = tomllib.loads(self._text)

    @property
    def text(self) -> str:
        """The source text, with the original line endings."""
        return self._text.replace("\n", self._newline)

    def set_value(self, key_path: Sequence[str | int], value: object) -> None:
        """Set the member at `key_path`, whose parent table must exist."""

        def set_member(root: Any) -> None:
            _get_parent(root, key_path)[key_path[-1]] = value

        line_edited_text = self._append_table_lines(key_path, value) if isinstance(value, dict) else None
        self._apply_verified_edit(key_path, set_member, line_edited_text)

    def remove_value(self, key_path: Sequence[str | int]) -> None:
        """Remove the member at `key_path`, which must exist."""

        def delete_member(root: Any) -> None:
            del _get_parent(root, key_path)[key_path[-1]]

        self._apply_verified_edit(key_path, delete_member, self._remove_table_lines(key_path))

    def _apply_verified_edit(
        self, key_path: Sequence[str | int], mutate_root: Callable[[Any], None], line_edited_text: str | None
    ) -> None:
        """Adopt `line_edited_text` or else tomlkit's text, if it has the expected value and every comment."""
        expected_value = copy.deepcopy(self.value)
        mutate_root(expected_value)
        tomlkit_document = tomlkit.parse(self._text)
        mutate_root(tomlkit_document)
        for text in (line_edited_text, tomlkit_document.as_string()):
            if text is None or not _find_comments(self._text) <= _find_comments(text):
                continue
            try:
                value = tomllib.loads(text)
            except tomllib.TOMLDecodeError:
                continue
            if _normalize_value(value) == _normalize_value(expected_value):
                self._text = text
                self.value = value
                return
        raise ValueError(f"{'.'.join(map(str, key_path))} cannot be edited safely in this syntax; use [table] headers")

    def _append_table_lines(self, key_path: Sequence[str | int], table: Any) -> str:
        """Return the text with `table` appended after a blank line."""
        for key in reversed(key_path):
            table = {key: table}
        if not self._text:
            return tomlkit.dumps(table)
        separator = "\n" if self._text.endswith("\n") else "\n\n"
        return self._text + separator + tomlkit.dumps(table)

    def _remove_table_lines(self, key_path: Sequence[str | int]) -> str:
        """Return the text without the table at `key_path`. Its comments stay, since they may describe what follows."""
        header_pattern = re.compile(r"\s*\[" + r"\.".join(re.escape(str(key)) for key in key_path) + r"[.\]]")
        kept_lines: list[str] = []
        is_in_table = False
        for line in filter(None, _LOGICAL_LINE_PATTERN.findall(self._text)):
            content = line.lstrip()
            if content.startswith("["):
                is_in_table = bool(header_pattern.match(line))
                if is_in_table and kept_lines and kept_lines[-1] == "\n":
                    kept_lines.pop()
            if not is_in_table or not content or content.startswith("#"):
                kept_lines.append(line)
        return "".join(kept_lines)


def _get_parent(root: Any, key_path: Sequence[str | int]) -> Any:
    parent = root
    for key in key_path[:-1]:
        parent = parent[key]
    return parent


def _find_comments(text: str) -> set[str]:
    return set(re.findall(r"^[ \t]*(#.*)", text, re.MULTILINE))


def _normalize_value(value: Any) -> Any:
    """Return a form of `value` for comparison, in which an empty table equals a missing one and NaN equals itself."""
    if not isinstance(value, dict):
        return repr(value)
    members = {key: _normalize_value(member) for key, member in value.items()}
    return {key: member for key, member in members.items() if member != {}}
