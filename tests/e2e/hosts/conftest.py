"""Runs each test of this directory in a child pytest process with its own network and PID namespaces.

A host can then reach only the scripted model on loopback, and none of its processes outlives the test.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile

import pytest

from tests.support.environment import require_dependency
from tests.support.host_drivers import NPM_BIN_DIRECTORY

ISOLATION_VARIABLE = "NCP_TEST_IS_ISOLATED"
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def pytest_pyfunc_call(pyfuncitem):
    """Run the test in new namespaces. Inside them, return None so that pytest calls the test function."""
    if ISOLATION_VARIABLE in os.environ:
        _enable_loopback_interface()
        return None
    require_dependency(NPM_BIN_DIRECTORY.is_dir(), "The hosts are not installed: npm install --prefix tests/e2e/hosts")
    require_dependency(_can_create_namespaces(), "Host tests need Linux namespaces, which this user cannot create.")
    pytest_arguments = ["--numprocesses=0", "-p", "no:cacheprovider", "-q", pyfuncitem.nodeid]
    # The shell remains PID 1 and reaps orphaned processes.
    command = [*UNSHARE_COMMAND, "sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "pytest", *pytest_arguments]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    # The directory is deleted after every process in the namespace has exited.
    with tempfile.TemporaryDirectory(prefix="n") as temporary_directory:
        variables |= {ISOLATION_VARIABLE: "1", "TMPDIR": temporary_directory}
        result = subprocess.run(command, cwd=pyfuncitem.config.rootpath, env=variables, capture_output=True, text=True)
    if result.returncode or "1 passed" not in result.stdout:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    return True


def _can_create_namespaces():
    return shutil.which("unshare") and subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode == 0


def _enable_loopback_interface():
    with contextlib.closing(socket.socket()) as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
