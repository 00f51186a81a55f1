"""The dashboard's Conversations, Memory, Work, Cost, Storage and Agents views."""

import re

from playwright.sync_api import expect

from tests.support import broker_faults
from tests.support.environment import parse_note_ids
from tests.support.fake_host import FakeHostChat
from tests.support.sample_data import SampleData, send_ask, write_note

MARKUP = """<img src=x onerror="window.pwned=1"><script>window.pwned=1</script></p>[a](javascript:1) ${1+1} &lt;"""


def get_note_items(page):
    return page.get_by_role("list", name="Notes").get_by_role("listitem")


def get_message_items(page):
    return page.get_by_role("log").get_by_role("article")


def get_select(page, label):
    return page.get_by_label(label).and_(page.locator("select"))


def assert_items_contain(items, *expected_texts):
    """Assert that the locator `items` matches one element for each of `expected_texts`, in order."""
    expect(items).to_have_text([re.compile(re.escape(text)) for text in expected_texts])


def test_markup_from_agents_is_rendered_as_text(environment, open_dashboard):
    chat = FakeHostChat(environment)
    (reader,) = environment.start_agents("reader")
    chat.get_hook_output("UserPromptSubmit", prompt="go", session_title=MARKUP)
    cause_id = write_note(chat, MARKUP)
    write_note(chat, MARKUP + " again", caused_by=cause_id)
    chat.call_tool("ncp_claim", paths=["a.py"], reason=MARKUP)
    chat.call_tool("ncp_handoff", goal=MARKUP)
    send_ask(chat, "reader", MARKUP)
    reader.reply_to_next_ask(MARKUP)

    page = open_dashboard()

    for view_name in ("Team", "Conversations", "Work", "Memory"):
        page.open_view(view_name).assert_text_visible(MARKUP)
    get_note_items(page).first.click()
    expect(page.get_by_role("complementary")).to_contain_text(MARKUP)
    page.get_button("Graph").click()
    expect(page.locator(".node").first).to_contain_text(MARKUP)
    assert page.evaluate("window.pwned") is None
    assert page.locator("main :is(img, script, a)").count() == 0


def test_notes_can_be_filtered_and_searched(environment, open_dashboard):
    SampleData(environment)
    environment.wait_until_embedded()
    page = open_dashboard("Memory")
    notes = get_note_items(page)
    search_box = page.get_by_role("searchbox")
    expect(notes).to_have_count(7)

    for label, option, expected_texts in (
        ("State", "stale", ["retry_count is None"]),
        ("State", "disputed", ["Refunds"]),
        ("State", "superseded", ["after 30 s."]),
        ("Layer", "procedural", ["make db-reset"]),
        ("Author", "gemini", ["60 s", "after 30 s."]),
        ("Trust", "0.9 or more", ["Never push", "Trial accounts"]),
    ):
        get_select(page, label).select_option(label=option)
        assert_items_contain(notes, *expected_texts)
        get_select(page, label).select_option(label="any")

    search_box.fill("testing database migrations")
    expect(notes.first).to_contain_text("make db-reset")

    search_box.fill("gateway")
    get_select(page, "State").select_option("current")
    assert_items_contain(notes, "60 s")

    page.reload()
    expect(search_box).to_have_value("gateway")
    assert_items_contain(notes, "60 s")

    search_box.fill("zebra origami")
    page.assert_text_visible("No note matches")


def test_note_can_be_confirmed_corrected_and_erased_by_keyboard(environment, open_dashboard):
    (agent,) = environment.start_agents("fixer")
    page = open_dashboard("Memory")
    original_id = agent.write_note("The limit is 100.")

    page.focus_with_tab_key(page.get_button(re.compile("limit is 100"))).press("Enter")
    page.focus_with_tab_key(page.get_button("Confirm")).press("Enter")
    page.assert_text_visible("Confirmed")
    assert re.search(rf"chunk:{original_id} .*trust:0.95", agent.get_context("the limit"))

    page.focus_with_tab_key(page.get_button("Correct")).press("Enter")
    expect(page.get_by_label("The corrected note")).to_be_focused()
    page.keyboard.press("Control+A")
    page.keyboard.type("The limit is 500.")
    page.focus_with_tab_key(page.get_button("Save correction")).press("Enter")
    page.assert_text_visible("History")
    context = agent.get_context("the limit")
    assert "The limit is 500." in context
    assert original_id not in parse_note_ids(context)

    page.focus_with_tab_key(page.get_button("Forget")).press("Enter")
    page.focus_with_tab_key(page.get_button("Forget", page.get_by_role("dialog"))).press("Enter")
    expect(get_note_items(page)).to_have_count(1)
    assert parse_note_ids(agent.get_context("the limit")) == [original_id]


def test_agent_view_equals_context_of_new_chat(environment, open_dashboard):
    writer, reader = environment.start_agents("writer", "reader")
    writer.write_note("The cache TTL is 300 s.")
    writer.write_note("Lunch is at noon.")
    environment.wait_until_embedded()
    page = open_dashboard("Memory")

    page.get_button("Agent's view").click()
    page.get_by_role("searchbox").fill("cache expiry")

    expected_context = reader.get_context("cache expiry").replace(reader.address, "agent-0000")
    assert "300 s" in expected_context
    assert "Lunch" not in expected_context
    expect(page.get_by_role("group", name="The context")).to_have_text(expected_context)


def test_conversation_shows_delivery_state_and_can_be_searched_and_deleted(environment, open_dashboard):
    sender, recipient = environment.start_agents("sender", "peer")
    sender.send_whisper("peer", "L'ÉTÉ [a*b] is here")
    sender.send_whisper("peer", "A second thought.")
    page = open_dashboard("Conversations")
    messages = get_message_items(page)
    search_box = page.get_by_role("searchbox")
    assert_items_contain(messages, "queued", "queued")

    recipient.read_inbox()
    recipient.read_inbox()  # The second call acknowledges the messages.
    assert_items_contain(messages, "read", "read")

    search_box.fill("[a*b] l'été")
    expect(messages).to_have_count(1)
    page.get_button("Delete this message").click()
    page.confirm_dialog("Delete")
    page.assert_text_visible("No message matches")

    page.get_button(re.compile("A second thought")).click()
    expect(search_box).to_have_value("")
    sender.send_ask("peer", "Still open?")
    expect(messages).to_have_count(2)
    page.get_button("Delete conversation").click()
    page.confirm_dialog("Delete")
    assert_items_contain(messages, "Still open")
    store_content = b"".join(path.read_bytes() for path in environment.home.store_file.parent.iterdir())
    assert b"second thought" not in store_content


def test_conversation_beyond_scan_limit_is_loaded_on_request(environment, open_dashboard):
    environment.start_broker(setup=broker_faults.minimize_conversation_scan)
    sender, _, _ = environment.start_agents("sender", "early", "late")
    sender.send_whisper("early", "Long ago.")
    for _ in range(50):
        sender.send_whisper("late", "Lately.")
    page = open_dashboard("Conversations")
    load_button = page.get_button("Show earlier conversations")

    load_button.click()
    page.get_button(re.compile("Long ago")).click()

    expect(page.get_by_role("log")).to_contain_text("Long ago.")
    expect(load_button).to_have_count(0)


def test_internal_error_is_displayed_and_refers_to_log(environment, open_dashboard):
    environment.start_broker(setup=broker_faults.fail_claim_listing)

    open_dashboard("Work").assert_text_visible("broker.log")


def test_user_can_ask_one_chat_or_all_chats(environment, open_dashboard):
    alice, bob = environment.start_agents("alice", "bob")
    page = open_dashboard("Conversations")

    get_select(page, "To").select_option(bob.address)
    page.get_by_label("Your question").fill("What are you doing?")
    page.keyboard.press("Enter")
    bob.reply_to_next_ask("Testing.")
    assert_items_contain(get_message_items(page), "answered", "read")
    assert environment.get_status()["mail"]["for_user"] == 0

    get_select(page, "To").select_option(label="every chat")
    page.get_by_label("Your question").fill("Tabs or spaces?")
    page.get_button("Ask").click()
    alice.reply_to_next_ask("Tabs.")
    bob.reply_to_next_ask("Spaces.")
    answers = page.get_by_role("group", name="Second opinions").locator(".message")
    assert_items_contain(answers, "Tabs.", "Spaces.")
    _, first_answer_y = page.get_center_point(answers.first)
    _, last_answer_y = page.get_center_point(answers.last)
    assert first_answer_y == last_answer_y


def test_work_and_cost_views_show_sample_data(environment, open_dashboard):
    sample_data = SampleData(environment)
    page = open_dashboard("Work")
    page.get_button("Deny").click()
    page.assert_text_visible("goal: Stop the ACH timeouts.")

    page.get_button("Free db:test").click()
    expect(page.get_button(re.compile("^Free"))).to_have_count(1)

    sample_data.claude.get_hook_output("SessionEnd")
    page.assert_text_visible("1 changed file: src/pay.py")

    page.get_button(re.compile("Please review")).click()
    expect(page.locator(".finding")).to_have_text(re.compile("blocker.*src/pay.py:4.*still fails"))
    expect(page.locator(".diff .added")).to_have_text(re.compile("retry_count or 0"))

    estimated_usd = environment.run_cli_json("cost")["total"]["estimated_usd"]
    page.open_view("Cost").assert_text_visible(f"${estimated_usd:.2f}")
    top_author = environment.run_cli_json("reputation")["authors"][0]
    page.assert_text_visible(f"{top_author['score']:.2f} from")


def test_clearing_storage_creates_restorable_backup(environment, open_dashboard):
    agent, _ = environment.start_agents("agent", "peer")
    note_id = agent.write_note("The limit is 100.")
    agent.send_whisper("peer", "Hello.")
    agent.call_tool("ncp_post_turn", result_summary="Done.")
    page = open_dashboard("Storage")

    for table in ("notes", "messages", "turns"):
        page.get_button(f"Clear {table}").click()
        page.confirm_dialog("Back up and clear")
        page.assert_text_visible(f"0 {table}")
    assert not parse_note_ids(agent.get_context("the limit"))

    oldest_backup = min(environment.home.backup_directory.iterdir(), key=lambda path: path.stat().st_mtime)
    environment.run_cli_expecting_success("restore", oldest_backup, "--yes")
    assert parse_note_ids(agent.get_context("the limit")) == [note_id]
    page.assert_text_visible("1 message")


def test_host_in_custom_directory_can_be_connected_disabled_and_disconnected(environment, open_dashboard):
    environment.get_status()  # The broker starts without CODEX_HOME, so it must get the value from `ncp dashboard`.
    codex_directory = environment.root_directory / "custom-codex"
    codex_directory.mkdir()
    environment.variables["CODEX_HOME"] = str(codex_directory)
    page = open_dashboard("Agents")
    page.assert_text_visible("NCP is missing or out of date")

    page.get_button("Connect Codex").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"create {codex_directory}/config.toml")
    assert not any(codex_directory.iterdir())
    page.confirm_dialog("Connect")
    page.assert_text_visible("They have never fired")
    assert "ncp-sidecar" in (codex_directory / "config.toml").read_text()

    page.get_button("Turn off Codex").click()
    page.assert_text_visible("You turned it off")
    assert environment.run_cli_expecting_success("config", "hosts.codex") == "false\n"

    page.get_button("Disconnect Codex").click()
    page.assert_text_visible("Disconnected Codex")
    assert not any(codex_directory.iterdir())


def test_ask_for_closed_chat_is_not_sent_to_another(environment, open_dashboard):
    remaining_agent, closing_agent = environment.start_agents("remaining", "closing")
    closing_address = closing_agent.address
    page = open_dashboard("Conversations")
    page.locator(".ask select").select_option(closing_address)
    page.get_by_label("Your question").fill("Meant for one.")
    closing_agent.close()
    expect(page.get_by_role("option", name=f"{closing_address} (closed)")).to_be_attached()

    page.get_button("Ask").click()

    page.assert_text_visible("not sent")
    assert remaining_agent.read_inbox() == "No mail."
