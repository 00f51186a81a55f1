"""An `ncp serve` process with a minimal HTTP client."""

import json
import re
import signal
import subprocess
import urllib.error
import urllib.request

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE


class HttpServerProcess:
    """Runs `ncp serve` on a free port until the test ends."""

    def __init__(self, environment, *options, **variables):
        command = [SIDECAR_EXECUTABLE.with_stem("ncp"), "serve", "--port", "0", "--cwd", environment.project, *options]
        process = subprocess.Popen(
            command,
            cwd=environment.root_directory,
            env=environment.variables | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        environment.cleanup.enter_context(process)
        environment.cleanup.callback(process.send_signal, signal.SIGINT)
        self.url = re.search(r"http://\S+", process.stdout.readline())[0]
        self.token = variables.get("NCP_AUTH_TOKEN") or environment.home.token_file.read_text()

    def send_request(self, body=None, path="/mcp", **headers):
        """Return the HTTP status and the parsed response body, which is None unless it is a JSON object."""
        request_body = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        request = urllib.request.Request(self.url.removesuffix("/mcp") + path, request_body, headers)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            response_body = response.read()
        return response.status, json.loads(response_body) if response_body.startswith(b"{") else None

    def get_tool_result(self, tool, /, **arguments):
        """Call `tool` and return the MCP result object, which can be an error."""
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        return self.send_request(request)[1]["result"]

    def call_json(self, tool, /, **arguments):
        """Call `tool`, assert that it succeeds, and parse its result text as JSON."""
        result = self.get_tool_result(tool, **arguments)
        assert not result.get("isError"), f"Tool {tool} failed: {result}"
        return json.loads(result["content"][0]["text"])
