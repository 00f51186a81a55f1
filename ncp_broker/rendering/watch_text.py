"""The header with which `ncp_inbox` confirms new watches."""

from collections.abc import Sequence

from ncp_broker.rendering import formatting


def render_watch_header(patterns: Sequence[str], unmatched_patterns: Sequence[str]) -> str:
    """Render the watched `patterns`, and those among them that match no file yet."""
    return formatting.render_header(
        "watching",
        paths=formatting.format_header_list(patterns),
        no_file_yet=formatting.format_header_list(unmatched_patterns),
    )
