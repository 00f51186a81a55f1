"""Connects to the broker, starting one if none is running and replacing one that is older."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator

from ncp_sidecar import __version__, jsonrpc, os_compat, transport
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.transport import BrokerConnection

type Version = tuple[int, ...]

# Bounds a broker's start, its stop, and a silent connection. A first start compiles the broker's
# libraries, which takes many seconds on a slow disk.
BROKER_TIMEOUT_SECONDS = 30.0

BROKER_COMMAND = [sys.executable, "-P", "-m", "ncp_broker.daemon"]

# A starting broker prints one of these two words, or an error message, which may end in ` [CODE]`.
STARTUP_READY = "ready"
STARTUP_LOCKED = "locked"

# An allowlist, because the broker outlives the host that started it and must not retain that host's credentials.
_INHERITED_VARIABLE_PATTERN = re.compile(
    r"LANG|LC_\w+|TZ|XDG_(CACHE_HOME|RUNTIME_DIR)"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|HF_(?!\w*TOKEN)\w+"
)

_RUNTIME_VARIABLES = {
    "PYTHONUTF8": "1",
    # Without these two, glibc keeps an arena for each thread, and retains the memory that loading the model freed.
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(2 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(16 << 20),  # otherwise every large search releases and reallocates its arrays
}


def connect_to_broker(home: HomePaths) -> BrokerConnection:
    """Return a connection to a broker that is at least as new as this code."""
    deadline = time.monotonic() + BROKER_TIMEOUT_SECONDS
    min_version = _parse_version(__version__)
    with _translate_os_errors(home):
        home.create_directory()
        while time.monotonic() < deadline:
            if connection := _connect_if_current(home, min_version):
                return connection
            if _start_broker_exclusively(home, min_version):
                # The new broker runs the code on disk. If that is older than this process, replacing it would loop.
                min_version = ()
            else:
                time.sleep(0.05)  # another client is starting a broker, or an exiting one still holds the lock
        raise TimeoutError


def stop_broker(home: HomePaths) -> int | None:
    """Stop the broker and return its pid, or return None if none is running."""
    with _translate_os_errors(home):
        connection_and_hello = _connect_and_read_hello(home)
        if not connection_and_hello:
            return None
        connection, hello = connection_and_hello
        _request_stop(connection)
        os_compat.wait_for_file_release(hello["pid"])
        return int(hello["pid"])


@contextlib.contextmanager
def hold_broker_locks(home: HomePaths) -> Iterator[None]:
    """Stop the broker, and prevent another from starting. Clients wait, then resend their pending requests."""
    with _translate_os_errors(home), contextlib.ExitStack() as held_locks:
        home.create_directory()
        deadline = time.monotonic() + BROKER_TIMEOUT_SECONDS
        for lock_path in (home.start_lock_file, home.broker_lock_file):
            while (lock_descriptor := os_compat.try_acquire_lock(lock_path)) is None:
                if time.monotonic() > deadline:
                    raise TimeoutError
                if lock_path == home.start_lock_file or not stop_broker(home):
                    time.sleep(0.02)
            held_locks.callback(os.close, lock_descriptor)
        yield


def get_inherited_environment() -> dict[str, str]:
    """Return the part of this process's environment that a broker inherits."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in os_compat.REQUIRED_VARIABLES or _INHERITED_VARIABLE_PATTERN.fullmatch(name)
    }
    environment["PATH"] = os_compat.get_search_path()
    return environment


def describe_timeout(home: HomePaths) -> str:
    """Return the error message for an unresponsive broker, with its pid if one is running."""
    pid = _find_broker_pid(home)
    if pid is None:
        return f"NCP's broker did not start within {BROKER_TIMEOUT_SECONDS:.0f} s. Try again, and see {home.log_file}."
    return (
        f"NCP's broker (pid {pid}) did not respond within {BROKER_TIMEOUT_SECONDS:.0f} s. It is suspended or hung: "
        f"resume or kill that process, and try again. See {home.log_file}."
    )


def _find_broker_pid(home: HomePaths) -> int | None:
    try:
        lock_descriptor = os_compat.try_acquire_lock(home.broker_lock_file)
        if lock_descriptor is None:
            return int(home.pid_file.read_text())
    except OSError, ValueError:
        return None
    os.close(lock_descriptor)
    return None


@contextlib.contextmanager
def _translate_os_errors(home: HomePaths) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Refusal(
            f"Cannot connect to NCP's broker in {home.path}: {error.strerror}. A host's sandbox causes this for "
            "shell commands: use the ncp_* tools instead, or run the command outside the sandbox.",
            ErrorCode.BROKER_ACCESS_DENIED,
        ) from None
    except TimeoutError:
        raise Refusal(describe_timeout(home), ErrorCode.BROKER_TIMEOUT) from None
    except OSError as error:
        raise Refusal(
            f"Cannot access NCP_HOME directory {home.path}: {error.strerror}. "
            "Fix the error or set NCP_HOME to another directory.",
            ErrorCode.INVALID_HOME,
        ) from None


def _parse_version(version: str) -> Version:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def _connect_and_read_hello(home: HomePaths) -> tuple[BrokerConnection, jsonrpc.JsonObject] | None:
    """Return a connection and the params of the broker's hello, or None if no broker of `home` is listening."""
    connection = transport.open_connection(home, BROKER_TIMEOUT_SECONDS)
    if not connection:
        return None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(connection.close)
        hello = connection.receive_message(BROKER_TIMEOUT_SECONDS)
        if not hello or home.is_different_directory(hello["params"].get("home", "")):
            return None
        cleanup.pop_all()
    return connection, hello["params"]


def _connect_if_current(home: HomePaths, min_version: Version, *, stop_older: bool = False) -> BrokerConnection | None:
    """Return a connection to a running broker of `min_version` or later. With `stop_older`, stop an older one."""
    connection_and_hello = _connect_and_read_hello(home)
    if not connection_and_hello:
        return None
    connection, hello = connection_and_hello
    if _parse_version(hello["version"]) >= min_version:
        return connection
    if stop_older:
        _request_stop(connection)
    connection.close()
    return None


def _request_stop(connection: BrokerConnection) -> None:
    """Ask the broker to exit, and wait until it has closed `connection`."""
    with contextlib.closing(connection):
        connection.send_message(jsonrpc.build_notification(jsonrpc.STOP_METHOD, {}))
        while connection.receive_message(BROKER_TIMEOUT_SECONDS):
            pass


def _start_broker_exclusively(home: HomePaths, min_version: Version) -> bool:
    """Start a broker under the start lock, and return whether one is now running.

    The lock also stops an older client from starting its own version in the middle of a replacement.
    """
    lock_descriptor = os_compat.try_acquire_lock(home.start_lock_file)
    if lock_descriptor is None:
        return False
    try:
        if connection := _connect_if_current(home, min_version, stop_older=True):
            connection.close()
            return True
        return _spawn_broker(home)
    finally:
        os.close(lock_descriptor)


def _spawn_broker(home: HomePaths) -> bool:
    """Start a detached broker, and return whether it reported that it is listening."""
    import subprocess  # imported on demand, since most sidecars find a running broker

    process = os_compat.start_detached_process(
        [*BROKER_COMMAND, "--detach"],
        env={**get_inherited_environment(), **_RUNTIME_VARIABLES, "NCP_HOME": str(home.path)},
        cwd=os_compat.SYSTEM_DIRECTORY,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    lines: list[bytes] = []

    def read_first_line() -> None:
        assert process.stdout
        with process:
            lines.append(process.stdout.readline())

    reader = threading.Thread(target=read_first_line, daemon=True)  # on Windows, a pipe read has no timeout
    reader.start()
    reader.join(BROKER_TIMEOUT_SECONDS)
    if not lines:
        raise TimeoutError
    report = lines[0].decode(errors="replace").strip()
    if report not in (STARTUP_READY, STARTUP_LOCKED, ""):  # a broker that is killed while starting prints nothing
        raise _parse_startup_error(report)
    return report == STARTUP_READY


def _parse_startup_error(report: str) -> Refusal:
    if match := re.fullmatch(r"(.*) \[([a-z_]+)\]", report):
        return Refusal(f"NCP's broker could not start. {match[1]}", match[2])
    return Refusal(f"NCP's broker could not start. {report}", ErrorCode.BROKER_START_FAILED)
