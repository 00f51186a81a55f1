"""The form in which a review stores and shows paths: printable, and with any secret in a name masked."""

import contextlib
from pathlib import Path, PurePosixPath

from ncp_broker.validation.secrets.masking import mask_secrets
from ncp_broker.worktree import content_fingerprints

_ESCAPE_MARKERS = ("\\", "(masked")


def escape_path(path: str) -> str:
    """Return `path` with its unprintable characters escaped and its secrets masked."""
    return mask_secrets("/".join(map(_escape_name, path.split("/"))))


def read_path_fingerprint(worktree: Path, escaped_path: str) -> str:
    """Return the fingerprint of the file that `escaped_path` denotes. A masked name can denote several files."""
    if not _may_be_escaped(escaped_path):
        return content_fingerprints.read_fingerprint(worktree / escaped_path)
    paths = [PurePosixPath()]
    for name in PurePosixPath(escaped_path).parts:
        paths = [path / real_name for path in paths for real_name in _list_real_names(worktree / path, name)]
    return content_fingerprints.combine_fingerprints(worktree, map(str, paths))


def _escape_name(name: str) -> str:
    return mask_secrets(name if name.isprintable() else ascii(name)[1:-1])


def _may_be_escaped(text: str) -> bool:
    return any(marker in text for marker in _ESCAPE_MARKERS)


def _list_real_names(directory: Path, escaped_name: str) -> list[str]:
    if not _may_be_escaped(escaped_name):
        return [escaped_name]
    with contextlib.suppress(OSError):
        return [path.name for path in directory.iterdir() if _escape_name(path.name) == escaped_name]
    return []
