"""Starting detached processes, and querying running ones."""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import os
from ctypes.wintypes import DWORD, HANDLE, LPVOID, LPWSTR
from typing import TYPE_CHECKING, Any

from ncp_sidecar.windows import security

if TYPE_CHECKING:
    from subprocess import Popen

REQUIRED_VARIABLES = tuple(
    "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERNAME USERDOMAIN USERPROFILE HOME HOMEDRIVE HOMEPATH "
    "APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROCESSOR_ARCHITECTURE".split()
)
INTERRUPT_POLL_SECONDS: float | None = 0.2  # Ctrl+C takes effect only between waits

_PROCESS_QUERY_LIMITED_INFORMATION = 0x1000

_query_image_name = security.bind_function("kernel32", "QueryFullProcessImageNameW", HANDLE, DWORD, LPWSTR, LPVOID)


def get_executable_path(pid: int) -> str:
    """Return the executable of the process `pid`. psutil's query fails under Wine."""
    handle = _winapi.OpenProcess(_PROCESS_QUERY_LIMITED_INFORMATION, False, pid)
    path = ctypes.create_unicode_buffer(1 << 15)
    try:
        security.check_result(_query_image_name(handle, 0, path, ctypes.byref(DWORD(len(path)))))
    finally:
        _winapi.CloseHandle(handle)
    return path.value


def get_search_path() -> str:
    """Return the broker's PATH."""
    return os.environ.get("PATH", "")


def start_detached_process(command: list[str], **options: Any) -> Popen[bytes]:
    """Start `command` with a hidden console. With no console at all, each `git` that it runs would open a window."""
    import subprocess  # imported on demand, since most sidecars find a running broker

    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        return subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    except PermissionError:  # the host's job forbids breakaway, so the process will exit with that host
        return subprocess.Popen(command, creationflags=flags, **options)


def wait_for_file_release(pid: int) -> None:
    """Wait until the files of the exiting process `pid` can be deleted."""
    with contextlib.suppress(OSError):  # the process has already exited
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        _winapi.WaitForSingleObject(handle, 5000)
        _winapi.CloseHandle(handle)


def detach_process(restart_command: list[str]) -> None:
    """Leave the process tree, which `taskkill /T` follows, by starting `restart_command` and exiting."""
    start_detached_process(restart_command, stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)
    os._exit(0)
