"""`ncp-hook HOST`: forward one host event to the broker unparsed, and print the broker's response.

A host runs this around every tool call, and importing `json` or `socket` would double Python's startup time. The usual
path therefore imports only built-in modules, and repeats the little that it needs of `jsonrpc`, `home_paths` and
`transport`. On any failure it prints nothing and exits with status 0 within a second.
"""

import os
import sys
import time
from _json import encode_basestring_ascii as encode_json_string

if os.environ.get("PYTHONPATH"):
    from ncp_sidecar.import_path import remove_pythonpath_entries

    remove_pythonpath_entries()

if sys.platform == "win32":
    from ncp_sidecar.windows.hook import connect_to_broker, forward_event_in_background, schedule_exit
else:
    import _signal  # type: ignore[import-not-found]
    import _socket

    def connect_to_broker(address: bytes) -> _socket.socket:
        """Connect to the socket at `address`, provided that this user owns it."""
        if os.stat(address).st_uid != os.getuid():  # noqa: PTH116
            raise PermissionError
        stream = _socket.socket(_socket.AF_UNIX)
        stream.connect(address)
        return stream

    def schedule_exit(seconds: float) -> None:
        """Exit with status 0 after `seconds`, whatever the process is blocked on."""
        _signal.signal(_signal.SIGALRM, lambda *_: os._exit(0))
        _signal.setitimer(_signal.ITIMER_REAL, seconds)

    def forward_event_in_background(arguments: dict[str, str]) -> None:
        """Fork a child that starts the broker and forwards the event. The parent returns at once."""
        if os.fork():  # the child does not inherit the timer
            return
        os.setsid()
        null_descriptor = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):  # Gemini CLI waits until a hook's pipes have closed
            os.dup2(null_descriptor, descriptor)
        from ncp_sidecar.late_event import forward_late_event

        forward_late_event(arguments)


# The variables of a host's environment that identify the chat.
FORWARDED_VARIABLES = (
    "NCP_AGENT",
    "NCP_PIPELINE",
    "NCP_HOST_PID",
    "CLAUDE_PID",
    "CLAUDE_PROJECT_DIR",
    "CLAUDE_CODE_MESSAGING_SOCKET",
)

HOOK_TIMEOUT_SECONDS = 0.8
_MAX_EVENT_BYTES = 4 << 20

_USAGE = "usage: ncp-hook claude|codex|gemini|opencode [--home NCP_HOME] < EVENT\n`ncp connect` installs it."
_REQUEST_TEMPLATE = (
    '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"hook","arguments":%s,"_meta":{'
    '"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},'
    '"ncp/caller":{"kind":"hook","link":"","number":0,"pid":%d,"cwd":""}}}}\n'
)


def main() -> None:
    """Forward the event on standard input, and exit with the status that the broker chose."""
    match sys.argv[1:]:
        case [host] if not host.startswith("-"):
            pass
        case [host, "--home", home_directory]:  # for a host that runs hooks without a shell
            os.environ["NCP_HOME"] = home_directory
        case _:
            print(_USAGE, file=sys.stderr)
            return
    schedule_exit(HOOK_TIMEOUT_SECONDS)
    exit_status = 0
    try:
        exit_status = _forward_event(host)
    finally:
        os._exit(exit_status)


def _forward_event(host: str) -> int:
    started_at = time.time()
    event = sys.stdin.buffer.read()
    if len(event) > _MAX_EVENT_BYTES:
        return 0
    arguments = {
        "host": host,
        "event": event.decode(errors="replace"),
        "at": str(started_at),
        "parent": str(os.getppid()),
    }
    for name in FORWARDED_VARIABLES:
        if name in os.environ:
            arguments[name] = os.fsencode(os.environ[name]).decode(errors="replace")
    try:
        return _print_response(send_hook_request(arguments))
    except FileNotFoundError, ConnectionError:
        forward_event_in_background(arguments)
        return 0


def send_hook_request(arguments: dict[str, str]) -> bytes:
    """Call the broker's `hook` operation with `arguments`, and return the response line unparsed."""
    home_directory = os.path.expanduser(os.environ.get("NCP_HOME") or "~/.ncp")  # noqa: PTH111
    with open(f"{home_directory}/broker.address", "rb") as address_file:  # noqa: PTH123
        address = address_file.read()
    stream = connect_to_broker(address)
    arguments = {**arguments, "home": os.fsencode(home_directory).hex()}
    members = ",".join(f"{encode_json_string(name)}:{encode_json_string(value)}" for name, value in arguments.items())
    stream.sendall((_REQUEST_TEMPLATE % ("{" + members + "}", os.getpid())).encode())
    received = b""
    while received.count(b"\n") < 2:  # the broker's hello, then the response
        chunk = stream.recv(1 << 16)
        if not chunk:
            raise ConnectionResetError
        received += chunk
    return received.split(b"\n")[1]


def _print_response(response_line: bytes) -> int:
    """Print the hook output in `response_line`, if it has any, and return the exit status."""
    if b'"structuredContent"' not in response_line:
        return 0
    import json

    output = json.loads(response_line)["result"]["structuredContent"]
    if "is_misdirected" in output:  # this home is a copy, and its address file names the original's broker
        raise ConnectionRefusedError
    os.write(1, output["stdout"].encode())
    os.write(2, output["stderr"].encode())
    return int(output["status"])
