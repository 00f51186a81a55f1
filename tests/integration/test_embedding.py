"""Downloading the embedding model, and full-text search while the model is unavailable."""

import asyncio
import contextlib
import hashlib
import http.server
import json
import os
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ncp_broker.embedding import model_files
from ncp_broker.embedding.embedder import Embedder
from ncp_broker.settings import EmbeddingSettings
from ncp_broker.store.database import Store
from ncp_sidecar.home_paths import HomePaths
from tests.support.environment import parse_note_ids, require_dependency, wait_until
from tests.support.result_checks import recall_note_ids

NOTE_CONTENT = "The automobile is parked in the garage."
KEYWORD_QUERY = "garage"
SEMANTIC_QUERY = "car"  # Only the embedding model matches this to NOTE_CONTENT.
HUB_VARIABLE_PATTERN = re.compile(r"HF_ENDPOINT|HF_HUB_(\w+_TIMEOUT|DISABLE_XET)|SSL_CERT_\w+|(?i:\w+_proxy)")


class FakeHub(http.server.ThreadingHTTPServer):
    """A model hub on loopback that serves `model_directory`. Responses wait until `may_respond` is set."""

    def __init__(self, model_directory):
        super().__init__(("127.0.0.1", 0), FakeHubHandler)
        self.model_directory = model_directory
        self.requested_paths = []
        self.may_respond = threading.Event()
        self.has_model = True


class FakeHubHandler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self._send_file_headers()

    def do_GET(self):
        self.wfile.write(self._send_file_headers())

    def _send_file_headers(self):
        """Send the headers for the requested file, and return its content."""
        hub = self.server
        hub.requested_paths.append(self.path)
        hub.may_respond.wait()
        file_name = self.path.partition(f"/resolve/{model_files.MODEL_REVISION}/")[2]
        content = (hub.model_directory / file_name).read_bytes() if file_name and hub.has_model else b""
        self.send_response(200 if content else 404)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", model_files.MODEL_REVISION)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content


@pytest.fixture
def fake_hub(environment, model_directory):
    """Return a running `FakeHub`, and point `environment` at it with an empty cache."""
    with FakeHub(model_directory) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        enable_downloads_to_empty_cache(environment)
        environment.variables["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        yield hub
        hub.may_respond.set()
        hub.shutdown()


def enable_downloads_to_empty_cache(environment):
    del environment.variables["HF_HUB_OFFLINE"]
    del environment.variables["HF_HUB_CACHE"]


def get_embedding_state(environment, **variables):
    return environment.get_status(**variables)["embedding"]["state"]


def assert_model_loads(environment, **wait_options):
    wait_until(lambda: get_embedding_state(environment) in ("ready", "failed"), **wait_options)
    assert get_embedding_state(environment) == "ready"


def test_keyword_search_works_during_download_and_model_is_downloaded_once(environment, fake_hub):
    agent = environment.start_agent()
    note_id = agent.write_note(NOTE_CONTENT)
    assert parse_note_ids(agent.fetch_notes(KEYWORD_QUERY)) == [note_id]
    assert parse_note_ids(agent.fetch_notes(SEMANTIC_QUERY)) == []
    embedding_status = environment.get_status()["embedding"]
    assert embedding_status["state"] == "downloading"
    assert embedding_status["pending"] == 1
    assert "download" in environment.run_cli_expecting_success("status")

    fake_hub.may_respond.set()
    environment.wait_until_embedded()
    assert parse_note_ids(agent.fetch_notes(SEMANTIC_QUERY)) == [note_id]
    assert (environment.root_directory / ".cache/huggingface/hub").is_dir()

    environment.run_cli_expecting_success("stop")
    fake_hub.requested_paths.clear()
    agent_with_other_cache = environment.start_agent(HF_HOME=str(environment.root_directory / "other"))
    assert parse_note_ids(agent_with_other_cache.fetch_notes(SEMANTIC_QUERY)) == [note_id]
    assert fake_hub.requested_paths == []


def test_very_large_hub_timeout_does_not_prevent_download(environment, fake_hub):
    fake_hub.may_respond.set()
    agent = environment.start_agent(HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="1500000000")

    agent.write_note(NOTE_CONTENT)

    assert_model_loads(environment)


def test_broker_downloads_model_from_real_hub_into_empty_cache(environment):
    require_dependency(os.environ.get("CI"), "This test downloads 23 MB, so it runs only if CI is set.")
    enable_downloads_to_empty_cache(environment)
    environment.variables |= {name: value for name, value in os.environ.items() if HUB_VARIABLE_PATTERN.fullmatch(name)}
    agent = environment.start_agent()

    note_id = agent.write_note(NOTE_CONTENT)

    assert_model_loads(environment, timeout_seconds=150)
    environment.wait_until_embedded()
    assert parse_note_ids(agent.fetch_notes(SEMANTIC_QUERY)) == [note_id]
    assert list((environment.root_directory / ".cache/huggingface/hub").rglob("model_quantized.onnx"))


def test_load_request_during_cache_lookup_starts_download(tmp_path, monkeypatch, model_directory):
    lookup_started = threading.Event()
    load_requested = threading.Event()

    def locate_in_empty_cache(_location_file, *, download):
        lookup_started.set()
        load_requested.wait()
        return model_directory if download else None

    async def request_load_during_lookup(store):
        embedder = Embedder(store, tmp_path / "model", EmbeddingSettings)
        embedder_task = asyncio.create_task(embedder.run(preload=True))
        await asyncio.to_thread(lookup_started.wait)
        embedder.request_model_load()
        load_requested.set()
        await asyncio.to_thread(wait_until, lambda: embedder.state == "ready", timeout_seconds=20)
        embedder_task.cancel()

    monkeypatch.setattr(model_files, "locate_model_directory", locate_in_empty_cache)
    with contextlib.closing(Store(HomePaths(tmp_path), time.time)) as store:
        asyncio.run(request_load_during_lookup(store))


def test_failed_download_is_reported_and_keyword_search_works(environment, fake_hub):
    fake_hub.has_model = False
    fake_hub.may_respond.set()
    agent = environment.start_agent()

    note_id = agent.write_note(NOTE_CONTENT)

    load_error = wait_until(lambda: environment.get_status()["embedding"]["problem"])
    assert get_embedding_state(environment) == "failed"
    assert load_error in environment.run_cli_expecting_success("status")
    assert parse_note_ids(agent.get_context(KEYWORD_QUERY)) == [note_id]


def test_truncated_model_is_downloaded_again_once_hub_is_reachable(environment, fake_hub):
    fake_hub.may_respond.set()
    note_id = environment.start_agent().write_note(NOTE_CONTENT)
    environment.wait_until_embedded()
    environment.run_cli_expecting_success("stop")
    weights_path = next(environment.root_directory.rglob("model_quantized.onnx")).resolve()
    weights_path.chmod(0o600)
    os.truncate(weights_path, 1 << 20)

    # A socket that is bound but not listening refuses connections.
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        unreachable_endpoint = f"http://127.0.0.1:{refusing_socket.getsockname()[1]}"
        wait_until(lambda: get_embedding_state(environment, HF_ENDPOINT=unreachable_endpoint) == "failed")
    assert recall_note_ids(environment, KEYWORD_QUERY) == [note_id]

    environment.run_cli_expecting_success("stop")
    wait_until(lambda: recall_note_ids(environment, SEMANTIC_QUERY) == [note_id])


def test_model_is_not_downloaded_until_embedding_is_enabled(environment, fake_hub):
    environment.write_user_config("[embedding]\nenabled = false")
    note_id = environment.start_agent().write_note(NOTE_CONTENT)
    assert recall_note_ids(environment, KEYWORD_QUERY) == [note_id]
    assert get_embedding_state(environment) == "disabled"
    assert "embedding.enabled" in environment.run_cli_expecting_success("status")
    assert fake_hub.requested_paths == []

    fake_hub.may_respond.set()
    environment.run_cli_expecting_success("config", "embedding.enabled", "true")
    environment.wait_until_embedded()
    assert recall_note_ids(environment, SEMANTIC_QUERY) == [note_id]


def test_inference_runtime_writes_no_telemetry_files(environment):
    environment.start_agent().write_note(NOTE_CONTENT)
    environment.wait_until_embedded()

    environment.run_cli_expecting_success("stop")

    assert set(environment.root_directory.iterdir()) == {environment.home.path, environment.project}


def test_backlog_is_embedded_under_continuous_load(shared_environment):
    agent = shared_environment.start_agent()
    lines = [json.dumps({"op": "write_memory", "content": f"Shard {index} is healthy."}) for index in range(40)]
    shared_environment.run_cli_expecting_success("batch", stdin="\n".join(lines).encode())

    with ThreadPoolExecutor(1) as executor:
        embedding_wait = executor.submit(shared_environment.wait_until_embedded)
        while not embedding_wait.done():
            assert parse_note_ids(agent.get_context("healthy shard"))
        embedding_wait.result()
