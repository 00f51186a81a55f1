"""The indexing process. Long work on an index runs here, so that it never delays the broker's requests."""

import os
import sys

from ncp_broker.chats import process_identity
from ncp_broker.os_compat import subprocesses
from ncp_broker.sources.indexing_jobs import IndexingJob

_COMPACTION_CHANGE_COUNT = 50_000


def main() -> None:
    """Run the `IndexingJob` whose JSON is the first argument. It stops early if the broker exits."""
    broker_process = process_identity.find_sidecar_host_process(os.getpid())
    subprocesses.lower_process_priority()
    job = IndexingJob.from_json(sys.argv[1])
    index = job.open_index()
    index.update_index(job.project_keys, should_stop=lambda: process_identity.has_process_ended(broker_process))
    if index.needs_compaction or index.db.total_changes() > _COMPACTION_CHANGE_COUNT:
        index.compact_index()


if __name__ == "__main__":
    main()
