"""The functions that are specific to macOS and Windows, as far as Linux can run them."""

import contextlib
import os
import socket
import struct
import sys
from pathlib import Path

import pytest

from ncp_broker.hosts import hook_commands
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.os_compat import subprocesses
from ncp_broker.store.connection import open_writer
from ncp_sidecar import unix
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths


def build_windows_stop_hook(host_name):
    paths = InstallationPaths(Path("/u/.host"), Path("/u"), Path("/a b"), HomePaths(Path("/it's")), is_windows=True)
    return HOST_ADAPTERS[host_name].build_hook_group(paths, "Stop")["hooks"][0]


def test_peer_uid_is_read_from_macos_credentials(monkeypatch):
    class FakeSocket:
        def getsockopt(self, level, option, size):
            xucred = struct.pack("IIh16I", 0, 501, 1, *[20] * 16)
            assert (level, option, size) == (0, 1, len(xucred))
            return xucred

    monkeypatch.setattr(sys, "platform", "darwin")

    assert unix.get_peer_uid(FakeSocket()) == 501


def test_send_does_not_block_with_macos_socket_buffer_size():
    sending_socket, receiving_socket = socket.socketpair()
    sending_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
    chunks = [os.urandom(100_000) for _ in range(5)]

    with contextlib.closing(unix.ByteStream(sending_socket)) as stream:
        assert not sending_socket.getblocking()
        for chunk in chunks:
            stream.send_bytes(chunk)
        with receiving_socket, receiving_socket.makefile("rb") as reader:
            assert reader.read(500_000) == b"".join(chunks)


def test_writer_connection_requests_full_fsync(tmp_path, clock):
    with contextlib.closing(open_writer(tmp_path / "ncp.db", clock)) as connection:
        assert connection.pragma("fullfsync") == 1
        assert connection.pragma("synchronous") == 2


def test_claude_hook_on_windows_needs_no_shell():
    hook = build_windows_stop_hook("claude")

    assert hook["command"] == "/a b/ncp-hook.exe"
    assert hook["args"] == ["claude", "--home", "/it's"]


@pytest.mark.parametrize("host_name", ["codex", "gemini"])
def test_other_hooks_on_windows_use_powershell(host_name):
    hook = build_windows_stop_hook(host_name)

    assert hook["command"] == (
        "Remove-Item Env:PYTHONHOME, Env:PYTHONPATH -ErrorAction Ignore; "
        f"try {{ & '/a b/ncp-hook.exe' '{host_name}' '--home' '/it''s' }} catch {{}}; exit 0"
    )


def test_powershell_command_escapes_typographic_quotes():
    assert "'it’’s $x'" in hook_commands.build_powershell_command("it’s $x", "codex", None)


def test_only_batch_files_reject_cmd_metacharacters():
    assert subprocesses.build_command("codex.cmd", ["a (b), `c`"]) == ["codex.cmd", "a (b), `c`"]
    assert subprocesses.build_command("codex.exe", ["a & b"]) == ["codex.exe", "a & b"]
    with pytest.raises(Refusal) as exception_info:
        subprocesses.build_command("codex.CMD", ["a & b"])
    assert exception_info.value.code == "invalid_argument"
