"""The operating-system functions that clients need. `tests/e2e/portable/` is their contract on every system."""

import sys

if sys.platform == "win32":
    from ncp_sidecar.windows.files import SYSTEM_DIRECTORY, create_private_directory, try_acquire_lock
    from ncp_sidecar.windows.pipe import ByteStream, is_pipe_reader_closed, open_stream
    from ncp_sidecar.windows.processes import (
        INTERRUPT_POLL_SECONDS,
        REQUIRED_VARIABLES,
        detach_process,
        get_search_path,
        start_detached_process,
        wait_for_file_release,
    )
else:
    from ncp_sidecar.unix import (
        INTERRUPT_POLL_SECONDS,
        REQUIRED_VARIABLES,
        SYSTEM_DIRECTORY,
        ByteStream,
        create_private_directory,
        detach_process,
        get_search_path,
        is_pipe_reader_closed,
        open_stream,
        start_detached_process,
        try_acquire_lock,
        wait_for_file_release,
    )

__all__ = [
    "INTERRUPT_POLL_SECONDS",
    "REQUIRED_VARIABLES",
    "SYSTEM_DIRECTORY",
    "ByteStream",
    "create_private_directory",
    "detach_process",
    "get_search_path",
    "is_pipe_reader_closed",
    "open_stream",
    "start_detached_process",
    "try_acquire_lock",
    "wait_for_file_release",
]
