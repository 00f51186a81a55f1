"""The directory that a host works in."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from ncp_sidecar.jsonrpc import JsonObject
from ncp_sidecar.os_compat import SYSTEM_DIRECTORY

# Both count from the handshake, so they have usually expired before a model makes its first call.
_ROOTS_TIMEOUT_SECONDS = 0.5
_REQUIRED_ROOTS_TIMEOUT_SECONDS = 2.0  # applies if there is no project without a root

_HOST_DIRECTORY_NAMES = (".claude", ".codex", ".copilot", ".cursor", ".gemini", ".qwen", ".vscode")
_PLUGIN_DIRECTORY_NAMES = ("plugins", "installed-plugins", "extensions")
_PLUGIN_MANIFESTS = (".claude-plugin", ".codex-plugin", ".mcp.json", "plugin.json")


def is_non_project_directory(directory: Path) -> bool:
    """Return whether `directory` is the user's home, the root or System32, where desktop programs start servers."""
    return directory in (Path(directory.anchor), Path(SYSTEM_DIRECTORY), Path.home().resolve())


def convert_path_to_uri(path: Path) -> str:
    """Return `path.as_uri()` without its import of an HTTP client, which doubles a sidecar's time and memory."""
    quoted_path = quote(os.fsencode(path.as_posix()))
    if len(path.drive) == 2:  # a drive letter
        return f"file:///{quoted_path.replace('%3A', ':', 1)}"
    if path.drive:  # a UNC path, which already starts with two slashes
        return f"file:{quoted_path}"
    return f"file://{quoted_path}"


def is_plugin_directory(directory: Path) -> bool:
    """Return whether `directory` is in an installed plugin, where several hosts start the plugin's servers."""
    plugin_roots = [value for name, value in os.environ.items() if name.endswith("PLUGIN_ROOT") and value]
    if any(directory.is_relative_to(os.path.realpath(root)) for root in plugin_roots):
        return True
    for parent_name, name in itertools.pairwise(directory.parts):
        if parent_name in _HOST_DIRECTORY_NAMES and name in _PLUGIN_DIRECTORY_NAMES:
            return True
    # A relocated host directory can have any name. A manifest alone would also match a plugin's own repository.
    is_in_cache = "/plugins/cache/" in directory.as_posix()
    return is_in_cache and any(os.path.lexists(directory / manifest) for manifest in _PLUGIN_MANIFESTS)


def _list_root_directories(roots: list[object]) -> list[Path]:
    """Return the real path of each MCP root that is a local directory and can be a project."""
    directories = []
    for root in roots:
        uri = root.get("uri") if isinstance(root, dict) else None
        if not (isinstance(uri, str) and uri.startswith(("file:///", "file://localhost/"))):
            continue
        with contextlib.suppress(OSError, ValueError):
            path = os.fsdecode(unquote_to_bytes(uri.removeprefix("file://").removeprefix("localhost")))
            directory = Path(path.removeprefix("/") if sys.platform == "win32" else path).resolve()
            if directory.is_dir() and not is_non_project_directory(directory):
                directories.append(directory)
    return directories


class WorkingDirectory:
    """The host's MCP root or, if it has none, the sidecar's current directory."""

    def __init__(self) -> None:
        self._current_directory = Path(os.sep)
        self._refresh_current_directory()
        self._is_in_plugin = is_plugin_directory(self._current_directory)
        self._root: Path | None = None  # None selects the current directory
        self._lock = threading.Lock()
        self._deferred_actions: list[Callable[[], None]] | None = None  # None unless a roots request is pending

    def get_uri(self) -> str:
        """Return the directory as a URI, which unlike JSON text can encode any path, or '' if there is none."""
        if self._root:
            return convert_path_to_uri(self._root)
        if self._is_in_plugin:
            return ""
        self._refresh_current_directory()
        return convert_path_to_uri(self._current_directory)

    def _refresh_current_directory(self) -> None:
        """Follow a rename of the directory. A deleted one keeps its last path."""
        with contextlib.suppress(FileNotFoundError):
            self._current_directory = Path.cwd()

    def apply_project_directory(self, directory: str) -> None:
        """Adopt the `directory` that the host names in a variable, unless the sidecar was started inside it."""
        if not os.path.isabs(directory):  # noqa: PTH117
            return
        root = Path(os.path.realpath(directory))
        if self._is_in_plugin or not self._current_directory.is_relative_to(root):
            self._root = root

    def expect_roots(self) -> None:
        """Defer actions until `apply_roots` is called or the request times out."""
        with self._lock:
            if self._deferred_actions is not None:
                return
            self._deferred_actions = []
        has_fallback = self._root or not (self._is_in_plugin or is_non_project_directory(self._current_directory))
        timeout_seconds = _ROOTS_TIMEOUT_SECONDS if has_fallback else _REQUIRED_ROOTS_TIMEOUT_SECONDS
        timer = threading.Timer(timeout_seconds, self._run_deferred_actions)
        timer.daemon = True
        timer.start()

    def apply_roots(self, result: JsonObject) -> None:
        """Adopt a root in the `result` of `roots/list`, even after the timeout, and run the deferred actions."""
        roots = result.get("roots")
        if isinstance(roots, list):
            self._root = self._select_root(_list_root_directories(roots))
        self._run_deferred_actions()

    def _select_root(self, roots: list[Path]) -> Path | None:
        """Return the innermost root that contains the current directory, or else the first one."""
        if self._is_in_plugin:
            return next(iter(roots), None)
        self._refresh_current_directory()
        if self._current_directory in roots:
            return None
        return next((parent for parent in self._current_directory.parents if parent in roots), next(iter(roots), None))

    def run_when_resolved(self, action: Callable[[], None]) -> None:
        """Run `action` now, or once the pending roots request has ended."""
        with self._lock:
            if self._deferred_actions is None:
                action()
            else:
                self._deferred_actions.append(action)

    def _run_deferred_actions(self) -> None:
        with self._lock:
            for action in self._deferred_actions or ():
                action()
            self._deferred_actions = None
