"""The dashboard's canvas: chat links, chat settings and held messages."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.browser import COUNT_MUTATIONS_SCRIPT, SET_HIDDEN_SCRIPT
from tests.support.dashboard_page import DashboardPage
from tests.support.environment import has_exited, parse_message_ids, parse_stored_note_id, wait_until
from tests.support.fake_host import FakeHostChat

# The Allow button of a card that has just moved is disabled for one second. This keeps it disabled.
SUPPRESS_ONE_SECOND_TIMERS_SCRIPT = """() => {
    const originalSetTimeout = setTimeout;
    window.setTimeout = (callback, delay, ...rest) => delay === 1000 || originalSetTimeout(callback, delay, ...rest);
}"""
# Records the name of each animation, with the address of its chat box or else its motion path.
RECORD_ANIMATIONS_SCRIPT = """() => {
    window.animations = [];
    addEventListener("animationstart", ({ animationName, target }) => {
        window.animations.push([animationName, target.closest(".box")?.ariaLabel ?? target.style.offsetPath]);
    });
}"""


@pytest.fixture
def unlinked_agents(environment):
    """Two agents in different projects, which have no chat link."""
    return environment.start_agent("fixer"), environment.start_agent("tester", cwd=environment.create_directory())


def start_agents_with_approval(environment):
    """Return the agents `sender`, whose messages are held for approval, and `reader`."""
    environment.write_user_config("[mail]\nhold_seconds = 600")
    agents = environment.start_agents("sender", "reader")
    environment.run_cli_expecting_success("chat", "sender", "--sending", "ask-first")
    return agents


def get_chat_position(page, address):
    return page.get_center_point(page.get_chat_box(address))


def parse_path_coordinates(svg_path):
    return [float(number) for number in re.findall(r"[\d.]+", svg_path)]


def test_dragged_link_animates_messages_until_it_is_deleted(open_dashboard, unlinked_agents):
    sender, recipient = unlinked_agents
    sender_address = sender.address
    recipient_address = recipient.address
    page = open_dashboard()
    link = page.get_chat_link(sender_address, recipient_address)
    assert sender.get_error_code("ncp_emit_whisper", target=recipient_address, payload="too early") == "no_line"

    page.drag_mouse(get_chat_position(page, sender_address), get_chat_position(page, recipient_address))
    expect(link).to_have_count(1)

    page.evaluate(RECORD_ANIMATIONS_SCRIPT)
    whisper_id = sender.send_whisper(recipient_address, "The build is green.")
    wait_until(lambda: page.evaluate("window.animations.length") == 3)
    animations = page.evaluate("window.animations")
    assert {target for name, target in animations if name == "blink"} == {sender_address, recipient_address}
    (motion_path,) = [target for name, target in animations if name == "travel"]
    link_path = link.locator("path").first.get_attribute("d")
    assert parse_path_coordinates(motion_path) == parse_path_coordinates(link_path)
    expect(page.get_chat_box(recipient_address).get_by_role("img", name="message: yes")).to_be_visible()
    assert parse_message_ids(recipient.read_inbox()) == [whisper_id]

    page.mouse.click(*page.get_center_point(link))
    page.keyboard.press("Delete")
    expect(link).to_have_count(0)
    assert sender.get_error_code("ncp_emit_whisper", target=recipient_address, payload="too late") == "no_line"


def test_link_dragged_from_port_pauses_when_chat_closes_and_is_removed_by_button(open_dashboard, unlinked_agents):
    fixer, tester = unlinked_agents
    fixer_address = fixer.address
    tester_address = tester.address
    page = open_dashboard()
    link = page.get_chat_link(fixer_address, tester_address)

    port = page.get_button(f"Draw a line from {fixer_address}")
    page.drag_mouse(page.get_center_point(port), get_chat_position(page, tester_address))
    expect(link).to_have_count(1)

    tester.close()
    expect(link).to_have_class(re.compile("paused"))
    expect(page.get_chat_box(tester_address).get_by_role("img", name="open: no")).to_be_visible()

    page.mouse.click(*page.get_center_point(link))
    page.get_button(re.compile("Hang up the line")).click()
    expect(page.get_chat_box(tester_address)).to_have_count(0)


def test_chat_positions_persist_after_move_and_new_chat(environment, open_dashboard):
    addresses = [agent.address for agent in environment.start_agents("a", "b", "c")]
    first_page = open_dashboard()
    (x, y), *other_positions = [get_chat_position(first_page, address) for address in addresses]
    new_position = (x + 30, y + 400)

    with first_page.expect_response("**/api/move"):
        first_page.drag_mouse((x, y), new_position)
    environment.start_agents("newcomer")

    for page in (first_page, open_dashboard()):
        expect(page.locator(".box")).to_have_count(4)
        assert [get_chat_position(page, address) for address in addresses] == [new_position, *other_positions]


def test_large_project_shows_only_links_of_hovered_chat(environment, open_dashboard):
    hovered_address = environment.start_agents(*"abcdefg")[-1].address
    page = open_dashboard()
    page.assert_text_visible("7 chats")
    expect(page.locator(".line")).to_have_count(0)

    page.get_chat_box(hovered_address).hover()

    expect(page.locator(".line")).to_have_count(6)


def test_chat_panel_saves_settings_confirms_wakes_and_releases_claims(environment, open_dashboard):
    chat = FakeHostChat(environment)
    chat.call_tool("ncp_claim", paths=["port:5432"])
    page = open_dashboard()
    page.get_chat_box(chat.address).click()

    for button_name in ("Worker", "Ask first"):
        page.get_button(button_name).click()
        expect(page.get_button(button_name)).to_have_attribute("aria-pressed", "true")
    page.get_button("On").click()
    page.assert_text_visible("spends your allowance")
    page.confirm_dialog("Cancel")
    assert chat.get_chat_settings().items() >= {"role": "worker", "sending": "ask-first", "wake": False}.items()

    page.get_button("On").click()
    page.confirm_dialog("Allow wakes")
    expect(page.get_button("On")).to_have_attribute("aria-pressed", "true")
    assert chat.get_chat_settings()["wake"]

    page.assert_text_visible("port:5432")
    page.get_button("Free its claims").click()
    page.assert_text_visible("Freed")
    assert environment.run_cli_json("claims")["claims"] == []


def test_held_messages_show_countdown_and_can_be_allowed_or_denied(environment, open_dashboard):
    sender, reader = start_agents_with_approval(environment)
    page = open_dashboard()
    allowed_id = sender.send_whisper("reader", "May I?")
    sender.send_whisper("reader", "And this?")
    cards = page.get_by_role("region", name="Held messages").get_by_role("article")
    expect(page.browser_page).to_have_title("(2) NCP")
    timer = cards.first.get_by_role("timer")
    expect(timer).not_to_have_text(timer.inner_text())

    page.get_button("Allow", cards.filter(has_text="May I?")).click()
    page.get_button("Deny", cards.filter(has_text="And this?")).click()

    expect(cards).to_have_count(0)
    assert parse_message_ids(reader.read_inbox()) == [allowed_id]
    assert "did not allow" in sender.read_inbox()


def test_canvas_is_operable_by_keyboard(open_dashboard, unlinked_agents):
    sender, recipient = unlinked_agents
    sender_address = sender.address
    recipient_address = recipient.address
    page = open_dashboard()
    link = page.get_chat_link(sender_address, recipient_address)
    sender_button = page.get_chat_box(sender_address).get_by_role("button").first
    recipient_button = page.get_chat_box(recipient_address).get_by_role("button").first

    page.focus_with_tab_key(page.get_button(f"Draw a line from {sender_address}")).press("Enter")
    page.focus_with_tab_key(recipient_button).press("Enter")
    expect(link).to_have_count(1)

    x, y = get_chat_position(page, recipient_address)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    wait_until(lambda: get_chat_position(page, recipient_address) == (x, y + 32))

    page.focus_with_tab_key(sender_button).press("Enter")
    page.focus_with_tab_key(page.get_button("Ask first")).press("Space")
    expect(page.get_chat_box(sender_address)).to_contain_text("asks first")
    page.keyboard.press("Escape")
    expect(sender_button).to_be_focused()

    whisper_id = sender.send_whisper(recipient_address, "This needs approval.")
    expect(page.get_button("Allow")).to_be_enabled()
    page.focus_with_tab_key(page.get_button("Allow")).press("Enter")
    assert parse_message_ids(recipient.read_inbox(wait_seconds=30)) == [whisper_id]

    page.focus_with_tab_key(link).press("Delete")
    expect(link).to_have_count(0)
    expect(sender_button).to_be_focused()


def test_page_reconnects_after_broker_crash_and_retries_pending_action(environment, open_dashboard):
    note_id = parse_stored_note_id(environment.run_cli_expecting_success("remember", "The page outlives the broker."))
    page = open_dashboard("Memory")
    page.get_button(re.compile("outlives")).click()
    page.get_button("Forget").click()
    broker = environment.get_broker_process()

    broker.kill()
    page.assert_text_visible("The broker has stopped")
    page.confirm_dialog("Forget")
    new_address = environment.start_agent("newcomer").address  # Starts a new broker.

    page.assert_text_visible("Forgotten.")
    expect(page.open_view("Team").get_chat_box(new_address)).to_be_visible()
    expect(page.get_by_text("The broker has stopped")).to_have_count(0)
    assert has_exited(broker)
    assert note_id not in environment.run_cli_expecting_success("export")


def test_hidden_tab_updates_only_its_title(environment, open_dashboard):
    sender, reader = environment.start_agents("sender", "reader")
    page = open_dashboard()
    expect(page.get_chat_box(reader.address)).to_be_visible()
    page.evaluate(SET_HIDDEN_SCRIPT, arg=True)
    page.evaluate(COUNT_MUTATIONS_SCRIPT)

    environment.run_cli_expecting_success("chat", "sender", "--sending", "ask-first")
    sender.send_whisper("reader", "Anyone there?")
    expect(page.browser_page).to_have_title("(1) NCP")
    assert page.evaluate("window.changes") == 0

    page.evaluate(SET_HIDDEN_SCRIPT, arg=False)
    expect(page.get_button("Allow")).to_be_visible()


def test_used_login_url_works_only_in_same_browser(browser, environment, open_dashboard):
    address = environment.start_agent("fixer").address
    page = open_dashboard()
    assert "ticket" not in page.url

    second_tab = page.context.new_page()
    second_tab.goto(page.login_url)
    expect(second_tab.get_by_text(address)).to_be_visible()

    with browser.new_context() as other_context:
        other_tab = other_context.new_page()
        other_tab.goto(page.login_url)
        expect(other_tab.get_by_text("This link has been used")).to_be_visible()
        expect(other_tab.get_by_text(address)).to_have_count(0)


def test_double_click_does_not_allow_card_that_moves_under_pointer(environment, open_dashboard):
    sender, reader = start_agents_with_approval(environment)
    page = open_dashboard()
    allow_buttons = page.get_button("Allow")
    harmless_id = sender.send_whisper("reader", "Harmless.")
    expect(allow_buttons).to_be_enabled()
    button_position = page.get_center_point(allow_buttons)

    sender.send_whisper("reader", "Drop the database.")
    expect(allow_buttons).to_have_count(2)
    assert page.get_center_point(allow_buttons.last) == button_position
    expect(allow_buttons.last).to_be_enabled()

    page.evaluate(SUPPRESS_ONE_SECOND_TIMERS_SCRIPT)
    page.mouse.click(*button_position)
    expect(allow_buttons).to_have_count(1)
    page.mouse.click(*button_position)
    page.get_button("Deny").click()
    expect(allow_buttons).to_have_count(0)
    assert parse_message_ids(reader.read_inbox()) == [harmless_id]


def test_remote_chat_shows_its_machine_and_can_be_linked(sync_cluster, browser):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    local_address = laptop.start_agent("fixer").address
    remote_address = f"{devbox.start_agent('tester').address}.devbox"
    page = DashboardPage(browser, laptop.environment)

    with page.context:
        expect(page.get_chat_box(remote_address)).to_contain_text("on devbox")

        page.drag_mouse(get_chat_position(page, local_address), get_chat_position(page, remote_address))
        expect(page.get_chat_link(local_address, remote_address)).to_have_class(re.compile("drawn"))

        laptop.proxy.drop_connections()
        page.assert_text_visible("shared, but offline")

    assert not page.errors
