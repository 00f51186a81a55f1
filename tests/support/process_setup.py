"""Setup functions for `start_broker` and `start_sidecar`. Importing this module imports no part of NCP."""

import sys
from unittest import mock

from tests.support import process_launcher


def prepend_import_path(directory):
    """Make the packages in `directory` take precedence over the installed ones."""
    sys.path.insert(0, str(directory))


def override_version(version):
    """Make the process report `version` as its NCP version."""
    import ncp_sidecar

    mock.patch.object(ncp_sidecar, "__version__", version).start()


def limit_open_files(soft_limit, hard_limit):
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def limit_memory(megabytes):
    """Limit the size of the process's data segment. Only Linux enforces this limit."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))


def join_job_without_breakaway():
    """Put the process in a Windows job object from which its children cannot break away."""
    import win32api
    import win32job

    job = win32job.CreateJobObject(None, "")
    win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
    job.Detach()  # Keeps the handle open until the process exits.


def simulate_macos():
    """Select the macOS code paths in this process, and in any broker that it starts."""
    from ncp_sidecar import broker_launcher

    _select_macos_code_paths()
    command = process_launcher.build_launch_command(process_launcher.run_broker, setup=_select_macos_code_paths)
    mock.patch.object(broker_launcher, "BROKER_COMMAND", command).start()


def _select_macos_code_paths():
    from ncp_sidecar import unix

    mock.patch.object(unix, "IS_MACOS", True).start()
