"""The agent names under which a client may act."""

import asyncio

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import ChatIdentity
from ncp_broker.services.name_authorization import RESERVED_AGENT_NAMES, NameRequest, authorize_name
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.settings import Settings
from ncp_sidecar.errors import ErrorCode, Refusal


@pytest.fixture
def own_chat(create_chat):
    return create_chat("ada")


@pytest.fixture
def request_name(store, own_chat):
    """Return a function that requests a name for the client "client-1", whose chat is `own_chat`."""
    identity = ChatIdentity(own_chat.key, own_chat.project, own_chat.working_directory, own_chat.agent)
    presence = PresenceTracker(store, Settings)
    presence.connected_client_ids.update(["client-1", "client-2"])

    def request_name(name, *, pipeline=""):
        request = NameRequest(identity, name, "client-1", pipeline, Settings())
        return asyncio.run(authorize_name(store, presence, request))

    return request_name


def get_error_code(request_name, name):
    with pytest.raises(Refusal) as error:
        request_name(name)
    return error.value.code


def test_the_own_name_and_address_resolve_to_the_own_chat(request_name, own_chat):
    assert {request_name(name).key for name in (None, "ADA", own_chat.address)} == {own_chat.key}


def test_a_role_has_one_key_in_each_pipeline(request_name, own_chat):
    role = request_name("Fixer")
    assert role.agent == "Fixer"
    assert role.key != own_chat.key
    assert request_name("fixer").key == role.key
    assert request_name("fixer", pipeline="release").key != role.key


@pytest.mark.parametrize("name", [*RESERVED_AGENT_NAMES, "User", "user-1a2b"])
def test_a_reserved_name_is_refused(request_name, name):
    assert get_error_code(request_name, name) == ErrorCode.NAME_UNAVAILABLE


def test_the_name_and_address_of_another_clients_chat_are_refused(db, create_chat, request_name):
    peer = chat_records.update_chat(db, create_chat("bo"), client_id="client-2")
    assert get_error_code(request_name, "bo") == ErrorCode.NAME_UNAVAILABLE
    assert get_error_code(request_name, peer.address) == ErrorCode.NAME_UNAVAILABLE


def test_a_client_may_use_the_address_of_its_own_role(db, create_chat, request_name):
    role = chat_records.update_chat(db, create_chat("fixer"), client_id="client-1")
    assert request_name(role.address).key == role.key


def test_a_chat_that_requires_approval_cannot_take_a_role(db, own_chat, request_name):
    chat_records.update_chat(db, own_chat, requires_approval=True)
    assert get_error_code(request_name, "fixer") == ErrorCode.NOT_PERMITTED
