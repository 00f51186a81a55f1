"""Assembly of a context from a header section, matching notes and messages, within one token budget."""

from dataclasses import dataclass
from typing import NamedTuple

from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.rendering import formatting, tokenizer
from ncp_broker.rendering.token_budget import BudgetedSection, add_notes_to_section, pack_messages, pack_notes
from ncp_broker.search.ranking import MIN_NOTE_TOKENS, SearchHit
from ncp_broker.search.search_results import SearchResults
from ncp_broker.settings import MIN_TOKEN_BUDGET

MAX_CONTEXT_MESSAGES = 50

_MESSAGES_BUDGET_FRACTION = 2 / 7
_MIN_ITEM_TOKENS = 32


class _PressureLevel(NamedTuple):
    name: str
    min_window_usage: float  # the fraction of the agent's context window that is in use
    budget_fraction: float


_PRESSURE_LEVELS = (
    _PressureLevel("critical", min_window_usage=0.9, budget_fraction=0.35),
    _PressureLevel("high", min_window_usage=0.75, budget_fraction=0.6),
    _PressureLevel("medium", min_window_usage=0.5, budget_fraction=0.85),
    _PressureLevel("low", min_window_usage=0.0, budget_fraction=1.0),
)


class SectionItem(NamedTuple):
    """A labeled line, or a header followed by indented text."""

    header: str
    text: str
    is_inline: bool = True

    @property
    def max_tokens(self) -> int:
        """A generous estimate of the item's token count."""
        return (len(self.header) + len(self.text)) // 2 + 4

    def render_item(self, shown_text: str) -> str:
        """Render the item with `shown_text`, a prefix of `text`. An ellipsis marks a truncated one."""
        if shown_text != self.text:
            shown_text += "…"
        if self.is_inline:
            return formatting.render_labeled_line(self.header, shown_text)
        return self.header + formatting.indent_text(shown_text)


class HeaderSection(NamedTuple):
    """The section before the notes: the agent's state, or a handoff."""

    title: str
    budget_fraction: float
    items: list[SectionItem]


@dataclass(frozen=True)
class AssembledContext:
    """The text of a context, with the notes and messages that it shows."""

    text: str
    hits: list[SearchHit]
    messages: list[InboxMessage]


def compute_pressure_and_budget(window_usage: float, budget: int) -> tuple[str, int]:
    """Return the name of the pressure level at `window_usage` (0 to 1), and `budget` reduced for that level."""
    level = next(level for level in _PRESSURE_LEVELS if window_usage >= level.min_window_usage)
    return level.name, max(MIN_TOKEN_BUDGET, round(budget * level.budget_fraction))


def assemble_context(
    header_section: HeaderSection,
    search_results: SearchResults,
    messages: list[InboxMessage],
    unread_count: int,
    scope: VisibilityScope,
    budget: int,
    max_notes: int | None,
    **footer_fields: object,
) -> AssembledContext:
    """Fit the sections into `budget` tokens.

    The header section and the messages each start with a fixed fraction. Unused tokens go to the matching notes, then
    to the messages, then to the header section, and last to fallback notes.
    """

    def render_footer(shown_hits: list[SearchHit], shown_message_count: int, shown_item_count: int) -> str:
        return formatting.render_footer(
            **footer_fields,
            unread=unread_count - shown_message_count,
            more_notes=format_omitted_count(search_results, shown_hits),
            more_state=len(header_section.items) - shown_item_count,
        )

    available_tokens = budget - tokenizer.count_tokens(render_footer([], 0, 0))
    header = _pack_header_section(header_section, round(available_tokens * header_section.budget_fraction))
    inbox = pack_messages(messages, round(available_tokens * _MESSAGES_BUDGET_FRACTION), now=scope.now)
    notes_budget = available_tokens - header.token_count - inbox.token_count
    notes = pack_notes(search_results.hits, scope, notes_budget, max_notes, formatting.NOTES_SECTION_TITLE)
    if inbox.is_truncated:
        inbox = pack_messages(messages, available_tokens - header.token_count - notes.token_count, now=scope.now)
    if header.is_truncated:
        header = _pack_header_section(header_section, available_tokens - inbox.token_count - notes.token_count)
    notes.max_tokens = available_tokens - header.token_count - inbox.token_count
    if (notes.items or not search_results.hits) and notes.remaining_tokens > MIN_NOTE_TOKENS:
        add_notes_to_section(notes, search_results.load_fallback_hits(notes.remaining_tokens), scope, max_notes)
    footer = render_footer(notes.items, len(inbox.items), len(header.items))
    text = formatting.join_sections(header.text, notes.text, inbox.text, footer)
    return AssembledContext(text, notes.items, inbox.items)


def format_omitted_count(search_results: SearchResults, shown_hits: list[SearchHit]) -> str:
    """Format the number of matches that are not shown. A `+` means that the search stopped before finding all."""
    omitted_count = len({hit.note.seq for hit in search_results.hits} - {hit.note.seq for hit in shown_hits})
    if search_results.is_exhaustive:
        return str(omitted_count) if omitted_count else ""
    return f"{max(1, omitted_count)}+"


def _pack_header_section(header_section: HeaderSection, budget: int) -> BudgetedSection[SectionItem]:
    section: BudgetedSection[SectionItem] = BudgetedSection(header_section.title, budget)
    reserved_tokens = sum(item.max_tokens for item in header_section.items)
    for item in header_section.items:
        reserved_tokens -= item.max_tokens  # a long item must leave tokens for those that follow it
        item_budget = max(section.remaining_tokens - reserved_tokens, section.remaining_tokens // 2, _MIN_ITEM_TOKENS)
        section.add_truncated_item(item, item.text, item.render_item, item_budget)
    return section
