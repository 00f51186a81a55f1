"""The broker's entry point. It imports little before it has the lock, so that a redundant broker exits at once."""

import contextlib
import gc
import logging.handlers
import os
import shutil
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from ncp_sidecar import broker_launcher, os_compat
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths

if TYPE_CHECKING:
    from ncp_broker.api.broker_options import BrokerOptions

_MAX_LOG_BYTES = 1 << 20
_STDOUT_FD = 1
_STDERR_FD = 2


def main(options: BrokerOptions | None = None) -> NoReturn:
    """Run the broker for NCP_HOME, and print one line that says whether it started. `options` is for tests."""
    if "--detach" in sys.argv:
        os_compat.detach_process(broker_launcher.BROKER_COMMAND)
    os.umask(0o077)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, and the matrices are small
    home = HomePaths.from_environment()
    try:
        home.create_directory()
        lock_fd = os_compat.try_acquire_lock(home.broker_lock_file)
        if lock_fd is None:
            _report_startup(broker_launcher.STARTUP_LOCKED)
            os._exit(0)
        _configure_logging(home)
        with contextlib.suppress(OSError):  # the broker also serves reads from a full disk
            home.pid_file.write_text(str(os.getpid()))
        with _pause_garbage_collection():  # imports create many objects and almost no garbage
            from ncp_broker.daemon.lifecycle import run_broker
            from ncp_broker.os_compat import subprocesses

        subprocesses.raise_open_file_limit()
        run_broker(home, lock_fd, options, on_ready=lambda: _report_startup(broker_launcher.STARTUP_READY))
    except Refusal as refusal:
        _report_startup(f"{refusal.message} [{refusal.code}]")
    except Exception as error:
        logging.exception("the broker failed")
        _report_startup(f"{type(error).__name__}: {error}. See {home.log_file}.")
    os._exit(1)


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the collector, then exempt the objects created so far from every later collection."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _configure_logging(home: HomePaths) -> None:
    """Send log records and standard error to the log file."""
    handler = logging.handlers.RotatingFileHandler(
        home.log_file, maxBytes=_MAX_LOG_BYTES, backupCount=1, encoding="utf-8"
    )
    handler.rotator = _copy_and_truncate_log
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(process)d %(levelname)s %(message)s")
    logging.getLogger("ncp_broker").setLevel(logging.INFO)
    with home.log_file.open("ab") as log_file:
        os.dup2(log_file.fileno(), _STDERR_FD)


def _copy_and_truncate_log(log_path: str, backup_path: str) -> None:
    """Rotate without renaming, because standard error keeps the log open and Windows cannot rename an open file."""
    shutil.copyfile(log_path, backup_path)
    os.truncate(log_path, 0)


def _report_startup(outcome: str) -> None:
    """Write `outcome` as one line to the launching client, then release its pipe."""
    try:
        os.write(_STDOUT_FD, " ".join(outcome.splitlines()).encode(errors="replace") + b"\n")
    except OSError:
        logging.info("the client that started this broker has exited")
    os.dup2(_STDERR_FD, _STDOUT_FD)


if __name__ == "__main__":
    main()
