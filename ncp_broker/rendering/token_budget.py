"""Packing of notes and messages into one section of a result, up to a token budget."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.rendering import formatting, tokenizer
from ncp_broker.search.ranking import SearchHit

UNLIMITED_TOKEN_BUDGET = 1 << 24

_MAX_CHARACTERS_PER_TOKEN = 12  # a text that is longer than this allows is rejected without being tokenized
_MIN_EXCERPT_TOKENS = 32


@dataclass
class BudgetedSection[T]:
    """A titled list of rendered items whose token count never exceeds `max_tokens`."""

    title: str
    max_tokens: int
    items: list[T] = field(default_factory=list)
    rendered_items: list[str] = field(default_factory=list)
    is_truncated: bool = False  # a larger budget would have shown more
    _used_tokens: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if self.title:
            self._used_tokens = tokenizer.count_tokens(self.title) + 1  # with the blank line after the section

    @property
    def remaining_tokens(self) -> int:
        """The tokens that are left for further items."""
        return self.max_tokens - self._used_tokens

    @property
    def token_count(self) -> int:
        """The token count of `text`."""
        return self._used_tokens if self.rendered_items else 0

    @property
    def text(self) -> str:
        """The title and the items, or '' if there are no items."""
        return self.title + "".join(self.rendered_items) if self.rendered_items else ""

    def add_item(self, item: T, rendered_text: str, max_item_tokens: int = sys.maxsize) -> bool:
        """Add `item` if all of `rendered_text` fits, and return whether it was added."""
        token_count = count_tokens_within_budget(rendered_text, min(max_item_tokens, self.remaining_tokens))
        if token_count is None:
            self.is_truncated = True
            return False
        self.items.append(item)
        self.rendered_items.append(rendered_text)
        self._used_tokens += token_count
        return True

    def add_truncated_item(self, item: T, text: str, render: Callable[[str], str], max_item_tokens: int) -> None:
        """Add `item` with as much of `text` as fits in `max_item_tokens` after `render` is applied."""
        if self.add_item(item, render(text), max_item_tokens):
            return
        if prefix := truncate_to_budget(text, render, min(max_item_tokens, self.remaining_tokens)):
            self.add_item(item, render(prefix))


def count_tokens_within_budget(text: str, budget: int) -> int | None:
    """Return the token count of `text`, or None if it exceeds `budget`."""
    if len(text) > budget * _MAX_CHARACTERS_PER_TOKEN:
        return None
    token_count = tokenizer.count_tokens(text)
    return token_count if token_count <= budget else None


def truncate_to_budget(text: str, render: Callable[[str], str], budget: int) -> str:
    """Return a prefix of `text` that nearly fills `budget` after `render` has added its header and indentation."""
    overhead_tokens = tokenizer.count_tokens(render(text[:1]))
    prefix = text[: max(0, budget) * _MAX_CHARACTERS_PER_TOKEN // 2]
    while prefix and (token_count := tokenizer.count_tokens(render(prefix))) > budget:
        if overhead_tokens >= budget:
            return ""
        # The estimate is proportional, and 2% short so that few iterations are needed.
        prefix = prefix[: int(len(prefix) * 0.98 * (budget - overhead_tokens) / (token_count - overhead_tokens))]
    return prefix


def pack_notes(
    hits: Sequence[SearchHit], scope: VisibilityScope, budget: int, max_notes: int | None, title: str = ""
) -> BudgetedSection[SearchHit]:
    """Return a new section of `budget` tokens, filled by `add_notes_to_section`."""
    section: BudgetedSection[SearchHit] = BudgetedSection(title, budget)
    add_notes_to_section(section, hits, scope, max_notes)
    return section


def add_notes_to_section(
    section: BudgetedSection[SearchHit], hits: Sequence[SearchHit], scope: VisibilityScope, max_notes: int | None
) -> None:
    """Add each of `hits` that fits whole, in order.

    A user's note precedes its disputes, and causes follow their effect. Those additions do not count for `max_notes`.
    """
    shown_seqs = {hit.note.seq for hit in section.items}
    match_count = len(shown_seqs)

    def add_hit(hit: SearchHit, **extra_fields: object) -> bool:
        if hit.note.seq in shown_seqs:
            return False
        if section.rendered_items and section.remaining_tokens < hit.min_tokens:  # avoids tokenizing it
            return False
        excerpt = formatting.format_excerpt_range(hit.start_offset, hit.start_offset + len(hit.text), hit.note.length)
        header = formatting.render_note_header(hit, scope, excerpt=excerpt, **extra_fields)
        is_added = section.add_item(hit, header + formatting.indent_text(hit.text))
        if is_added:
            shown_seqs.add(hit.note.seq)
        return is_added

    for hit in hits:
        if (max_notes is None or match_count < max_notes) and _add_with_disputes(hit, add_hit, shown_seqs):
            match_count += 1
            for cause in hit.causes:
                _add_with_disputes(cause, add_hit, shown_seqs, cause_of=hit.note.id)


def _add_with_disputes(
    hit: SearchHit, add_hit: Callable[..., bool], shown_seqs: set[int], **extra_fields: object
) -> bool:
    """Add `hit` after the notes that it disputes, or not at all, and then those that dispute it."""
    for disputed_hit in hit.disputed_hits:
        add_hit(replace(disputed_hit, is_fallback=hit.is_fallback))
        if disputed_hit.note.seq not in shown_seqs:
            return False
    if not add_hit(hit, **extra_fields):
        return False
    for disputing_hit in hit.disputing_hits:
        add_hit(replace(disputing_hit, is_fallback=hit.is_fallback))
    return True


class _SelectedMessage(NamedTuple):
    message: InboxMessage
    header: str
    full_text: str | None  # None if the message must be truncated


def pack_messages(
    messages: Sequence[InboxMessage], budget: int, *, now: float, split_evenly: bool = False
) -> BudgetedSection[InboxMessage]:
    """Pack `messages` in order. One that does not fit now is left out, and one that could never fit is truncated.

    Truncated messages share the tokens that the others leave, so a long message never displaces a short one. With
    `split_evenly`, as for the answers to one ask, each message that exceeds an equal share of `budget` is truncated.
    """
    section: BudgetedSection[InboxMessage] = BudgetedSection(formatting.MESSAGES_SECTION_TITLE, budget)
    capacity = section.remaining_tokens
    remaining_tokens = capacity
    selections: list[_SelectedMessage] = []
    for message in messages:
        header = formatting.render_message_header(message, now=now)
        full_text = header + formatting.indent_text(message.text[: capacity * _MAX_CHARACTERS_PER_TOKEN + 1])
        token_count = count_tokens_within_budget(full_text, capacity // len(messages) if split_evenly else capacity)
        required_tokens = token_count or min(tokenizer.count_tokens(header) + _MIN_EXCERPT_TOKENS, capacity)
        if required_tokens <= remaining_tokens:
            remaining_tokens -= required_tokens
            selections.append(_SelectedMessage(message, header, full_text if token_count else None))
    truncated_count = sum(selection.full_text is None for selection in selections)
    excerpt_tokens = _MIN_EXCERPT_TOKENS + remaining_tokens // max(1, truncated_count)
    for selection in selections:
        message = selection.message
        if selection.full_text:
            section.add_item(message, selection.full_text)
        else:
            render = functools.partial(_render_message_excerpt, message, now)
            max_item_tokens = tokenizer.count_tokens(selection.header) + excerpt_tokens
            section.add_truncated_item(message, message.text, render, max_item_tokens)
    if len(selections) < len(messages):
        section.is_truncated = True
    return section


def _render_message_excerpt(message: InboxMessage, now: float, prefix: str) -> str:
    excerpt = formatting.format_excerpt_range(0, len(prefix), len(message.text))
    return formatting.render_message_header(message, now=now, excerpt=excerpt) + formatting.indent_text(prefix)
