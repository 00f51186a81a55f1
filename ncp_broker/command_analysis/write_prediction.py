"""Prediction of a tool call's writes to a worktree, from the files and the shell script that it names."""

import glob
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ncp_broker.command_analysis import git_command_effects, shell_parser
from ncp_broker.command_analysis.git_command_effects import GitCommandEffect
from ncp_broker.command_analysis.option_parser import parse_options
from ncp_broker.command_analysis.shell_parser import REDIRECT_COMMAND_NAME, UNKNOWN_WORD, ShellCommand
from ncp_broker.os_compat.paths import normalize_separators
from ncp_broker.worktree import glob_patterns

_MAX_PATHS = 500
_MAX_GIT_EFFECTS = 20
# Expanding more or deeper globs could exceed a hook's timeout.
_MAX_EXPANDED_GLOBS = 20
_MAX_GLOB_LEVELS = 2
_MAX_GLOB_LENGTH = 1000

_PREDICTABLE_WRITERS = {REDIRECT_COMMAND_NAME, "tee", "rm", "touch", "truncate", "sed", "cp", "mv"}
_READ_ONLY_COMMANDS = set(
    "ls cat head tail grep rg find fd wc echo printf pwd sort nl diff which test [ true false stat sleep jq".split()
)
# The commands that write every operand, with their options that take a value.
_VALUE_OPTIONS_BY_OPERAND_WRITER: dict[str, tuple[str, ...]] = {
    REDIRECT_COMMAND_NAME: (),
    "tee": (),
    "rm": (),
    "touch": ("-r", "-d", "-t"),
    "truncate": ("-s",),
}
_SED_SCRIPT_OPTIONS = ("-e", "-f", "--expression")

_GIT_OPERAND_WRITERS = ("mv", "rm", "checkout", "restore")
_GIT_INDEX_ONLY_OPTIONS = {"--cached", "--staged"}
# The subcommands that change no file, or only restore committed content.
_PREDICTABLE_GIT_SUBCOMMANDS = set(
    "status diff log show blame grep branch fetch push add commit reset clean switch rev-parse ls-files".split()
)


@dataclass
class PredictedWrites:
    """What a tool call is expected to change. It is false if the call changes nothing."""

    paths: list[str] = field(default_factory=list)  # absolute
    git_effects: list[GitCommandEffect] = field(default_factory=list)
    has_unknown_writes: bool = False  # the call may also write files that are not in `paths`

    def __bool__(self) -> bool:
        return bool(self.paths or self.git_effects or self.has_unknown_writes)

    @property
    def commit_directory(self) -> str | None:
        """The working directory of the call's first `git commit`, if it has one."""
        return next((effect.cwd for effect in self.git_effects if effect.subcommand == "commit"), None)


class _WriteTarget(NamedTuple):
    word: str  # a path or a glob
    cwd: str


def predict_writes(files: Sequence[str], script: str, cwd: str) -> PredictedWrites:
    """Predict the writes of a tool call in `cwd` that edits `files` and runs the shell script `script`."""
    commands = shell_parser.parse_shell_commands(script, cwd) if script else []
    git_subcommands = [
        git_command_effects.parse_git_subcommand(command) for command in commands if command.name == "git"
    ]
    targets = [
        _WriteTarget(word, command.cwd)
        for command in [*commands, *filter(_is_git_operand_writer, git_subcommands)]
        for word in _list_written_operands(command)
        if _is_known_path(word)
    ]
    globs = [target for target in targets if glob_patterns.is_glob(target.word)]
    expandable_globs = [target for target in globs if _is_cheap_to_expand(target.word)][:_MAX_EXPANDED_GLOBS]
    paths = itertools.chain(
        (os.path.join(cwd, file) for file in files),  # noqa: PTH118
        _generate_target_paths(targets, expandable_globs),
    )
    git_effects = filter(None, map(git_command_effects.predict_git_effect, git_subcommands))
    return PredictedWrites(
        paths=list(dict.fromkeys(itertools.islice(paths, _MAX_PATHS))),
        git_effects=list(git_effects)[:_MAX_GIT_EFFECTS],
        has_unknown_writes=(
            not all(_is_predictable(command) for command in commands if command.name != "git")
            or any(subcommand.name not in _PREDICTABLE_GIT_SUBCOMMANDS for subcommand in git_subcommands)
            or expandable_globs != globs
        ),
    )


def _is_git_operand_writer(subcommand: ShellCommand) -> bool:
    return subcommand.name in _GIT_OPERAND_WRITERS and _GIT_INDEX_ONLY_OPTIONS.isdisjoint(subcommand.arguments)


def _is_predictable(command: ShellCommand) -> bool:
    if command.name in _PREDICTABLE_WRITERS:
        return not any(UNKNOWN_WORD in word or "**" in word for word in _list_written_operands(command))
    return command.name in _READ_ONLY_COMMANDS


def _is_known_path(word: str) -> bool:
    return bool(word) and UNKNOWN_WORD not in word and not word.startswith("/dev/")


def _is_cheap_to_expand(pattern: str) -> bool:
    return len(pattern) <= _MAX_GLOB_LENGTH and sum(map(glob.has_magic, pattern.split("/"))) <= _MAX_GLOB_LEVELS


def _generate_target_paths(targets: list[_WriteTarget], expandable_globs: list[_WriteTarget]) -> Iterator[str]:
    for target in targets:
        is_expandable = target in expandable_globs
        paths = glob.iglob(target.word, root_dir=target.cwd) if is_expandable else [target.word]  # noqa: PTH207
        for path in paths:
            yield os.path.join(target.cwd, normalize_separators(path))  # noqa: PTH118


def _list_written_operands(command: ShellCommand) -> list[str]:
    """Return the paths that a common command or git subcommand writes. Other programs cannot be predicted."""
    if command.name in _VALUE_OPTIONS_BY_OPERAND_WRITER:
        return parse_options(command.arguments, _VALUE_OPTIONS_BY_OPERAND_WRITER[command.name]).all_operands
    if command.name in ("checkout", "restore"):
        return _list_restored_files(command)
    if command.name in ("sed", "perl"):
        return _list_files_edited_in_place(command)
    if command.name in ("cp", "mv"):
        return _list_copied_or_moved_paths(command)
    return []


def _list_restored_files(subcommand: ShellCommand) -> list[str]:
    """Return only regular files. A directory operand is left to the check of `git_effects`."""
    paths = parse_options(subcommand.arguments, ("-b", "-B", "-s", "--source")).all_operands
    return [path for path in paths if os.path.isfile(shell_parser.resolve_shell_path(subcommand.cwd, path))]  # noqa: PTH113


def _list_files_edited_in_place(command: ShellCommand) -> list[str]:
    options = parse_options(filter(None, command.arguments), _SED_SCRIPT_OPTIONS)  # drops the '' of BSD's `sed -i ''`
    if not options.has_any_flag("-i", "--in-place"):
        return []
    if options.has_any_flag(*_SED_SCRIPT_OPTIONS):
        return options.all_operands
    return options.all_operands[1:]  # the first operand is the script


def _list_copied_or_moved_paths(command: ShellCommand) -> list[str]:
    operands = parse_options(command.arguments).all_operands
    if len(operands) < 2:
        return []
    if command.arguments[0] == "-t":
        destination, *sources = operands
    else:
        *sources, destination = operands
    if UNKNOWN_WORD not in destination and os.path.isdir(shell_parser.resolve_shell_path(command.cwd, destination)):  # noqa: PTH112
        created_paths = [f"{destination}/{source.rstrip('/').rpartition('/')[2]}" for source in sources]
    else:
        created_paths = [destination]
    return created_paths + sources if command.name == "mv" else created_paths
