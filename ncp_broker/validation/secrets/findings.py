"""The result type of the scanners."""

from typing import NamedTuple


class SecretFinding(NamedTuple):
    """The span of a secret value in a text. `kind` is a noun phrase for messages, such as "a GitHub token"."""

    start: int
    end: int
    kind: str
