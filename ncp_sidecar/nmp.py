"""Messages in the format of NMP 1.0, the NeuroMessage Protocol, for programs that call NCP.

message = create_message("Check the contract", from_agent="router", to_agent="legal", trust=TrustLevel.VERIFIED)
message.signals.urgency = 0.9
assert not validate_message(message)
client.call("ncp_emit_whisper", nmp=message.to_dict())

The names of the classes, fields and functions here are public.
"""

import json
import os
import time
from dataclasses import asdict, dataclass, field, fields
from enum import IntEnum
from typing import Any, Self

type _KeyPath = tuple[str, ...]

VERSION = "1.0"
PAYLOAD_TYPES = ("task", "response", "feedback", "alert", "pain", "reflex")

# The key path and JSON type of each field of `Message`, apart from `signals` and `budget`.
_FIELD_LOCATIONS: dict[str, tuple[_KeyPath, type]] = {
    "version": (("version",), str),
    "id": (("id",), str),
    "trace_id": (("trace_id",), str),
    "timestamp": (("timestamp",), str),
    "from_agent": (("from",), str),
    "to_agent": (("to",), str),
    "tenant_id": (("tenant_id",), str),
    "trust_level": (("trust", "level"), int),
    "trust_source": (("trust", "source"), str),
    "payload_type": (("payload", "type"), str),
    "content": (("payload", "content"), str),
    "context": (("payload", "context"), dict),
    "trace": (("trace",), list),
    "results": (("results",), dict),
}
_SECTION_NAMES = ("trust", "payload", "signals", "budget")
_NUMBER_RANGES: dict[_KeyPath, tuple[float, float]] = {
    ("signals", "urgency"): (0, 1),
    ("signals", "quality"): (0, 1),
    ("signals", "inhibition"): (0, 1),
    ("signals", "activation"): (0, 1),
    ("signals", "focus"): (0, 1),
    ("signals", "reward"): (-0.5, 1),
}
_INTEGER_RANGES: dict[_KeyPath, tuple[int, int]] = {
    ("trust", "level"): (0, 3),
    ("budget", "system_mode"): (0, 3),
    ("budget", "max_tokens"): (0, 10**12),
    ("budget", "tokens_used"): (0, 10**12),
}


class TrustLevel(IntEnum):
    """How far the content of a message may be trusted."""

    HOSTILE = 0
    UNTRUSTED = 1
    VERIFIED = 2
    TRUSTED = 3


@dataclass
class Signals:
    """Values that modulate how a message is handled. Each is from 0 to 1, and `reward` from -0.5 to 1."""

    urgency: float = 0.5
    quality: float = 0.5
    inhibition: float = 0.0
    activation: float = 0.5
    focus: float = 0.5
    reward: float = 0.0


@dataclass
class Budget:
    """The tokens that a chain of messages may use."""

    max_tokens: int = 5000
    tokens_used: int = 0
    system_mode: int = 1

    @property
    def exhausted(self) -> bool:
        """Whether at least 95% of `max_tokens` has been used."""
        return self.tokens_used >= 0.95 * self.max_tokens


def _format_current_time() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class Message:
    """An NMP message, with its nested JSON sections flattened into fields."""

    content: str = ""
    from_agent: str = ""
    to_agent: str = ""
    payload_type: str = "task"
    context: dict[str, Any] = field(default_factory=dict)
    trust_level: int = TrustLevel.TRUSTED
    trust_source: str = "user_input"
    signals: Signals = field(default_factory=Signals)
    budget: Budget = field(default_factory=Budget)
    trace: list[dict[str, Any]] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    tenant_id: str = "default"
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    trace_id: str = field(default_factory=lambda: os.urandom(8).hex())
    timestamp: str = field(default_factory=_format_current_time)
    version: str = VERSION

    def add_trace(self, agent: str, action: str, tokens: int = 0) -> None:
        """Append a step to `trace`, and charge `tokens` to the budget."""
        self.trace.append(
            {
                "agent": agent,
                "action": action,
                "tokens": tokens,
                "timestamp": _format_current_time(),
                "signals_snapshot": asdict(self.signals),
            }
        )
        self.budget.tokens_used += tokens

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        data: dict[str, Any] = {"signals": asdict(self.signals), "budget": asdict(self.budget)}
        for field_name, (key_path, _json_type) in _FIELD_LOCATIONS.items():
            parent = data.setdefault(key_path[0], {}) if len(key_path) > 1 else data
            parent[key_path[-1]] = getattr(self, field_name)
        return data

    def to_json(self) -> str:
        """Return the JSON form as text."""
        return json.dumps(self.to_dict(), ensure_ascii=False)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Build a message from `data` that `validate_message` accepts. Missing fields get their defaults."""
        values = {}
        for field_name, (key_path, _json_type) in _FIELD_LOCATIONS.items():
            value = _get_value_at(data, key_path)
            if value is not None:
                values[field_name] = value
        signals = _parse_section(data, "signals", Signals)
        budget = _parse_section(data, "budget", Budget)
        return cls(**values, signals=signals, budget=budget)


def create_message(
    content: str = "",
    from_agent: str = "",
    trust: int = TrustLevel.TRUSTED,
    system_mode: int = 1,
    max_tokens: int = 5000,
    **other_fields: Any,
) -> Message:
    """Create a message. `other_fields` are any other fields of `Message`, such as `to_agent`."""
    budget = Budget(max_tokens=max_tokens, system_mode=system_mode)
    return Message(content, from_agent, **{"trust_level": trust, "budget": budget, **other_fields})


def validate_message(message: object) -> list[str]:
    """Return the errors in a `Message` or its JSON form. The list is empty if it is valid."""
    data = message.to_dict() if isinstance(message, Message) else message
    if not isinstance(data, dict):
        return ["a message must be an object"]
    errors = _list_type_errors(data)
    if data.get("version") != VERSION:
        errors.append(f'version must be "{VERSION}"')
    if _get_value_at(data, ("payload", "type")) not in (None, *PAYLOAD_TYPES):
        errors.append(f"payload.type must be one of {', '.join(PAYLOAD_TYPES)}")
    if isinstance(data.get("trace"), list) and not all(isinstance(step, dict) for step in data["trace"]):
        errors.append("each step of trace must be an object")
    try:
        json.dumps(data, allow_nan=False)
    except TypeError, ValueError, RecursionError:
        errors.append("every value must be valid JSON, which NaN and Infinity are not")
    return errors + _list_range_errors(data)


def _list_type_errors(data: dict[str, Any]) -> list[str]:
    expected_types = [*_FIELD_LOCATIONS.values(), *(((name,), dict) for name in _SECTION_NAMES)]
    return [
        f"{'.'.join(key_path)} must be of type {json_type.__name__}"
        for key_path, json_type in expected_types
        if not isinstance(_get_value_at(data, key_path), json_type | None)
    ]


def _list_range_errors(data: dict[str, Any]) -> list[str]:
    errors = []
    for key_path, (minimum, maximum) in _NUMBER_RANGES.items():
        value = _get_value_at(data, key_path)
        if value is not None and not (isinstance(value, int | float) and minimum <= value <= maximum):
            errors.append(f"{'.'.join(key_path)} must be a number from {minimum} to {maximum}")
    for key_path, (minimum, maximum) in _INTEGER_RANGES.items():
        value = _get_value_at(data, key_path)
        if value is not None and not (isinstance(value, int) and minimum <= value <= maximum):
            errors.append(f"{'.'.join(key_path)} must be a whole number from {minimum} to {maximum}")
    return errors


def _get_value_at(data: Any, key_path: _KeyPath) -> Any:
    """Return the nested value at `key_path`, or None if any key is missing."""
    for key in key_path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _parse_section[T: (Signals, Budget)](data: dict[str, Any], section_name: str, section_type: type[T]) -> T:
    values = {member.name: _get_value_at(data, (section_name, member.name)) for member in fields(section_type)}
    return section_type(**{name: value for name, value in values.items() if value is not None})
