"""The platform's `Listener`, the broker's end of the transport. Only the holder of the broker lock may use it."""

import sys

if sys.platform == "win32":
    from ncp_broker.daemon.named_pipe import Listener
else:
    from ncp_broker.daemon.unix_socket import Listener

__all__ = ["Listener"]
