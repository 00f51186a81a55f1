"""The text with which `ncp restore` and `ncp backup --list` describe backups and the effect of a restore."""

import time

from ncp_broker.cli.terminal_output import format_table, sanitize_terminal_text
from ncp_broker.text_formatting import format_count
from ncp_sidecar.jsonrpc import JsonObject


def render_backup_list(backups: list[JsonObject]) -> str:
    """Return a table of `backups`, which are in their JSON form."""
    rows = [
        (_format_time(backup["made_at"]), backup["description"], f"{backup['bytes'] / 1e6:.1f} MB", backup["file"])
        for backup in backups
    ]
    return format_table(("TIME", "MADE", "SIZE", "FILE"), rows) or "There are no backups. `ncp backup` makes one."


def render_restore_preview(report: JsonObject) -> list[str]:
    """Return the lines that describe what a restore would change."""
    backup = report["backup"]
    origin = f"made {backup['description']}, " if backup["description"] else ""
    return [
        f"The backup {backup['file']} was {origin}last modified at {_format_time(backup['made_at'])}.",
        *_render_changes(report, lost_label="would lose", recovered_label="would recover"),
        "Erasures, revocations, acknowledgements and the sharing of projects are kept.",
    ]


def render_restore_result(report: JsonObject) -> list[str]:
    """Return the lines that describe what a restore changed."""
    scope = f"{report['project']} from " if report["project"] else ""
    lines = [f"Restored {scope}{report['restored']}."]
    lines += _render_changes(report, lost_label="lost", recovered_label="recovered")
    if report["previous"]:
        lines.append(f"The store as it was is now {report['previous']}.")
    return lines


def _render_changes(report: JsonObject, *, lost_label: str, recovered_label: str) -> list[str]:
    if report["changes"] is None:
        return [f"  The store is missing or unreadable. It {lost_label} whatever was written after the backup."]
    lines = []
    for change in report["changes"]:
        counts_by_label = {lost_label: change["lost"], recovered_label: change["recovered"]}
        effects = [f"{label} {_format_counts(counts)}" for label, counts in counts_by_label.items() if counts]
        line = f"  {sanitize_terminal_text(change['project'] or 'The global scope')} {', and '.join(effects)}."
        if change["is_shared"] and "notes" in change["lost"]:
            line += " It is shared, so the notes that reached its server are fetched again."
        lines.append(line)
    if report["lost_identities"]:
        names = sanitize_terminal_text(", ".join(report["lost_identities"]))
        lines.append(f"  The store {lost_label} the identities {names}. Their key files stay.")
    return lines or [f"  The store {lost_label} no record, only later changes to records, such as their trust."]


def _format_counts(counts_by_table: dict[str, int]) -> str:
    return ", ".join(format_count(count, table_name) for table_name, count in counts_by_table.items())


def _format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
