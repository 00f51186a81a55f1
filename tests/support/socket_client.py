"""A client of the broker's socket, which makes the calls of `ncp` and `ncp-hook` without a process per call."""

import itertools
import os

from ncp_sidecar import jsonrpc, transport
from ncp_sidecar.broker_client import CALLER_KEY


def build_tool_request(environment, operation_name, arguments, *, caller_kind, client_id="socket-client", request_id=1):
    """Return a `tools/call` request for the broker's socket, from a caller in the project of `environment`."""
    caller = {
        "kind": caller_kind,
        "link": client_id,
        "number": request_id,
        "pid": os.getpid(),
        "cwd": environment.project.as_uri(),
    }
    metadata = {
        jsonrpc.PROTOCOL_VERSION_KEY: jsonrpc.STATELESS_PROTOCOL_VERSION,
        jsonrpc.CLIENT_CAPABILITIES_KEY: {},
        CALLER_KEY: caller,
    }
    params = {"name": operation_name, "arguments": arguments, "_meta": metadata}
    return jsonrpc.build_request(request_id, "tools/call", params)


class BrokerSocketClient:
    """One connection to the broker of `environment`, which is started if necessary."""

    def __init__(self, environment):
        environment.get_status()
        self.environment = environment
        self._request_ids = itertools.count(1)
        self._connection = transport.open_connection(environment.home, 30)
        environment.cleanup.callback(self._connection.close)
        self._log_file = environment.cleanup.enter_context(environment.home.log_file.open(encoding="utf-8"))

    def call_tool(self, operation_name, caller_kind="user", /, **arguments):
        """Call an operation and return the MCP result object, which can be an error."""
        request_id = next(self._request_ids)
        request = build_tool_request(
            self.environment, operation_name, arguments, caller_kind=caller_kind, request_id=request_id
        )
        self._connection.send_message(request)
        while (response := self._connection.receive_message()).get("id") != request_id:
            pass
        assert "result" in response, f"Response {response} has no result. Broker log: {self.read_logged_tracebacks()}"
        return response["result"]

    def read_logged_tracebacks(self):
        """Return the broker's log from the first traceback since the previous call, or "" if there is none."""
        return self._log_file.read().partition("Traceback")[2]
