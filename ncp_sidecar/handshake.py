"""The MCP requests that the sidecar answers without a broker, in every revision of the protocol."""

import json
from pathlib import Path

from ncp_sidecar import __version__, jsonrpc
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

HANDSHAKE_PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"

MANIFEST_PATH = Path(__file__).with_name("manifest.json")
MANIFEST: JsonObject = json.loads(MANIFEST_PATH.read_bytes())
TOOL_NAMES = [tool["name"] for tool in MANIFEST["tools"] + MANIFEST["memo_tools"]]

_SERVER_INFO = {"name": "ncp", "version": __version__}
_CAPABILITY_FIELDS = {"capabilities": {"tools": {}}, "instructions": MANIFEST["instructions"]}
_NO_CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}


def list_tools() -> list[JsonObject]:
    """Return the advertised tools, which include the memo tools only if memoization is enabled."""
    if _is_memoization_enabled():
        return [*MANIFEST["tools"], *MANIFEST["memo_tools"]]
    return list(MANIFEST["tools"])


def _is_memoization_enabled() -> bool:
    try:
        config = HomePaths.from_environment().config_file.read_bytes()
        if b"memoization" not in config:
            return False
        import tomllib  # imported on demand, since it would add a third to the startup time

        return tomllib.loads(config.decode("utf-8-sig"))["memoization"]["enabled"] in (True, "true")
    except OSError, Refusal, ValueError, LookupError, TypeError:  # the broker reports a bad config at the first call
        return False


def format_unknown_tool_error() -> str:
    """Return the error message for an unknown tool, which lists the advertised ones."""
    return f"There is no such tool. NCP has {', '.join(tool['name'] for tool in list_tools())}."


def handle_local_request(method: str, params: JsonObject, is_stateless: bool) -> JsonObject | None:
    """Return the result of a request, or None if `method` is unknown."""
    match method:
        case "initialize":
            version = params.get("protocolVersion")
            if version not in HANDSHAKE_PROTOCOL_VERSIONS:
                version = HANDSHAKE_PROTOCOL_VERSIONS[-1]
            return {"protocolVersion": version, "serverInfo": _SERVER_INFO, **_CAPABILITY_FIELDS}
        case "server/discover":
            return {"supportedVersions": [jsonrpc.STATELESS_PROTOCOL_VERSION], **_CAPABILITY_FIELDS, **_NO_CACHE_FIELDS}
        case "tools/list" if is_stateless:
            return {"tools": list_tools(), **_NO_CACHE_FIELDS}
        case "tools/list":
            return {"tools": list_tools()}
        case "ping":
            return {}
    return None


def build_response(request_id: int | str | None, result: JsonObject, is_stateless: bool) -> JsonObject:
    """Wrap `result` in a response, with the extra fields that the stateless revision requires."""
    if is_stateless:
        meta = {**get_object_member(result, "_meta"), "io.modelcontextprotocol/serverInfo": _SERVER_INFO}
        result = {"resultType": "complete", **result, "_meta": meta}
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def build_unsupported_version_error(request_id: int | str, version: object) -> JsonObject:
    """Build the response to a stateless request for an unknown protocol `version`."""
    return jsonrpc.build_error_response(
        request_id,
        jsonrpc.UNSUPPORTED_PROTOCOL_VERSION,
        "Unsupported protocol version",
        data={"supported": [jsonrpc.STATELESS_PROTOCOL_VERSION], "requested": str(version)},
    )


def get_object_member(parent: JsonObject, name: str) -> JsonObject:
    """Return `parent[name]` if it is an object, and otherwise an empty one."""
    value = parent.get(name)
    return value if isinstance(value, dict) else {}
