"""`ncp backup` and `ncp restore`."""

import sys
from pathlib import Path

import click

from ncp_broker.cli import restore_report
from ncp_broker.cli.client import CliClient, CommandResult, PartialResultError
from ncp_broker.cli.guards import require_confirmation, require_user_shell
from ncp_broker.cli.parameters import dry_run_option, json_option, yes_option
from ncp_broker.cli.terminal_output import show_progress
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import resolve_project_root
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject


@click.command("backup")
@click.argument(
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    required=False,
    help="Default: a new file in the `backups` directory of NCP's home.",
)
@click.option("--list", "should_list", is_flag=True, help="List the backups in NCP's home and what each preceded.")
@json_option
def create_backup(file: Path | None, should_list: bool, as_json: bool) -> None:
    """Copy the whole store, with every project. Agents are not interrupted."""
    require_user_shell()
    if should_list:
        _list_backups(as_json=as_json)
        return
    target_uri = file.absolute().as_uri() if file else None
    with show_progress("Copying"):
        result = CliClient(Path.home()).call_operation("backup", {"to": target_uri})
    result.print_output(as_json, lambda backup: [f"Backed up to {backup['file']} ({backup['bytes'] / 1e6:.1f} MB)."])


def _list_backups(*, as_json: bool) -> None:
    from ncp_broker.store import backups  # used directly, since the list is needed most when the broker cannot start

    entries = [backup.to_json() for backup in backups.list_backups(HomePaths.from_environment())]
    CommandResult(restore_report.render_backup_list(entries), {"backups": entries}).print_output(as_json)


@click.command("restore")
@click.argument(
    "file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    required=False,
    help="Default: the newest backup in NCP's home.",
)
@click.option(
    "--project",
    "project_directory",
    metavar="[DIRECTORY]",
    is_flag=False,
    flag_value=".",
    help="Restore only the project in this directory, by default the current one.",
)
@yes_option
@dry_run_option
@json_option
def restore_backup(
    file: Path | None, project_directory: str | None, is_confirmed: bool, dry_run: bool, as_json: bool
) -> None:
    """Restore the store, or one project, from a backup. It lists what would be lost, and asks first."""
    from ncp_broker.restore import restorer  # used directly, since a restore must work when the broker cannot start
    from ncp_broker.store import backups

    require_user_shell()
    home = HomePaths.from_environment()
    home.create_directory()
    if not file and project_directory and Path(project_directory).is_file():  # as in `--project FILE`
        file = Path(project_directory)
        project_directory = "."
    backup_path = file or backups.find_latest_backup(home)
    if not backup_path:
        raise Refusal(
            f"There is no backup in {home.backup_directory}. To restore one from elsewhere, run `ncp restore FILE`.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    project_root = None if project_directory is None else resolve_project_root(project_directory)
    request = restorer.RestoreRequest(backup_path, project_root)
    request_data = {"backup": backups.Backup.from_path(backup_path).to_json(), "project": project_root}
    if dry_run or not is_confirmed:
        with show_progress("Checking"):
            preview = CommandResult("", request_data | restorer.preview_restore(home, request).to_json())
        if dry_run:
            preview.print_output(as_json, restore_report.render_restore_preview)
            return
        _confirm_restore(preview.data, as_json=as_json)
    with show_progress("Restoring"):
        report = restorer.restore_backup(home, request)
    data = {"restored": replace_surrogates(backup_path), **request_data, **report.to_json()}
    CommandResult("", data).print_output(as_json, restore_report.render_restore_result)


def _confirm_restore(preview: JsonObject, *, as_json: bool) -> None:
    """Show `preview` and ask. Without a terminal, the error's JSON form contains it."""
    if sys.stdin.isatty() or not as_json:
        click.echo("\n".join(restore_report.render_restore_preview(preview)), err=as_json)
    question = f"Restore {preview['project'] or 'the whole store, with every project'}?"
    try:
        require_confirmation(question, is_confirmed=False)
    except Refusal as refusal:
        raise PartialResultError(str(refusal), refusal.code, preview) from None
