"""The client through which commands call the broker as the user, and the results that they print."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, override

from ncp_broker.cli.terminal_output import ProgressCallback
from ncp_sidecar.broker_client import DELIVERIES_KEY, BrokerClient
from ncp_sidecar.errors import Refusal
from ncp_sidecar.jsonrpc import JsonObject, get_error_code
from ncp_sidecar.working_directory import convert_path_to_uri


class CommandResult(NamedTuple):
    """A result in both of its forms: text, and the JSON that `--json` prints."""

    text: str
    data: JsonObject

    def print_output(self, as_json: bool, render_lines: Callable[[JsonObject], Iterable[str]] | None = None) -> None:
        """Print `data` if `as_json`, or else the lines that `render_lines` produces from `data`, or else `text`."""
        if as_json:
            print(json.dumps(self.data, indent=2, ensure_ascii=False))
        elif render_lines:
            print("\n".join(render_lines(self.data)))
        else:
            print(self.text)


class PartialResultError(Refusal):
    """A failure that still has a result. With `--json`, both are printed as one object."""

    def __init__(self, message: str, code: str, result_data: JsonObject) -> None:
        super().__init__(message, code)
        self._result_data = result_data

    @override
    def to_json(self) -> JsonObject:
        return {**self._result_data, **super().to_json()}


class CliClient:
    """A connection to the broker as the user, in the project that contains `cwd`."""

    def __init__(self, cwd: Path, pipeline: str = "") -> None:
        self._broker_client = BrokerClient()
        self._pipeline = pipeline
        self._shown_delivery_ids: list[int] = []
        variables = {name: value for name, value in os.environ.items() if _may_be_setting(name, value)}
        self._caller = {"kind": "user", "cwd": convert_path_to_uri(cwd), "variables": variables}

    def call_operation(
        self, name: str, arguments: JsonObject | None = None, on_progress: ProgressCallback | None = None
    ) -> CommandResult:
        """Call the operation `name` and return its result. Raise `Refusal` if it fails."""
        wait_for_result = self.start_operation(name, arguments, on_progress)
        return wait_for_result()

    def start_operation(
        self, name: str, arguments: JsonObject | None = None, on_progress: ProgressCallback | None = None
    ) -> Callable[[], CommandResult]:
        """Send a call of the operation `name`, and return a function that waits for its result."""
        arguments = {**(arguments or {}), "pipeline_id": self._pipeline}
        caller = {**self._caller, "receipts": self._shown_delivery_ids}
        wait_for_response = self._broker_client.start_operation(name, arguments, caller, on_progress)
        return lambda: self._parse_response(wait_for_response())

    def _parse_response(self, response: JsonObject) -> CommandResult:
        self._shown_delivery_ids = response.get("_meta", {}).get(DELIVERIES_KEY, {}).get("shown", [])
        text = response["content"][0]["text"]
        if response.get("isError"):
            raise Refusal(text, get_error_code(response))
        return CommandResult(text, response.get("structuredContent", {}))

    def acknowledge_deliveries(self, agent: str | None = None) -> None:
        """Acknowledge the messages in the last result, after it has been printed. Any call carries the receipts."""
        if self._shown_delivery_ids:
            self.call_operation("ncp_peers", {"agent_id": agent})


def _may_be_setting(name: str, value: str) -> bool:
    """Return whether a variable has the form `NCP_<SECTION>_<KEY>`. The broker ignores those that name no setting."""
    return name.startswith("NCP_") and name.count("_") > 1 and value.isascii()
