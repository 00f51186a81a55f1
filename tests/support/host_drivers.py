"""Drivers for the real hosts. Each configures its host in an isolated environment, with its own scripted model."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from tests.support.environment import require_dependency, wait_until
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scripted_model import ScriptedModel

NPM_BIN_DIRECTORY = REPOSITORY_ROOT / "tests/e2e/hosts/node_modules/.bin"
_TIMEOUT_SECONDS = 45


class TerminalSession:
    """An interactive host process in a private tmux server."""

    def __init__(self, driver, command):
        require_dependency(shutil.which("tmux"), "tmux is not installed.")
        self._driver = driver
        socket_path = driver.environment.root_directory / f"{driver.name}.tmux"
        self._tmux_command = [shutil.which("tmux"), "-u", "-f", "/dev/null", "-S", socket_path]
        self._run_tmux("new-session", "-d", "-x", "160", "-y", "50", "-c", driver.environment.project, *command)
        driver.environment.cleanup.callback(self._close_session)

    def _run_tmux(self, *arguments):
        command = [*self._tmux_command, *arguments]
        return subprocess.run(command, env=self._driver.variables, capture_output=True, text=True).stdout

    def _close_session(self):
        print(self.capture_screen())  # pytest shows this output if the test failed.
        self._run_tmux("kill-server")

    def capture_screen(self):
        return self._run_tmux("capture-pane", "-p")

    def wait_for_text(self, text):
        wait_until(lambda: text in self.capture_screen(), _TIMEOUT_SECONDS)

    def send_keys(self, *keys):
        self._run_tmux("send-keys", *keys)

    def select_dialog_options(self, *options):
        """Select `options` in the first-run dialogs, in any order. Keys are resent, since dialogs drop early input."""
        pending_options = set(options)
        while pending_options:
            option = wait_until(
                lambda: [option for option in pending_options if option in self.capture_screen()], _TIMEOUT_SECONDS
            )[0]
            self._send_key_until("Down", f"› {option}", is_visible=True)
            self._send_key_until("Enter", option, is_visible=False)
            pending_options.remove(option)

    def _send_key_until(self, key, text, *, is_visible):
        for _ in range(20):
            self.send_keys(key)
            with contextlib.suppress(AssertionError):
                return wait_until(lambda: (text in self.capture_screen()) == is_visible, 2)
        raise TimeoutError(f"Text {text!r} did not reach {is_visible=} after 20 presses of {key}.")

    def submit_prompt(self, text):
        """Type `text`, and press Enter until the host sends a model request.

        A host drops keys until it is ready, and treats an Enter directly after other keys as part of a paste.
        """
        self.wait_for_text(self._driver.ready_text)
        request_count = len(self._driver.model.requests)
        self.send_keys("-l", text)
        self.wait_for_text(text)
        self._driver.model.repeat_until_request(request_count, lambda: self.send_keys("Enter"))


class HostDriver:
    """Base class of the host drivers.

    A subclass defines `configure_host` and these attributes:
        name: The host's executable.
        headless_arguments: The arguments that run one turn and exit.
        interactive_arguments: The arguments for a terminal session.
        ready_text: Text that the host displays once it accepts input.
    """

    name = ""

    def __init__(self, environment):
        self.environment = environment
        self.model = ScriptedModel()
        environment.cleanup.callback(self.model.close)
        temporary_directory = environment.root_directory / "tmp"
        temporary_directory.mkdir(exist_ok=True)
        node_directory = Path(shutil.which("node")).parent
        environment.variables["PATH"] = f"{NPM_BIN_DIRECTORY}:{node_directory}:{environment.variables['PATH']}"
        host_variables = {"TMPDIR": str(temporary_directory), "TERM": "xterm-256color", "SHELL": "/bin/sh"}
        self.variables = environment.variables | host_variables
        subprocess.run(["git", "init", "--quiet", environment.project], env=self.variables, check=True)
        self.configure_host()

    def run_command(self, *arguments):
        """Run the host's executable, assert that it succeeds, and return its stdout."""
        result = subprocess.run(
            [self.name, *arguments],
            cwd=self.environment.project,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{result.args} failed:\n{result.stdout}{result.stderr}"
        return result.stdout

    def run_headless_turn(self, *tool_calls, options=()):
        """Run one turn in which the model makes `tool_calls`, and return the text of the last model request."""
        self.model.steps += [{"tool": tool, "args": arguments} for tool, arguments in tool_calls]
        self.run_command(*self.headless_arguments, *options)
        assert not self.model.steps, f"The host exited without consuming steps {self.model.steps}."
        return self.model.get_last_request_text()

    def start_terminal(self, *options):
        """Start the host interactively and return its `TerminalSession`."""
        return TerminalSession(self, [self.name, *self.interactive_arguments, *options])

    def write_config_file(self, path, content):
        """Write `content`, a string or JSON data, to `path` under the home directory."""
        absolute_path = self.environment.root_directory / path
        absolute_path.parent.mkdir(parents=True, exist_ok=True)
        absolute_path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


class ClaudeDriver(HostDriver):
    name = "claude"
    headless_arguments = ("-p", "hello", "--permission-mode", "manual")
    interactive_arguments = ("--permission-mode", "manual")
    ready_text = "? for shortcuts"

    def configure_host(self):
        api_key = "made-up-key-for-a-scripted-model"
        opt_out_names = ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")
        self.variables |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": api_key,
            **dict.fromkeys(opt_out_names, "1"),
        }
        onboarding_state = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [api_key[-20:]], "rejected": []},
            "projects": {str(self.environment.project): {"hasTrustDialogAccepted": True}},
        }
        self.write_config_file(".claude.json", onboarding_state)


class CodexDriver(HostDriver):
    name = "codex"
    headless_arguments = ("exec", "hello")
    interactive_arguments = ()
    ready_text = "? for shortcuts"

    def configure_host(self):
        self.variables["MOCK_API_KEY"] = "made-up"
        self.write_config_file(".codex/app-server-daemon/settings.json", {"updater": {"autoUpdateEnabled": False}})
        self.write_config_file(
            ".codex/config.toml",
            f"""\
model = "gpt-5.5"  # Other models call tools from JavaScript.
model_provider = "mock"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.mock]
name = "mock"
base_url = "{self.model.url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[projects."{self.environment.project}"]
trust_level = "trusted"
""",
        )


class GeminiDriver(HostDriver):
    name = "gemini"
    interactive_arguments = ("-m", "gemini-2.5-pro")
    headless_arguments = (*interactive_arguments, "-p", "hello")
    ready_text = "Type your message"

    def configure_host(self):
        self.variables |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": self.model.url}
        self.write_config_file(".gemini/trustedFolders.json", {str(self.environment.project): "TRUST_FOLDER"})
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self.write_config_file(".gemini/settings.json", settings)


class OpenCodeDriver(HostDriver):
    name = "opencode"
    headless_arguments = ("run", "hello")
    interactive_arguments = ()
    ready_text = "ctrl+p"

    def configure_host(self):
        disabled_features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "SHARE")
        self.variables |= {f"OPENCODE_DISABLE_{name}": "1" for name in disabled_features}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": "made-up"},
            "models": {"m1": {"tool_call": True, "limit": {"context": 200_000, "output": 4096}}},
        }
        config = {"model": "mock/m1", "enabled_providers": ["mock"], "provider": {"mock": provider}}
        self.write_config_file(".config/opencode/opencode.jsonc", config)
        # These files stop OpenCode from installing its plugin library, which takes over a minute to fail offline.
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        self.write_config_file(".config/opencode/package.json", package)
        self.write_config_file(".config/opencode/package-lock.json", {"packages": {"": package}})
        (self.environment.root_directory / ".config/opencode/node_modules").mkdir()
