"""Removal of terminal noise from captured output. All other text is kept, because it may be intentional."""

import itertools
import re

_ANSI_CODE_PATTERN = re.compile(r"\x1b\[[0-9;:?]{0,64}[mKGhl]")
_PROGRESS_PATTERN = re.compile(r"\d ?%|\d/\d|[=#━█]{3}|^\s*[⠀-⣿]")
_NON_LETTER_PATTERN = re.compile(r"[\W\d_]+")
_COMPARED_LABEL_CHARACTERS = 8
_MIN_COLLAPSED_LINES = 8


def strip_ansi_codes(text: str) -> str:
    """Remove the escape sequences that set colors, clear a line, or hide the cursor."""
    return _ANSI_CODE_PATTERN.sub("", text)


def filter_terminal_output(text: str) -> str:
    """Remove escape sequences and overwritten progress frames, and collapse long runs of an identical line."""
    if text.isprintable():  # one plain line, as most notes are
        return text
    lines = [_drop_overwritten_frames(line) if "\r" in line else line for line in strip_ansi_codes(text).split("\n")]
    filtered_lines = []
    for line, identical_lines in itertools.groupby(lines):
        filtered_lines += _collapse_repeated_line(line, len(list(identical_lines)))
    return "\n".join(filtered_lines)


def _drop_overwritten_frames(line: str) -> str:
    """Drop each frame of a progress display that the next one overwrites. Any other carriage return ends a line."""
    frames = [frame for frame in line.split("\r") if frame]
    kept_frames = [
        frame for frame, next_frame in itertools.pairwise([*frames, ""]) if not _is_overwritten(frame, next_frame)
    ]
    return line if len(kept_frames) == len(frames) else "\r".join(kept_frames)


def _is_overwritten(frame: str, next_frame: str) -> bool:
    """Return whether both frames show progress, and their labels start alike."""
    if not (_PROGRESS_PATTERN.search(frame) and _PROGRESS_PATTERN.search(next_frame)):
        return False
    label_prefix = _NON_LETTER_PATTERN.sub("", frame)[:_COMPARED_LABEL_CHARACTERS]
    return _NON_LETTER_PATTERN.sub("", next_frame).startswith(label_prefix)


def _collapse_repeated_line(line: str, count: int) -> list[str]:
    # A line of one word is more likely data or code than a log line.
    if count >= _MIN_COLLAPSED_LINES and len(line.split()) > 1 and any(map(str.isalpha, line)):
        return [line, f"[the line above, {count} times in all]"]
    return [line] * count
