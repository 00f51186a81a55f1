"""The operations behind `ncp sync`."""

import socket
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, override

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments, TextField
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.chats import chat_records
from ncp_broker.notes import note_statistics
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync import outbox, remote_chats, shared_projects
from ncp_broker.sync.remote_chats import MAX_MACHINE_NAME_LENGTH
from ncp_broker.sync.replication_manager import JoinRequest
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

if TYPE_CHECKING:
    from ncp_broker.sync.project_replicator import ProjectReplicator

_MAX_SHARED_NAME_LENGTH = 64


class JoinSyncArguments(OperationArguments):
    """The arguments of `sync_join`."""

    url: str = Field(description="A PostgreSQL URL without the password.")
    password: str | None = Field(None, max_length=4096)
    name: str
    machine: str | None = None

    @override
    def iter_text_fields(self) -> Iterator[TextField]:
        # Validation keeps secrets out of the store, and the password is never written there.
        return (field for field in super().iter_text_fields() if field.name != "password")


@define_operation("sync_join", result_description="name, machine, others[]", audience="user")
async def join_sync(context: RequestContext, arguments: JoinSyncArguments) -> OperationResult:
    """Share this project through a PostgreSQL server."""
    _validate_name("--name", arguments.name, _MAX_SHARED_NAME_LENGTH)
    _validate_name("--machine", arguments.machine, MAX_MACHINE_NAME_LENGTH)
    request = JoinRequest(
        project_id=context.project_location.project_id,
        project_uid=projects.get_project_uid(context.store.event_loop_reader, context.project_location.project_id),
        url=arguments.url,
        password=arguments.password,
        shared_name=arguments.name,
        machine_name=arguments.machine or _get_default_machine_name(),
        rename_machine=bool(arguments.machine),
    )
    result = await context.broker.replication_manager.join_project(request)
    other_names = [remote_chats.get_machine_name(machine) for machine in result.other_machines]
    return OperationResult("", {"name": arguments.name, "machine": result.local_machine.name, "others": other_names})


@define_operation(
    "sync_status",
    result_description=(
        "is_shared, notes; if it is: name, url, is_connected, problem, unsent, behind, refused, machines[], …"
    ),
    audience="user",
)
async def get_sync_status(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Report whether this project is shared, and its replication lag."""
    project_id = context.project_location.project_id
    replicator = await context.broker.replication_manager.get_replicator(project_id)

    def read_status(db: DatabaseConnection) -> OperationResult:
        status: JsonObject = {
            "is_shared": replicator is not None,
            "project": context.project.root,
            "notes": note_statistics.count_notes(db, project_id, pipeline=""),
        }
        if replicator:
            status |= _read_replication_status(db, project_id, replicator)
        return OperationResult("", status)

    return await context.store.run_read_transaction(read_status)


@define_operation("sync_leave", result_description="name, unsent", audience="user")
async def leave_sync(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Stop sharing this project. Its notes remain, here and on the server."""
    project_id = context.project_location.project_id
    replication_manager = context.broker.replication_manager
    replicator = await replication_manager.get_replicator(project_id)
    if not replicator:
        raise Refusal("This project is not shared. Run `ncp sync join` to share it.", ErrorCode.NOT_SHARED)
    backlog = outbox.get_outbox_backlog(context.store.event_loop_reader, project_id)
    await replication_manager.leave_project(project_id)
    return OperationResult("", {"name": replicator.membership.name, "unsent": backlog.change_count})


def _validate_name(option: str, name: str | None, max_length: int) -> None:
    if name and not (name.isascii() and name == chat_records.sanitize_agent_name(name, max_length)):
        raise Refusal(
            f"{option} takes up to {max_length} characters from A-Z, a-z, 0-9, `_`, `.` and `-`.",
            ErrorCode.INVALID_ARGUMENT,
        )


def _get_default_machine_name() -> str:
    short_hostname = socket.gethostname().partition(".")[0]
    ascii_hostname = short_hostname.encode("ascii", "ignore").decode().lower().strip("-")
    return chat_records.sanitize_agent_name(ascii_hostname or "machine", MAX_MACHINE_NAME_LENGTH)


def _read_replication_status(db: DatabaseConnection, project_id: int, replicator: ProjectReplicator) -> JsonObject:
    backlog = outbox.get_outbox_backlog(db, project_id)
    rejections = shared_projects.get_rejection_summary(db, project_id)
    membership = replicator.membership
    seconds_since_exchange = time.monotonic() - replicator.last_exchange_at
    return {
        "name": membership.name,
        "url": membership.url,
        "is_connected": replicator.is_connected,
        "problem": replicator.error,
        "heard_seconds_ago": round(seconds_since_exchange) if replicator.machines else None,
        "unsent": backlog.change_count,
        "unsent_seconds": round(backlog.oldest_age_seconds, 3),
        "behind": replicator.unread_entry_count,
        "refused": rejections.rejected_count,
        "last_refusal": rejections.last_rejection or None,
        "machines": [
            {
                "name": remote_chats.get_machine_name(machine),
                "is_this": machine.id == membership.machine,
                "silent_seconds": round(machine.seconds_since_heartbeat + seconds_since_exchange),
            }
            for machine in replicator.machines
        ],
    }
