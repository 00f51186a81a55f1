"""Write the files that are derived from the operation table, the commands, the settings and the host adapters."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ncp_broker import settings
from ncp_broker.api.manifest import build_manifest, flatten_schema
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.api.request_context import Operation
from ncp_broker.cli.main import build_root_command
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

REPOSITORY_ROOT = Path(__file__).parent.parent
GENERATED_SECTION_MARKER = "<!-- scripts/generate.py writes the rest of this page. -->\n"


def generate_files() -> dict[Path, str]:
    """Return the expected content of each generated file."""
    files = {REPOSITORY_ROOT / "ncp_sidecar/manifest.json": json.dumps(build_manifest(), indent=1) + "\n"}
    files.update(_generate_example_configs())
    tools = [operation for operation in OPERATIONS.values() if operation.audience == "agent"]
    generated_sections = {
        "tools.md": "".join(map(_render_tool, tools)),
        "commands.md": "".join(_render_commands(build_root_command(), "ncp")),
        "settings.md": _render_settings(),
    }
    for file_name, section in generated_sections.items():
        path = REPOSITORY_ROOT / "docs" / file_name
        introduction, _, _ = path.read_text("utf-8").partition(GENERATED_SECTION_MARKER)
        files[path] = introduction + GENERATED_SECTION_MARKER + section
    return files


def _generate_example_configs() -> dict[Path, str]:
    """Return what `ncp connect` writes for a user with no host configs and with NCP's executables on the PATH."""
    user_home = Path("/home/you")
    examples = {}
    for host in HOST_ADAPTERS.values():
        paths = InstallationPaths(user_home / f".{host.name}", user_home, Path(), HomePaths(user_home / ".ncp"))
        for file in host.list_config_files(paths):
            document = file.parse_document("")
            for edit in file.edits:
                edit.apply_edit(document)
            example_path = REPOSITORY_ROOT / "examples" / host.name / file.path.name.lstrip(".")
            examples[example_path] = file.full_content or document.text
    return examples


def _render_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table after a blank line, or "" if `rows` is empty."""
    if not rows:
        return ""
    separator_row = ["---"] * len(headers)
    return "\n" + "".join(f"| {' | '.join(row)} |\n" for row in (headers, separator_row, *rows))


def _render_tool(operation: Operation[Any]) -> str:
    schema = operation.argument_model.model_json_schema()
    advertised_names = operation.argument_model.advertised_fields
    other_names = [name for name in schema["properties"] if name not in (*advertised_names, "pipeline_id", "agent_id")]
    advertised_rows = [_build_argument_row(name, schema) for name in advertised_names]
    other_rows = [_build_argument_row(name, schema) for name in other_names]
    return (
        f"\n## {operation.name}\n\n{operation.description}\n"
        + _render_table(["Argument", "Type", "Default", "Meaning"], advertised_rows)
        + _render_table(["For programs", "Type", "Default", "Meaning"], other_rows)
        + f"\nJSON: `{operation.result_description}`\n"
    )


def _build_argument_row(name: str, model_schema: JsonObject) -> list[str]:
    schema = flatten_schema(model_schema["properties"][name], model_schema)
    type_text = ", ".join(schema.get("enum", ())) or schema["type"]
    default_text = "required" if name in model_schema.get("required", ()) else str(schema.get("default", ""))
    return [f"`{name}`", type_text, default_text, schema.get("description", "")]


def _render_commands(command: click.Command, command_path: str) -> Iterator[str]:
    """Yield the section of `command`, or the sections of its subcommands if it is a group."""
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from _render_commands(subcommand, f"{command_path} {name}")
        return
    description = " ".join((command.help or "").split())
    rows = [_build_parameter_row(parameter) for parameter in command.params]
    yield f"\n## {command_path}\n\n{description}\n" + _render_table(["Argument", "Meaning"], rows)


def _build_parameter_row(parameter: click.Parameter) -> list[str]:
    if isinstance(parameter, click.Argument):
        label = parameter.human_readable_name.strip("[].")
    else:
        label = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return [f"`{label}`", parameter.help or ""]


def _render_settings() -> str:
    rows = [
        [f"`{name}`", json.dumps(field_info.default), field_info.description or ""]
        for name, field_info in settings.SETTING_FIELDS.items()
    ]
    return _render_table(["Setting", "Default", "Meaning"], rows)


def main() -> None:
    """Write every generated file."""
    for path, text in generate_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
