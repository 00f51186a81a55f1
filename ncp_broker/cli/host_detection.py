"""Detection of the hosts on this machine and of their directories."""

from pathlib import Path

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.os_compat import subprocesses
from ncp_sidecar.home_paths import HomePaths


def is_host_installed(host: HostAdapter) -> bool:
    """Return whether the host's executable is on the PATH, or its configuration directory exists."""
    return bool(subprocesses.find_executable(host.name)) or host.get_host_directory().is_dir()


def get_installation_paths(
    host: HostAdapter, home: HomePaths, recorded_directory: str | None = None
) -> InstallationPaths:
    """Return the paths for `host`. `recorded_directory`, from `hosts.json`, overrides the environment's directory."""
    host_directory = Path(recorded_directory) if recorded_directory else host.get_host_directory()
    return InstallationPaths(host_directory, Path.home(), SIDECAR_EXECUTABLE.parent, home)
