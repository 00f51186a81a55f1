"""Parsing of the paths, globs and resource names in a claim or a watch."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ncp_broker.notes import file_references
from ncp_broker.os_compat.paths import normalize_separators
from ncp_broker.worktree import brace_expansion, glob_patterns
from ncp_broker.worktree.glob_patterns import RECURSIVE_WILDCARD
from ncp_broker.worktree.project_discovery import Project, convert_uri_to_path, resolve_project_path
from ncp_sidecar.errors import ErrorCode, Refusal

MAX_TARGETS_PER_CALL = 200
MAX_GLOB_LENGTH = 200  # not counting the literal prefix
MAX_QUOTED_PATH_LENGTH = 80  # in an error message

_RESOURCE_PATTERN = re.compile(r"(?P<kind>[A-Za-z][\w-]{1,39}): ?(?P<name>\S.*)")
_WHOLE_DIRECTORY_SEGMENTS = (["*"], [RECURSIVE_WILDCARD], [RECURSIVE_WILDCARD, "*"])


class ClaimTarget(NamedTuple):
    """A normalized path pattern within a worktree, or a named resource such as `port:5432`."""

    worktree: str  # a file URI; '' for a named resource, which all worktrees share
    pattern: str


def parse_claim_targets(paths: Iterable[str], project: Project, working_directory: Path) -> list[ClaimTarget]:
    """Expand the braces in `paths` and return the distinct targets, in order. This accesses the file system."""
    expanded_paths = _expand_paths(paths)
    if not expanded_paths:
        raise Refusal("No path was given. Pass a file, a directory or a glob.", ErrorCode.MISSING_ARGUMENT)
    return list(dict.fromkeys(_parse_target(path, project, working_directory) for path in expanded_paths))


def _expand_paths(paths: Iterable[str]) -> list[str]:
    expanded_paths: list[str] = []
    try:
        for path in filter(None, map(str.strip, paths)):
            expanded_paths += brace_expansion.expand_braces(path, MAX_TARGETS_PER_CALL)
            if len(expanded_paths) > MAX_TARGETS_PER_CALL:
                raise brace_expansion.ExpansionLimitError
    except brace_expansion.ExpansionLimitError:
        raise Refusal(
            f"The call exceeds the limit of {MAX_TARGETS_PER_CALL} paths after brace expansion. "
            "Pass their directory instead.",
            ErrorCode.LIMIT_EXCEEDED,
        ) from None
    return expanded_paths


def _parse_target(text: str, project: Project, working_directory: Path) -> ClaimTarget:
    text = _decode_path(text, working_directory)
    _validate_path(text)
    # A claim on some lines of a file is a claim on the file.
    path = normalize_separators(file_references.parse_citation(text).path)
    is_file = (working_directory / path).is_file() or (project.worktree / path).is_file()
    resource_match = _RESOURCE_PATTERN.fullmatch(text)
    if resource_match and not is_file:  # `Makefile:12` is not a resource
        return ClaimTarget("", f"{resource_match['kind']}:{resource_match['name']}".lower())

    prefix, glob_suffix = _split_glob(path)
    absolute_prefix = _choose_base_directory(prefix, project, working_directory) / prefix
    worktree_path = resolve_project_path(str(absolute_prefix), project)
    if not worktree_path:
        raise Refusal(
            f"The path {text[:MAX_QUOTED_PATH_LENGTH]} is outside this project, so nothing was changed. "
            "Pass a path inside the project.",
            ErrorCode.PATH_OUTSIDE_PROJECT,
        )
    pattern = "/".join(filter(None, (worktree_path.path, glob_suffix)))
    if not glob_suffix and (prefix.endswith("/") or absolute_prefix.is_dir()):
        pattern += "/"
    return ClaimTarget(worktree_path.project.worktree_uri, pattern.lstrip("/") or RECURSIVE_WILDCARD)


def _decode_path(text: str, working_directory: Path) -> str:
    """Resolve `~/`, a file URI, or the percent escapes with which NCP's own headers encode spaces and brackets."""
    normalized_text = normalize_separators(text)
    if normalized_text.startswith("~/"):
        return os.path.expanduser(text)  # noqa: PTH111
    if normalized_text.startswith("file://"):
        return str(convert_uri_to_path(text))
    if "%" in text and not os.path.lexists(working_directory / text):
        return unquote(text)
    return text


def _validate_path(text: str) -> None:
    if not text.strip():
        raise Refusal(
            "One of the paths is empty. Pass a file, a directory or a glob in each item.", ErrorCode.INVALID_ARGUMENT
        )
    if not text.isprintable():
        raise Refusal(
            f"The path {text[:MAX_QUOTED_PATH_LENGTH]!a} contains a line break or a control character. "
            "Pass one path in each item.",
            ErrorCode.INVALID_ARGUMENT,
        )


def _choose_base_directory(path: str, project: Project, working_directory: Path) -> Path:
    """Return `working_directory`, unless more of `path` exists under the worktree's root or a directory between them.

    A model often keeps writing paths from where it started after its shell has entered a subdirectory.
    """
    parts = Path(path).parts
    if ".." in parts or working_directory == project.worktree:
        return working_directory
    parents = [parent for parent in working_directory.parents if parent.is_relative_to(project.worktree)]
    return max(working_directory, project.worktree, *parents, key=lambda base: _count_existing_parts(base, parts))


def _count_existing_parts(directory: Path, parts: Sequence[str]) -> int:
    for index, part in enumerate(parts):
        directory /= part
        if not os.path.lexists(directory):
            return index
    return len(parts)


def _split_glob(pattern: str) -> tuple[str, str]:
    """Split `pattern` into its literal prefix and the normalized rest, which is '' for a file or a whole directory."""
    if not glob_patterns.is_glob(pattern):
        return pattern, ""
    prefix = glob_patterns.get_literal_prefix(pattern)
    suffix = pattern[len(prefix) :]
    if len(suffix) > MAX_GLOB_LENGTH:
        raise Refusal(
            f"A glob exceeds the limit of {MAX_GLOB_LENGTH} characters. Pass a simpler one.", ErrorCode.LIMIT_EXCEEDED
        )
    segments = [segment for segment in suffix.split("/") if segment not in ("", ".")]
    if ".." in segments or any("[" in segment and glob_patterns.is_glob(segment) for segment in segments):
        raise Refusal(
            f"The glob {pattern[:MAX_QUOTED_PATH_LENGTH]} has unsupported syntax. "
            "Use *, ?, ** and {a,b}, with no `..` after them.",
            ErrorCode.INVALID_ARGUMENT,
        )
    if segments in _WHOLE_DIRECTORY_SEGMENTS:
        return f"{prefix or '.'}/", ""
    if "/" not in pattern:  # as in .gitignore, it matches at any depth
        segments.insert(0, RECURSIVE_WILDCARD)
    if pattern.endswith("/"):
        segments.append("")
    return prefix, "/".join(segments)
