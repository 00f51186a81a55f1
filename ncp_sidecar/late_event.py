"""Forwards a hook event from a background process, when no broker was running.

A broker takes longer to start than a host should wait. The event is still recorded, but the host gets no response.
"""

import json
import os
import sys
import threading

from ncp_sidecar.broker_client import BrokerClient

_TIMEOUT_SECONDS = 60


def forward_late_event(arguments: dict[str, str]) -> None:
    """Start a broker and send it the `hook` operation with `arguments`. The process exits if that times out."""
    exit_timer = threading.Timer(_TIMEOUT_SECONDS, os._exit, [0])
    exit_timer.daemon = True
    exit_timer.start()
    BrokerClient().call_operation("hook", {**arguments, "is_late": True}, {"kind": "hook", "cwd": ""})


if __name__ == "__main__":  # on Windows, which cannot fork
    forward_late_event(json.load(sys.stdin))
