"""Base models and field types for operation arguments, tolerant of the forms that models and programs send."""

import functools
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, override

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from ncp_broker.settings import MIN_TOKEN_BUDGET
from ncp_broker.validation import input_validation, tool_call_markup
from ncp_broker.validation.secrets import masking
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, get_frame_error

MAX_LIST_ITEMS = 100

_ID_PATTERN = r"[\w.:/#-]{1,128}"
_NUMERIC_TIMESTAMP_PATTERN = r"(\d{9,}|\d{1,3})(\.\d+)?"  # excludes a year, such as "2026"
_MAX_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_MAX_REPORTED_ERRORS = 3


class MissingArgumentError(ValueError):
    """Raised by a model validator when none of several alternative arguments is set."""


def decode_json_string(value: object) -> object:
    """Decode `value` if it is the JSON text of a list or an object, as some hosts send those."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        decoded_value = json.loads(value)
    except ValueError, RecursionError:
        return value
    if refusal := get_frame_error({"": decoded_value}):  # as a string, it bypassed the checks of its request
        raise ValueError(refusal.message.removesuffix("."))
    return decoded_value


def _coerce_to_list(value: object) -> object:
    value = decode_json_string(value)
    return [value] if isinstance(value, str | dict) else value


def _coerce_to_timestamp(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(_NUMERIC_TIMESTAMP_PATTERN, value.strip()):
        value = float(value)
    if isinstance(value, int | float) and value > _MAX_TIMESTAMP:
        raise ValueError("it should be seconds since the epoch, not milliseconds")
    if not isinstance(value, str):
        return value
    try:
        parsed_time = datetime.fromisoformat(value.strip())
    except ValueError:
        raise ValueError("it should be an ISO 8601 time or seconds since the epoch") from None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()


def _build_id_validator(pattern: str) -> AfterValidator:
    def validate_id(value: str) -> str:
        value = value.strip().removeprefix("chunk:")  # models copy the header's label along with the id
        if not re.fullmatch(pattern, value):
            raise ValueError("it should be an id: up to 128 letters, digits and the characters _ . : / # -")
        return value

    return AfterValidator(validate_id)


_Item = TypeVar("_Item")  # a `type` statement would put a `$ref` in each tool's schema
BoundedList = Annotated[list[_Item], Field(max_length=MAX_LIST_ITEMS), BeforeValidator(_coerce_to_list)]
RecordId = Annotated[str, _build_id_validator(_ID_PATTERN)]
PagedRecordId = Annotated[str, _build_id_validator(_ID_PATTERN + r"(@[0-9]{1,9})?")]
Timestamp = Annotated[float, Field(ge=0, le=_MAX_TIMESTAMP), BeforeValidator(_coerce_to_timestamp)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
NonNegativeInteger = Annotated[int, Field(ge=0, lt=2**53)]
TokenBudget = Annotated[int, Field(ge=MIN_TOKEN_BUDGET, lt=2**53)]


class TextField(NamedTuple):
    """One string in the arguments. `name` is a dotted path for a field of a nested model."""

    name: str
    text: str
    max_bytes: int


class InputModel(BaseModel):
    """Base class of arguments and their nested objects. Unknown fields are ignored, because hosts add their own."""

    # A broker uses few of its argument models, so each validator is built on first use.
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    # The limits of the fields that may be longer than `MAX_LABEL_BYTES`.
    byte_limits: ClassVar[dict[str, int]] = {}
    # Maps a likely wrong name, in lower case without separators, to the intended field. It would otherwise be ignored.
    field_name_corrections: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _normalize_fields(cls, raw_fields: Any) -> Any:
        if not isinstance(raw_fields, dict):
            return raw_fields
        correct_names = _map_spellings_to_field_names(cls)
        for name in raw_fields:
            if correct_names.get(name) == name:
                continue
            correct_name = correct_names.get(_normalize_spelling(name), name)
            if correct_name != name:
                raise Refusal(
                    f"The argument `{name[:40]}` is spelled `{correct_name}`. Send it again under that name.",
                    ErrorCode.MISSPELLED_ARGUMENT,
                )
        # Models send null or "" for an argument that they mean to omit.
        return {name: value for name, value in raw_fields.items() if value is not None and value != ""}

    def iter_text_fields(self) -> Iterator[TextField]:
        """Yield every string that the caller set, including those in lists and nested models."""
        for name in self.model_fields_set:
            value = getattr(self, name)
            for index, item in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(item, InputModel):
                    for nested_field in item.iter_text_fields():
                        yield nested_field._replace(name=f"{name}.{index}.{nested_field.name}")
                elif isinstance(item, str):
                    max_bytes = self.byte_limits.get(name, input_validation.MAX_LABEL_BYTES)
                    yield TextField(name.rstrip("_"), item, max_bytes)


class OperationArguments(InputModel):
    """Base class of the arguments of every operation."""

    # The fields in the tool list. The others are for programs.
    advertised_fields: ClassVar[tuple[str, ...]] = ()
    # The advertised fields whose description is shown too. Each costs tokens in every chat.
    described_fields: ClassVar[tuple[str, ...]] = ()
    # The fields that are searched for. A secret in one is masked, so that the search still runs.
    query_fields: ClassVar[tuple[str, ...]] = ()

    pipeline_id: str | None = Field(None, description="The pipeline. Default: `NCP_PIPELINE`.")

    @classmethod
    def parse_arguments(cls, raw_arguments: JsonObject) -> Self:
        """Validate `raw_arguments`, raising a `Refusal` that names the invalid ones."""
        try:
            return cls.model_validate(raw_arguments)
        except ValidationError as error:
            raise Refusal(
                f"{format_validation_error(error)} Nothing was done. Fix the arguments and call again.",
                classify_validation_error(error),
            ) from None

    def validate_text_fields(self) -> Self:
        """Raise `Refusal` if any string fails `input_validation.validate_text`, and mask `query_fields` in place."""
        for name, text, max_bytes in self.iter_text_fields():
            if name in self.query_fields:
                input_validation.validate_size_and_encoding(name, text, max_bytes)
                setattr(self, name, masking.mask_secrets(text, masking.SHORT_MASK))
            else:
                input_validation.validate_text(name, text, max_bytes)
        return self

    @property
    def requested_agent_name(self) -> str | None:
        """The name under which the caller asks to act, or None for the connection's own agent."""
        return None


class AgentArguments(OperationArguments):
    """Base class of the arguments of tools that a caller may use under another agent name."""

    agent_id: str | None = Field(None, description="The name to speak under, if not the connection's own agent.")

    @override
    def validate_text_fields(self) -> Self:
        for name, text, max_bytes in self.iter_text_fields():
            may_have_markup = ("<" in text or '"' in text) and len(text) <= max_bytes
            if may_have_markup and name not in self.query_fields:
                self._reject_leaked_markup(name, text)
        return super().validate_text_fields()

    @property
    @override
    def requested_agent_name(self) -> str | None:
        return self.agent_id

    def _reject_leaked_markup(self, field_path: str, text: str) -> None:
        argument_names = set(_map_spellings_to_field_names(type(self)).values())
        if "." in field_path:
            list_name, index, *_nested_names = field_path.split(".")
            value = getattr(self, list_name)
            nested_model: InputModel = value[int(index)] if isinstance(value, list) else value
            argument_names.update(_map_spellings_to_field_names(type(nested_model)).values())
        leaked_names = tool_call_markup.find_leaked_arguments(text, field_path.rpartition(".")[2], argument_names)
        if leaked_names is None:
            return
        subject = ", ".join(f"`{name}`" for name in leaked_names) or "the end of the call"
        raise Refusal(
            f"`{field_path}` ends with the tool-call markup for {subject}, so nothing was stored. Call again with "
            "each argument passed separately. To quote such markup, put it in backticks.",
            ErrorCode.TOOL_MARKUP_LEAKED,
        )


def _normalize_spelling(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


@functools.cache
def _map_spellings_to_field_names(model: type[InputModel]) -> dict[str, str]:
    """Map the exact names, normalized names and known misspellings of the fields of `model` to their public names."""
    public_names = {_normalize_spelling(name): info.alias or name for name, info in model.model_fields.items()}
    return {**{name: name for name in public_names.values()}, **public_names, **model.field_name_corrections}


def classify_validation_error(error: ValidationError) -> ErrorCode:
    """Return the code of the first failure in `error`."""
    details = error.errors()[0]
    if details["type"] == "missing" or isinstance(details.get("ctx", {}).get("error"), MissingArgumentError):
        return ErrorCode.MISSING_ARGUMENT
    if details["type"] == "extra_forbidden":
        return ErrorCode.MISSPELLED_ARGUMENT
    return ErrorCode.INVALID_JSON if details["type"] == "json_invalid" else ErrorCode.INVALID_ARGUMENT


def format_validation_error(error: ValidationError) -> str:
    """Describe the first few failures in `error`, without their values, which may be huge or secret."""
    return " ".join(map(_format_error_details, error.errors()[:_MAX_REPORTED_ERRORS]))


def _format_error_details(details: ErrorDetails) -> str:
    name = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"`{details['loc'][0]}` has an unknown field. See the tool's description for the valid ones."
    if details["type"] == "missing":
        return f"`{name}` is required, and cannot be empty."
    if details["type"] == "model_type":  # pydantic's message names the Python class
        reason = "it should be an object"
    else:
        reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{name}` is not valid: {reason}." if name else f"{reason}."
