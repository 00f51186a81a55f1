"""The first section of a context: the agent's identity, reported state, claims, handoffs and recent turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from ncp_broker.chats.agent_state import AgentState, Turn
from ncp_broker.rendering import formatting
from ncp_broker.rendering.context_assembly import HeaderSection, SectionItem

_BUDGET_FRACTION = 1 / 7
_STATE_LIST_FIELDS = ("must_not", "failed", "owns", "tried")  # the most important first, since the last may be cut


@dataclass(frozen=True)
class AgentStateSection:
    """The data that a context shows an agent about itself."""

    address: str
    task: str
    state: AgentState
    turns: list[Turn]
    claims: list[str]
    handoffs: list[str]
    drift: float = 0.0  # zero unless it exceeds the configured threshold
    inner_projects: Sequence[str] = ()

    def build_section(self, now: float) -> HeaderSection:
        """Return the non-empty items in display order. The ages of turns are relative to `now`."""
        state = self.state
        identity = formatting.render_header(
            self.address,
            role=state.get("role"),
            goal_version=state.get("goal_version"),
            drift=f"{self.drift:.2f}" if self.drift else None,
        )
        items = [
            SectionItem("id", identity),
            SectionItem("task", self.task),
            SectionItem("slot", state.get("slot", "")),
            SectionItem("intent", state.get("intent", "")),
            *(SectionItem(name, "; ".join(state.get(name, ()))) for name in _STATE_LIST_FIELDS),
            SectionItem("claims", "; ".join(self.claims)),
            SectionItem("handoffs", "; ".join(self.handoffs)),
            SectionItem("separate_projects", formatting.format_header_list(self.inner_projects)),
        ]
        for turn in self.turns:
            items.append(SectionItem(formatting.render_turn_header(turn, now=now), turn.summary, is_inline=False))
        non_empty_items = [item for item in items if item.text]
        return HeaderSection(formatting.AGENT_STATE_SECTION_TITLE, _BUDGET_FRACTION, non_empty_items)
