"""The sections and keys of the config file, with their defaults, bounds and descriptions."""

import tomllib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from ncp_broker.host_metadata import HOST_METADATA

MIN_TOKEN_BUDGET = 64


class _Section(BaseModel):
    """An immutable table of the config file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class BrokerSettings(_Section):
    """`[broker]`: the broker's lifetime and backups."""

    idle_seconds: float = Field(600, ge=1, description="The broker exits after this long with no client.")
    daily_backups: int = Field(3, ge=0, le=100, description="The number of daily backups to keep. 0 disables them.")


class BudgetSettings(_Section):
    """`[budget]`: limits on tokens and spending."""

    context_token_budget: int = Field(
        840, ge=MIN_TOKEN_BUDGET, le=20_000, description="The maximum number of tokens in a context."
    )
    read_token_budget: int = Field(
        2000, ge=MIN_TOKEN_BUDGET, le=20_000, description="The maximum number of tokens in a fetch or an inbox."
    )
    recent_turns: int = Field(3, ge=0, le=50, description="The number of an agent's own turns in its context.")
    pipeline_budget_usd: float = Field(0, ge=0, description="The spending limit of a pipeline. 0 disables the limit.")
    budget_enforcement: Literal["warn", "block"] = Field(
        "warn", description="With `block`, a pipeline over its spending limit gets no context."
    )


class RetrievalSettings(_Section):
    """`[retrieval]`: the weights and thresholds of ranking."""

    word_weight: float = Field(0.2, ge=0, le=1, description="The fraction of relevance from full-text search.")
    min_evidence: float = Field(0.3, ge=0, le=1, description="The minimum evidence for a note to match.")
    loose_evidence: float = Field(
        0.1,
        ge=0,
        le=1,
        description="The minimum evidence for a note to fill the tokens that remain after the matches. 1 disables it.",
    )
    recency_weight: float = Field(0.1, ge=0, le=1, description="The fraction of its score that a very old note loses.")
    recency_half_life_hours: float = Field(4, gt=0, description="The age at which a note loses half of that fraction.")
    trust_weight: float = Field(
        0.2, ge=0, le=1, description="The fraction of its score that a note with zero trust loses."
    )
    reputation_weight: float = Field(
        0, ge=0, le=1, description="The fraction of a note's trust that comes from its author's reputation."
    )
    dissent_weight: float = Field(0.2, ge=0, le=1, description="The trust that a note loses per dissenting agent.")
    usage_prior_weight: float = Field(
        1, ge=0, le=1, description="Scales the 0.03 of trust that a note can gain by being read."
    )
    drift_threshold: float = Field(
        0.3, ge=0, le=1, description="A drift above this raises an alert, and lowers the score of notes."
    )
    drift_weight: float = Field(
        0.3, ge=0, le=1, description="A note above `drift_threshold` loses its drift multiplied by this."
    )
    generation_factor: float = Field(0.9, gt=0, le=1, description="Multiplies a score once per `derived_from` edge.")
    stale_factor: float = Field(0.9, gt=0, le=1, description="Multiplies the score of a note whose code has changed.")
    edge_expansion: bool = Field(True, description="Whether a note's causes are retrieved with it.")


class TrustSettings(_Section):
    """`[trust]`: the calibration of note trust."""

    feedback_weight: float = Field(
        0.15, ge=0, le=1, description="The trust that an outcome of weight 1 adds or subtracts."
    )
    propagation_factor: float = Field(
        0.5, ge=0, le=1, description="The fraction of a trust change that propagates along a `caused_by` edge."
    )
    propagation_max_hops: int = Field(1, ge=0, le=10, description="The maximum number of edges that it propagates.")
    idle_seconds: float = Field(30, gt=0, description="The broker calibrates after this long with no agent's call.")


class ReputationSettings(_Section):
    """`[reputation]`: how trust changes update an author's reputation."""

    gain: float = Field(4, ge=0, le=1000, description="Multiplies each trust change to give evidence on the author.")
    forget: float = Field(0.99, ge=0, le=1, description="The decay factor of earlier evidence at each observation.")
    confidence_k: float = Field(20, gt=0, description="The number of observations at which confidence is 0.5.")


class WhisperSettings(_Section):
    """`[whispers]`: who may send whispers."""

    min_author_reputation: float = Field(
        0, ge=0, le=1, description="The minimum reputation for sending. A new author has 0.5."
    )


class IdentitySettings(_Section):
    """`[identity]`: the signature policy."""

    require_signatures: bool = Field(False, description="Reject writes with a missing, invalid or revoked signature.")


class MemoizationSettings(_Section):
    """`[memoization]`: the memo tools."""

    enabled: bool = Field(
        False, description="Offer `ncp_record_memo` and `ncp_lookup_memo` to hosts that start afterwards."
    )
    max_age_hours: float = Field(24, gt=0, description="The age at which a memo expires.")


class Price(_Section):
    """A model's prices in dollars per million tokens."""

    model_config = ConfigDict(extra="forbid")

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


def _parse_collection_text(value: object) -> object:
    """Parse a string from a variable or `ncp config`, which holds a TOML value or comma-separated names."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("{", '["', "[]")):
        return tomllib.loads(f"value = {value}")["value"]
    return value.replace(",", " ").split()


class CostSettings(_Section):
    """`[cost]`: the prices for cost estimates."""

    prices: Annotated[dict[str, Price], BeforeValidator(_parse_collection_text)] = Field(
        {},
        description='Dollars per million tokens, as in `{"my-model" = {input = 1, output = 4, cache_read = 0.1}}`.',
    )


class ServerSettings(_Section):
    """`[server]`: the HTTP gateway."""

    allowed_hosts: Annotated[list[str], BeforeValidator(_parse_collection_text)] = Field(
        [], description="Host names that `ncp serve` accepts besides loopback, such as `host.docker.internal`."
    )


class EmbeddingSettings(_Section):
    """`[embedding]`: semantic search."""

    enabled: bool = Field(True, description="Enable semantic search. If false, no model is downloaded or loaded.")
    backlog_share: float = Field(
        0.5, ge=0.05, le=1, description="The fraction of one core used to embed a backlog of notes."
    )


class ChatLinkSettings(_Section):
    """`[lines]`: which chats are linked by default."""

    default: Literal["project", "manual"] = Field(
        "project", description="`project` gives a project's chats lines to each other. With `manual`, use `ncp link`."
    )


class MessagingSettings(_Section):
    """`[mail]`: the timeouts and limits of messages."""

    hold_seconds: float = Field(45, gt=0, le=86_400, description="How long a held message waits for your approval.")
    ask_hours: float = Field(24, gt=0, le=8760, description="The age at which an open ask expires.")
    chain_tokens: int = Field(20_000, ge=1, description="The token budget of a chain of replies and forwards.")
    chain_steps: int = Field(40, ge=1, le=1000, description="The maximum number of messages in such a chain.")


class ClaimSettings(_Section):
    """`[claims]`: the expiry of claims."""

    idle_minutes: float = Field(
        30, ge=2, le=10_080, description="A chat's claims expire after this long with no activity."
    )


class LocalModelSettings(_Section):
    """`[local]`: the local model that answers asks."""

    model: str = Field("", description='The model for `ncp_ask(to="local")`. Default: the first chat model.')
    ollama_port: int = Field(11434, ge=0, le=65535, description="Ollama's port on 127.0.0.1. 0 disables it.")
    lm_studio_port: int = Field(
        1234, ge=0, le=65535, description="LM Studio's port on 127.0.0.1, which is tried second. 0 disables it."
    )
    seconds: float = Field(600, gt=0, description="The timeout for the model's answer.")


def _add_host_flags[S: _Section](
    defaults: Mapping[str, bool | None], description_format: str
) -> Callable[[type[S]], type[S]]:
    """Return a class decorator that adds a boolean field for each host whose value in `defaults` is not None."""
    fields: dict[str, Any] = {
        host_name: (bool, Field(default, description=description_format.format(host=host_name)))
        for host_name, default in defaults.items()
        if default is not None
    }
    return lambda section: create_model(section.__name__, __base__=section, **fields)


@_add_host_flags(
    {host_name: metadata.default_wake_enabled for host_name, metadata in HOST_METADATA.items()},
    "Start a turn in an idle `{host}` chat when a message arrives. The turn counts against your usage limit.",
)
class WakeSettings(_Section):
    """`[wake]`: the limits on wakes, and a flag for each host that supports them."""

    per_hour: int = Field(20, ge=0, description="The maximum number of wakes per chat per hour.")
    turns_without_user: int = Field(
        8, ge=0, description="The maximum number of turns that NCP starts or continues in a chat between your prompts."
    )


@_add_host_flags(
    dict.fromkeys(HOST_METADATA, True), "If false, the chats of `{host}` are closed, and cannot send, receive or read."
)
class HostSettings(_Section):
    """`[hosts]`: a flag for each host."""

    def is_disabled(self, host_name: str) -> bool:
        """Return whether `host_name` is turned off. An unknown name is not."""
        return vars(self).get(host_name) is False


class Settings(_Section):
    """All sections of the config file."""

    broker: BrokerSettings = BrokerSettings()
    budget: BudgetSettings = BudgetSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    trust: TrustSettings = TrustSettings()
    reputation: ReputationSettings = ReputationSettings()
    whispers: WhisperSettings = WhisperSettings()
    identity: IdentitySettings = IdentitySettings()
    memoization: MemoizationSettings = MemoizationSettings()
    cost: CostSettings = CostSettings()
    server: ServerSettings = ServerSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    lines: ChatLinkSettings = ChatLinkSettings()
    mail: MessagingSettings = MessagingSettings()
    claims: ClaimSettings = ClaimSettings()
    local: LocalModelSettings = LocalModelSettings()
    wake: WakeSettings = WakeSettings()
    hosts: HostSettings = HostSettings()


# The pydantic field of each setting, by "section.key".
SETTING_FIELDS = {
    f"{section_name}.{key}": field_info
    for section_name, section in Settings()
    for key, field_info in type(section).model_fields.items()
}
