"""Operations that report NCP's disk usage, and clear a project's records."""

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.services.erasure import ErasureService
from ncp_broker.services.erasure_job import ClearableTable
from ncp_broker.store import backups, storage_usage
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import replace_surrogates
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject


class ClearArguments(OperationArguments):
    """The arguments of `clear`."""

    what: ClearableTable


@define_operation(
    "storage",
    result_description="home, files{}, project{kind: {count, bytes}}, backups[]",
    audience="user",
    requires_project=False,
)
async def get_storage_usage(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Report the sizes of NCP's files, and of this project's text in the store."""
    project_id = context.project_location.project_id
    return OperationResult("", await context.store.run_read_transaction(_read_usage, context.broker.home, project_id))


@define_operation("clear", result_description="erased, backup", audience="user")
async def clear_records(context: RequestContext, arguments: ClearArguments) -> OperationResult:
    """Back up the store, then erase this project's notes, messages or turns. Unlike `forget`, it can be undone."""
    broker = context.broker
    service = ErasureService(broker.home, broker.store, broker.search.remove_passages)
    result = await service.clear_records(
        context.project_location.project_id, context.project.root, arguments.what, context.idempotency_key
    )
    return OperationResult("", result.to_json())


def _read_usage(db: DatabaseConnection, home: HomePaths, project_id: int) -> JsonObject:
    usage_by_table = storage_usage.measure_project_text(db, project_id)
    return {
        "home": replace_surrogates(home.path),
        "files": {
            "store": storage_usage.measure_directory_size(home.store_file.parent),
            "backups": storage_usage.measure_directory_size(home.backup_directory),
            "index of past chats": storage_usage.measure_directory_size(home.transcript_index_directory),
        },
        "project": {
            table: {"count": usage.row_count, "bytes": usage.text_size} for table, usage in usage_by_table.items()
        },
        "backups": [backup.to_json() for backup in backups.list_backups(home)],
    }
