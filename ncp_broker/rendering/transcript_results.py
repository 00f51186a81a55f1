"""The text of a search of past chats."""

from pathlib import Path

from ncp_broker.rendering import formatting


def render_passage_header(label: str, role: str, age_seconds: float, project_key: str, current_root: str) -> str:
    """Render the header of a passage. Its project is named only if it is a path other than `current_root`."""
    is_other_project = bool(Path(project_key).root) and project_key != current_root
    return formatting.render_header(
        f"past:{formatting.escape_header_value(label)}",
        by=role,
        age=formatting.format_age(age_seconds),
        project=formatting.escape_header_value(project_key) if is_other_project else None,
    )


def render_search_result(passages_text: str, omitted_count: int, unread_bytes: int, *, all_projects: bool) -> str:
    """Complete `passages_text` with what was omitted or not yet indexed, or with advice if nothing matched."""
    text = passages_text
    if omitted_count:
        text += formatting.render_footer(more_passages=omitted_count)
    if not text:
        text = "Nothing matches. Try other words"
        text += ".\n" if all_projects else ", or `all_projects`.\n"
    if unread_bytes:
        text += f"About {unread_bytes / 1e6:.0f} MB of your chats are still being indexed. Search again later."
    return text
