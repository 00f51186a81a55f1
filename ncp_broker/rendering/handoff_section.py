"""The text of handoffs: the list of available ones, and the first section of an opened one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.coordination.handoffs import AvailableHandoff, HandoffState
from ncp_broker.coordination.work_transfer import TransferredWork
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.rendering import formatting
from ncp_broker.rendering.context_assembly import HeaderSection, SectionItem

_BUDGET_FRACTION = 0.55
_OTHER_WORKTREE_NOTICE = (
    "its edits and claims are there, and not in yours. Work there, or claim again what you change here."
)


def format_available_handoff(handoff: AvailableHandoff) -> str:
    """Format the id of `handoff` with its author if it is written, or else with its chat's state."""
    if handoff.state == HandoffState.WRITTEN:
        return f"{handoff.id} (from {handoff.address})"
    return f"{handoff.id} ({handoff.state})"


def render_available_handoffs(available_handoffs: Sequence[AvailableHandoff]) -> str:
    """Render one line for each handoff, and how to open one. If there is none, render how to write one."""
    if not available_handoffs:
        return "No handoff is waiting. To write one, pass `goal`, `done` and `next`."
    lines = [f"handoff:{format_available_handoff(handoff)}" for handoff in available_handoffs]
    return "\n".join([*lines, "Open one with `open`."])


def render_unaddressed_handoff_result(message_id: str) -> str:
    """Render the confirmation that a handoff without a recipient was stored."""
    return f"stored handoff:{message_id}\nEach chat in this project sees it in its context, until one opens it."


@dataclass(frozen=True)
class HandoffDetails:
    """An opened handoff: what its author wrote, and the work that the author left."""

    author: Chat
    handoff_message: InboxMessage | None  # None for an automatic handoff
    assignee: Chat | None
    transferred_work: TransferredWork
    changed_files: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    retained_claims: list[str] = field(default_factory=list)  # the patterns that the author still holds
    open_ask_ids: list[str] = field(default_factory=list)  # the asks that the author still has to answer
    author_worktree: str = ""  # relative to the reader's worktree; '' if it is the same

    @property
    def handoff_id(self) -> str:
        """The id of the message, or for an automatic handoff the author's address."""
        return self.handoff_message.id if self.handoff_message else self.author.address

    @property
    def author_title(self) -> str:
        """The title of the author's chat, or else its task."""
        return self.author.title or self.author.task

    def build_section(self, reader: Chat, now: float) -> HeaderSection:
        """Return the first section of the context of `reader`. Empty items are omitted."""
        items = [SectionItem("handoff", self._render_summary(reader, now))]
        if self.author.get_state(now) == ChatState.BLOCKED:
            items.append(SectionItem("blocked", self.author.block_reason))
        if self.author_worktree:
            worktree = formatting.escape_header_value(self.author_worktree)
            items.append(SectionItem("worktree", f"{worktree} - {_OTHER_WORKTREE_NOTICE}"))
        if self.handoff_message:
            header = formatting.render_message_header(self.handoff_message, now=now, is_handoff_opened=True)
            items.append(SectionItem(header, self.handoff_message.text, is_inline=False))
        items += [
            SectionItem("title:\n", self.author_title, is_inline=False),
            _build_list_item("files_changed", self.changed_files),
            _build_list_item("claims_now_yours", self.transferred_work.claimed_patterns),
            _build_list_item("claims_lost_to_others", self.transferred_work.conflicting_patterns),
            _build_list_item("claims_it_holds", self.retained_claims),
            _build_list_item("asks_now_yours", self.transferred_work.ask_ids),
            _build_list_item("answers_now_coming_to_you", self.transferred_work.pending_answers),
            _build_list_item("asks_it_has_open", self.open_ask_ids),
            _build_list_item("commits", self.commits, separator="\n"),
        ]
        return HeaderSection(formatting.HANDOFF_SECTION_TITLE, _BUDGET_FRACTION, [item for item in items if item.text])

    def _render_summary(self, reader: Chat, now: float) -> str:
        assignee_label = None
        if self.assignee:
            assignee_label = "you" if self.assignee.id == reader.id else self.assignee.address
        return formatting.render_header(
            self.handoff_id,
            by=self.author.address if self.handoff_message else None,
            state=self.author.get_state(now),
            seen=formatting.format_age(now - self.author.last_seen_at),
            taken_by=assignee_label,
        )


def _build_list_item(name: str, values: Sequence[str], separator: str = ", ") -> SectionItem:
    return SectionItem(f"{name}:{len(values)}\n", separator.join(values), is_inline=False)
