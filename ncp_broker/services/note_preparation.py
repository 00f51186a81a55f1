"""The part of a note write that needs no transaction: trust and scope policy, tokenizing, and reading cited files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ncp_broker.embedding.task_embeddings import CurrentTaskCache
from ncp_broker.notes import file_references
from ncp_broker.notes.file_references import FileReference
from ncp_broker.notes.note_records import NoteEdge, NoteLayer, NoteScope, NoteSource
from ncp_broker.notes.note_writer import TokenizedContent
from ncp_broker.os_compat.paths import normalize_separators
from ncp_broker.services import note_policy
from ncp_broker.services.actor import Actor
from ncp_broker.services.note_policy import ResolvedScope, ResolvedTrust
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.worktree.project_discovery import Project, resolve_project_path


@dataclass(frozen=True, slots=True)
class NoteDraft:
    """A note as its writer requests it, before any policy is applied. Its text has passed input validation."""

    content: str
    author: str
    layer: NoteLayer = "episodic"
    src: NoteSource = "agent_inferred"
    base_trust: float | None = None  # None means that of `src`
    scope: NoteScope | None = None
    id: str | None = None  # None means a random one
    drift: float | None = None  # None means the drift that the writer last reported
    edges: Sequence[NoteEdge] = ()
    files: Sequence[str] = ()
    valid_from: float | None = None
    valid_to: float | None = None
    signature: str | None = None

    @property
    def may_cite_files(self) -> bool:
        """Whether `prepare_note` may have to read files."""
        return any(path.strip() for path in self.files) or file_references.has_text_citation(self.content)


@dataclass(frozen=True, slots=True)
class PreparedNote:
    """A draft that is ready for `note_writing.store_note`."""

    actor: Actor
    draft: NoteDraft
    trust: ResolvedTrust
    scope: ResolvedScope
    content: TokenizedContent
    task_embedding: bytes | None
    file_references: list[FileReference]
    unresolved_files: list[str]


def prepare_note(actor: Actor, draft: NoteDraft, task_cache: CurrentTaskCache) -> PreparedNote:
    """Apply the write policy to `draft`, tokenize it and checksum the files that it cites. This may block on disk."""
    trust = note_policy.resolve_trust(draft.src, draft.base_trust, is_trusted=actor.is_trusted)
    scope = note_policy.resolve_scope(actor, draft.scope)
    files = [_normalize_file_path(actor.location.project, path) for path in draft.files if path.strip()]
    content = TokenizedContent(draft.content, [_remove_other_worktree_prefix(actor, path) for path in files])
    task_embedding = task_cache.consume_task_embedding(actor.chat.id)
    references: list[FileReference] = []
    unresolved_files: list[str] = []
    if scope.project_id != GLOBAL_PROJECT_ID:
        project = actor.project
        citations = file_references.extract_citations(_remove_worktree_prefix(project, draft.content), files)
        if citations:
            working_directory = actor.location.get_base_directory()
            references = file_references.capture_file_references(project, working_directory, citations)
            unresolved_files = file_references.list_unresolved_files(project, working_directory, files, references)
    return PreparedNote(actor, draft, trust, scope, content, task_embedding, references, unresolved_files)


def _normalize_file_path(project: Project | None, path: str) -> str:
    """Normalize `path`, and make it relative if it is an absolute path inside the project's worktree."""
    worktree_prefix = f"{project.worktree}{os.sep}" if project else ""
    return normalize_separators(os.path.normpath(path).removeprefix(worktree_prefix))


def _remove_other_worktree_prefix(actor: Actor, path: str) -> str:
    """Make an absolute `path` into another worktree of the project relative, so that it holds for every reader."""
    if not (actor.location.project and os.path.isabs(path)):  # noqa: PTH117
        return path
    worktree_path = resolve_project_path(path, actor.project)
    return worktree_path.path if worktree_path and worktree_path.path else path


def _remove_worktree_prefix(project: Project, text: str) -> str:
    """Remove the worktree's path from `text` if it has a space, which would split each absolute path in two."""
    worktree_prefix = f"{project.worktree}/"
    return text.replace(worktree_prefix, "") if " " in worktree_prefix else text
