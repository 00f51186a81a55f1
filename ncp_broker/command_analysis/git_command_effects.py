"""Prediction of the uncommitted changes that a git command would discard, stage or commit."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ncp_broker.command_analysis import shell_parser
from ncp_broker.command_analysis.option_parser import ParsedOptions, parse_options
from ncp_broker.command_analysis.shell_parser import UNKNOWN_WORD, ShellCommand

# Regular expressions for the two-letter status that `git status --porcelain` gives a file.
_STATUS_STAGED = r"[^ ?!]."
_STATUS_TRACKED = r"[^?!]."
_STATUS_UNTRACKED = r"\?\?"
_STATUS_IGNORED = r"!!"
_STATUS_NOT_IGNORED = r"[^!]."
_STATUS_ANY = r".."

_WHOLE_WORKTREE = [":/"]
# See "pathspec" in gitglossary.
_PATHSPEC_MAGIC_PATTERN = re.compile(r":(?:\((?P<long>[^)]*)\)|(?P<short>[/!^]*):?)(?P<path>.*)", re.DOTALL)

_GLOBAL_VALUE_OPTIONS = ("-C", "-c", "--work-tree", "--git-dir", "--namespace")
_GLOBAL_DIRECTORY_OPTIONS = ("-C", "--work-tree")


class GitCommandEffect(NamedTuple):
    """The files that a git command affects, selected by status and by path."""

    status_pattern: str
    pathspecs: list[str]
    ambiguous_revision: str = ""  # `git checkout docs` affects no file if `docs` is a branch
    subcommand: str = ""
    cwd: str = ""

    @property
    def is_destructive(self) -> bool:
        """Whether the command removes the changes from the worktree, as opposed to staging or committing them."""
        return self.subcommand not in ("add", "stage", "commit")

    def matches_status(self, status: str) -> bool:
        """Return whether the command affects a file with the two-letter `status`."""
        return bool(re.fullmatch(self.status_pattern, status))

    def matches_path(self, worktree: str, path: str) -> bool:
        """Return whether `pathspecs` select `path`, which is relative to `worktree`."""
        results = [_match_pathspec(pathspec, self.cwd, worktree, f"{worktree}/{path}") for pathspec in self.pathspecs]
        if any(result.is_match and result.is_exclusion for result in results):
            return False
        inclusions = [result for result in results if not result.is_exclusion]
        return not inclusions or any(result.is_match for result in inclusions)


class _PathspecResult(NamedTuple):
    is_match: bool
    is_exclusion: bool


def _match_pathspec(pathspec: str, cwd: str, worktree: str, file: str) -> _PathspecResult:
    if UNKNOWN_WORD in pathspec:
        return _PathspecResult(is_match=True, is_exclusion=False)
    magic = ""
    if match := _PATHSPEC_MAGIC_PATTERN.fullmatch(pathspec):
        magic = match["long"] or match["short"] or ""
        pathspec = match["path"]
    base = worktree if re.search("top|/", magic) else os.path.realpath(cwd)
    absolute_pattern = shell_parser.resolve_shell_path(base, pathspec)
    is_match = Path(file).is_relative_to(absolute_pattern) or fnmatchcase(
        os.path.relpath(file, base), os.path.relpath(absolute_pattern, base)
    )
    return _PathspecResult(is_match, is_exclusion=bool(re.search(r"exclude|[!^]", magic)))


def parse_git_subcommand(command: ShellCommand) -> ShellCommand:
    """Return the subcommand of a `git` command: `git -C x reset --hard` becomes `reset --hard` in the directory x."""
    cwd = command.cwd
    words = iter(command.arguments)
    for word in words:
        if not word.startswith("-"):
            return ShellCommand(word, list(words), cwd)
        option, _, value = word.partition("=")
        if option in _GLOBAL_VALUE_OPTIONS and not value:
            value = next(words, "")
        if option in _GLOBAL_DIRECTORY_OPTIONS:
            cwd = shell_parser.resolve_shell_path(cwd, value)
    return ShellCommand("", [], cwd)


def predict_git_effect(subcommand: ShellCommand) -> GitCommandEffect | None:
    """Return the effect of a result of `parse_git_subcommand`, or None if it leaves uncommitted changes alone."""
    rule = _RULE_BY_SUBCOMMAND.get(subcommand.name)
    if not rule:
        return None
    options = parse_options(subcommand.arguments, rule.value_options)
    if options.has_any_flag("-h", "--help", "--dry-run"):
        return None
    effect = rule.predict_effect(options)
    if not effect:
        return None
    return effect._replace(subcommand=subcommand.name, cwd=shell_parser.resolve_shell_path(subcommand.cwd, effect.cwd))


def _predict_stash(options: ParsedOptions) -> GitCommandEffect | None:
    action, *operands = options.operands or ["push"]
    if action not in ("push", "save"):
        return None
    if options.has_any_flag("-S", "--staged"):
        status_pattern = _STATUS_STAGED
    elif options.has_any_flag("-a", "--all"):
        status_pattern = _STATUS_ANY
    elif options.has_any_flag("-u", "--include-untracked"):
        status_pattern = _STATUS_NOT_IGNORED
    else:
        status_pattern = _STATUS_TRACKED
    pathspecs = operands + options.operands_after_separator if action == "push" else []
    return GitCommandEffect(status_pattern, pathspecs or _WHOLE_WORKTREE)


def _predict_reset(options: ParsedOptions) -> GitCommandEffect | None:
    return GitCommandEffect(_STATUS_TRACKED, _WHOLE_WORKTREE) if options.has_any_flag("--hard") else None


def _predict_checkout(options: ParsedOptions) -> GitCommandEffect | None:
    operands = options.operands
    if options.operands_after_separator:
        return GitCommandEffect(_STATUS_TRACKED, options.operands_after_separator)
    if options.has_any_flag("-f", "--force") and len(operands) < 2:
        return GitCommandEffect(_STATUS_TRACKED, operands if operands == ["."] else _WHOLE_WORKTREE)
    if options.has_any_flag("-b", "-B", "--orphan", "--detach", "-t", "--track") or not operands:
        return None
    may_be_branch = len(operands) == 1 and UNKNOWN_WORD not in operands
    return GitCommandEffect(_STATUS_TRACKED, operands, ambiguous_revision=operands[0] if may_be_branch else "")


def _predict_switch(options: ParsedOptions) -> GitCommandEffect | None:
    if not options.has_any_flag("-f", "--force", "--discard-changes"):
        return None
    return GitCommandEffect(_STATUS_TRACKED, _WHOLE_WORKTREE)


def _predict_restore(options: ParsedOptions) -> GitCommandEffect | None:
    only_unstages = options.has_any_flag("-S", "--staged") and not options.has_any_flag("-W", "--worktree")
    if only_unstages or not options.all_operands:
        return None
    return GitCommandEffect(_STATUS_TRACKED, options.all_operands)


def _predict_clean(options: ParsedOptions) -> GitCommandEffect | None:
    if options.has_any_flag("-n"):
        return None
    if options.has_any_flag("-X"):
        status_pattern = _STATUS_IGNORED
    elif options.has_any_flag("-x"):
        status_pattern = f"{_STATUS_UNTRACKED}|{_STATUS_IGNORED}"
    else:
        status_pattern = _STATUS_UNTRACKED
    return GitCommandEffect(status_pattern, options.all_operands or ["."])


def _predict_add(options: ParsedOptions) -> GitCommandEffect | None:
    only_tracked = options.has_any_flag("-u", "--update")
    if options.has_any_flag("-n") or not (options.all_operands or only_tracked or options.has_any_flag("-A", "--all")):
        return None
    status_pattern = _STATUS_TRACKED if only_tracked else _STATUS_NOT_IGNORED
    return GitCommandEffect(status_pattern, options.all_operands or _WHOLE_WORKTREE)


def _predict_rm(options: ParsedOptions) -> GitCommandEffect | None:
    # Without --force, git itself refuses to remove a modified file.
    if not options.has_any_flag("-f", "--force") or options.has_any_flag("-n", "--cached"):
        return None
    return GitCommandEffect(_STATUS_TRACKED, options.all_operands)


def _predict_commit(options: ParsedOptions) -> GitCommandEffect:
    includes_unstaged = options.all_operands or options.has_any_flag("-a", "--all")
    status_pattern = _STATUS_TRACKED if includes_unstaged else _STATUS_STAGED
    return GitCommandEffect(status_pattern, options.all_operands or _WHOLE_WORKTREE)


def _predict_worktree(options: ParsedOptions) -> GitCommandEffect | None:
    action, *directories = options.all_operands or [""]
    if action != "remove" or not directories or UNKNOWN_WORD in directories:
        return None
    return GitCommandEffect(_STATUS_ANY, _WHOLE_WORKTREE, cwd=directories[0])


class _SubcommandRule(NamedTuple):
    predict_effect: Callable[[ParsedOptions], GitCommandEffect | None]
    value_options: tuple[str, ...] = ()


_RULE_BY_SUBCOMMAND = {
    "stash": _SubcommandRule(_predict_stash, ("-m", "--message")),
    "reset": _SubcommandRule(_predict_reset),
    "checkout": _SubcommandRule(_predict_checkout, ("-b", "-B", "--orphan")),
    "switch": _SubcommandRule(_predict_switch, ("-c", "-C")),
    "restore": _SubcommandRule(_predict_restore, ("-s", "--source")),
    "clean": _SubcommandRule(_predict_clean, ("-e", "--exclude")),
    "rm": _SubcommandRule(_predict_rm),
    "add": _SubcommandRule(_predict_add),
    "stage": _SubcommandRule(_predict_add),
    "commit": _SubcommandRule(
        _predict_commit,
        ("-m", "-F", "-C", "-c", "-t", "--message", "--file", "--author", "--date", "--fixup", "--squash", "--trailer"),
    ),
    "worktree": _SubcommandRule(_predict_worktree),
}
