"""Planning changes to the user's files, and applying them atomically, with a backup and an undo record."""

import codecs
import contextlib
import hashlib
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit, ListItemEdit
from ncp_broker.os_compat import disk
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject
from ncp_sidecar.os_compat import create_private_directory


@dataclass
class FileChange:
    """The content of a file before and after a planned change. None means that the file does not exist."""

    path: Path
    old_content: bytes | None
    new_content: bytes | None
    edits: list[KeyEdit | ListItemEdit] = field(default_factory=list)  # only the edits that changed the text
    disabling_settings: list[str] = field(default_factory=list)

    @property
    def has_changes(self) -> bool:
        """Whether applying the change would create, modify or delete the file."""
        return self.old_content != self.new_content

    def check_writable(self) -> None:
        """Raise `Refusal` if the file exists and is read-only."""
        if self.old_content is not None and not os.access(self.path, os.W_OK):
            raise Refusal(
                f"{self.path} is read-only, so it was not changed. Make it writable, or copy the entries in examples/.",
                ErrorCode.FILE_ACCESS_FAILED,
            )


def plan_file_change(file: ConfigFile, *, undo: bool = False, original_content: bytes | None = None) -> FileChange:
    """Compute the result of applying the edits of `file`, without writing it.

    With `undo`, revert the edits instead, and preserve the entries that `original_content` already had.
    """
    old_content = disk.read_optional_file(file.path)
    if undo and (file.full_content is not None or old_content is None):
        return FileChange(file.path, old_content, None)
    if file.full_content is not None:
        return FileChange(file.path, old_content, file.full_content.encode())
    try:
        return _plan_document_edits(file, old_content, original_content, undo=undo)
    except UnicodeDecodeError:
        raise Refusal(
            f"{file.path} is not UTF-8, so it was not changed. Save it as UTF-8.", ErrorCode.INVALID_ENCODING
        ) from None
    except (ValueError, RecursionError) as error:
        raise Refusal(
            f"{file.path} cannot be edited, so it was not changed. Fix this error: {error}.", ErrorCode.INVALID_CONFIG
        ) from None


def _plan_document_edits(
    file: ConfigFile, old_content: bytes | None, original_content: bytes | None, *, undo: bool
) -> FileChange:
    change = FileChange(file.path, old_content, new_content=old_content)
    document = file.parse_document((old_content or b"").decode("utf-8-sig"))
    original_root = file.parse_document((original_content or b"").decode("utf-8-sig")).value
    for edit in file.edits:
        previous_text = document.text
        if undo:
            edit.undo_edit(document, original_root)
        else:
            edit.apply_edit(document)
        if document.text != previous_text:
            change.edits.append(edit)
    change.disabling_settings = file.list_disabling_settings(document)
    if change.edits:
        has_bom = (old_content or b"").startswith(codecs.BOM_UTF8)
        change.new_content = document.text.encode("utf-8-sig" if has_bom else "utf-8")
    return change


class InstallationRecord:
    """The content of `hosts.json` in NCP's home: the connected hosts, and how to undo each file change."""

    def __init__(self, home: HomePaths) -> None:
        self._home = home
        try:
            fields = json.loads(disk.read_optional_file(home.hosts_file) or "{}")
        except ValueError:
            raise Refusal(
                f"{home.hosts_file} is not valid JSON. Delete it, and run `ncp connect` again.", ErrorCode.FILE_CORRUPT
            ) from None
        self.hosts: dict[str, JsonObject] = fields.get("hosts", {})
        self._file_entries: dict[str, JsonObject] = fields.get("files", {})

    def save_record(self) -> None:
        """Write `hosts.json` atomically."""
        fields = {"hosts": self.hosts, "files": self._file_entries}
        disk.write_file_atomically(self._home.hosts_file, json.dumps(fields, indent=1).encode())

    def plan_undo(self, file: ConfigFile) -> FileChange:
        """Plan to restore `file` byte for byte if only NCP has modified it, and otherwise to remove NCP's entries."""
        entry = self._file_entries.get(str(file.path), {})
        current_content = disk.read_optional_file(file.path)
        backup_path = entry.get("original")
        original_content = disk.read_optional_file(Path(backup_path)) if backup_path else None
        is_backup_missing = bool(backup_path) and original_content is None
        if entry.get("is_restorable") and not is_backup_missing and entry["written"] == _hash_content(current_content):
            return FileChange(file.path, current_content, original_content)
        return plan_file_change(file, undo=True, original_content=original_content)

    def apply_change(self, change: FileChange, *, undo: bool = False) -> Path | None:
        """Back up the file, apply `change` and save the record. Return the backup's path, if the file existed."""
        path = change.path
        try:
            backup_path = None if change.old_content is None else self._write_backup(path, change.old_content)
            previous_entry = self._file_entries.pop(str(path), None)
            if not undo:
                self._file_entries[str(path)] = _build_file_entry(change, previous_entry, backup_path)
            if change.new_content is not None:
                disk.write_file_atomically(path, change.new_content)
            else:
                _delete_file(path, previous_entry["made_folders"] if previous_entry else [])
            self.save_record()
        except OSError as error:
            raise Refusal(
                f"Cannot change {path}: {error.strerror}. Fix the error and try again.", ErrorCode.FILE_ACCESS_FAILED
            ) from None
        return backup_path

    def _write_backup(self, path: Path, content: bytes) -> Path:
        create_private_directory(self._home.backup_directory)  # a host's configuration may contain API keys
        label = "-".join(part.lstrip(".") for part in path.parts[-2:])
        file_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{_hash_content(content)[:6]}-{label}"
        backup_path = self._home.backup_directory / file_name
        backup_path.write_bytes(content)
        return backup_path


def _build_file_entry(change: FileChange, previous_entry: JsonObject | None, backup_path: Path | None) -> JsonObject:
    """Return the undo information for `change`. The keys are the stored format of `hosts.json`."""
    new_hash = _hash_content(change.new_content)
    if previous_entry:
        is_unmodified = previous_entry["written"] == _hash_content(change.old_content)
        is_restorable = previous_entry["is_restorable"] and is_unmodified
        return {**previous_entry, "written": new_hash, "is_restorable": is_restorable}
    # If the record of an earlier `ncp connect` was lost, the backup contains NCP's entries and is not the original.
    has_ncp_entries = b"ncp-hook" in (change.old_content or b"")
    original: str | bool | None = None
    if backup_path:
        original = False if has_ncp_entries else str(backup_path)
    return {
        "written": new_hash,
        "original": original,
        "is_restorable": not has_ncp_entries,
        "made_folders": [str(directory) for directory in change.path.parents if not directory.exists()],
    }


def _delete_file(path: Path, created_directories: list[str]) -> None:
    path.resolve().unlink(missing_ok=True)
    for directory in created_directories:
        with contextlib.suppress(OSError):  # the host may have added files to it
            Path(directory).rmdir()


def _hash_content(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()
