"""Extraction of the simple commands that a shell script would run, each with its working directory."""

import collections
import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash

from ncp_broker.os_compat.paths import normalize_separators
from ncp_broker.worktree import brace_expansion

UNKNOWN_WORD = "\0"  # replaces a word that only the shell can expand, such as "$file"
REDIRECT_COMMAND_NAME = ">"  # an output redirection is reported as a command of this name

MAX_SCRIPT_CHARACTERS = 128 << 10
# The parser takes quadratic time on some malformed scripts and long here-documents, and quadratic memory on a
# malformed pipeline.
_PARSE_TIMEOUT_SECONDS = 0.5
_MAX_PIPES = 2000
_CHUNK_BYTES = 256  # the timeout is checked between chunks
_MAX_SCRIPT_NESTING = 3
_MAX_DIRECTORY_STACK_SIZE = 100
_MAX_WORD_LENGTH = 4096
_MAX_PATH_LENGTH = 4096
_MAX_BRACES_PER_WORD = 8
_MAX_EXPANSIONS_PER_WORD = 100

_BASH_LANGUAGE = tree_sitter.Language(tree_sitter_bash.language())
_SUBSHELL_NODE_TYPES = {"subshell", "command_substitution", "process_substitution"}
_WRITE_REDIRECTS = {">", ">>", ">|", "&>", "&>>"}
_SHELL_NAMES = {"sh", "bash", "zsh", "dash"}
_FIND_EXEC_OPTIONS = ("-exec", "-execdir")

# A wrapper runs the rest of its words as a command.
_VALUE_OPTIONS_BY_WRAPPER: dict[str, tuple[str, ...]] = {
    "env": ("-u",),
    "sudo": ("-u", "-g"),
    "nice": ("-n",),
    "timeout": ("-s", "-k"),
    "xargs": ("-I", "-n", "-P", "-d", "-L"),
    **dict.fromkeys(("command", "exec", "time", "nohup", "stdbuf"), ()),
}
_WRAPPER_ARGUMENT_PATTERN = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)  # an option, assignment or duration
_PROJECT_RUNNERS = {"uv", "poetry", "pipenv", "pdm"}  # wrappers when followed by `run`

_LEADING_HOME_PATTERN = re.compile(r"^(\"?)\$(HOME\b|\{HOME\})")
_PWD_PATTERN = re.compile(r"\$(PWD\b|\{PWD\}|\(pwd\))")
_EXPANSION_PATTERN = re.compile(r"(?<!\\)[$`]|\0")
_QUOTING_PATTERN = re.compile(r"""['"\\]""")
_SHELL_COMMAND_OPTION_PATTERN = re.compile(r"-[a-z]*c")


class ShellCommand(NamedTuple):
    """A simple command. `name` has no directory, and `arguments` are unquoted."""

    name: str
    arguments: list[str]
    cwd: str


def parse_shell_commands(script: str, cwd: str) -> list[ShellCommand]:
    """Return the commands of `script`, assuming that every branch runs.

    For a script that is too long, too deeply nested or too slow to parse, only the first commands are returned.
    """
    commands: list[ShellCommand] = []
    shell = _SimulatedShell(cwd, deadline=time.thread_time() + _PARSE_TIMEOUT_SECONDS)
    with contextlib.suppress(RecursionError):
        for command in shell.parse_script(script):
            commands.append(command)
    return commands


def resolve_shell_path(cwd: str, path: str) -> str:
    """Return `path` as an absolute, normalized path, or `cwd` if `path` contains `UNKNOWN_WORD`."""
    if UNKNOWN_WORD in path:
        return cwd
    return os.path.normpath(os.path.join(cwd, normalize_separators(path)))[:_MAX_PATH_LENGTH]  # noqa: PTH118


class _SimulatedShell:
    """One shell process, which tracks its working directory along a script. `deadline` is in thread CPU time."""

    def __init__(self, cwd: str, deadline: float, nesting_level: int = 0, source: bytes = b"") -> None:
        self._cwd = cwd
        self._deadline = deadline
        self._nesting_level = nesting_level
        self._source = source
        self._directory_stack = collections.deque[str](maxlen=_MAX_DIRECTORY_STACK_SIZE)
        self._is_stdin_a_script = False  # the last command is a shell that executes its standard input

    def parse_script(self, script: str) -> Iterator[ShellCommand]:
        """Yield the commands of `script`. A last command named `UNKNOWN_WORD` stands for any unparsed remainder."""
        parsed_part = "|".join(script[:MAX_SCRIPT_CHARACTERS].split("|")[: _MAX_PIPES + 1])
        self._source = parsed_part.encode()
        yield from self._visit_tree(tree_sitter.Parser(_BASH_LANGUAGE).parse(self._read_chunk).root_node)
        if parsed_part != script or self._is_past_deadline():
            yield ShellCommand(UNKNOWN_WORD, [], self._cwd)

    def _read_chunk(self, offset: int, _point: object) -> bytes:
        return b"" if self._is_past_deadline() else self._source[offset : offset + _CHUNK_BYTES]

    def _is_past_deadline(self) -> bool:
        return time.thread_time() > self._deadline

    def _get_node_text(self, node: tree_sitter.Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _parse_nested_script(self, script: str) -> Iterator[ShellCommand]:
        if self._nesting_level < _MAX_SCRIPT_NESTING:
            yield from _SimulatedShell(self._cwd, self._deadline, self._nesting_level + 1).parse_script(script)

    def _visit_tree(self, root: tree_sitter.Node) -> Iterator[ShellCommand]:
        pending_nodes = [root]  # an explicit stack, because each `&&` adds a level to the tree
        while pending_nodes:
            node = pending_nodes.pop()
            if node.type in _SUBSHELL_NODE_TYPES and node != root:
                subshell = _SimulatedShell(self._cwd, self._deadline, self._nesting_level, self._source)
                yield from subshell._visit_tree(node)
                continue
            if node.type == "command" and (name_node := node.child_by_field_name("name")):
                word_nodes = [name_node, *node.children_by_field_name("argument")]
                words = [word for word_node in word_nodes for word in self._expand_word(word_node)]
                yield from self._interpret_command(words)
            elif node.type == "heredoc_body" and self._is_stdin_a_script:
                yield from self._parse_nested_script(self._get_node_text(node))
            elif node.type == "file_redirect" and any(child.type in _WRITE_REDIRECTS for child in node.children):
                destinations = node.children_by_field_name("destination")[:1]
                yield ShellCommand(REDIRECT_COMMAND_NAME, list(map(self._unquote_word, destinations)), self._cwd)
            pending_nodes += reversed(node.named_children)

    def _interpret_command(self, words: list[str]) -> Iterator[ShellCommand]:
        program, *arguments = _strip_wrappers(words)
        name = program.rpartition("/")[2].removesuffix(".exe")
        operands = [word for word in arguments if not word.startswith("-")]
        self._is_stdin_a_script = name in _SHELL_NAMES and not operands
        if name == "find" and any(word in _FIND_EXEC_OPTIONS for word in arguments):
            yield from self._interpret_command(_extract_find_exec_command(arguments))
        elif name in ("cd", "pushd", "popd"):
            self._change_directory(name, arguments, operands)
        elif name == "eval":
            yield from self._parse_nested_script(" ".join(arguments))
        elif name in _SHELL_NAMES and operands and any(map(_SHELL_COMMAND_OPTION_PATTERN.fullmatch, arguments)):
            yield from self._parse_nested_script(operands[0])
        else:
            yield ShellCommand(name, arguments, self._cwd)

    def _change_directory(self, name: str, arguments: list[str], operands: list[str]) -> None:
        if name == "popd" or "-" in arguments:
            if self._directory_stack:
                self._cwd = self._directory_stack.pop()
            return
        self._directory_stack.append(self._cwd)
        directory = operands[0] if operands else os.path.expanduser("~")  # noqa: PTH111
        self._cwd = resolve_shell_path(self._cwd, directory)

    def _expand_word(self, node: tree_sitter.Node) -> list[str]:
        """Unquote a word and expand its braces, so that `src/{a,b}.py` becomes two words."""
        word = self._unquote_word(node)
        if node.type in ("string", "raw_string") or word.count("{") > _MAX_BRACES_PER_WORD:
            return [word]
        try:
            return brace_expansion.expand_braces(word, _MAX_EXPANSIONS_PER_WORD)
        except brace_expansion.ExpansionLimitError:
            return [UNKNOWN_WORD]

    def _unquote_word(self, node: tree_sitter.Node) -> str:
        """Return the value of a word, or `UNKNOWN_WORD` if it depends on anything but HOME and PWD."""
        text = self._get_node_text(node)
        if node.type in ("raw_string", "ansi_c_string"):
            return text.removeprefix("$")[1:-1]
        text = _LEADING_HOME_PATTERN.sub(r"~\1", text)
        text = _PWD_PATTERN.sub(".", text)
        if len(text) > _MAX_WORD_LENGTH or _EXPANSION_PATTERN.search(text):
            return UNKNOWN_WORD
        try:
            word = "".join(shlex.split(text)) if _QUOTING_PATTERN.search(text) else text
        except ValueError:
            return UNKNOWN_WORD
        return os.path.expanduser(word) if text.startswith(("~/", '~"')) else word  # noqa: PTH111


def _extract_find_exec_command(arguments: list[str]) -> list[str]:
    """Return the words that follow the first `-exec` among the `arguments` of `find`."""
    exec_index = next(index for index, word in enumerate(arguments) if word in _FIND_EXEC_OPTIONS)
    words = [word for word in arguments[exec_index:] if word not in (";", "+", *_FIND_EXEC_OPTIONS)]
    return [UNKNOWN_WORD if "{}" in word else word for word in words]


def _strip_wrappers(words: list[str]) -> list[str]:
    """Return the command that wrappers such as `sudo` or `uv run` would run. The result is never empty."""
    has_runner = len(words) > 1 and words[0] in _PROJECT_RUNNERS and words[1] == "run"
    index = 2 if has_runner else 0
    while index < len(words):
        value_options = _VALUE_OPTIONS_BY_WRAPPER.get(words[index].rpartition("/")[2])
        if value_options is None:
            break
        index += 1
        while index < len(words) and _WRAPPER_ARGUMENT_PATTERN.fullmatch(words[index]):
            index += 2 if words[index] in value_options else 1
    command_words = words[index:] or [""]
    if "xargs" in words[:index]:
        command_words.append(UNKNOWN_WORD)  # the arguments that xargs reads from its input
    return command_words
