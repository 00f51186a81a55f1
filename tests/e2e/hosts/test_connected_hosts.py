"""Notes, messages and wakes in the real hosts, after `ncp connect`."""

import json
import re
import shutil
import threading

import pytest

from tests.support.environment import wait_until
from tests.support.host_drivers import ClaudeDriver, CodexDriver, GeminiDriver, OpenCodeDriver
from tests.support.host_setup import (
    CODEX_UNRESTRICTED_OPTIONS,
    USAGE_LIMIT_STEPS,
    connect_hosts,
    parametrize_all_hosts,
    start_idle_chat,
    wait_for_chat_state,
)

QUESTION = "Where is the TTL set?"
ANSWER = "It is set in config/cache.py."
TIMEOUT_SECONDS = 45


def get_chat(environment, host):
    return environment.run_cli_json("chat", host.name)


def wait_for_chat_field(environment, host, field_name):
    return wait_until(lambda: get_chat(environment, host)[field_name])


def list_chat_addresses(environment, host):
    return [chat["address"] for chat in environment.export_records(kind="chat") if chat["agent"] == host.name]


def ask_as_user(environment, host):
    return environment.run_cli_expecting_success("ask", host.name, QUESTION, "--wait-seconds", TIMEOUT_SECONDS)


def script_answer(host):
    """Append the model steps that read the inbox and reply to the newest ask."""

    def build_reply_step(request_text):
        ask_id = re.findall(r"wsp id:(\w+)", request_text)[-1]
        return {"tool": "ncp_reply", "args": {"id": ask_id, "message": ANSWER}}

    host.model.steps += [{"tool": "ncp_inbox", "args": {}}, build_reply_step]


def build_read_call(host, path):
    return {
        "claude": ("Read", {"file_path": str(path)}),
        "codex": ("exec_command", {"cmd": f"cat {path.name}"}),
        "gemini": ("read_file", {"file_path": str(path)}),
        "opencode": ("read", {"filePath": str(path)}),
    }[host.name]


@parametrize_all_hosts
def test_headless_host_writes_and_reads_notes_after_connect(environment, driver_class):
    host = driver_class(environment)
    environment.run_cli_expecting_success("connect", "--yes")
    environment.run_cli_expecting_success("remember", "The staging port is 8431.")

    request_text = host.run_headless_turn(
        ("ncp_write_memory", {"content": "The cache TTL is 61 s."}), ("ncp_get_context", {"task": "staging port"})
    )

    assert "The staging port is 8431." in request_text
    _user_note, host_note = environment.export_records(kind="note")
    assert host_note["written_by"] == host.name
    assert host_note["content"] == "The cache TTL is 61 s."
    (address,) = list_chat_addresses(environment, host)
    doctor_report = json.loads(environment.run_cli("doctor", "--json").stdout)
    findings = {finding["check"]: finding for finding in doctor_report[host.name]}
    if driver_class is CodexDriver:  # Codex runs no hook until the user has trusted it.
        assert "never fired" in findings["hooks"]["detail"]
        assert "Hooks need review" in findings["hooks"]["detail"]
    else:
        assert f"Your address is {address}" in request_text
        assert all(finding["ok"] for finding in findings.values())

    wait_until(lambda: not environment.get_status()["chats"])
    environment.run_cli_expecting_success("disconnect")
    assert "ncp_" not in host.run_headless_turn()


def test_codex_default_model_calls_tools_from_javascript(environment):
    (codex,) = connect_hosts(environment, CodexDriver)
    config_path = environment.root_directory / ".codex/config.toml"
    config_path.write_text(re.sub(r"^model = .*\n", "", config_path.read_text()))
    codex.model.steps.append({"script": 'text(await tools.mcp__ncp__ncp_write_memory({content: "From code."}))'})

    assert "stored chunk:" in codex.run_headless_turn()
    assert "ncp_get_context" in codex.model.get_request_text(0)


@pytest.mark.parametrize(
    ("driver_class", "resume_arguments"),
    [
        (ClaudeDriver, (*ClaudeDriver.headless_arguments, "--continue")),
        (CodexDriver, ("exec", "resume", "--last", "hello")),
        (GeminiDriver, (*GeminiDriver.headless_arguments, "--resume", "latest")),
        (OpenCodeDriver, (*OpenCodeDriver.headless_arguments, "--continue")),
    ],
    ids=["claude", "codex", "gemini", "opencode"],
)
def test_resumed_chat_keeps_address_and_receives_queued_mail(environment, driver_class, resume_arguments):
    (host,) = connect_hosts(environment, driver_class)
    address = re.search(r"you:([\w-]+)", host.run_headless_turn(("ncp_peers", {})))[1]
    wait_until(lambda: not environment.get_status()["chats"])
    environment.run_cli_expecting_success("emit", "--to", address, "while you were away")

    host.headless_arguments = resume_arguments
    request_text = host.run_headless_turn(("ncp_inbox", {}))

    assert "while you were away" in request_text
    assert list_chat_addresses(environment, host) == [address]


@parametrize_all_hosts
def test_ask_during_turn_is_announced_after_tool_call_and_continues_turn(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)
    terminal = start_idle_chat(environment, host)
    asker = environment.start_agent("asker")
    environment.run_cli_expecting_success("chat", host.name, "--no-wake")
    path = environment.project / "file.txt"
    path.write_text("words")
    read_tool, read_arguments = build_read_call(host, path)

    def send_ask_then_read(_request_text):
        asker.send_ask(host.name)
        return {"tool": read_tool, "args": read_arguments}

    host.model.steps += [send_ask_then_read, {"text": "I will stop here."}]
    script_answer(host)

    terminal.submit_prompt("carry on")

    wait_until(lambda: not host.model.steps, TIMEOUT_SECONDS)
    assert ANSWER in asker.read_inbox(wait_seconds=TIMEOUT_SECONDS)
    request_after_tool = host.model.get_request_text(2)
    request_after_stop = host.model.get_request_text(3)
    assert "an ask from asker-" in request_after_tool
    assert "[NCP:TURN]" not in request_after_tool
    assert "[NCP:TURN]" in request_after_stop


def test_claude_and_codex_wake_and_answer_each_other(environment):
    claude, codex = connect_hosts(environment, ClaudeDriver, CodexDriver, options=["--wake"])
    terminals = {host: start_idle_chat(environment, host) for host in (claude, codex)}

    for asker, recipient in [(claude, codex), (codex, claude)]:
        script_answer(recipient)
        ask_arguments = {"to": recipient.name, "message": QUESTION, "wait_seconds": TIMEOUT_SECONDS}
        asker.model.steps.append({"tool": "ncp_ask", "args": ask_arguments})
        terminals[asker].submit_prompt(f"ask {recipient.name} where the TTL is set")
        assert asker.model.wait_for_request_text(f"from:{recipient.name} t:answer state:answered")
        assert ANSWER in asker.model.get_last_request_text()
        assert "[NCP:TURN]" in recipient.model.get_last_request_text()
        wait_for_chat_state(environment, asker, "idle")
        wait_for_chat_state(environment, recipient, "idle")

    assert not environment.home.wake_signal_file.read_text()  # Claude Code was woken through its inbox socket.
    wait_for_chat_field(environment, codex, "tokens")
    assert get_chat(environment, codex)["model"] == "gpt-5.5"
    wait_for_chat_field(environment, claude, "tokens")
    assert get_chat(environment, claude)["model"].startswith("claude")
    assert wait_for_chat_field(environment, codex, "title") == "hello there"
    doctor_report = json.loads(environment.run_cli("doctor", "--json").stdout)
    for section in ("ncp", "claude", "codex"):
        assert [finding for finding in doctor_report[section] if not finding["ok"]] == []


def test_signal_file_wakes_claude_when_inbox_socket_is_missing(environment):
    (claude,) = connect_hosts(environment, ClaudeDriver, options=["--wake"])
    environment.run_cli_expecting_success("stop")  # Without a running broker, the SessionStart hook gets no response.
    start_idle_chat(environment, claude)
    shutil.rmtree(environment.home.pipe_directory)
    script_answer(claude)

    assert ANSWER in ask_as_user(environment, claude)
    assert environment.home.wake_signal_file.read_text()


def test_claude_keeps_address_after_clear_and_subagent_receives_no_mail(environment):
    (claude,) = connect_hosts(environment, ClaudeDriver)
    terminal = start_idle_chat(environment, claude)
    address = get_chat(environment, claude)["address"]
    terminal.send_keys("-l", "/clear")
    terminal.wait_for_text("/clear")
    terminal.send_keys("Enter")
    wait_until(lambda: "hello there" not in terminal.capture_screen())
    environment.run_cli_expecting_success("emit", "--to", "claude", "for the parent alone")
    subagent_finished = threading.Event()

    def build_next_step(request_text):
        """Respond to the parent or the subagent, whose requests can arrive in any order."""
        is_subagent = '"text": "the subtask' in request_text
        if not is_subagent:
            subagent_finished.wait(TIMEOUT_SECONDS)
            return {"text": "ok"}
        if "No mail." in request_text or "for the parent alone" in request_text:
            subagent_finished.set()
            return {"text": "sub done"}
        return {"tool": "ncp_inbox", "args": {}}

    subagent_arguments = {"description": "d", "prompt": "the subtask", "subagent_type": "general-purpose"}
    claude.model.steps += [{"tool": "Agent", "args": subagent_arguments}, *[build_next_step] * 3]

    terminal.submit_prompt("start a subagent")

    assert subagent_finished.wait(TIMEOUT_SECONDS)
    assert "for the parent alone" not in json.dumps(claude.model.requests)
    assert [chat["address"] for chat in environment.get_status()["chats"]] == [address]
    assert environment.export_records(kind="delivery")[0]["state"] == "queued"


def test_woken_opencode_stays_in_plan_mode(environment):
    (opencode,) = connect_hosts(environment, OpenCodeDriver, options=["--wake"])
    start_idle_chat(environment, opencode, "--agent", "plan")
    script_answer(opencode)

    assert ANSWER in ask_as_user(environment, opencode)

    wake_messages = [message for message in opencode.model.requests[1]["messages"] if "[NCP:TURN]" in str(message)]
    assert "plan mode" in str(wake_messages).lower()
    assert wait_for_chat_field(environment, opencode, "title") == "Scripted title"
    assert get_chat(environment, opencode)["model"] == "m1"


def test_gemini_cannot_be_woken_and_answers_in_its_next_turn(environment):
    (gemini,) = connect_hosts(environment, GeminiDriver)
    terminal = start_idle_chat(environment, gemini)
    asker = environment.start_agent("asker")
    assert "cannot be woken" in asker.call_tool("ncp_ask", to="gemini", message=QUESTION, wait_seconds=0)
    script_answer(gemini)

    terminal.submit_prompt("carry on")

    assert ANSWER in asker.read_inbox(wait_seconds=TIMEOUT_SECONDS)
    assert "an ask from asker-" in gemini.model.get_request_text(1)
    assert wait_for_chat_field(environment, gemini, "model") == "gemini-2.5-pro"


@pytest.mark.parametrize("driver_class", USAGE_LIMIT_STEPS, ids=lambda driver_class: driver_class.name)
def test_ask_ends_as_blocked_when_recipient_reaches_usage_limit(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class, options=["--wake"])
    host.variables["CLAUDE_CODE_MAX_RETRIES"] = "0"
    start_idle_chat(environment, host)
    host.model.steps.append(USAGE_LIMIT_STEPS[driver_class])
    asker = environment.start_agent("asker")

    result_text = asker.call_tool("ncp_ask", to=host.name, message=QUESTION, wait_seconds=TIMEOUT_SECONDS)

    assert "state:blocked" in result_text
    assert "usage limit" in result_text
    if driver_class is not ClaudeDriver:  # Its scripted error has no reset time.
        assert "resets at" in result_text
    assert asker.get_error_code("ncp_ask", to=host.name, message="And now?") == "recipient_blocked"


@parametrize_all_hosts
def test_high_inhibition_denies_next_tool_call_once(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)
    path = environment.project / "file.txt"
    file_content = "the file's own words"
    path.write_text(file_content)
    read_call = build_read_call(host, path)
    environment.start_agent("sender").send_whisper(host.name, "Wait!", signals={"inhibition": 1})
    options = CODEX_UNRESTRICTED_OPTIONS if driver_class is CodexDriver else ()

    request_after_retry = host.run_headless_turn(read_call, read_call, options=options)

    request_after_denial = host.model.get_request_text(1)
    assert "NCP stopped this call once" in request_after_denial
    assert file_content not in request_after_denial
    assert file_content in request_after_retry


def test_cost_of_headless_run_includes_last_response(environment):
    (claude,) = connect_hosts(environment, ClaudeDriver)

    claude.run_headless_turn(("ncp_peers", {}))

    expected_tokens = 2 * 111  # The scripted model reports 111 input tokens in each response.
    wait_until(lambda: environment.run_cli_json("cost")["total"]["input_tokens"] == expected_tokens, 30)
