"""The check that an export is complete, which precedes its import.

An export starts with an `export_start` record, and ends with an `export_end` record that counts the records between
them. A file with neither was written by hand or by release 0.1.0, and cannot be checked.
"""

import contextlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from ncp_broker.cli import jsonl_input
from ncp_broker.cli.jsonl_input import InputLine
from ncp_broker.cli.terminal_output import ProgressCallback
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_START_KIND = "export_start"
_END_KIND = "export_end"
_MAX_DELIMITER_LENGTH = 200


def read_complete_export(file: BinaryIO, on_progress: ProgressCallback) -> Iterator[InputLine]:
    """Yield the lines of `file` without its start and end records. If it is incomplete, raise `Refusal` first."""
    with _open_seekable_copy(file) as seekable_file:
        start_offset = seekable_file.tell()
        check_export_complete(jsonl_input.read_input_lines(seekable_file, lambda _progress: None))
        seekable_file.seek(start_offset)
        lines = jsonl_input.read_input_lines(seekable_file, on_progress)
        yield from (line for line in lines if not _parse_delimiter(line))


def check_export_complete(lines: Iterable[InputLine]) -> None:
    """Raise `Refusal` if any export in `lines`, which may hold several, lacks its start, its end or a record."""
    start_line: InputLine | None = None
    record_count = 0
    for line in lines:
        delimiter = _parse_delimiter(line)
        if not delimiter:
            record_count += 1
        elif delimiter["kind"] == _START_KIND:
            if start_line:
                break
            start_line = line
            record_count = 0
        else:
            _check_end_record(line, delimiter, record_count, has_start=start_line is not None)
            start_line = None
    if start_line:
        raise _create_error(f"the `{_START_KIND}` record on line {start_line.location} has no `{_END_KIND}` record")


def _check_end_record(line: InputLine, fields: JsonObject, record_count: int, *, has_start: bool) -> None:
    if not has_start:
        raise _create_error(f"the `{_END_KIND}` record on line {line.location} has no `{_START_KIND}` record")
    expected_count = fields.get("records")
    if not isinstance(expected_count, int):
        raise _create_error(f"the `{_END_KIND}` record on line {line.location} has no integer `records`")
    if record_count < expected_count:
        raise _create_error(f"it has {record_count:,} of the {expected_count:,} records that it was written with")


def _parse_delimiter(line: InputLine) -> JsonObject | None:
    """Return the fields of `line` if it is a start or end record. Other lines are not parsed, which would be slow."""
    if len(line.text) > _MAX_DELIMITER_LENGTH or '"export_' not in line.text:
        return None
    try:
        fields = json.loads(line.text)
    except ValueError:
        return None
    is_delimiter = isinstance(fields, dict) and fields.get("kind") in (_START_KIND, _END_KIND)
    return fields if is_delimiter else None


@contextlib.contextmanager
def _open_seekable_copy(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yield `file`, or for a pipe a temporary file with its content, which is deleted however the process exits."""
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # on Windows, `seekable` is true for a pipe
        yield file
        return
    with contextlib.ExitStack() as cleanup:
        try:
            copy = cleanup.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.seek(0)
        except OSError as error:
            raise Refusal(
                f"The input could not be copied to a temporary file ({error.strerror}), so nothing was imported. "
                "Save the export to a file, and pass its path.",
                ErrorCode.FILE_ACCESS_FAILED,
            ) from None
        yield copy


def _create_error(reason: str) -> Refusal:
    return Refusal(
        f"The export is incomplete: {reason}. Nothing was imported, because a part of an export may lack the "
        f"corrections of its notes. Export again, or to import only this part, delete the `{_START_KIND}` and "
        f"`{_END_KIND}` lines.",
        ErrorCode.EXPORT_INCOMPLETE,
    )
