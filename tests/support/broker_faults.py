"""Faults that a test injects into a broker's process by passing one of these functions as `setup`."""

import collections
import os
from unittest import mock

import apsw

from ncp_broker.coordination import claims
from ncp_broker.daemon.streams import MessageSendStream
from ncp_broker.daemon.transcript_watcher import TranscriptWatcher
from ncp_broker.daemon.wake_dispatcher import WakeDispatcher
from ncp_broker.hosts import transcript_metadata
from ncp_broker.messaging import message_history
from ncp_broker.store import schema
from ncp_broker.sync import postgres_client

# SQLite unregisters a VFS when its Python object is garbage-collected.
_registered_file_systems = []


class InjectedError(Exception):
    """An unexpected exception, whose name a test can find in the broker's log."""


def _exit_process(*_arguments, **_keyword_arguments):
    os._exit(1)


def crash_before_response():
    """Exit instead of sending the first response, which is after its transaction has committed."""
    mock.patch.object(MessageSendStream, "send", _exit_process).start()


def crash_before_wake():
    """Exit after a wake has been recorded, and before the host is woken."""
    mock.patch.object(WakeDispatcher, "_wake_chat", _exit_process).start()


def drop_responses_containing(text):
    """Silently discard every response that contains `text`."""
    send_response = MessageSendStream.send

    async def send_unless_matching(stream, response):
        if text not in str(response):
            await send_response(stream, response)

    mock.patch.object(MessageSendStream, "send", send_unless_matching).start()


def fail_first_transcript_read():
    """Raise `InjectedError` in the first read of a transcript."""

    def raise_once(*_arguments, **_keyword_arguments):
        patcher.stop()
        raise InjectedError

    patcher = mock.patch.object(transcript_metadata, "read_new_records", raise_once)
    patcher.start()


def ignore_transcript_events():
    """Discard the file system's events for transcripts, as macOS and Windows do until a file is closed."""
    mock.patch.object(TranscriptWatcher, "is_relevant_path", return_value=False).start()


def add_store_migration():
    """Append a migration, so that the broker behaves like a later release."""
    schema.STORE_MIGRATIONS.append("CREATE TABLE added_by_later_release (value)")


def add_postgres_migration():
    """Append a migration of the sync server's schema, so that the broker behaves like a later release."""
    postgres_client.POSTGRES_MIGRATIONS.append("ALTER TABLE ncp.log ADD added_by_later_release int")


def fail_claim_listing():
    """Raise `InjectedError` whenever the active claims are listed."""
    mock.patch.object(claims, "list_active_claims", side_effect=InjectedError).start()


def minimize_conversation_scan():
    """Scan only one message for each requested conversation, so that few messages hide an older conversation."""
    mock.patch.object(message_history, "_SCANNED_MESSAGES_PER_THREAD", 1).start()


def fail_disk_operations(control_path, error_type):
    """Make SQLite's writes and syncs raise `error_type`.

    While the file `control_path` contains a number N, the Nth operation and all later ones fail. Operations are counted
    separately for each N. While the file is empty, none fails.
    """
    operation_counts = collections.Counter()

    def count_operation():
        if first_failing_index := control_path.read_text():
            operation_counts[first_failing_index] += 1
            if operation_counts[first_failing_index] >= int(first_failing_index):
                raise error_type

    class FailingFile(apsw.VFSFile):
        def xWrite(self, data, offset):  # noqa: N802
            count_operation()
            super().xWrite(data, offset)

        def xSync(self, flags):  # noqa: N802
            count_operation()
            super().xSync(flags)

    class FailingFileSystem(apsw.VFS):
        def xOpen(self, name, flags):  # noqa: N802
            return FailingFile("unix", name, flags)

    _registered_file_systems.append(FailingFileSystem("failing", "unix", makedefault=True))
