"""`ncp demo`, which runs three scripted agents against a real broker."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.demo_script import DEMO_AGENTS, DEMO_TURNS, DemoTurn
from ncp_broker.cli.stdio_client import StdioClient
from ncp_sidecar import broker_launcher, jsonrpc
from ncp_sidecar.home_paths import HomePaths


@click.command("demo")
def run_demo() -> None:
    """Run three scripted agents that fix one bug, in a temporary home. Requires no host, API key or network."""
    from rich.console import Console
    from rich.panel import Panel
    from rich.table import Column, Table
    from rich.text import Text

    from ncp_broker.rendering.tokenizer import count_tokens

    console = Console(highlight=False)
    console.print("Three scripted agents, each through its own sidecar. The contexts are what NCP really gave them.")
    table = Table("Turn", "Agent", Column("NCP's context", justify="right"), Column("Replay", justify="right"))
    history = ""
    note_ids: dict[str, str] = {}
    total_context_tokens = 0
    total_replay_tokens = 0
    with _start_agents() as clients:
        for turn_number, turn in enumerate(DEMO_TURNS, 1):
            context = clients[turn.agent].call_tool("ncp_get_context", task=turn.task)
            console.print()
            console.print(Panel(Text(context), title=f"{turn_number}. The {turn.agent}'s context", title_align="left"))
            context_tokens = count_tokens(context)
            replay_tokens = count_tokens(history + turn.task)
            total_context_tokens += context_tokens
            total_replay_tokens += replay_tokens
            table.add_row(str(turn_number), turn.agent, f"{context_tokens:,}", f"{replay_tokens:,}")
            history += f"{turn.task}\n{turn.tool_output}\n"
            for call_description in _run_turn(clients[turn.agent], turn, note_ids):
                console.print(Text(f"  {call_description}"))
                history += f"{call_description}\n"
    table.add_section()
    table.add_row("All", "", f"{total_context_tokens:,}", f"{total_replay_tokens:,}")
    console.print()
    console.print(table)
    console.print(
        "Tokens are o200k. A replay sends each agent everything that was read, run and said before its turn, "
        "so it grows with every turn. NCP's context stays within 840."
    )


@contextlib.contextmanager
def _start_agents() -> Iterator[dict[str, StdioClient]]:
    """Yield a client for each agent, by name, in a temporary home and project."""
    with tempfile.TemporaryDirectory(prefix="ncp-") as directory, contextlib.ExitStack() as cleanup:
        home = HomePaths(Path(directory, "home"))
        project_directory = Path(directory, "shop")
        project_directory.mkdir()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NCP_")}
        environment["NCP_HOME"] = str(home.path)
        environment["HF_HUB_OFFLINE"] = "1"  # without a cached model, the demo uses full-text search only
        cleanup.callback(broker_launcher.stop_broker, home)
        clients = {
            agent: cleanup.enter_context(StdioClient(project_directory, {**environment, "NCP_AGENT": agent}))
            for agent in DEMO_AGENTS
        }
        for client in clients.values():
            client.initialize_session().call_tool("ncp_peers")
        yield clients


def _run_turn(client: StdioClient, turn: DemoTurn, note_ids: dict[str, str]) -> Iterator[str]:
    """Make the turn's calls, and yield a description of each. `note_ids` maps labels to ids, and is extended."""
    for step in turn.steps:
        arguments = step.arguments | {name: note_ids[label] for name, label in step.note_references.items()}
        result_text = client.call_tool(step.tool, **arguments)
        if id_match := re.match(r"stored chunk:(\S+)", result_text):
            note_ids[step.label] = id_match[1]
        yield f"{step.tool} {jsonrpc.serialize_json(arguments)}"
