"""File locks and private directories."""

import sys

assert sys.platform == "win32"

import contextlib
import msvcrt
import os
from ctypes.wintypes import LPCWSTR, LPVOID
from pathlib import Path

from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.windows import security

# A process locks its working directory and that drive, and Windows searches that directory for programs first.
SYSTEM_DIRECTORY = str(Path(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32"))

_ADMINISTRATORS_SID = "BA"  # owns what an elevated shell creates, and can take ownership of anything
# Everyone, anonymous, signed-in, interactive and network users, and the local and domain groups of users and guests.
_SHARED_GROUP_SIDS = {"WD", "AN", "AU", "IU", "NU", "BU", "BG", "DU", "DG"}

_create_directory = security.bind_function("kernel32", "CreateDirectoryW", LPCWSTR, LPVOID)


def try_acquire_lock(path: Path) -> int | None:
    """Lock `path` and return a descriptor whose closing releases the lock, or return None. Never delete the file."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except PermissionError:
        os.close(descriptor)
        return None
    return descriptor


def create_private_directory(path: Path) -> None:
    """Create a directory that only this user and SYSTEM can access. An existing one is checked, and never modified."""
    user_sid = security.get_current_user_sid()
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        sddl = f"O:{user_sid}D:P(A;OICI;FA;;;{user_sid})(A;OICI;FA;;;SY)"
        with security.create_security_attributes(sddl) as attributes, contextlib.suppress(FileExistsError):
            security.check_result(_create_directory(str(path), attributes))
    if not path.is_dir() or security.get_owner_sid(str(path)) not in (user_sid, _ADMINISTRATORS_SID):
        raise Refusal(
            f"{path} is not a directory that you own. Move it, or set NCP_HOME to another path.", ErrorCode.INVALID_HOME
        )
    if security.get_allowed_sids(str(path)) & _SHARED_GROUP_SIDS:
        raise Refusal(
            f"Other users can access {path}, where NCP keeps private data. "
            "Remove them under Properties, Security, or name a directory that does not exist yet.",
            ErrorCode.INVALID_HOME,
        )
