"""A temporary Wine prefix in which NCP is installed by pip into a virtual environment."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.paths import REPOSITORY_ROOT

WINDOWS_PYTHON = REPOSITORY_ROOT / ".wine/python/python.exe"

_NULL_STREAMS = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
_SOURCE_PATHS = "pyproject.toml README.md LICENSE hooks ncp_broker ncp_sidecar tests".split()
# NumPy needs the C runtime that ships with Python. The debugger is disabled so that a crashed process exits at once.
_REGISTRY_SETTINGS = r"""REGEDIT4

[HKEY_CURRENT_USER\Software\Wine]
"Version"="win10"

[HKEY_CURRENT_USER\Software\Wine\DllOverrides]
"ucrtbase"="native,builtin"
"winedbg.exe"=""
"""


class WineEnvironment:
    """A Wine prefix under `root_directory`, with a copy of the repository's sources on drive C."""

    def __init__(self, root_directory):
        self.root_directory = root_directory
        self.source_directory = root_directory / "prefix/drive_c/ncp"
        self.variables = {
            "HOME": str(root_directory),
            "TMPDIR": str(root_directory),
            "PATH": str(Path(shutil.which("wine")).parent) + ":/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(root_directory / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",  # Wine would prompt to download the first two.
        }

    def run_windows_command(self, *command, cwd=None, **variables):
        """Run `command` in cmd.exe, assert that it succeeds, and return its output.

        The output is redirected to a file, because background processes would keep a pipe open.
        """
        redirection = (r">C:\output", "2>&1")
        exit_status = self.run_linux_command("wine", "cmd", "/c", "call", *command, *redirection, cwd=cwd, **variables)
        output = (self.root_directory / "prefix/drive_c/output").read_text(errors="replace")
        assert exit_status == 0, f"{command} exited with status {exit_status}:\n{output}"
        return output

    def run_linux_command(self, *command, cwd=None, **variables):
        """Run `command` with its output discarded, and return its exit status."""
        return subprocess.call(command, cwd=cwd or self.root_directory, env=self.variables | variables, **_NULL_STREAMS)

    def start_server(self):
        """Start the prefix's wineserver and apply the registry settings."""
        (self.root_directory / "prefix").mkdir(exist_ok=True)
        (self.root_directory / "settings.reg").write_text(_REGISTRY_SETTINGS)
        assert self.run_linux_command("wineserver", "--persistent") == 0, "wineserver failed to start."
        assert self.run_linux_command("wine", "regedit", "/S", "settings.reg") == 0, "regedit rejected settings.reg."

    def run_python(self, *arguments, **variables):
        """Run the virtual environment's Python in `source_directory` and return its output."""
        python_path = r"C:\venv\Scripts\python.exe"
        return self.run_windows_command(python_path, *arguments, cwd=self.source_directory, **variables)

    def install_ncp(self):
        """Copy the sources to drive C and install them into a new virtual environment."""
        self.source_directory.mkdir()
        ignore = shutil.ignore_patterns("__py*", "node_modules")
        for name in _SOURCE_PATHS:
            if (REPOSITORY_ROOT / name).is_dir():
                shutil.copytree(REPOSITORY_ROOT / name, self.source_directory / name, ignore=ignore)
            else:
                shutil.copy(REPOSITORY_ROOT / name, self.source_directory)
        self._extend_broker_start_timeout()
        python_path = convert_to_wine_path(WINDOWS_PYTHON)
        self.run_windows_command(python_path, "-m", "venv", "--without-pip", "--system-site-packages", r"C:\venv")
        self.run_python("-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", ".")

    def _extend_broker_start_timeout(self):
        """Patch the copied sources, because a broker can take a minute to start under Wine on a loaded machine."""
        module_path, constant_name = self.source_directory / "ncp_sidecar/broker_launcher.py", "BROKER_TIMEOUT_SECONDS"
        source, assignment = module_path.read_text(), f"\n{constant_name} = 30.0"
        assert assignment in source, f"{module_path} does not contain {assignment!r}."
        module_path.write_text(source.replace(assignment, f"\n{constant_name} = 150.0"))


def convert_to_wine_path(path):
    """Return the Windows form of the Linux `path`. Wine maps the Linux root directory to drive Z."""
    return f"Z:{path}".replace("/", "\\")


@contextlib.contextmanager
def create_wine_environment():
    """Yield a `WineEnvironment` with NCP installed. On exit, stop its processes and delete its directory."""
    with tempfile.TemporaryDirectory(prefix="ncp-wine-") as root_directory:
        wine = WineEnvironment(Path(root_directory))
        try:
            wine.start_server()
            wine.install_ncp()
            yield wine
        finally:
            for option in ("--kill", "--wait"):  # WINEPREFIX limits these to this prefix's server.
                wine.run_linux_command("wineserver", option)
