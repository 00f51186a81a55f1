"""Runs the broker or the sidecar in a child process, with injected options and a setup function.

This module imports NCP only after the setup function has run, because that function can change `sys.path`.
"""

import pickle
import sys

from tests.support.paths import REPOSITORY_ROOT


def build_launch_command(entry_point, *, setup=None, options=None):
    """Return a command that runs `setup()` and then `entry_point(**options)`.

    `entry_point`, `setup` and the values of `options` are pickled, so functions must be defined at module level.
    """
    pickled_values = [pickle.dumps(value) for value in (setup, entry_point, options or {})]
    source_lines = [
        f"import sys; sys.path.append({str(REPOSITORY_ROOT)!r})",
        f"from {__name__} import run_entry_point",
        f"run_entry_point(*{pickled_values!r})",
    ]
    return [sys.executable, "-c", "\n".join(source_lines)]


def run_entry_point(pickled_setup, pickled_entry_point, pickled_options):
    """Call the setup function, if there is one, and then the entry point. This runs in the child process."""
    if setup := pickle.loads(pickled_setup):
        setup()
    pickle.loads(pickled_entry_point)(**pickle.loads(pickled_options))


def run_broker(**options):
    """Run the broker with `BrokerOptions(**options)`."""
    from ncp_broker.api.broker_options import BrokerOptions
    from ncp_broker.daemon.__main__ import main

    main(BrokerOptions(**options))


def run_sidecar(**options):
    """Run the sidecar with `options` as the keyword arguments of its `main`."""
    from ncp_sidecar.stdio_server import main

    main(**options)
