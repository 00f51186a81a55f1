"""The table of all operations, from which the tool list and the reference are generated.

Every function with `@define_operation` in a module of `ncp_broker.api.operations` is registered.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any

from ncp_broker.api import operations
from ncp_broker.api.request_context import Operation

# The order in which models see the tools. A tool that is not named here follows these.
_TOOL_ORDER = (
    "ncp_get_context",
    "ncp_write_memory",
    "ncp_fetch",
    "ncp_emit_whisper",
    "ncp_inbox",
    "ncp_peers",
    "ncp_post_turn",
    "ncp_ask",
    "ncp_reply",
    "ncp_hang_up",
    "ncp_handoff",
    "ncp_claim",
    "ncp_search_my_chats",
    "ncp_record_decision",
    "ncp_record_outcome",
    "ncp_lookup_memo",
    "ncp_record_memo",
)


def _discover_operations() -> Iterator[Operation[Any]]:
    for module_info in pkgutil.iter_modules(operations.__path__, f"{operations.__name__}."):
        module = importlib.import_module(module_info.name)
        yield from (member for member in vars(module).values() if isinstance(member, Operation))


def _collect_operations() -> dict[str, Operation[Any]]:
    operations_by_name: dict[str, Operation[Any]] = {}
    for operation in _discover_operations():
        if operations_by_name.setdefault(operation.name, operation) is not operation:
            raise ValueError(f"Two operations are named {operation.name!r}.")
    ordered_tools = {name: operations_by_name[name] for name in _TOOL_ORDER}
    return ordered_tools | operations_by_name


OPERATIONS = _collect_operations()
