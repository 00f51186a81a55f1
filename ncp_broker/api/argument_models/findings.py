"""The argument model of a review finding."""

import os
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from ncp_broker.api.arguments import InputModel
from ncp_broker.coordination.reviews import FindingSeverity, ReviewFinding
from ncp_broker.notes import file_references
from ncp_broker.os_compat.paths import normalize_separators

_SEVERITY_BY_SYNONYM = {
    **dict.fromkeys("blocking critical fatal p0".split(), FindingSeverity.BLOCKER),
    **dict.fromkeys("high medium error important warning bug p1 p2".split(), FindingSeverity.MAJOR),
    **dict.fromkeys("low nit nitpick info note suggestion style p3".split(), FindingSeverity.MINOR),
}


def _normalize_severity(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _SEVERITY_BY_SYNONYM.get(value.lower(), value.lower())


class FindingArguments(InputModel):
    """One item of the `findings` of `ncp_reply`."""

    byte_limits: ClassVar = {"text": 4096}

    file: str = ""
    line: int = Field(0, ge=0, lt=10**7)
    severity: Annotated[FindingSeverity, BeforeValidator(_normalize_severity)] = FindingSeverity.MAJOR
    text: str

    def to_finding(self) -> ReviewFinding:
        """Return the finding with a normalized path. `line` defaults to the number in a `file` like `a.py:12`."""
        if not self.file.strip():
            return ReviewFinding("", self.line, self.severity, self.text)
        citation = file_references.parse_citation(self.file)
        path = normalize_separators(os.path.normpath(citation.path))
        return ReviewFinding(path, self.line or citation.first_line, self.severity, self.text)
