"""Who is notified of a change to a watched file."""

import pytest

from ncp_broker.coordination import file_watches
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.file_watches import WatchPurpose
from ncp_broker.messaging import inbox
from ncp_broker.services.file_change_reports import AttributedChange, detect_changes, report_changes


@pytest.fixture
def watching_chat(db, create_chat, location):
    chat = create_chat("ada")
    target = ClaimTarget(location.working_directory, "*.txt")
    scan = file_watches.scan_watch_target(target, WatchPurpose.WATCH)
    file_watches.create_file_watch(db, WatchPurpose.WATCH, chat, target, scan)
    return chat


def write_and_report(db, location, file_names, editor):
    for name in file_names:
        (location.project.worktree / name).write_text("content")
    changes = detect_changes(db, file_watches.list_active_file_watches(db))
    report_changes(db, [AttributedChange(change, dict.fromkeys(change.paths, editor)) for change in changes])


def test_changes_by_an_unknown_editor_send_one_notice_and_end_the_watch(db, location, watching_chat):
    write_and_report(db, location, ["a.txt", "b.txt"], editor=None)
    assert inbox.count_waiting_deliveries(db, watching_chat, "") == 1
    assert file_watches.list_active_file_watches(db) == []


def test_a_chats_own_change_sends_no_notice_and_keeps_the_watch(db, location, watching_chat):
    write_and_report(db, location, ["a.txt"], editor=watching_chat)
    assert inbox.count_waiting_deliveries(db, watching_chat, "") == 0
    assert len(file_watches.list_active_file_watches(db)) == 1
