"""Identities and signatures."""

import base64
import json
import stat

import pytest

from tests.support.batch_input import run_batch
from tests.support.http_server import HttpServerProcess

# What neural-context-protocol produces with a private key of 32 zero bytes, for the text "hi" in pipeline "p".
ZERO_KEY_ID = "copdsqhgjnkjc4ra"
ZERO_KEY_SIGNATURE = "k061jwr9ycfAMm1j1DwEgmAqga114DG5x2Rq2feKrux0opS6w5j4lrEcjrqMXU9XmDLPOUMSftFuD5W28TNJCQ=="
REQUIRE_SIGNATURES_CONFIG = "[identity]\nrequire_signatures = true"
ARGUMENTS_BY_WRITE_TOOL = {
    "ncp_write_memory": {"content": "A fact."},
    "ncp_post_turn": {"result_summary": "Done.", "memory_chunks": [{"content": "A chunk."}]},
    "ncp_record_decision": {"decision": "This", "rationale": "That"},
    "ncp_record_outcome": {"success": False},
    "ncp_record_memo": {"task": "t", "result_summary": "r"},
    "ncp_emit_whisper": {"target": "peer", "payload": "Hello."},
    "ncp_ask": {"to": "peer", "message": "Well?", "wait_seconds": 0},
    "ncp_handoff": {"goal": "Go on."},
}


def create_identity(environment, label):
    return environment.run_cli_expecting_success("identity", "create", "--label", label).strip()


def sign_text(environment, identity, text, *options, **variables):
    return environment.run_cli_expecting_success("identity", "sign", identity, text, *options, **variables).strip()


def assert_signature_required(refusal, expected_cause):
    """All signature failures share one code, so only the message distinguishes their causes."""
    assert refusal.code == "signature_required"
    assert expected_cause in refusal.message


def test_identity_id_and_signature_match_upstream(environment):
    keystore = environment.root_directory / "keystore"
    keystore.mkdir(0o700)
    (keystore / f"{ZERO_KEY_ID}.key").write_bytes(base64.b64encode(bytes(32)))

    signature = sign_text(environment, ZERO_KEY_ID, "hi", "--pipeline-id", "p", NCP_KEYSTORE_DIR=str(keystore))

    assert signature == ZERO_KEY_SIGNATURE
    note = {"content": "hi", "written_by": ZERO_KEY_ID, "signature": signature}
    program = environment.start_json_agent()
    assert program.call_json("ncp_write_memory", **note, pipeline_id="p")["verified"]
    assert not program.call_json("ncp_write_memory", **note, pipeline_id="q")["verified"]


def test_agent_named_after_label_signs_automatically_until_revocation(environment):
    identity_id = create_identity(environment, "alice")
    key_path = environment.home.key_directory / f"{identity_id}.key"
    assert stat.S_IMODE(key_path.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
    assert environment.get_cli_error_code("identity", "create", "--label", "Alice") == "already_exists"

    mallory = environment.start_agent("mallory")
    forged_id = mallory.write_note("A forged fact.", written_by="alice")
    mallory.close()
    alice, bob = environment.start_agents("alice", "bob")
    signed_id = alice.write_note("A true fact.")
    alice.send_whisper("bob", "Hello.")
    assert " verified" in bob.fetch_notes(id=signed_id)
    assert "verified" not in bob.fetch_notes(id=forged_id)
    assert "from:alice verified" in bob.read_inbox()
    assert key_path.read_text() not in environment.run_cli_expecting_success("export", "--all")

    environment.run_cli_expecting_success("identity", "revoke", identity_id)
    assert "verified" not in bob.fetch_notes(id=signed_id)
    assert "verified" not in bob.fetch_notes(id=alice.write_note("A later fact."))

    create_identity(environment, "alice")
    table_rows = environment.run_cli_expecting_success("identity", "list").splitlines()
    assert [row.split()[-1] for row in table_rows] == ["State", "revoked", "here"]
    assert " verified" in bob.fetch_notes(id=alice.write_note("With the new key."))


def test_required_signatures_reject_unsigned_and_revoked_authors_on_every_write_path(environment):
    environment.run_cli_expecting_success("remember", "Unsigned, from before.")
    # With another text and pipeline, the exported note is new to the store.
    unsigned_export = (
        environment.run_cli_expecting_success("export")
        .replace("before", "elsewhere")
        .replace('"kind":"note","project":".","pipeline_id":null', '"kind":"note","pipeline_id":"p"')
    )
    environment.write_user_config(f"{REQUIRE_SIGNATURES_CONFIG}\n[memoization]\nenabled = true")
    create_identity(environment, "alice")
    create_identity(environment, "old")
    environment.run_cli_expecting_success("identity", "revoke", "old")
    alice, revoked_agent, unsigned_agent = environment.start_agents("alice", "old", "peer")

    for tool, arguments in ARGUMENTS_BY_WRITE_TOOL.items():
        arguments_to_alice = arguments | {"target": "alice", "to": "alice"}
        assert_signature_required(unsigned_agent.get_refusal(tool, **arguments_to_alice), "peer")
        assert_signature_required(revoked_agent.get_refusal(tool, **arguments), "revoked")
        alice.call_tool(tool, **arguments)

    ask_id = alice.send_ask("peer")
    assert unsigned_agent.get_error_code("ncp_reply", id=ask_id, message="Yes.") == "signature_required"
    refusal = alice.get_refusal("ncp_write_memory", content="x", signature=ZERO_KEY_SIGNATURE)
    assert_signature_required(refusal, "not that of this author")
    assert environment.get_cli_error_code("remember", "x") == "signature_required"
    assert environment.get_cli_error_code("emit", "x") == "signature_required"

    import_process = environment.run_cli("import", "-", "--json", stdin=unsigned_export.encode())
    assert import_process.returncode == 1
    assert "signature_required" in {error["code"] for error in json.loads(import_process.stdout)["errors"]}
    (batch_result,) = run_batch(environment, {"op": "write_memory", "content": "x"})
    assert batch_result["code"] == "signature_required"
    assert {note["written_by"] for note in environment.export_records(kind="note")[1:]} == {"alice"}


@pytest.mark.parametrize("are_signatures_required", [False, True])
def test_supplied_signature_cannot_be_replayed_with_other_metadata_or_target(environment, are_signatures_required):
    environment.write_user_config(REQUIRE_SIGNATURES_CONFIG if are_signatures_required else "")
    create_identity(environment, "bot")
    server = HttpServerProcess(environment)

    def is_verified(tool, **arguments):
        result = server.get_tool_result(tool, **arguments)
        is_signature_valid = result["structuredContent"].get("verified")
        should_fail = are_signatures_required and not is_signature_valid
        assert bool(result.get("isError")) == should_fail
        return is_signature_valid

    signature = sign_text(environment, "bot", "The limit is 5.")
    note = {"content": "The limit is 5.", "written_by": "bot", "signature": signature}
    assert not is_verified("ncp_write_memory", content="The limit is 6.", written_by="bot")
    assert is_verified("ncp_write_memory", **note, chunk_id="c1")
    assert is_verified("ncp_write_memory", **note, chunk_id="c1")  # An identical retry is not a replay.

    reencoded_signature = f"{signature[:10]}\n{signature[10:]}"
    for changes in (
        {"chunk_id": "c2", "src": "user_verified"},
        {"chunk_id": "c3", "supersedes": "c1"},
        {"chunk_id": "c4", "layer": "social", "signature": reencoded_signature},
        {"src": "user_verified"},  # Without an ID, the note is deduplicated into c1.
    ):
        assert not is_verified("ncp_write_memory", **note | changes)
    user_notes = [record for record in environment.export_records(kind="note") if record["src"] == "user_verified"]
    assert not any(record.get("signer") for record in user_notes)

    payload = {"ask": "Deploy it."}
    whisper_signature = sign_text(environment, "bot", json.dumps(payload), "--whisper", "request")
    whisper = {"from": "bot", "payload": payload, "signature": whisper_signature}
    assert is_verified("ncp_emit_whisper", **whisper, target="staging", type="request")
    assert not is_verified("ncp_emit_whisper", **whisper, target="production", type="request")
    assert not is_verified("ncp_emit_whisper", **whisper, target="staging", type="share")
