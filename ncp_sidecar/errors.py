"""User-facing errors and their stable codes."""

from enum import StrEnum


class ErrorCode(StrEnum):
    """The `code` of a failed JSON result. The values are public, and docs/errors.md describes each."""

    # Requests
    INVALID_REQUEST = "invalid_request"
    UNKNOWN_OPERATION = "unknown_operation"
    MISSING_ARGUMENT = "missing_argument"
    INVALID_ARGUMENT = "invalid_argument"
    MISSPELLED_ARGUMENT = "misspelled_argument"
    INVALID_JSON = "invalid_json"
    INVALID_ENCODING = "invalid_encoding"
    INVALID_RECORD = "invalid_record"
    EXPORT_INCOMPLETE = "export_incomplete"
    LIMIT_EXCEEDED = "limit_exceeded"
    SECRET_DETECTED = "secret_detected"
    CONTEXT_ECHOED = "context_echoed"
    TOOL_MARKUP_LEAKED = "tool_markup_leaked"
    TOKEN_BUDGET_TOO_SMALL = "token_budget_too_small"

    # Lookups
    NO_PROJECT = "no_project"
    PROJECT_NOT_FOUND = "project_not_found"
    RECORD_NOT_FOUND = "record_not_found"
    CHAT_NOT_FOUND = "chat_not_found"
    AMBIGUOUS_NAME = "ambiguous_name"
    ALREADY_EXISTS = "already_exists"
    NOTE_SUPERSEDED = "note_superseded"
    PATH_OUTSIDE_PROJECT = "path_outside_project"

    # Authorization
    NOT_PERMITTED = "not_permitted"
    USER_ONLY = "user_only"
    NAME_UNAVAILABLE = "name_unavailable"
    CONFIRMATION_REQUIRED = "confirmation_required"
    UNAUTHORIZED = "unauthorized"
    SIGNATURE_REQUIRED = "signature_required"
    IDENTITY_REVOKED = "identity_revoked"
    REPUTATION_TOO_LOW = "reputation_too_low"
    FEATURE_DISABLED = "feature_disabled"

    # Messages and reviews
    INVALID_RECIPIENT = "invalid_recipient"
    NO_LINE = "no_line"
    RECIPIENT_BLOCKED = "recipient_blocked"
    ASK_ENDED = "ask_ended"
    CHAIN_BUDGET_EXHAUSTED = "chain_budget_exhausted"
    HOSTILE_MESSAGE = "hostile_message"
    LOCAL_MODEL_UNAVAILABLE = "local_model_unavailable"
    GIT_FAILED = "git_failed"

    # Hosts and configuration
    UNKNOWN_HOST = "unknown_host"
    HOST_NOT_INSTALLED = "host_not_installed"
    HOST_DISABLED = "host_disabled"
    HOST_FAILED = "host_failed"
    UNKNOWN_SETTING = "unknown_setting"
    INVALID_CONFIG = "invalid_config"
    DEPENDENCY_MISSING = "dependency_missing"

    # Files and the store
    FILE_ACCESS_FAILED = "file_access_failed"
    FILE_CORRUPT = "file_corrupt"
    INVALID_HOME = "invalid_home"
    STORE_BUSY = "store_busy"
    STORE_FULL = "store_full"
    STORE_READ_ONLY = "store_read_only"
    STORE_IO_FAILED = "store_io_failed"
    STORE_CORRUPT = "store_corrupt"
    FOREIGN_DATABASE = "foreign_database"
    FORMAT_TOO_NEW = "format_too_new"
    ERASURE_INCOMPLETE = "erasure_incomplete"
    INDEX_UNAVAILABLE = "index_unavailable"

    # Sync
    NOT_SHARED = "not_shared"
    ALREADY_SHARED = "already_shared"
    SYNC_SERVER_FAILED = "sync_server_failed"

    # The broker
    BROKER_ACCESS_DENIED = "broker_access_denied"
    BROKER_START_FAILED = "broker_start_failed"
    BROKER_TIMEOUT = "broker_timeout"
    BROKER_CRASHED = "broker_crashed"
    LISTEN_FAILED = "listen_failed"
    CLIENT_CLOSED = "client_closed"
    INTERNAL_ERROR = "internal_error"


class Refusal(Exception):
    """Base class of user-facing errors. `message` states the cause and the fix, and `code` identifies the error."""

    def __init__(self, message: str, code: str) -> None:
        # `code` is a plain string when it comes from the broker, which may be newer than this client.
        super().__init__(message, code)
        self.message = message
        self.code = code

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> dict[str, str]:
        """Return the fields of a failed JSON result."""
        return {"error": self.message, "code": str(self.code)}


class PeerOwnerMismatchError(Exception):
    """The process that listens at the broker's address belongs to another user."""
