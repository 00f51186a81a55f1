"""Formatting of the path lists in notices about claims, watches and reviews."""

from collections.abc import Sequence

from ncp_broker import text_formatting

MAX_LISTED_PATHS = 10


def format_path_list(paths: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_PATHS` of `paths`, and append the count of the rest."""
    return text_formatting.format_truncated_list(paths, MAX_LISTED_PATHS)
