"""Access to a `PostgresClient` from the event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ncp_broker.sync.memberships import SyncMembership
from ncp_sidecar.errors import ErrorCode, Refusal

if TYPE_CHECKING:
    from ncp_broker.sync.postgres_client import PostgresClient


class ThreadedConnection:
    """A client with its own thread. psycopg's async API cannot run on the event loop that Windows needs for pipes."""

    def __init__(self, client: PostgresClient) -> None:
        self.client = client
        self._executor = ThreadPoolExecutor(1, "sync")

    async def run_on_thread[T](self, function: Callable[[PostgresClient], T]) -> T:
        """Call `function` with the client on its thread. A psycopg error is raised as a `Refusal`."""
        with self.client.translate_errors():
            return await asyncio.wrap_future(self._executor.submit(function, self.client))

    def close(self) -> None:
        """Close the client after its current call, without waiting for that call."""
        self._executor.submit(self.client.close)
        self._executor.shutdown(wait=False)


@contextlib.asynccontextmanager
async def open_threaded_connection(membership: SyncMembership) -> AsyncIterator[ThreadedConnection]:
    """Connect to the server of `membership`, and close the connection on exit."""
    client = await asyncio.to_thread(_create_client, membership)
    with contextlib.closing(ThreadedConnection(client)) as connection:
        await connection.run_on_thread(lambda client: client.open_connection())
        yield connection


def _create_client(membership: SyncMembership) -> PostgresClient:
    try:
        from ncp_broker.sync.postgres_client import PostgresClient  # psycopg is optional, and slow to import
    except ImportError:
        raise Refusal(
            "Sync requires psycopg. Reinstall NCP with its extra, as in `uv tool install --force '.[postgres]'`, "
            "and run `ncp stop`.",
            ErrorCode.DEPENDENCY_MISSING,
        ) from None
    return PostgresClient(membership)
