"""The adapter instance of each host in `HOST_METADATA`."""

import pkgutil

from ncp_broker.host_metadata import HOST_METADATA, validate_host_name
from ncp_broker.hosts.base import HostAdapter

HOST_ADAPTERS: dict[str, HostAdapter] = {
    name: pkgutil.resolve_name(metadata.adapter_reference)() for name, metadata in HOST_METADATA.items()
}


def get_adapter_by_name(name: str) -> HostAdapter:
    """Return the adapter of the host `name`, ignoring case. Raise `Refusal` if the host is unknown."""
    return HOST_ADAPTERS[validate_host_name(name)]


def find_adapter_for_client(client_name: str, agent_name: str) -> HostAdapter | None:
    """Return the adapter whose MCP client name is `client_name`, or else the one whose name is `agent_name`."""
    for host in HOST_ADAPTERS.values():
        if host.mcp_client_name == client_name:
            return host
    return HOST_ADAPTERS.get(agent_name.lower())
