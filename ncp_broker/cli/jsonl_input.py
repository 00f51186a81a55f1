"""Reading JSON Lines input, and sending it to the broker in batches."""

import codecs
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.terminal_output import ProgressCallback
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, get_frame_error

_MAX_LINE_BYTES = 7 << 20
# A batch is small enough that it does not delay an agent's call noticeably.
_MAX_BATCH_LINES = 500
_MAX_BATCH_CHARACTERS = 256 << 10


class InputLine(NamedTuple):
    """One line of input, or the error that prevents it from being sent."""

    location: int | str  # the line number, or the table and key of a database row
    text: str
    error: Refusal | None = None


class BatchResult(NamedTuple):
    """A batch of lines and the broker's result, or a single line and the error that prevented its sending."""

    lines: list[InputLine]
    result: JsonObject | Refusal


@contextlib.contextmanager
def open_input_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for binary reading, or standard input if it is `-`. Raise `Refusal` if it cannot be opened."""
    try:
        file = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise Refusal(
            f"{path} cannot be read: {error.strerror}. Pass a JSON Lines file, or - for standard input.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None
    with file:
        yield file


def read_input_lines(file: BinaryIO, on_progress: ProgressCallback) -> Iterator[InputLine]:
    """Yield the lines of `file`, except blank lines and comments. An oversized or undecodable line has an `error`."""
    size_bytes = os.fstat(file.fileno()).st_size
    for line_number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
        if line_number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Refusal("The input is UTF-16. Save it as UTF-8.", ErrorCode.INVALID_ENCODING)
        if size_bytes and line_number % _MAX_BATCH_LINES == 0:
            on_progress({"progress": file.tell(), "total": size_bytes})
        if len(line) == _MAX_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(_MAX_LINE_BYTES)
            message = f"The line exceeds the limit of {_MAX_LINE_BYTES >> 20} MiB."
            yield InputLine(line_number, "", Refusal(message, ErrorCode.LIMIT_EXCEEDED))
            continue
        try:
            text = line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            message = "The line is not UTF-8. Save the file as UTF-8."
            yield InputLine(line_number, "", Refusal(message, ErrorCode.INVALID_ENCODING))
            continue
        if text and not text.startswith(("#", "//")):
            yield InputLine(line_number, text)


def send_in_batches(
    client: CliClient, operation_name: str, lines: Iterable[InputLine], options: JsonObject
) -> Iterator[BatchResult]:
    """Call `operation_name` with `options` for each batch of `lines`, and yield the results in order.

    The broker processes one batch while the caller consumes the previous result and the next batch is read. With the
    option `stop_on_error`, a batch is sent only after the previous result has been consumed.
    """
    if options.get("stop_on_error"):
        for batch in _split_into_batches(lines):
            wait_for_result = _start_batch(client, operation_name, batch, options)
            yield wait_for_result()
        return
    wait_for_previous = None
    for batch in _split_into_batches(lines):
        previous_result = wait_for_previous() if wait_for_previous else None
        wait_for_previous = _start_batch(client, operation_name, batch, options)
        if previous_result:
            yield previous_result
    if wait_for_previous:
        yield wait_for_previous()


def _split_into_batches(lines: Iterable[InputLine]) -> Iterator[list[InputLine]]:
    """Group `lines`. A line that has an error or exceeds `_MAX_BATCH_CHARACTERS` forms a batch of its own."""
    batch: list[InputLine] = []
    character_count = 0
    for line in lines:
        is_full = len(batch) == _MAX_BATCH_LINES or character_count + len(line.text) > _MAX_BATCH_CHARACTERS
        if batch and (is_full or line.error or batch[-1].error):
            yield batch
            batch = []
            character_count = 0
        batch.append(line)
        character_count += len(line.text)
    if batch:
        yield batch


def _start_batch(
    client: CliClient, operation_name: str, batch: list[InputLine], options: JsonObject
) -> Callable[[], BatchResult]:
    """Send `batch` unless it has an error, and return a function that waits for its result."""
    texts = [line.text for line in batch]
    error = batch[0].error
    if not error and len(batch) == 1:  # only a line that is alone in its batch can exceed the frame size
        error = get_frame_error({"lines": texts})
    if error:
        failure = BatchResult(batch, error)
        return lambda: failure
    wait_for_result = client.start_operation(operation_name, {**options, "lines": texts})
    return lambda: BatchResult(batch, wait_for_result().data)
