"""The job that binds each project without a fingerprint to the repository at its root, before that can change."""

import asyncio
import contextlib

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.identity import project_records
from ncp_broker.services import project_resolution
from ncp_sidecar.errors import Refusal


async def bind_existing_projects(broker: Broker) -> None:
    """Observe each such project whose directory exists, and then wait until cancelled."""
    for record in await broker.store.run_read_transaction(project_records.list_project_records):
        if not record.fingerprint and await asyncio.to_thread(getattr, record, "exists_at_root"):
            with contextlib.suppress(Refusal):
                await project_resolution.resolve_project_location(broker.store, record.last_path.as_uri())
    await anyio.sleep_forever()
