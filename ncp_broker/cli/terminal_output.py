"""Progress bars, tables and other formatting for the terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from ncp_sidecar.jsonrpc import JsonObject

ProgressCallback = Callable[[JsonObject], None]  # receives `progress` and, optionally, `total`

_LABEL_WIDTH = 9


@contextlib.contextmanager
def show_progress(label: str) -> Iterator[ProgressCallback]:
    """Show a progress bar on standard error, if that is a terminal, and yield the function that updates it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task = progress_bar.add_task(label, total=None)
        yield lambda update: progress_bar.update(task, completed=update["progress"], total=update.get("total"))


def format_date(timestamp: float) -> str:
    """Return the local date of `timestamp` as YYYY-MM-DD."""
    return time.strftime("%Y-%m-%d", time.localtime(timestamp))


def sanitize_terminal_text(value: object) -> str:
    """Return `str(value)` on one line, without control characters that could move the cursor."""
    return "".join(filter(str.isprintable, " ".join(str(value).split())))


def format_labeled_rows(rows: Iterable[tuple[str, str]]) -> list[str]:
    """Return an aligned line for each pair of label and text, omitting the pairs whose text is empty."""
    return [f"{label:<{_LABEL_WIDTH}}{text}" for label, text in rows if text]


def format_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a left-aligned table, or "" if `rows` is empty."""
    if not rows:
        return ""
    text_rows = [list(map(sanitize_terminal_text, row)) for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in text_rows)
