"""The paths that `ncp connect` writes into a host's configuration."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ncp_broker.hosts.hook_commands import CLEARED_VARIABLES
from ncp_sidecar.home_paths import HomePaths

# The directory is inside the package in a wheel, and next to the package in a checkout.
BUNDLED_HOOKS_DIRECTORY = next(root / "hooks" for root in Path(__file__).parents[1:3] if (root / "hooks").is_dir())


@dataclass(frozen=True)
class InstallationPaths:
    """The directories of one host and of NCP on this machine."""

    host_directory: Path  # contains the host's configuration
    user_home: Path
    executable_directory: Path  # contains NCP's executables
    home: HomePaths
    is_windows: bool = sys.platform == "win32"

    @property
    def sidecar_executable(self) -> str:
        """The path of `ncp-sidecar`."""
        return self._get_executable_path("ncp-sidecar")

    @property
    def hook_executable(self) -> str:
        """The path of `ncp-hook`."""
        return self._get_executable_path("ncp-hook")

    @property
    def custom_home(self) -> str | None:
        """`NCP_HOME`, or None if it is the default.

        Hosts strip variables from some child processes, so the value is written into every server and hook entry.
        """
        if self.home.path == self.user_home / ".ncp":
            return None
        return str(self.home.path)

    @property
    def environment(self) -> dict[str, str | None]:
        """The variables of the sidecar's server entry. None marks a variable that must be absent."""
        return {"NCP_HOME": self.custom_home, **dict.fromkeys(CLEARED_VARIABLES, "")}

    def _get_executable_path(self, name: str) -> str:
        suffix = ".exe" if self.is_windows else ""
        return str(self.executable_directory / f"{name}{suffix}")
