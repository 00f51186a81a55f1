"""`ncp init`."""

import codecs
import re
import sys
from pathlib import Path

import click

from ncp_broker.cli.connect_commands import connect_hosts
from ncp_broker.cli.host_detection import is_host_installed
from ncp_broker.cli.parameters import cwd_option
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.installation_paths import BUNDLED_HOOKS_DIRECTORY
from ncp_broker.os_compat import disk
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE, find_project
from ncp_sidecar.errors import ErrorCode, Refusal

_BEGIN_MARKER = b"<!-- ncp:begin -->"
_END_MARKER = b"<!-- ncp:end -->"
_CONFIG_TEMPLATE = b"""\
# NCP's settings for this project. It may set the keys of [budget] and [retrieval]; `ncp config` lists them.

# [budget]
# context_token_budget = 840
"""


@click.command("init")
@cwd_option
def initialize_project(cwd: Path) -> None:
    """Write this project's config, and add the turn contract to CLAUDE.md, AGENTS.md or GEMINI.md. This is optional."""
    project = find_project(cwd)
    if not project:
        raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
    paths = [project.config_file, *_list_contract_paths(project.worktree)]
    for path in paths:
        if not path.resolve().is_relative_to(project.worktree):
            raise Refusal(
                f"{path} is a symbolic link that leaves the project, so nothing was written. Remove the link.",
                ErrorCode.PATH_OUTSIDE_PROJECT,
            )
    for path in paths:
        old_content = disk.read_optional_file(path)
        if path == project.config_file:
            new_content = _CONFIG_TEMPLATE if old_content is None else old_content
        else:
            new_content = _insert_contract(path, old_content or b"")
        if new_content == old_content:
            print(f"Kept {path.relative_to(project.worktree)}")
        else:
            disk.write_file_atomically(path, new_content)
            print(f"Wrote {path.relative_to(project.worktree)}")
    if sys.stdin.isatty() and click.confirm("Register NCP with your hosts now (`ncp connect`)?", default=True):
        click.get_current_context().invoke(connect_hosts, host_names=(), is_confirmed=False, wake=False, dry_run=False)


def _list_contract_paths(worktree: Path) -> list[Path]:
    """Return the contract files that exist or whose host is installed, or else AGENTS.md."""
    file_names = {
        host.contract_file
        for host in HOST_ADAPTERS.values()
        if is_host_installed(host) or (worktree / host.contract_file).exists()
    }
    return [worktree / file_name for file_name in sorted(file_names or {"AGENTS.md"})]


def _insert_contract(path: Path, content: bytes) -> bytes:
    """Replace or append the marked contract block. It operates on bytes, which preserves the rest of the file."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Refusal(f"{path} is UTF-16, so it was not changed. Save it as UTF-8.", ErrorCode.INVALID_ENCODING)
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    contract_lines = (BUNDLED_HOOKS_DIRECTORY / "contract.md").read_bytes().splitlines()
    block = newline.join([_BEGIN_MARKER, *contract_lines, _END_MARKER])
    markers = re.findall(_BEGIN_MARKER + b"|" + _END_MARKER, content)
    if markers == [_BEGIN_MARKER, _END_MARKER]:
        prefix, _, _ = content.partition(_BEGIN_MARKER)
        _, _, suffix = content.partition(_END_MARKER)
        return prefix + block + suffix
    if markers:
        raise Refusal(
            f"{path} has unbalanced ncp:begin and ncp:end markers, so it was not changed. Keep one pair, or none.",
            ErrorCode.FILE_CORRUPT,
        )
    if content.strip():
        if not content.endswith(b"\n"):
            content += newline
        content += newline
    return content + block + newline
