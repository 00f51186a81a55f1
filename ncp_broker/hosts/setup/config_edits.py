"""Declarative edits to a configuration file. One declaration serves to install, verify and remove an entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ncp_broker.hosts.setup.jsonc import JsoncDocument, KeyPath


class ConfigDocument(Protocol):
    """A JSON or TOML document whose formatting and comments survive edits."""

    @property
    def text(self) -> str:
        """The source text."""

    @property
    def value(self) -> Any:
        """The parsed content."""

    def set_value(self, key_path: KeyPath, value: object) -> None:
        """Set the member at `key_path`, whose container must exist."""

    def remove_value(self, key_path: KeyPath) -> None:
        """Remove the member at `key_path`, which must exist."""


@dataclass(frozen=True)
class KeyEdit:
    """A value under a key that NCP owns.

    Keys that the user adds inside the value are preserved. None marks a key that must be absent.
    """

    key_path: KeyPath
    value: Any

    @property
    def written_value(self) -> Any:
        """`value` without the keys that must be absent."""
        return _omit_none_values(self.value)

    def apply_edit(self, document: ConfigDocument) -> None:
        """Merge `value` into `document`."""
        current_value = _get_nested_value(document.value, self.key_path)
        new_value = self.written_value
        if isinstance(current_value, dict) and isinstance(self.value, dict):
            for key, member in self.value.items():
                KeyEdit((*self.key_path, key), member).apply_edit(document)
        elif new_value is None and current_value is not None:
            document.remove_value(self.key_path)
        elif current_value != new_value:
            _set_with_parents(document, self.key_path, new_value)

    def undo_edit(self, document: ConfigDocument, original_root: Any) -> None:
        """Remove the entry, or restore its values if `original_root`, the content before the edit, already had it."""
        if _get_nested_value(document.value, self.key_path) is None:
            return
        original_value = _get_nested_value(original_root, self.key_path)
        if original_value is None:
            _remove_with_empty_parents(document, self.key_path)
        else:
            KeyEdit(self.key_path, _select_original_values(original_value, self.value)).apply_edit(document)


@dataclass(frozen=True)
class ListItemEdit:
    """NCP's item in a list that other programs share. It keeps its index, since Codex trusts hooks by index."""

    key_path: KeyPath
    written_value: Any
    is_ncp_item: Callable[[Any], bool]

    def apply_edit(self, document: ConfigDocument) -> None:
        """Replace NCP's outdated item, or append the item if there is none."""
        items = self._get_items(document)
        if items is None:
            _set_with_parents(document, self.key_path, [self.written_value])
        elif self.written_value not in items:
            index = next((index for index, item in enumerate(items) if self.is_ncp_item(item)), len(items))
            document.set_value((*self.key_path, index), self.written_value)

    def undo_edit(self, document: ConfigDocument, original_root: Any) -> None:
        """Remove NCP's items, except those that `original_root`, the content before the edit, already had."""
        for index, item in reversed(list(enumerate(self._get_items(document) or ()))):
            if self.is_ncp_item(item) and item not in (_get_nested_value(original_root, self.key_path) or ()):
                _remove_with_empty_parents(document, (*self.key_path, index))

    def _get_items(self, document: ConfigDocument) -> list[Any] | None:
        items = _get_nested_value(document.value, self.key_path)
        if not isinstance(items, list | None):
            raise ValueError(f"{format_key_path(self.key_path)} must be a list")
        return items


@dataclass(frozen=True)
class ConfigFile:
    """A file that `ncp connect` changes, with its edits or its full content."""

    path: Path
    edits: Sequence[KeyEdit | ListItemEdit] = ()
    full_content: str | None = None  # for a file that NCP owns entirely
    disabling_values: dict[tuple[str, ...], bool] = field(default_factory=dict)  # by key path, what disables NCP

    def parse_document(self, text: str) -> ConfigDocument:
        """Parse `text` in the format of the file's suffix. Raise `ValueError` on a syntax error."""
        if self.path.suffix != ".toml":
            return JsoncDocument(text)
        from ncp_broker.settings.toml_document import TomlDocument  # deferred, since it imports tomlkit

        return TomlDocument(text)

    def list_disabling_settings(self, document: ConfigDocument) -> list[str]:
        """Return the settings in `document` that disable NCP, each formatted as `key = value`."""
        return [
            f"{format_key_path(key_path)} = {str(value).lower()}"
            for key_path, value in self.disabling_values.items()
            if _get_nested_value(document.value, key_path) is value
        ]


def format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` in dotted notation."""
    return ".".join(map(str, key_path))


def _get_nested_value(root: Any, key_path: KeyPath) -> Any:
    """Return the value at `key_path`, or None if it is absent. Raise `ValueError` if an ancestor is not an object."""
    value = root
    for depth, key in enumerate(key_path):
        if not isinstance(value, dict):
            raise ValueError(f"{format_key_path(key_path[:depth]) or 'the top-level value'} must be an object")
        value = value.get(key)
        if value is None:
            return None
    return value


def _set_with_parents(document: ConfigDocument, key_path: KeyPath, value: object) -> None:
    """Set `value` at `key_path`, and create the missing containers above it."""
    while len(key_path) > 1 and _get_nested_value(document.value, key_path[:-1]) is None:
        value = {key_path[-1]: value}
        key_path = key_path[:-1]
    document.set_value(key_path, value)


def _remove_with_empty_parents(document: ConfigDocument, key_path: KeyPath) -> None:
    """Remove the value at `key_path`, and the containers above it that become empty."""
    document.remove_value(key_path)
    parent_path = key_path[:-1]
    while parent_path and _get_nested_value(document.value, parent_path) in ({}, []):
        document.remove_value(parent_path)
        parent_path = parent_path[:-1]


def _omit_none_values(value: Any) -> Any:
    """Recursively remove the members that are None. An object that becomes empty counts as None."""
    if not isinstance(value, dict):
        return value
    members = {key: _omit_none_values(member) for key, member in value.items()}
    return {key: member for key, member in members.items() if member is not None} or None


def _select_original_values(original_value: Any, edited_value: Any) -> Any:
    """Return the keys of `edited_value`, each with its value in `original_value`, or None if it had none."""
    if isinstance(original_value, dict) and isinstance(edited_value, dict):
        return {key: _select_original_values(original_value.get(key), member) for key, member in edited_value.items()}
    return original_value
