"""Finding, running and terminating other programs."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from ncp_sidecar import os_compat
from ncp_sidecar.errors import ErrorCode, Refusal

EXECUTABLE_SUFFIX = ".exe" if sys.platform == "win32" else ""
MAX_PATH_ARGUMENTS = 100 if sys.platform == "win32" else 500  # Windows allows 32,767 characters in a command

_TERMINATION_GRACE_SECONDS = 3
_OPEN_FILE_LIMIT = 4096


def find_executable(name: str, search_path: str | None = None) -> str | None:
    """Find `name` on `search_path`. Unlike `shutil.which` on Windows, never look in the untrusted current directory."""
    if search_path is None:
        search_path = os.environ.get("PATH", os.defpath)
    suffixes = (".exe", ".cmd", ".bat") if sys.platform == "win32" else ("",)
    for directory in search_path.split(os.pathsep):
        for suffix in suffixes:
            path = Path(directory, f"{name}{suffix}")
            if Path(directory).is_absolute() and os.access(path, os.X_OK) and not path.is_dir():
                return str(path)
    return None


def build_command(program: str, arguments: list[str]) -> list[str]:
    """Return the argument vector, rejecting what cmd.exe would run as code in a batch file such as npm installs."""
    if program.lower().endswith((".cmd", ".bat")) and re.search(r"[%&|<>^\r\n]", "".join(arguments)):
        raise Refusal(
            f"{program} is a batch file, and cannot be given these arguments safely", ErrorCode.INVALID_ARGUMENT
        )
    return [program, *arguments]


def wait_for_process(process: subprocess.Popen[bytes], seconds: float) -> int:
    """Wait like `Popen.wait`, but so that Ctrl+C interrupts the wait on Windows too."""
    deadline = time.monotonic() + seconds
    while os_compat.INTERRUPT_POLL_SECONDS and process.poll() is None and time.monotonic() < deadline:
        time.sleep(os_compat.INTERRUPT_POLL_SECONDS)
    return process.wait(max(deadline - time.monotonic(), 0))


def terminate_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Terminate a process from `start_detached_process`, with its descendants."""
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    member.kill()
        process.wait()
    else:
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            # macOS denies a signal to a group that has only zombies left.
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(_TERMINATION_GRACE_SECONDS)


def install_termination_handlers() -> None:
    """Make termination signals raise `KeyboardInterrupt`, so that cleanup code runs."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if signal_number := getattr(signal, name, None):
            signal.signal(signal_number, signal.default_int_handler)


def lower_process_priority() -> None:
    """Make this process yield the CPU to interactive ones."""
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(15)


def raise_open_file_limit() -> None:
    """Raise the soft limit on descriptors. It is 256 on macOS, and each client uses one."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        new_limit = _OPEN_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _OPEN_FILE_LIMIT)
        if 0 <= soft_limit < new_limit:
            resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def configure_utf8_output() -> None:
    """Write UTF-8 to the standard streams, since the locale's encoding or code page cannot encode most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
