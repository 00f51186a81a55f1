"""Isolates NCP's programs from `PYTHONPATH`, which belongs to the user's project and may shadow any module."""

import os
import sys


def remove_pythonpath_entries() -> None:
    """Remove from `sys.path` what `PYTHONPATH` added. Call this before importing anything that is not built in.

    The variable itself stays, for the hosts that `ncp` starts. So do the directories of this installation.
    """
    pythonpath = os.environ.get("PYTHONPATH")
    if not pythonpath:
        return
    # `pathlib` is not built in, so it cannot be imported yet.
    added_entries = {os.path.abspath(entry) for entry in pythonpath.split(os.pathsep)}  # noqa: PTH100
    sys.path[:] = [entry for entry in sys.path if entry not in added_entries or _is_own_directory(entry)]


def _is_own_directory(entry: str) -> bool:
    """Return whether `entry` holds NCP, its libraries or the standard library, which Python lists only once."""
    package_root = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
    standard_library = os.path.dirname(os.__file__)  # noqa: PTH120
    is_in_virtual_environment = sys.prefix != sys.base_prefix and entry.startswith(sys.prefix + os.sep)
    return entry in (package_root, standard_library) or is_in_virtual_environment
