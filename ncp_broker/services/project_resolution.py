"""Resolution of a working directory to its project."""

import time
from pathlib import Path
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.rendering import formatting
from ncp_broker.services import moved_directories, project_identification
from ncp_broker.store import projects
from ncp_broker.store.connection import Clock, DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import Project, convert_uri_to_path, find_project_cached, format_root
from ncp_sidecar.errors import ErrorCode, Refusal


class ProjectLocation(NamedTuple):
    """A working directory and its project. The defaults describe a caller outside any project."""

    working_directory: str = ""  # a file URI
    project: Project | None = None
    project_id: int = projects.GLOBAL_PROJECT_ID
    is_worktree_missing: bool = False  # the worktree has been removed, and may be recreated
    clock: Clock = time.time  # the store's, from which a scope takes the current time
    current_directory: Path | None = None  # that of the chat's latest event, in the same worktree

    def get_base_directory(self) -> Path:
        """Return the directory against which the caller's relative paths are resolved."""
        if self.current_directory and self.current_directory.is_dir():
            return self.current_directory
        return convert_uri_to_path(self.working_directory)

    def get_visibility_scope(self, pipeline: str, as_of: float | None = None) -> VisibilityScope:
        """Return the scope of the notes that are visible here in `pipeline`, now or at the time `as_of`."""
        worktree = self.project.worktree if self.project else None
        return VisibilityScope(self.project_id, pipeline, as_of, worktree, now=self.clock())


async def resolve_project_location(
    store: Store, directory_uri: str, client_id: str = "", *, refresh_timeout_seconds: float = 0
) -> ProjectLocation:
    """Return the location of `directory_uri`, registering its project if that is new.

    If the directory has moved with its repository, the location is the new one. If its worktree has been removed, the
    client `client_id` stays in the project of its earlier chats. See `identify_project` for `refresh_timeout_seconds`.
    """
    try:
        directory = convert_uri_to_path(directory_uri)
        project = find_project_cached(directory)
        directory_exists = directory.is_dir()
    except (OSError, ValueError) as error:
        raise Refusal(
            f"Cannot read the project directory: {error}. Check its permissions.", ErrorCode.FILE_ACCESS_FAILED
        ) from None
    if not project:
        return ProjectLocation(clock=store.clock)
    db = store.event_loop_reader
    if not directory_exists:
        if project_id := projects.find_project_id(db, format_root(directory)):
            return build_missing_location(store, directory_uri, project_id)
        if moved_directory := moved_directories.find_moved_directory(db, directory):
            return await resolve_project_location(store, moved_directory.path.as_uri(), client_id)
    if client_id and not (directory_exists and project.repository):
        previous_id = _find_previous_project_id(db, directory_uri, client_id)
        if previous_id and previous_id != projects.find_project_id(db, project.root):
            return build_missing_location(store, directory_uri, previous_id)
    if project_id := await project_identification.identify_project(store, project, refresh_timeout_seconds):
        return ProjectLocation(directory_uri, project, project_id, clock=store.clock)
    if project.repository:
        return await _resolve_broken_worktree(store, directory_uri, project)
    directory_name = formatting.collapse_whitespace(replace_surrogates(directory))
    raise Refusal(
        f"This chat's working directory, {directory_name}, no longer exists. "
        "Restart the agent in the project's directory.",
        ErrorCode.PROJECT_NOT_FOUND,
    )


def build_missing_location(store: Store, directory_uri: str, project_id: int) -> ProjectLocation:
    """Return a location in the project `project_id`, to which `directory_uri` no longer leads."""
    root = projects.get_project_root(store.event_loop_reader, project_id)
    project = Project(root, convert_uri_to_path(directory_uri))
    return ProjectLocation(directory_uri, project, project_id, is_worktree_missing=True, clock=store.clock)


async def _resolve_broken_worktree(store: Store, directory_uri: str, project: Project) -> ProjectLocation:
    """Return the location of a worktree whose `.git` file names a missing directory."""
    record = moved_directories.find_project_of_broken_worktree(store.event_loop_reader, project.root_path)
    if record:
        return ProjectLocation(directory_uri, Project(record.root, project.worktree), record.id, clock=store.clock)
    plain_project = Project(format_root(project.worktree), project.worktree)
    project_id = await project_identification.identify_project(store, plain_project)
    if not project_id:
        return ProjectLocation(clock=store.clock)
    return ProjectLocation(directory_uri, plain_project, project_id, clock=store.clock)


def _find_previous_project_id(db: DatabaseConnection, directory_uri: str, client_id: str) -> int | None:
    """Return the project of the client's stored chat there. A removed worktree no longer names its repository."""
    chats = chat_records.list_chats_for_client(db, client_id)
    return next((chat.project for chat in chats if chat.working_directory == directory_uri), None)
