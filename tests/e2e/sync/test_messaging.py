"""Whispers, asks and handoffs between machines."""

import re

import pytest

from tests.support.cluster import wait_for_peer
from tests.support.environment import parse_message_ids, wait_until
from tests.support.fake_host import FakeHostChat


@pytest.fixture
def laptop(sync_cluster):
    return sync_cluster.add_machine("laptop")


@pytest.fixture
def devbox(sync_cluster):
    return sync_cluster.add_machine("devbox")


@pytest.fixture
def peers(laptop, devbox):
    """Provide the agents `fixer` on the laptop and `tester` on the devbox, once each lists the other."""
    (fixer,) = laptop.start_agents("fixer")
    (tester,) = devbox.start_agents("tester")
    wait_for_peer(fixer, tester, devbox)
    wait_for_peer(tester, fixer, laptop)
    return fixer, tester


def wait_for_message_ids(agent):
    return parse_message_ids(agent.read_inbox(wait_seconds=30))


def wait_until_peer_is_unlisted(agent, peer_name):
    wait_until(lambda: peer_name not in agent.call_tool("ncp_peers"))


def test_agent_name_is_routed_to_remote_machine_and_server_drops_delivered_mail(sync_cluster, laptop, devbox, peers):
    fixer, tester = peers
    assert re.search(r"peer:tester-\w+\.devbox agent:tester .*machine:devbox", fixer.call_tool("ncp_peers"))

    whisper_id = fixer.send_whisper("tester", "The build is green.")
    inbox = tester.read_inbox(wait_seconds=30)
    assert parse_message_ids(inbox) == [whisper_id]
    assert f"from:fixer chat:{fixer.address}.laptop" in inbox

    ask_request_id = fixer.start_tool_call("ncp_ask", to="tester", message="Which port?", wait_seconds=50)
    tester.reply_to_next_ask("5433.")
    assert re.search(r"state:answered.*5433", fixer.wait_for_tool_text(ask_request_id), re.DOTALL)
    state_sql = "SELECT state FROM deliveries JOIN messages ON seq = message WHERE messages.id = ?"
    wait_until(lambda: laptop.query_rows(state_sql, whisper_id) == [("acknowledged",)])

    tester.close()
    wait_until_peer_is_unlisted(fixer, "tester")
    queued_id = fixer.send_whisper("tester", "For the next one.")
    assert wait_for_message_ids(devbox.start_agent("tester")) == [queued_id]
    assert "green" not in sync_cluster.read_log_text()


def test_remote_task_or_wake_requires_link_on_receiving_machine(sync_cluster, laptop, devbox):
    (manager,) = laptop.start_agents("manager")
    worker = FakeHostChat(devbox.environment, "claude")
    worker.submit_prompt()
    worker_address = wait_for_peer(manager, worker, devbox)
    manager_address = wait_for_peer(worker, manager, laptop)

    laptop.run_cli_expecting_success("link", "manager", worker_address)
    assert "state:refused" in manager.call_tool("ncp_ask", to="claude", message="Deploy.", kind="task", wait_seconds=50)

    manager.send_whisper("claude", "Stop!", signals={"urgency": 1, "inhibition": 1})
    sync_cluster.wait_until_synced()
    denial_reason, added_context = worker.run_tool("Bash", {"command": "ls"})
    assert not denial_reason
    assert "from another agent" in added_context
    assert "manager" not in added_context
    assert not worker.get_hook_output("Stop")
    devbox.run_cli_expecting_success("chat", "claude", "--wake")
    assert not devbox.query_rows("SELECT 1 FROM wakes")

    devbox.run_cli_expecting_success("link", "claude", manager_address)
    assert "Deploy" not in devbox.run_cli_expecting_success("export")
    manager.send_ask("claude", "Deploy.", kind="task")
    wait_until(lambda: devbox.query_rows("SELECT 1 FROM wakes"))
    assert "kind:task" in worker.call_tool("ncp_inbox")


def test_hang_up_refuses_remote_mail_and_notifies_sender(laptop, peers):
    fixer, tester = peers
    ask_id = fixer.send_ask("tester")
    assert wait_for_message_ids(tester) == [ask_id]

    tester.call_tool("ncp_hang_up", peer="fixer")
    assert "state:refused" in fixer.read_inbox(wait_seconds=30)

    fixer.send_whisper("tester", "Hello?")
    assert "was refused" in fixer.read_inbox(wait_seconds=30)
    assert not parse_message_ids(tester.read_inbox())

    (outsider,) = laptop.start_agents("outsider", cwd=laptop.create_directory())
    assert laptop.get_cli_error_code("link", outsider.address, f"{tester.address}.devbox") == "not_permitted"


def test_held_message_is_replicated_only_after_approval(sync_cluster, laptop, peers):
    fixer, tester = peers
    laptop.run_cli_expecting_success("chat", "fixer", "--sending", "ask-first")
    denied_id = fixer.send_whisper("tester", "Denied words.")
    allowed_id = fixer.send_whisper("tester", "Allowed words.")
    sync_cluster.wait_until_synced()
    assert not sync_cluster.query_rows("SELECT 1 FROM ncp.log WHERE kind = 'message'")

    laptop.run_cli_expecting_success("deny", denied_id)
    laptop.run_cli_expecting_success("allow", allowed_id)

    assert wait_for_message_ids(tester) == [allowed_id]


def test_remote_user_is_addressed_with_machine_name(laptop, peers):
    _, tester = peers

    laptop.run_cli("ask", "tester", "What are you doing?", "--wait-seconds", "0")
    inbox = tester.read_inbox(wait_seconds=30)
    assert "from:user.laptop" in inbox

    tester.call_tool("ncp_reply", id=parse_message_ids(inbox)[0], message="Testing.")
    wait_until(lambda: "Testing." in laptop.run_cli_expecting_success("inbox"))

    assert "goes to laptop" in tester.call_tool("ncp_emit_whisper", target="user.laptop", payload="Done now.")
    wait_until(lambda: "Done now." in laptop.run_cli_expecting_success("inbox"))


def test_renamed_machine_keeps_its_chats(devbox, peers):
    fixer, tester = peers

    devbox.name = "rack"
    devbox.join_project()

    whisper_id = fixer.send_whisper(wait_for_peer(fixer, tester, devbox), "Still there?")
    assert wait_for_message_ids(tester) == [whisper_id]
    assert "devbox" not in fixer.call_tool("ncp_peers")


def test_mail_sent_offline_is_delivered_once_despite_clock_skew(sync_cluster, laptop):
    devbox = sync_cluster.add_machine("devbox", should_join=False)
    advance_clock = devbox.start_broker_with_clock()
    advance_clock(hours=48)
    devbox.join_project()
    (fixer,) = laptop.start_agents("fixer")
    (tester,) = devbox.start_agents("tester")
    wait_for_peer(fixer, tester, devbox)

    laptop.proxy.drop_connections()
    whisper_id = fixer.send_whisper("tester", "Good for ten minutes.", ttl_seconds=600)
    wait_until(lambda: laptop.get_sync_status()["problem"])
    assert re.search(r"offline.* 1 change", laptop.run_cli_expecting_success("sync", "status"), re.DOTALL)
    assert "sync server" in fixer.call_tool("ncp_peers")
    assert "offline" in laptop.run_cli_expecting_success("status")

    laptop.proxy.should_drop_next_ack = True
    laptop.proxy.accept_connections()
    inbox = tester.read_inbox(wait_seconds=30)
    assert parse_message_ids(inbox) == [whisper_id]
    assert "age:<1m" in inbox

    sync_cluster.wait_until_synced()
    assert not laptop.proxy.should_drop_next_ack
    assert not parse_message_ids(tester.read_inbox())


def test_answer_is_delivered_after_ask_has_expired_locally(sync_cluster, devbox):
    laptop = sync_cluster.add_machine("laptop", "[mail]\nask_hours = 1", should_join=False)
    advance_clock = laptop.start_broker_with_clock()
    laptop.join_project()
    (fixer,) = laptop.start_agents("fixer")
    (tester,) = devbox.start_agents("tester")
    wait_for_peer(fixer, tester, devbox)
    ask_id = fixer.send_ask("tester")
    assert wait_for_message_ids(tester) == [ask_id]
    devbox.proxy.drop_connections()
    tester.call_tool("ncp_reply", id=ask_id, message="A late answer.")

    advance_clock(hours=2)
    fixer.send_ask("tester")  # A new ask makes the broker check its deadlines.
    assert "state:expired" in fixer.read_inbox(wait_seconds=30)

    devbox.proxy.accept_connections()
    assert "A late answer." in fixer.read_inbox(wait_seconds=30)


def test_handoff_is_listed_on_every_machine_until_it_is_opened(sync_cluster, laptop, devbox, peers):
    fixer, tester = peers
    goal = "Stop the ACH timeouts."
    fixer.write_note("The ACH timeout is 60 s.")
    handoff_id = re.search(r"handoff:(\S+)", fixer.call_tool("ncp_handoff", goal=goal))[1]
    third_machine = sync_cluster.add_machine("third")
    observer = third_machine.start_agent("observer")
    sync_cluster.wait_until_synced()
    assert handoff_id in observer.call_tool("ncp_handoff")

    handoff_text = tester.call_tool("ncp_handoff", open=handoff_id)
    assert goal in handoff_text
    assert "The ACH timeout is 60 s." in handoff_text
    assert f"{tester.address}.devbox has taken over" in fixer.read_inbox(wait_seconds=30)
    sync_cluster.wait_until_synced()
    assert handoff_id not in observer.call_tool("ncp_handoff")

    # Only an erasure on the sender's machine is replicated.
    third_machine.run_cli_expecting_success("forget", handoff_id, "--yes")
    sync_cluster.wait_until_synced()
    assert "Stop the ACH" in sync_cluster.read_log_text()
    laptop.run_cli_expecting_success("forget", handoff_id, "--yes")
    sync_cluster.wait_until_synced()
    assert "Stop the ACH" not in sync_cluster.read_log_text()
    assert "Stop the ACH" not in devbox.run_cli_expecting_success("export")


def test_remote_chats_close_on_heartbeat_timeout_or_leave(sync_cluster, devbox, peers):
    fixer, tester = peers

    devbox.proxy.drop_connections()
    sync_cluster.query_rows("UPDATE ncp.machines SET seen_at = seen_at - interval '2 minutes' WHERE name = 'devbox'")
    fixer.write_note("A change.")  # Any exchange with the server refreshes the list of machines.
    wait_until_peer_is_unlisted(fixer, "tester")

    devbox.proxy.accept_connections()
    wait_for_peer(fixer, tester, devbox)

    devbox.run_cli_expecting_success("sync", "leave")
    wait_until_peer_is_unlisted(fixer, "tester")
    assert "fixer" not in tester.call_tool("ncp_peers")
    assert tester.get_error_code("ncp_emit_whisper", target="user.laptop", payload="Hello?") == "not_shared"
