"""The arguments that whispers, asks, replies and handoffs share."""

from typing import Annotated, Literal, override

from pydantic import BeforeValidator, ConfigDict, Field

from ncp_broker.api.arguments import AgentArguments, InputModel, RecordId, UnitInterval, decode_json_string
from ncp_broker.services.message_sending import MessageOptions
from ncp_sidecar import nmp


class SignalsArguments(InputModel):
    """The NMP signals of a message."""

    model_config = ConfigDict(extra="forbid")  # otherwise a misspelled signal would silently have no effect

    urgency: UnitInterval = 0.5
    quality: UnitInterval = 0.5
    inhibition: UnitInterval = 0
    activation: UnitInterval = 0.5
    focus: UnitInterval = 0.5
    reward: float = Field(0, ge=-0.5, le=1)


class OutgoingMessageArguments(AgentArguments):
    """The base of the arguments of each operation that sends a message."""

    ref: RecordId | None = Field(None, description="A note's or message's id.")
    signals: Annotated[SignalsArguments, BeforeValidator(decode_json_string)] = Field(
        default_factory=SignalsArguments,
        description="0 to 1. From 0.7, urgency wakes and inhibition stops its next tool.",
    )
    trust: Literal["hostile", "untrusted", "verified", "trusted"] = Field(
        "trusted", description="How far to trust the text, as when it quotes a web page."
    )
    from_: str | None = Field(None, alias="from", description="The name to send under.")
    signature: str | None = Field(None, description="See Trust.")

    @property
    @override
    def requested_agent_name(self) -> str | None:
        return self.from_ or self.agent_id

    def to_message_options(self) -> MessageOptions:
        """Return the options for `prepare_message`, with only the signals that the caller set."""
        return MessageOptions(
            ref=self.ref,
            signals=self.signals.model_dump(exclude_unset=True),
            max_trust_level=nmp.TrustLevel[self.trust.upper()],
        )
