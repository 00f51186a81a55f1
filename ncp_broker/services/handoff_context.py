"""Selecting what a chat is shown after it opens a handoff: the author's work, related notes and waiting messages."""

from dataclasses import replace

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import claims, edits
from ncp_broker.messaging import asks, inbox, messages
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.os_compat import paths
from ncp_broker.rendering import context_assembly
from ncp_broker.rendering.context_assembly import AssembledContext
from ncp_broker.rendering.handoff_section import HandoffDetails
from ncp_broker.search import recent_notes
from ncp_broker.search.note_search import NoteSearcher, SearchQuery
from ncp_broker.search.search_results import SearchResults
from ncp_broker.services.actor import Actor
from ncp_broker.services.takeover import Takeover
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import Project, convert_uri_to_path, get_chat_project

_MAX_FILES_IN_QUERY = 8


def get_handoff_details(db: DatabaseConnection, actor: Actor, takeover: Takeover) -> HandoffDetails:
    """Collect the author's work. For a request, or an author in another project, only the message is disclosed."""
    author = chat_records.get_chat_by_id(db, takeover.author_id)
    message = inbox.get_visible_message(db, actor.chat, takeover.message_id) if takeover.message_id else None
    assignee = chat_records.get_chat_by_id(db, takeover.assignee_id) if takeover.assignee_id else None
    if author.project != actor.chat.project or (message and message.type == "request"):
        return HandoffDetails(author._replace(title="", task=""), message, assignee, takeover.transferred_work)
    edited_paths = [convert_uri_to_path(edit.worktree) / edit.path for edit in edits.list_chat_edits(db, author)]
    worktree = actor.project.worktree
    return HandoffDetails(
        author=author,
        handoff_message=message,
        assignee=assignee,
        transferred_work=takeover.transferred_work,
        changed_files=[replace_surrogates(paths.get_relative_path(path, worktree)) for path in edited_paths],
        commits=[f"{commit.hash} {commit.subject}" for commit in edits.list_chat_commits(db, author)],
        retained_claims=claims.list_claimed_patterns(db, author, reader=actor.chat),
        open_ask_ids=[ask.id for ask in asks.list_unanswered_asks(db, author)],
        author_worktree=_get_relative_author_worktree(author, actor.project),
    )


def _get_relative_author_worktree(author: Chat, project: Project) -> str:
    """Return the path from the worktree of `project` to that of `author`, or '' unless it is another local one."""
    if author.machine or not author.working_directory:
        return ""
    author_project = get_chat_project(author.working_directory)
    if author_project.root != project.root or author_project.worktree == project.worktree:
        return ""
    return replace_surrogates(paths.get_relative_path(author_project.worktree, project.worktree))


def build_query_text(details: HandoffDetails) -> str:
    """Return the text with which to search for notes about the work in `details`."""
    subject = details.handoff_message.text if details.handoff_message else details.author_title
    return " ".join([subject, *details.changed_files[:_MAX_FILES_IN_QUERY]]).strip()


def assemble_handoff_context(
    db: DatabaseConnection,
    actor: Actor,
    details: HandoffDetails,
    searcher: NoteSearcher,
    query: SearchQuery,
    token_budget: int,
) -> AssembledContext:
    """Fit `details`, the notes that match `query` and the actor's waiting messages into `token_budget`."""
    scope = _get_note_scope(db, actor, details)
    author = details.author
    author_hits = recent_notes.list_notes_written_by_chat(db, scope, author.root_chat_id, author.created_at)
    if query.text:
        search_results = searcher.find_matches(db, scope, query, token_budget)
    else:
        search_results = SearchResults([], is_exhaustive=True)
    # A written handoff makes a good query. Without one, the author's own notes are the better guide.
    if details.handoff_message:
        search_results.hits = search_results.hits + author_hits
    else:
        search_results.hits = author_hits + search_results.hits

    # The handoff is shown in the header section, so it is omitted from the messages but still counts as shown.
    waiting = inbox.list_waiting_messages(db, actor.chat, actor.pipeline, context_assembly.MAX_CONTEXT_MESSAGES)
    handoff_id = details.handoff_message.id if details.handoff_message else None
    handoff_messages = [message for message in waiting if message.id == handoff_id]
    other_messages = [message for message in waiting if message.id != handoff_id]
    other_messages.sort(key=lambda message: message.id not in details.transferred_work.ask_ids)  # transferred first
    unread_count = inbox.count_waiting_deliveries(db, actor.chat, actor.pipeline) - len(handoff_messages)

    section = details.build_section(actor.chat, db.clock())
    context = context_assembly.assemble_context(
        section, search_results, other_messages, unread_count, scope, token_budget, max_notes=None
    )
    return replace(context, messages=context.messages + handoff_messages)


def _get_note_scope(db: DatabaseConnection, actor: Actor, details: HandoffDetails) -> VisibilityScope:
    """Return the actor's scope. An actor without a pipeline sees the notes of the handoff's pipeline."""
    if actor.pipeline:
        return actor.get_visibility_scope()
    if details.handoff_message:
        return actor.get_visibility_scope(pipeline=messages.get_message_pipeline(db, details.handoff_message.id))
    return actor.get_visibility_scope(pipeline=details.author.pipeline)
