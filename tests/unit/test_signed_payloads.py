"""The serializations of a whisper's payload that a signature of neural-context-protocol may cover."""

from ncp_broker.identity.signatures import list_signed_payload_forms


def test_json_payload_is_signed_as_ascii_with_default_fields():
    assert list_signed_payload_forms("share", '{"ask": "é"}')[0] == '{"ask":"\\u00e9","files":[],"slice":null}'


def test_text_payload_is_signed_as_ask_field():
    assert list_signed_payload_forms("request", "é")[0] == '{"slice":null,"files":[],"ask":"é"}'


def test_nudge_payload_is_signed_unchanged():
    assert list_signed_payload_forms("nudge", "{}") == ["{}"]
