"""The entry point of `ncp`: the command table, the top-level help, and the reporting of errors."""

import inspect
import itertools
import json
import pkgutil
import sys
from pathlib import Path
from typing import Any, NoReturn, override

import click

from ncp_broker.os_compat import subprocesses
from ncp_sidecar import __version__
from ncp_sidecar.errors import ErrorCode, Refusal

# Each command's "module:attribute", by help panel. Only the invoked command is imported, which shortens startup.
COMMAND_GROUPS = {
    "Setup": {
        "connect": "ncp_broker.cli.connect_commands:connect_hosts",
        "disconnect": "ncp_broker.cli.connect_commands:disconnect_hosts",
        "doctor": "ncp_broker.cli.doctor_command:run_diagnostics",
        "init": "ncp_broker.cli.init_command:initialize_project",
        "demo": "ncp_broker.cli.demo_command:run_demo",
        "config": "ncp_broker.cli.config_commands:show_or_set_config",
        "stop": "ncp_broker.cli.broker_commands:stop_broker",
    },
    "Inspection": {
        "dashboard": "ncp_broker.cli.dashboard_command:open_dashboard",
        "status": "ncp_broker.cli.broker_commands:show_status",
        "watch": "ncp_broker.cli.chat_commands:watch_events",
        "explain": "ncp_broker.cli.report_commands:explain_ranking",
        "viz": "ncp_broker.cli.report_commands:show_note_charts",
        "graph": "ncp_broker.cli.report_commands:print_note_graph",
        "cost": "ncp_broker.cli.report_commands:show_costs",
        "precedents": "ncp_broker.cli.trust_commands:search_precedents",
        "reputation": "ncp_broker.cli.trust_commands:show_reputation",
    },
    "Messaging": {
        "ask": "ncp_broker.cli.message_commands:send_ask",
        "emit": "ncp_broker.cli.message_commands:send_whisper",
        "inbox": "ncp_broker.cli.message_commands:read_inbox",
    },
    "Coordination": {
        "claims": "ncp_broker.cli.claim_commands:list_or_free_claims",
        "handoff": "ncp_broker.cli.handoff_command:run_headless_handoff",
    },
    "Chat administration": {
        "link": "ncp_broker.cli.chat_commands:link_chats",
        "hangup": "ncp_broker.cli.chat_commands:unlink_chats",
        "allow": "ncp_broker.cli.chat_commands:allow_message",
        "deny": "ncp_broker.cli.chat_commands:deny_message",
        "chat": "ncp_broker.cli.chat_commands:configure_chat",
        "off": "ncp_broker.cli.config_commands:disable_host",
        "on": "ncp_broker.cli.config_commands:enable_host",
    },
    "Memory": {
        "remember": "ncp_broker.cli.memory_commands:write_note",
        "confirm": "ncp_broker.cli.memory_commands:confirm_note",
        "recall": "ncp_broker.cli.memory_commands:search_notes",
        "forget": "ncp_broker.cli.memory_commands:erase_records",
        "consolidate": "ncp_broker.cli.memory_commands:consolidate_notes",
        "calibrate": "ncp_broker.cli.trust_commands:calibrate_trust",
    },
    "Data": {
        "project": "ncp_broker.cli.project_commands:manage_projects",
        "batch": "ncp_broker.cli.transfer_commands:run_batch",
        "export": "ncp_broker.cli.transfer_commands:export_records",
        "import": "ncp_broker.cli.transfer_commands:import_records",
        "backup": "ncp_broker.cli.backup_commands:create_backup",
        "restore": "ncp_broker.cli.backup_commands:restore_backup",
    },
    "Programmatic access": {
        "identity": "ncp_broker.cli.identity_commands:manage_identities",
        "serve": "ncp_broker.cli.serve_command:serve_http",
    },
    "Replication": {
        "sync": "ncp_broker.cli.sync_commands:manage_sync",
    },
}

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT


class _RootGroup(click.Group):
    """The `ncp` command, whose help lists the subcommands by panel."""

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands), default=0)
        for panel, command_names in COMMAND_GROUPS.items():
            rows = [
                (name.ljust(name_width), _get_summary(self.commands[name]))
                for name in command_names
                if name in self.commands
            ]
            if rows:
                with formatter.section(panel):
                    formatter.write_dl(rows)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would report it as an abort, with exit status 1
            ctx.exit(_INTERRUPTED_EXIT_STATUS)


def _get_summary(command: click.Command) -> str:
    first_paragraph, _, _ = inspect.cleandoc(command.help or "").partition("\n\n")
    return first_paragraph


def build_root_command(first_argument: str = "") -> click.Group:
    """Return the `ncp` command. If `first_argument` names a subcommand, only that subcommand is imported and added."""
    root_command = _RootGroup(
        "ncp",
        help="Shared memory and messages for your coding agents.",
        context_settings={"help_option_names": ["--help", "-h"], "show_default": True, "max_content_width": 120},
    )
    click.version_option(__version__, message="%(version)s", help="Print the version.")(root_command)
    references = {name: reference for panel in COMMAND_GROUPS.values() for name, reference in panel.items()}
    if first_argument == "--version":
        references = {}
    elif first_argument in references:
        references = {first_argument: references[first_argument]}
    for name, reference in references.items():
        root_command.add_command(pkgutil.resolve_name(reference), name)
    return root_command


def main() -> NoReturn:
    """Run the command in `sys.argv` and exit. Every error is reported here, and with `--json` also on stdout."""
    subprocesses.configure_utf8_output()
    arguments = sys.argv[1:]
    try:
        sys.exit(_run_command(arguments))
    except Refusal as refusal:
        _print_json_error(refusal, arguments)
        sys.exit(f"ncp: {refusal} [{refusal.code}]")
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        sys.exit(error.exit_code)
    except click.ClickException as error:
        is_missing = isinstance(error, click.MissingParameter)
        code = ErrorCode.MISSING_ARGUMENT if is_missing else ErrorCode.INVALID_ARGUMENT
        _print_json_error(Refusal(error.format_message(), code), arguments)
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit("Aborted.")


def _run_command(arguments: list[str]) -> int | None:
    """Run the command, and return its exit status, which is None for success."""
    root_command = build_root_command(arguments[0] if arguments else "")
    try:
        # On Windows, Click would by default expand the recipient `*` to file names.
        exit_status: int | None = root_command.main(arguments, standalone_mode=False, windows_expand_args=False)
    except FileNotFoundError:
        _require_working_directory()
        raise
    return exit_status


def _require_working_directory() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise Refusal(
            "The working directory has been deleted. Change to another directory.", ErrorCode.NO_PROJECT
        ) from None


def _print_json_error(refusal: Refusal, arguments: list[str]) -> None:
    """Print `refusal` as one line of JSON if `arguments` has `--json`. They are scanned, as parsing may have failed."""
    if "--json" in itertools.takewhile(lambda argument: argument != "--", arguments):
        print(json.dumps(refusal.to_json()))
