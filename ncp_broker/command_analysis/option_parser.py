"""Separation of a command's options from its operands."""

from collections.abc import Collection, Iterable
from typing import NamedTuple


class ParsedOptions(NamedTuple):
    """The flags and operands of a command. Option values are discarded."""

    flags: set[str]  # a cluster such as `-am` is split into `-a` and `-m`
    operands: list[str]
    operands_after_separator: list[str]  # those after `--`

    @property
    def all_operands(self) -> list[str]:
        """The operands before and after `--`."""
        return self.operands + self.operands_after_separator

    def has_any_flag(self, *flags: str) -> bool:
        """Return whether the command has at least one of `flags`."""
        return not self.flags.isdisjoint(flags)


def parse_options(arguments: Iterable[str], value_options: Collection[str] = ()) -> ParsedOptions:
    """Parse `arguments`, among which each of `value_options` takes a value."""
    flags: set[str] = set()
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            return ParsedOptions(flags, operands, list(words))
        if word.startswith("--"):
            flags.add(word.partition("=")[0])
            if word in value_options:
                next(words, None)
        elif word.startswith("-") and len(word) > 1:
            for index, letter in enumerate(word[1:], start=1):
                flags.add(f"-{letter}")
                if f"-{letter}" in value_options:
                    if index == len(word) - 1:  # otherwise the rest of this word is the value
                        next(words, None)
                    break
        else:
            operands.append(word)
    return ParsedOptions(flags, operands, [])
