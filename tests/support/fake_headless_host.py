"""A program that `ncp handoff gemini` runs in place of the Gemini CLI.

FAKE_HOST_BEHAVIOR selects what it does:

- `succeed`: open each handoff that the prompt names, print it, and exit with status 0.
- `fail`: the same, but exit with status 1.
- `skip`: open no handoff, and exit with status 0.
- `hang`: open the handoffs, send the process ID to the Unix socket FAKE_HOST_READY_SOCKET, and sleep.
"""

import os
import re
import socket
import sys
import time
from pathlib import Path

from ncp_broker.cli.stdio_client import StdioClient

MESSAGE_ID_PATTERN = r"\b[a-z][0-9]{15}"


def install_fake_gemini(environment):
    """Put this program on the PATH of `environment` under the name `gemini`."""
    executable_path = environment.create_directory() / "gemini"
    executable_path.write_text(f"#!{sys.executable}\n{Path(__file__).read_text()}")
    executable_path.chmod(0o755)
    environment.variables["PATH"] = f"{executable_path.parent}:{environment.variables['PATH']}"


def send_process_id(socket_path):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        connection.sendall(str(os.getpid()).encode())


def main():
    behavior = os.environ["FAKE_HOST_BEHAVIOR"]
    prompt = sys.argv[-1]
    with StdioClient(Path(), os.environ).initialize_session("gemini-cli-mcp-client") as client:
        if behavior != "skip":
            for handoff_id in re.findall(MESSAGE_ID_PATTERN, prompt):
                print(client.call_tool("ncp_handoff", open=handoff_id))
        client.call_tool("ncp_peers")
        if behavior == "hang":
            send_process_id(os.environ["FAKE_HOST_READY_SOCKET"])
            time.sleep(600)
    sys.exit(1 if behavior == "fail" else 0)


if __name__ == "__main__":
    main()
