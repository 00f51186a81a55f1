"""The state machine of a delivery, which is one message's progress towards one recipient.

The usual path is queued -> shown -> acknowledged. Only a later call by the recipient, or the end of its turn,
acknowledges a delivery. Until then the message is shown again under the same id.
"""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class DeliveryState(StrEnum):
    """The values of `deliveries.state`."""

    HELD = "held"  # awaits the user's approval
    QUEUED = "queued"
    SHOWN = "shown"  # included in a result, which the model may not have received
    ACKNOWLEDGED = "acknowledged"
    EXPIRED = "expired"
    REFUSED = "refused"


class DeliveryEvent(Enum):
    """A reason to update a delivery."""

    HOLD_APPROVED = auto()
    HOLD_REFUSED = auto()  # the user denied the message, or its chat link was removed
    HOLD_EXPIRED = auto()

    SHOWN = auto()
    RESULT_LOST = auto()  # the result that showed the message never reached the model
    ACKNOWLEDGED = auto()
    EXPIRED = auto()  # the time to live elapsed, or NCP withdrew its own notice
    READ_BY_USER = auto()  # in the dashboard, which has no separate step for showing

    RECIPIENT_CLOSED = auto()
    REASSIGNED = auto()  # to the next chat with the recipient's name
    TRANSFERRED = auto()  # to the chat that took over the recipient's work

    ASK_REPEATED = auto()  # the ask is still open, but no longer in the recipient's context
    ASK_ANSWERED = auto()
    ASK_REFUSED = auto()
    ASK_EXPIRED = auto()

    REMOTE_SHOWN = auto()
    REMOTE_ACKNOWLEDGED = auto()
    REMOTE_REFUSED = auto()
    REMOTE_EXPIRED = auto()

    RUN_RESERVED = auto()  # a headless run set the delivery aside
    RUN_ACCEPTED = auto()
    RUN_SUCCEEDED = auto()
    RUN_FAILED = auto()
    RUN_RELEASED = auto()


class Transition(NamedTuple):
    """The states in which an event applies, and the state that results. In other states it has no effect."""

    source_states: tuple[DeliveryState, ...]
    target_state: DeliveryState | None  # None if only the recipient changes


_ANY = tuple(DeliveryState)
_HELD = (DeliveryState.HELD,)
_QUEUED = (DeliveryState.QUEUED,)
_SHOWN = (DeliveryState.SHOWN,)
_WAITING = (DeliveryState.QUEUED, DeliveryState.SHOWN)  # in the order of the partial index `waiting_by_chat`
_SEEN = (DeliveryState.SHOWN, DeliveryState.ACKNOWLEDGED)
_UNACKNOWLEDGED = tuple(state for state in DeliveryState if state != DeliveryState.ACKNOWLEDGED)

TRANSITIONS = {
    DeliveryEvent.HOLD_APPROVED:       Transition(_HELD,           DeliveryState.QUEUED),
    DeliveryEvent.HOLD_REFUSED:        Transition(_HELD,           DeliveryState.REFUSED),
    DeliveryEvent.HOLD_EXPIRED:        Transition(_HELD,           DeliveryState.EXPIRED),

    DeliveryEvent.SHOWN:               Transition(_QUEUED,         DeliveryState.SHOWN),
    DeliveryEvent.RESULT_LOST:         Transition(_SHOWN,          DeliveryState.QUEUED),
    DeliveryEvent.ACKNOWLEDGED:        Transition(_SHOWN,          DeliveryState.ACKNOWLEDGED),
    DeliveryEvent.EXPIRED:             Transition(_QUEUED,         DeliveryState.EXPIRED),
    DeliveryEvent.READ_BY_USER:        Transition(_ANY,            DeliveryState.ACKNOWLEDGED),

    DeliveryEvent.RECIPIENT_CLOSED:    Transition(_WAITING,        DeliveryState.QUEUED),
    DeliveryEvent.REASSIGNED:          Transition(_QUEUED,         None),
    DeliveryEvent.TRANSFERRED:         Transition(_ANY,            DeliveryState.QUEUED),

    DeliveryEvent.ASK_REPEATED:        Transition(_SEEN,           DeliveryState.QUEUED),
    DeliveryEvent.ASK_ANSWERED:        Transition(_UNACKNOWLEDGED, DeliveryState.ACKNOWLEDGED),
    DeliveryEvent.ASK_REFUSED:         Transition(_UNACKNOWLEDGED, DeliveryState.REFUSED),
    DeliveryEvent.ASK_EXPIRED:         Transition(_UNACKNOWLEDGED, DeliveryState.EXPIRED),

    DeliveryEvent.REMOTE_SHOWN:        Transition(_WAITING,        DeliveryState.SHOWN),
    DeliveryEvent.REMOTE_ACKNOWLEDGED: Transition(_WAITING,        DeliveryState.ACKNOWLEDGED),
    DeliveryEvent.REMOTE_REFUSED:      Transition(_WAITING,        DeliveryState.REFUSED),
    DeliveryEvent.REMOTE_EXPIRED:      Transition(_WAITING,        DeliveryState.EXPIRED),

    # The exit status of a headless run overrides whatever its chat has acknowledged.
    DeliveryEvent.RUN_RESERVED:        Transition(_ANY,            None),
    DeliveryEvent.RUN_ACCEPTED:        Transition(_ANY,            None),
    DeliveryEvent.RUN_SUCCEEDED:       Transition(_ANY,            DeliveryState.ACKNOWLEDGED),
    DeliveryEvent.RUN_FAILED:          Transition(_ANY,            DeliveryState.EXPIRED),
    DeliveryEvent.RUN_RELEASED:        Transition(_ANY,            DeliveryState.QUEUED),
}  # fmt: skip
