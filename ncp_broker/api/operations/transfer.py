"""The operations behind `ncp export`, `ncp import` and `ncp backup`."""

import asyncio
import collections
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from ncp_broker.api import jsonl_processing
from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.store import backups, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE, convert_uri_to_path
from ncp_sidecar.errors import ErrorCode, Refusal


class ExportArguments(OperationArguments):
    """The arguments of `export`."""

    all: bool = Field(False, description="Every project, and the global notes.")
    project: str | None = Field(None, description="A project's root. Default: this project.")


class ImportArguments(jsonl_processing.JsonLinesArguments):
    """The arguments of `import`."""

    here: bool = Field(False, description="Put every project's records into this one.")


class BackupArguments(OperationArguments):
    """The arguments of `backup`."""

    to: str | None = Field(None, description="A file URI. Default: a new file in `backups`.")


@define_operation(
    "export", result_description="file, which the caller deletes", audience="user", requires_project=False
)
async def export_records(context: RequestContext, arguments: ExportArguments) -> OperationResult:
    """Write one snapshot of the store to a temporary file, as JSON Lines."""
    from ncp_broker.data_transfer import exporter  # loads the record schemas, which few brokers need

    location = context.project_location
    if not (location.project or arguments.all or arguments.project):
        raise Refusal(f"{NO_PROJECT_MESSAGE} To export every project, pass --all.", ErrorCode.NO_PROJECT)
    context.broker.token_usage_buffer.flush_counts()
    await context.store.flush_writes()

    def write_export(db: DatabaseConnection) -> Path:
        project_id = projects.require_project_id(db, arguments.project) if arguments.project else location.project_id
        lines = exporter.generate_export_lines(db, project_id, context.pipeline, include_all_projects=arguments.all)
        return exporter.write_export_file(lines, context.broker.home.scratch_directory)

    export_path = await context.store.run_read_transaction(write_export)
    return OperationResult("", {"file": export_path.as_uri()})


@define_operation(
    "import",
    result_description="imported{kind: count}, known, erased, masked, errors[[index, text, code]]",
    audience="user",
    requires_project=False,
)
async def import_records(context: RequestContext, arguments: ImportArguments) -> OperationResult:
    """Import a batch of lines from an export."""
    # These load the record schemas, which few brokers need.
    from ncp_broker.data_transfer.erased_records import ErasedRecordFilter
    from ncp_broker.data_transfer.importer import RecordImporter
    from ncp_broker.data_transfer.row_writer import RowWriter
    from ncp_broker.data_transfer.validated_record import ValidatedRecord

    def parse_record(line: str) -> ValidatedRecord | Refusal:
        return jsonl_processing.catch_refusal(lambda: ValidatedRecord(jsonl_processing.parse_json_line(line)))

    context.broker.embedder.pause_embedding()
    records = await asyncio.to_thread(lambda: [parse_record(line) for line in arguments.lines])

    def create_import_function(db: DatabaseConnection) -> Callable[[ValidatedRecord], bool | None]:
        importer = RecordImporter(
            db,
            context.project_location.project_id,
            use_current_project=arguments.here,
            require_signatures=context.settings.identity.require_signatures,
        )
        row_writer = RowWriter(db, context.project_location.project_id, use_current_project=arguments.here)
        erased_filter = ErasedRecordFilter(db, row_writer, client_id=context.caller.link)
        return lambda item: None if erased_filter.should_skip_record(item.record) else importer.import_record(item)

    results = await jsonl_processing.store_items(context, records, create_import_function)
    imported_records = [
        record
        for record, result in zip(records, results, strict=True)
        if result is True and isinstance(record, ValidatedRecord)
    ]
    errors = [
        [index, str(result), str(result.code)] for index, result in enumerate(results) if isinstance(result, Refusal)
    ]
    data = {
        "imported": dict(collections.Counter(record.kind for record in imported_records)),
        "known": results.count(False),
        "erased": results.count(None),
        "masked": sum(record.is_masked for record in imported_records),
        "errors": errors,
    }
    return OperationResult("", data)


@define_operation("backup", result_description="file, bytes", audience="user", requires_project=False)
async def create_backup(context: RequestContext, arguments: BackupArguments) -> OperationResult:
    """Copy the whole store without blocking writes."""
    home = context.broker.home
    try:
        path = convert_uri_to_path(arguments.to) if arguments.to else backups.create_backup_path(home, "store")
        if path.exists():
            raise Refusal(f"{path} already exists, and was not modified. Name a new file.", ErrorCode.ALREADY_EXISTS)
        await asyncio.to_thread(backups.copy_database, home.store_file, path)
    except OSError as error:
        raise Refusal(
            f"The backup could not be written ({error.strerror}). Name a file in a writable directory.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None
    return OperationResult("", {"file": replace_surrogates(path), "bytes": path.stat().st_size})
