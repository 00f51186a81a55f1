"""Input validation: queries mask secrets, other text arguments reject them, and lookalikes are stored unchanged."""

from ncp_broker.api.manifest import flatten_schema
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import parse_note_ids
from tests.support.result_checks import FAKE_GITHUB_TOKEN, list_files_containing

REQUIRED_ARGUMENTS_BY_TOOL = {
    "ncp_write_memory": {"content": "fine"},
    "ncp_fetch": {"query": "fine"},
    "ncp_emit_whisper": {"target": "peer", "payload": "fine"},
    "ncp_post_turn": {"result_summary": "fine"},
    "ncp_ask": {"to": "peer", "message": "fine", "wait_seconds": 0},
    "ncp_reply": {"id": "m1", "message": "fine"},
    "ncp_hang_up": {"peer": "peer"},
    "ncp_handoff": {"goal": "fine"},
    "ncp_claim": {"paths": ["a.py"]},
    "ncp_search_my_chats": {"query": "fine"},
    "ncp_record_decision": {"decision": "fine", "rationale": "fine"},
    "ncp_record_outcome": {"success": True},
    "ncp_lookup_memo": {"task": "fine"},
    "ncp_record_memo": {"task": "fine", "result_summary": "fine"},
}
TIMESTAMP_ARGUMENTS = {"as_of", "valid_from", "valid_to"}
QUERY_ARGUMENTS = {
    ("ncp_get_context", "task"),
    ("ncp_get_context", "slot"),
    ("ncp_fetch", "query"),
    ("ncp_search_my_chats", "query"),
    ("ncp_lookup_memo", "task"),
    ("ncp_lookup_memo", "context"),
}


def generate_secret_arguments(operation):
    """Yield the name of each argument that takes free text or a list of it, and a value that contains a secret."""
    schema = operation.argument_model.model_json_schema()
    for name, property_schema in schema["properties"].items():
        argument_schema = flatten_schema(property_schema, schema)
        item_schema = argument_schema.get("items", argument_schema)
        if item_schema.get("type") == "string" and "enum" not in item_schema and name not in TIMESTAMP_ARGUMENTS:
            yield name, [FAKE_GITHUB_TOKEN] if "items" in argument_schema else FAKE_GITHUB_TOKEN


def generate_calls_with_secret():
    """Yield a tool name and arguments for each text argument of each tool, except for queries."""
    for tool, operation in OPERATIONS.items():
        if operation.audience != "agent":
            continue
        for name, value in generate_secret_arguments(operation):
            if (tool, name) in QUERY_ARGUMENTS:
                continue
            # `open` excludes the other arguments of `ncp_handoff`.
            required_arguments = {} if name == "open" else REQUIRED_ARGUMENTS_BY_TOOL.get(tool, {})
            yield tool, required_arguments | {name: value}
    finding = {"file": "a.py", "line": 1, "text": FAKE_GITHUB_TOKEN}
    yield "ncp_reply", REQUIRED_ARGUMENTS_BY_TOOL["ncp_reply"] | {"findings": [finding]}


def test_secret_in_any_text_argument_is_refused_and_not_stored(environment):
    environment.write_user_config("[memoization]\nenabled = true\n[embedding]\nenabled = false")
    agent, _ = environment.start_agents("agent", "peer")
    calls = list(generate_calls_with_secret())
    assert len(calls) > 101 - len(QUERY_ARGUMENTS)

    for tool, arguments in calls:
        refusal = agent.get_refusal(tool, **arguments)
        assert refusal.code == ErrorCode.SECRET_DETECTED, (tool, arguments)
        assert "GitHub" in refusal.message, (tool, arguments)
        assert FAKE_GITHUB_TOKEN not in refusal.message, (tool, arguments)

    assert list_files_containing(environment.home.path, FAKE_GITHUB_TOKEN) == []


def test_text_that_resembles_secret_or_terminal_noise_is_stored_unchanged(shared_environment):
    agent = shared_environment.start_agent()
    texts = [
        "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "550e8400-e29b-41d4-a716-446655440000",
        "risk-based-rollout-planning",
        'token = os.environ["TOKEN"]',
        '{"owner": null, "tags": []}',
        "retries += 1\nretries += 1",
        "95% of requests take under 20 ms",
    ]

    note_ids = [agent.write_note(text) for text in texts]

    assert [note["content"] for note in shared_environment.export_records(kind="note")] == texts
    assert [parse_note_ids(agent.fetch_notes(text))[0] for text in texts] == note_ids
