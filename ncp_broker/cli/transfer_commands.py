"""Commands that read and write JSON Lines: `batch`, `export` and `import`."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TextIO

import click

from ncp_broker.cli import export_completeness, jsonl_input
from ncp_broker.cli.client import CliClient, CommandResult
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.jsonl_input import BatchResult, InputLine
from ncp_broker.cli.parameters import cwd_option, dry_run_option, json_option, pipeline_option
from ncp_broker.cli.terminal_output import ProgressCallback, sanitize_terminal_text, show_progress
from ncp_broker.cli.upstream_store import reader as upstream_reader
from ncp_broker.os_compat import disk
from ncp_broker.text_formatting import format_count
from ncp_broker.worktree.project_discovery import convert_uri_to_path, resolve_project_root
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_UNCOUNTABLE_KINDS = ("evidence", "spending")


@click.command("batch")
@click.argument(
    "file", type=click.Path(path_type=Path), default="-", help="JSON Lines, each with an `op`. Default: standard input."
)
@click.option("--output", type=click.File("w", encoding="utf-8"), default="-", help="The file for the results.")
@click.option("--stop-on-error", is_flag=True, help="Stop at the first line that fails.")
@dry_run_option
@cwd_option
@pipeline_option
def run_batch(file: Path, output: TextIO, stop_on_error: bool, dry_run: bool, cwd: Path, pipeline_id: str) -> None:
    """Run one operation per line, and print one result per line. Exits with 1 if any operation fails."""
    require_user_shell()
    client = CliClient(cwd, pipeline_id)
    options = {"dry_run": dry_run, "stop_on_error": stop_on_error}
    has_failed = False
    with jsonl_input.open_input_file(file) as input_file, show_progress("Running") as on_progress:
        _require_distinct_files(input_file, Path(output.name))  # Click opens and truncates `output` at its first write
        lines = jsonl_input.read_input_lines(input_file, on_progress)
        for batch in jsonl_input.send_in_batches(client, "batch", lines, options):
            results = _list_line_results(batch)
            for line, result in zip(batch.lines, results, strict=False):  # `stop_on_error` truncates the results
                output.write(json.dumps({**result, "line": line.location}) + "\n")
            output.flush()
            has_failed |= not all(result["ok"] for result in results)
            if has_failed and stop_on_error:
                break
    if has_failed:
        sys.exit(1)


def _require_distinct_files(input_file: BinaryIO, output_path: Path) -> None:
    if output_path.is_file() and os.path.samestat(output_path.stat(), os.fstat(input_file.fileno())):
        raise Refusal(
            "--output is the input file, so the results would overwrite the batch. Pass another file.",
            ErrorCode.INVALID_ARGUMENT,
        )


def _list_line_results(batch: BatchResult) -> list[JsonObject]:
    if isinstance(batch.result, Refusal):
        return [{"op": None, "ok": False, **batch.result.to_json()}]
    return list(batch.result["results"])


@click.command("export")
@click.option("--all", "all_projects", is_flag=True, help="Export every project, and the global notes.")
@click.option(
    "--project",
    "project_directory",
    metavar="DIRECTORY",
    help="Export the project that is in this directory, or was before it was moved.",
)
@cwd_option
@pipeline_option
def export_records(all_projects: bool, project_directory: str | None, cwd: Path, pipeline_id: str) -> None:
    """Write this project's notes, chats, messages and other records to standard output as JSON Lines."""
    require_user_shell()  # an export contains the messages of every chat
    arguments: JsonObject = {"all": all_projects, "project": project_directory}
    if project_directory:
        arguments["project"] = resolve_project_root(project_directory)
    with show_progress("Exporting"):
        result = CliClient(cwd, pipeline_id).call_operation("export", arguments)
    try:
        file = disk.open_and_delete(convert_uri_to_path(result.data["file"]))
    except FileNotFoundError:
        raise Refusal(
            "An erasure discarded this export before it was read. Run the command again.", ErrorCode.STORE_BUSY
        ) from None
    with file:
        shutil.copyfileobj(file, sys.stdout.buffer)


@dataclass
class _ImportTotals:
    """The sum of the results of an import's batches."""

    imported_counts: Counter[str] = field(default_factory=Counter)  # by record kind
    existing_count: int = 0
    erased_count: int = 0
    masked_count: int = 0
    errors: list[JsonObject] = field(default_factory=list)

    def add_batch(self, batch: BatchResult) -> None:
        if isinstance(batch.result, Refusal):
            self.errors.append({"line": batch.lines[0].location, **batch.result.to_json()})
            return
        self.imported_counts.update(batch.result["imported"])
        self.existing_count += batch.result["known"]
        self.erased_count += batch.result["erased"]
        self.masked_count += batch.result["masked"]
        for index, message, code in batch.result["errors"]:
            self.errors.append({"line": batch.lines[index].location, "error": message, "code": code})

    def build_result(self) -> CommandResult:
        text = f"Imported {format_count(self.imported_counts.total(), 'records')}"
        if self.imported_counts:
            text += ": " + ", ".join(_format_kind_count(kind, count) for kind, count in self.imported_counts.items())
        text += "."
        if self.existing_count:
            text += f" {self.existing_count:,} {'was' if self.existing_count == 1 else 'were'} here already."
        if self.masked_count:
            text += f" Secrets were masked in {format_count(self.masked_count, 'records')}."
        if self.erased_count:
            text += f" Skipped {format_count(self.erased_count, 'records')} that you have erased."
        if self.errors:
            text += f" {len(self.errors):,} failed."
        data = {"imported": self.imported_counts, "known": self.existing_count, "errors": self.errors}
        if self.masked_count:
            data["masked"] = self.masked_count
        if self.erased_count:
            data["erased"] = self.erased_count
        return CommandResult(text, data)


@click.command("import")
@click.argument(
    "file", type=click.Path(path_type=Path), help="An export, - for standard input, or a neural-context-protocol store."
)
@click.option("--here", is_flag=True, help="Import every project of an `export --all` into the current one.")
@cwd_option
@json_option
def import_records(file: Path, here: bool, cwd: Path, as_json: bool) -> None:
    """Add an export to the store. Existing records are kept. Erased records and invalid lines are skipped."""
    require_user_shell()
    client = CliClient(cwd)
    totals = _ImportTotals()
    with show_progress("Importing") as on_progress:
        lines = _read_import_lines(file, on_progress)
        for batch in jsonl_input.send_in_batches(client, "import", lines, {"here": here}):
            totals.add_batch(batch)
    if not as_json:
        for error in totals.errors:
            location = f"line {error['line']}" if isinstance(error["line"], int) else error["line"]
            print(sanitize_terminal_text(f"{location}: {error['error']}"), file=sys.stderr)
    totals.build_result().print_output(as_json)
    if totals.errors:
        sys.exit(1)


def _read_import_lines(path: Path, on_progress: ProgressCallback) -> Iterator[InputLine]:
    upstream_path = upstream_reader.find_upstream_store(path)
    if upstream_path:
        yield from upstream_reader.read_upstream_lines(upstream_path)
    else:
        with jsonl_input.open_input_file(path) as file:
            yield from export_completeness.read_complete_export(file, on_progress)


def _format_kind_count(kind: str, count: int) -> str:
    noun = kind.replace("_", " ")
    if count != 1 and kind not in _UNCOUNTABLE_KINDS:
        noun = re.sub("y$", "ie", noun) + "s"
    return f"{count:,} {noun}"
