"""Process identities, which distinguish a process from a later one with the same pid."""

import sys
from pathlib import Path

import psutil

# The programs that may run between a host and the hook or sidecar that it starts.
_LAUNCHER_NAMES = set("sh bash dash zsh fish cmd powershell pwsh env uv uvx pipx ncp-hook ncp-sidecar".split())
_PROCESS_LOOKUP_ERRORS = (psutil.Error, OSError, ValueError, OverflowError)


def get_process_identity(pid: int) -> str:
    """Return `pid@start_time`, or '' if the process has ended."""
    try:
        process = psutil.Process(pid)
        if sys.platform != "win32" and process.status() == psutil.STATUS_ZOMBIE:
            return ""
        return f"{pid}@{_get_start_time(process):.2f}"
    except _PROCESS_LOOKUP_ERRORS:
        return ""


def _get_start_time(process: psutil.Process) -> float:
    """Return a start time that is unaffected by setting the clock. `create_time()` is so only on Windows."""
    if sys.platform == "darwin":
        return float(process._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def has_process_ended(identity: str) -> bool:
    """Return whether the process with `identity` has ended. An empty `identity` is unknown, and returns False."""
    if not identity:
        return False
    pid, _, _start_time = identity.partition("@")
    return get_process_identity(int(pid)) != identity


def find_host_process(pid: int) -> str:
    """Return the identity of the process `pid` or of its nearest ancestor that is not a shell or a launcher, or ''."""
    try:
        process: psutil.Process | None = psutil.Process(pid)
        while process and _is_launcher(process):
            process = process.parent()  # unlike `ppid()`, this detects that Windows has reused the parent's pid
    except _PROCESS_LOOKUP_ERRORS:
        return ""
    return get_process_identity(process.pid) if process else ""


def find_sidecar_host_process(sidecar_pid: int) -> str:
    """Return the identity of the host that started the process `sidecar_pid`, or ''."""
    try:
        parent = psutil.Process(sidecar_pid).parent()
    except _PROCESS_LOOKUP_ERRORS:
        return ""
    return find_host_process(parent.pid) if parent else ""


def _is_launcher(process: psutil.Process) -> bool:
    if sys.platform == "win32":
        from ncp_sidecar.windows.processes import get_executable_path

        executable = Path(get_executable_path(process.pid))
        # The executables of a virtual environment only start the real Python as a child process.
        return executable.stem.lower() in _LAUNCHER_NAMES or (executable.parent.parent / "pyvenv.cfg").is_file()
    return process.name() in _LAUNCHER_NAMES
