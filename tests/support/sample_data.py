"""Sample data for dashboard and export tests, created through real sidecars and hooks."""

import re

from tests.support.environment import parse_stored_note_id
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository

PAYMENT_SOURCE = """\
def retry(payment):
    if payment.retry_count >= MAX_RETRIES:
        raise Exhausted(payment.id)
    payment.retry_count += 1
    return gateway.charge(payment)
"""


def write_note(chat, content, **arguments):
    """Write a note as the `FakeHostChat` and return its ID."""
    return parse_stored_note_id(chat.call_tool("ncp_write_memory", content=content, **arguments))


def send_ask(chat, to, message, **arguments):
    """Send an ask as the `FakeHostChat` without waiting for the reply, and return its ID."""
    return re.match(r"ask id:(\S+)", chat.call_tool("ncp_ask", to=to, message=message, wait_seconds=0, **arguments))[1]


def populate_store(environment):
    """Create records of every kind that an export contains. Return the IDs of a superseded note and its successor."""
    environment.write_user_config("[memoization]\nenabled = true")
    environment.run_cli_expecting_success("identity", "create", "--label", "alice")
    GitRepository.create_with_files(environment, {"db.py": "POOL = 8\n"})
    alice, bob = environment.start_agents("alice", "bob")
    chat = FakeHostChat(environment)
    old_note_id = alice.write_note("\x1b[31mThe pool\x1b[0m is in db.py:1", files=["db.py"])
    bob.write_note("\x1b[31mThe pool\x1b[0m is in db.py:1")
    new_note_id = alice.write_note("long " * 400 + "\u2028end", supersedes=old_note_id, pipeline_id="p")
    bob.get_context("pool", intent="ship", tried=["x"])
    bob.call_tool("ncp_post_turn", result_summary="Read it.", cost_usd=1)
    bob.call_tool("ncp_record_outcome", success=True, note="It held.")
    environment.run_cli_expecting_success("calibrate", "--feedback")
    bob.call_tool("ncp_record_decision", decision="Keep it", rationale="It works", tags=["t"])
    bob.call_tool("ncp_record_memo", task="t", result_summary="r", chunk_ids=[old_note_id])
    bob.send_whisper("alice", "No.", type="dissent", ref=old_note_id)
    bob.send_ask("alice")
    alice.reply_to_next_ask()
    alice.send_whisper("carol", "Waiting for you.")
    alice.call_tool("ncp_handoff", goal="Go on.")
    chat.edit_file("db.py")
    chat.run_shell_tool("git commit -qam work", execute=True)
    bob.call_tool("ncp_hang_up", peer="claude")
    environment.run_cli_expecting_success("remember", "--global", "Everywhere.")
    return old_note_id, new_note_id


class SampleData:
    """Six chats in two projects, with data for every dashboard view."""

    def __init__(self, environment):
        self.environment = environment
        environment.write_user_config(
            "[wake]\ncodex = false\n[mail]\nhold_seconds = 3600\n[trust]\nidle_seconds = 3600"
        )
        storefront = environment.root_directory / "storefront"
        storefront.mkdir()
        payments = environment.project = environment.project.rename(environment.root_directory / "payments")
        GitRepository.create_with_files(environment, {"src/pay.py": PAYMENT_SOURCE, "src/cache.py": "TTL = 300\n"})
        self.claude = self._start_chat("claude", "Fix the crash on trial retries", "claude-opus-4-5", payments)
        self.codex = self._start_chat("codex", "Review the retry guard", "gpt-5.2-codex", payments)
        self.gemini = self._start_chat("gemini", "Trace the ACH timeouts", "gemini-2.5-pro", payments, is_idle=True)
        self.opencode = self._start_chat("opencode", "Write the migration", "kimi-k2", payments)
        self.storefront_chat = self._start_chat(
            "claude", "Show retry state at checkout", "claude-sonnet-4-5", storefront
        )
        self.closed_chat = self._start_chat("codex", "Update the API client", "gpt-5.2-codex", storefront)
        self._write_notes()
        self._exchange_messages()
        self._create_claims_review_and_handoff()
        self._report_token_usage()
        self._configure_chats()

    def _start_chat(self, host, title, model, working_directory, *, is_idle=False):
        # Gemini's tool calls are matched to its hook events by process ID.
        chat = FakeHostChat(self.environment, host, cwd=working_directory, uses_test_pid=host == "gemini")
        chat.get_hook_output("UserPromptSubmit", prompt="go", session_title=title, model=model)
        chat.name = chat.address  # Cached, because reading `address` is a tool call that changes the chat's state.
        if is_idle:
            chat.get_hook_output("Stop")
        return chat

    def _write_notes(self):
        claude, codex, gemini, opencode = self.claude, self.codex, self.gemini, self.opencode
        old_id = write_note(gemini, "The gateway times out after 30 s.", layer="semantic")
        new_id = write_note(gemini, "The gateway times out after 60 s for ACH, and 30 s for cards.", supersedes=old_id)
        cause_id = write_note(claude, "Trial accounts skip the billing setup that sets retry_count.", src="tool_result")
        effect_text = "retry_count is None when the method is ACH and the tier is trial; see src/pay.py:2."
        write_note(claude, effect_text, src="tool_result", caused_by=cause_id)
        procedure_text = "To test a migration, run `make db-reset` and then `pytest tests/db`."
        write_note(opencode, procedure_text, layer="procedural")
        disputed_id = write_note(opencode, "Refunds never go through the retry queue.")
        codex.call_tool(
            "ncp_emit_whisper", target="opencode", type="dissent", ref=disputed_id, payload="Partial refunds do."
        )
        self.environment.run_cli_expecting_success("remember", "Never push to main. Open a pull request.")
        codex.call_tool("ncp_record_outcome", success=True, chunk_ids=[cause_id, new_id])
        self.environment.run_cli_expecting_success("calibrate", "--feedback")

    def _exchange_messages(self):
        claude, codex, gemini = self.claude, self.codex, self.gemini
        ask_id = send_ask(claude, "*", "Should a missing retry_count be 0, or an error?")
        codex.call_tool("ncp_reply", id=ask_id, message="An error. A silent 0 hides accounts that were never set up.")
        gemini.call_tool("ncp_reply", id=ask_id, message="Use 0. There are 412 live trial accounts with no value.")
        ask_id = send_ask(claude, "gemini", "Where is the cache TTL set?")
        gemini.call_tool("ncp_reply", id=ask_id, message="In src/cache.py: TTL = 300.\nNothing overrides it.")
        claude.call_tool("ncp_emit_whisper", target="gemini", payload="Thanks. I will leave the cache alone.")

    def _create_claims_review_and_handoff(self):
        claude, codex = self.claude, self.codex
        claude.call_tool("ncp_claim", paths=["src/pay.py"], reason="guarding the retry count")
        self.opencode.call_tool("ncp_claim", paths=["db:test"], reason="running migrations")
        edited_source = PAYMENT_SOURCE.replace("if payment.retry_count", "if (payment.retry_count or 0)")
        claude.edit_file("src/pay.py", edited_source)
        review_id = send_ask(claude, "codex", "Please review the guard on retry_count.", kind="review")
        finding = {"file": "src/pay.py", "line": 4, "severity": "blocker", "text": "The increment still fails on None."}
        codex.call_tool("ncp_reply", id=review_id, message="The comparison is safe now.", findings=[finding])
        progress = {"done": "Found the 60 s limit.", "next": "Raise the client's timeout to match."}
        self.gemini.call_tool("ncp_handoff", goal="Stop the ACH timeouts.", **progress)

    def _report_token_usage(self):
        for chat, model, scale in (
            (self.claude, "claude-opus-4-5", 9),
            (self.codex, "gpt-5.2-codex", 6),
            (self.gemini, "gemini-2.5-pro", 4),
        ):
            usage = {"input_tokens": scale * 21_000, "output_tokens": scale * 6000, "cache_read_tokens": scale * 50_000}
            chat.call_tool("ncp_post_turn", result_summary="Made progress.", model=model, **usage)

    def _configure_chats(self):
        run_cli = self.environment.run_cli_expecting_success
        run_cli("link", self.codex.name, self.storefront_chat.name)
        run_cli("link", self.opencode.name, self.closed_chat.name)
        run_cli("chat", self.claude.name, "--role", "admin")
        run_cli("chat", self.opencode.name, "--sending", "ask-first")
        self.opencode.call_tool("ncp_emit_whisper", target="claude", payload="I am about to reset the test database.")
        self.closed_chat.get_hook_output("SessionEnd")
        for chat in (self.claude, self.codex, self.claude, self.codex):
            chat.call_tool("ncp_inbox")
