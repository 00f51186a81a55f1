"""The file of sync credentials. It is separate from the store, so that no backup or export contains a password."""

import secrets
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ncp_broker.os_compat import disk
from ncp_sidecar.errors import ErrorCode, Refusal


class SyncMembership(BaseModel):
    """How this machine connects to one shared project. The field names are a stored format."""

    model_config = ConfigDict(defer_build=True)

    url: str  # without the password
    password: str | None = Field(repr=False)
    name: str  # the project's name on the server
    machine: str  # this machine's id
    machine_name: str


class SyncMemberships(BaseModel):
    """The content of the credentials file. The field names are a stored format."""

    model_config = ConfigDict(defer_build=True)

    machine: str = Field(default_factory=lambda: secrets.token_hex(8))  # this machine's id
    projects: dict[str, SyncMembership] = {}  # keyed by `projects.uid`

    @classmethod
    def load_from_file(cls, path: Path) -> Self:
        """Read `path`. If it does not exist, return no memberships and a new machine id."""
        try:
            return cls.model_validate_json(disk.read_optional_file(path) or "{}")
        except ValidationError:
            raise Refusal(
                f"{path} is damaged. Delete it, and run `ncp sync join` again in each project.", ErrorCode.FILE_CORRUPT
            ) from None

    def save_to_file(self, path: Path) -> None:
        """Replace `path` atomically. A new file is readable only by the user."""
        path.touch(0o600)
        disk.write_file_atomically(path, self.model_dump_json(indent=2).encode())
