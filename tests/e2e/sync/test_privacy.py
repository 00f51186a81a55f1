"""Only what the consent prompt of `ncp sync join` lists reaches the server."""

import json
import re
import socket

from tests.support.cluster import wait_for_peer
from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository

CHAT_FIELDS = {"address", "agent", "host", "pipeline"}
NOTE_STATE_FIELDS = {"src", "base_trust", "refreshed_at", "signer", "signature", "files", "anchors"}
# A field may be added here only if the consent prompt and docs/machines.md cover it.
FIELDS_BY_ENTRY_KIND = {
    "identity": {"kind", "id", "public_key", "label", "created_at", "revoked_at"},
    "note": {
        *("kind", "pipeline_id", "id", "content", "original", "layer", "written_by", "trust", "drift", "generation"),
        *("created_at", "valid_from", "valid_to", "decision", *NOTE_STATE_FIELDS),
    },
    "repeat": {"note", *NOTE_STATE_FIELDS},
    "author": {
        *("kind", "note", "created_at", "written_by", "src", "base_trust", "layer", "drift", "signer", "signature"),
        *("files", "edge_types"),
    },
    "vector": {"note", "start", "length", "model"},
    "edge": {"src", "type", "dst", "weight"},
    "dispute": {"note", "is_disputed", "nonce"},
    "outcome": {"kind", "id", "success", "weight", "remark", "at"},
    "evidence": {"type", "source", "author", "amount", "note"},
    "erasure": {"note"},
    "message": {
        *("id", "type", "detail", "ref", "confidence", "pipeline", "signer", "signature", "text", "sender", "to"),
        *("ttl", "nmp"),
    },
    "receipt": {"message", "to", "state"},
    "taking": {"message", "taker", "is_waiting", "nonce"},
}


def write_private_records(machine, chat):
    """Put a marker in each kind of text that the prompt does not list."""
    chat.submit_prompt("PRIVATE prompt")
    chat.append_transcript({"type": "user", "message": {"role": "user", "content": "PRIVATE transcript"}})
    chat.run_shell_tool("echo PRIVATE command")
    chat.call_tool("ncp_get_context", task="PRIVATE task", intent="PRIVATE intent", tried=["PRIVATE attempt"])
    chat.call_tool("ncp_claim", paths=["PRIVATE-claim.py"], reason="PRIVATE reason")
    chat.call_tool("ncp_post_turn", task="PRIVATE turn", result_summary="PRIVATE summary", result_full="PRIVATE result")
    chat.call_tool("ncp_record_memo", task="PRIVATE memo", result_summary="PRIVATE memo result")
    chat.call_tool("ncp_emit_whisper", target="user", payload="PRIVATE local mail")
    machine.run_cli_expecting_success("remember", "--global", "PRIVATE global note")


def write_shared_records(machine, chat, remote_address):
    """Cause an entry of each kind that a sender writes, with private values in the arguments that allow them."""
    files = ["pay.py", str(machine.project / "pay.py"), "/PRIVATE/a.py", "../PRIVATE/b.py", "~/PRIVATE/c.py"]
    for _ in range(2):
        chat.call_tool("ncp_write_memory", content="The limit is 3.", chunk_id="limit", files=files)
    machine.run_cli_expecting_success("confirm", "limit")
    chat.call_as_subagent("ncp_write_memory", content="So retries stop.", chunk_id="retries", caused_by="limit")
    chat.call_tool("ncp_record_decision", decision="Retry twice.", rationale="The gateway is slow.", tags=["retry"])
    chat.call_tool("ncp_record_outcome", success=False, chunk_ids=["retries"])
    chat.call_tool("ncp_emit_whisper", target="user", payload="PRIVATE dissent", type="dissent", ref="retries")
    chat.call_tool("ncp_write_memory", content="PRIVATE erased note", chunk_id="erased")
    machine.run_cli_expecting_success("forget", "erased", "--yes")
    chat.edit_file("pay.py", "LIMIT = 4\n")
    chat.call_tool("ncp_ask", to=remote_address, message="Please look.", kind="review", wait_seconds=0)
    chat.call_as_subagent("ncp_emit_whisper", target=remote_address, payload="From a subagent.")


def test_server_has_only_the_listed_fields_and_no_private_value(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", "[memoization]\nenabled = true", has_model=True)
    devbox = sync_cluster.add_machine("devbox")
    GitRepository.create_with_files(laptop.environment, {"pay.py": "LIMIT = 3\n"})
    laptop.run_cli_expecting_success("identity", "create", "--label", "claude")
    chat = FakeHostChat(laptop.environment, "claude")
    chat.submit_prompt()
    (reviewer,) = devbox.start_agents("reviewer")
    reviewer_address = wait_for_peer(chat, reviewer, devbox)
    reviewer.send_whisper(wait_for_peer(reviewer, chat, laptop), "Hello.")
    handoff_id = re.search(r"handoff:(\S+)", reviewer.call_tool("ncp_handoff", goal="Raise the limit."))[1]
    sync_cluster.wait_until_synced()
    devbox.proxy.drop_connections()  # The server keeps the mail for a machine that is offline.

    write_private_records(laptop, chat)
    chat.call_tool("ncp_handoff", open=handoff_id)
    write_shared_records(laptop, chat, reviewer_address)
    laptop.wait_until_embedded()
    sync_cluster.wait_until_synced(laptop)

    server_text = sync_cluster.read_all_tables()
    assert "LIMIT = 4" in server_text
    private_values = [
        *("PRIVATE", chat.id, str(laptop.root_directory), sync_cluster.server.password),
        *(path.read_text().strip() for path in laptop.home.key_directory.iterdir()),
        *(vector.hex() for (vector,) in laptop.query_rows("SELECT vector FROM task_embeddings")),
    ]
    assert [value for value in private_values if value in server_text] == []
    assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", server_text)
    fields_by_kind = {}
    for kind, body in sync_cluster.query_rows("SELECT kind, body FROM ncp.log WHERE body IS NOT NULL"):
        fields_by_kind.setdefault(kind, set()).update(body)
        assert set(body.get("sender") or body.get("taker") or ()) <= {*CHAT_FIELDS, "parent"}
    assert fields_by_kind == FIELDS_BY_ENTRY_KIND

    chats_sql = "SELECT chats::text FROM ncp.machines WHERE name = 'laptop'"
    ((chats_json,),) = sync_cluster.query_rows(chats_sql)
    (published_chat,) = json.loads(chats_json)
    assert set(published_chat) == {*CHAT_FIELDS, "title", "model", "state"}
    assert published_chat["title"] == ""
    chat.get_hook_output("UserPromptSubmit", prompt="PRIVATE prompt", session_title="Raise the limit")
    wait_until(lambda: "Raise the limit" in repr(sync_cluster.query_rows(chats_sql)))
