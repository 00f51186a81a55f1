"""The expiry of the dashboard's tickets and token."""

import socket

import pytest

from ncp_broker.api.dashboard_auth import DashboardAuthenticator


@pytest.fixture
def create_authenticator(home, clock):
    authenticators = []

    def create_authenticator():
        authenticators.append(DashboardAuthenticator(home.dashboard_file, clock))
        return authenticators[-1]

    yield create_authenticator
    for authenticator in authenticators:
        if authenticator.listening_socket:
            authenticator.listening_socket.close()


def test_a_ticket_works_once_and_for_an_hour(create_authenticator, clock):
    authenticator = create_authenticator()
    first_ticket = authenticator.issue_ticket("ncp", {})
    second_ticket = authenticator.issue_ticket("ncp", {})
    assert authenticator.redeem_ticket(first_ticket)
    assert not authenticator.redeem_ticket(first_ticket)
    clock.advance_time(hours=1, seconds=1)
    assert not authenticator.redeem_ticket(second_ticket)


@pytest.mark.parametrize(("unused_hours", "is_restored"), [(23, True), (25, False)])
def test_the_next_broker_keeps_the_secret_for_a_day(create_authenticator, clock, unused_hours, is_restored):
    previous = create_authenticator()
    ticket = previous.issue_ticket("ncp", {})
    previous.listening_socket.close()
    clock.advance_time(hours=unused_hours)
    authenticator = create_authenticator()
    authenticator.restore_listener()
    assert (authenticator.credentials.secret == previous.credentials.secret) == is_restored
    assert (authenticator.listening_socket is not None) == is_restored
    assert authenticator.token != previous.token
    assert not authenticator.redeem_ticket(ticket)


def test_the_port_is_abandoned_while_another_process_holds_a_connection_on_it(create_authenticator):
    previous = create_authenticator()
    previous.issue_ticket("ncp", {})
    with socket.create_connection(previous.listening_socket.getsockname()), previous.listening_socket.accept()[0]:
        previous.listening_socket.close()
        authenticator = create_authenticator()
        authenticator.restore_listener()
    assert authenticator.listening_socket is None
