"""The description of an index that the broker passes to the indexing process and saves beside the index."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.sources.transcript_index import TranscriptIndex
from ncp_sidecar.jsonrpc import serialize_json


class IndexingJob(NamedTuple):
    """One host's index, and the projects to bring up to date in it."""

    host_name: str
    environment: dict[str, str]  # the variables by which the host finds its directories
    index_path: str
    project_keys: list[str] | None = None  # None for all projects; with [], only deleted sources are removed

    @classmethod
    def from_json(cls, job_json: str | bytes) -> Self:
        """Parse the result of `to_json`."""
        host_name, environment, index_path, project_keys = json.loads(job_json)
        return cls(host_name, environment, index_path, project_keys)

    def to_json(self) -> str:
        """Return the job as a JSON array, which is the stored format."""
        return serialize_json([self.host_name, self.environment, self.index_path, self.project_keys])

    def open_index(self) -> TranscriptIndex:
        """Open the index, creating it if necessary."""
        host = HOST_ADAPTERS[self.host_name]
        source = host.transcript_source_class(host.get_host_directory(self.environment), self.environment)
        return TranscriptIndex(Path(self.index_path), source)
