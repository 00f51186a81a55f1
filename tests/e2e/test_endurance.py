"""Short forms of the endurance tests.

For the full forms, run `KILLS=200 CALLS=1000000 pytest -s -n0 tests/e2e/test_endurance.py`.
"""

import collections
import contextlib
import itertools
import os
import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from ncp_sidecar import transport
from ncp_sidecar.errors import Refusal
from tests.support.environment import assert_store_integrity, parse_message_ids, parse_stored_note_id, wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository

KILL_COUNT = int(os.environ.get("KILLS", 12))
CALL_COUNT = int(os.environ.get("CALLS", 12_000))

WORKER_NAMES = [f"w{index}" for index in range(30)]
MEAN_STEPS_PER_KILL = 40
FILE_NAMES = [f"file{index}.py" for index in range(20)]

AGENT_NAMES = ["a", "b", "c", "d"]
NOTE_COUNT = 50
CALLS_PER_ITERATION = 20
SAMPLE_COUNT = 10
WARMUP_SAMPLE_COUNT = 2


class Worker:
    """A chat that performs random operations, and records the text of each write that NCP has acknowledged."""

    def __init__(self, environment, name, first_note_id):
        self.chat = FakeHostChat(environment, "claude", NCP_AGENT=name)
        self.acknowledged_texts = []
        self.received_message_ids = set()
        self._name = name
        self._rng = random.Random(WORKER_NAMES.index(name))
        self._text_numbers = itertools.count()
        self._last_note_id = first_note_id
        self.chat.call_tool("ncp_peers")

    def run_random_step(self):
        weights_by_action = {
            self._write_note: 6,
            self._get_context: 3,
            self._send_whisper: 4,
            self._send_ask: 3,
            self._read_inbox: 6,
            self._claim_or_release_files: 3,
            self._exchange_handoff: 1,
            self._edit_file: 1,
        }
        (action,) = self._rng.choices(list(weights_by_action), list(weights_by_action.values()))
        with self._restart_killed_sidecar():
            action()

    def poll_inbox(self):
        """Read the inbox once, and return whether it may contain more messages."""
        with self._restart_killed_sidecar():
            return bool(self._read_inbox())
        return True

    @contextlib.contextmanager
    def _restart_killed_sidecar(self):
        """Start a new sidecar, as a host would, if the block fails because the old one was killed."""
        try:
            yield
        except EOFError, BrokenPipeError:
            self.chat.agent.close()
            self.chat.start_sidecar()

    def _create_unique_text(self, kind):
        return f"<{kind} {self._name} {next(self._text_numbers)}>"

    def _choose_peer(self):
        return self._rng.choice([name for name in WORKER_NAMES if name != self._name])

    def _write_note(self):
        """Write a correction, because deduplication would hide a plain note that was stored twice."""
        text = self._create_unique_text("note")
        result_text = self.chat.call_tool("ncp_write_memory", content=text, supersedes=self._last_note_id)
        self._last_note_id = re.search(r"chunk:(\S+)", result_text)[1]
        self.acknowledged_texts.append(text)

    def _get_context(self):
        self._handle_messages(self.chat.call_tool("ncp_get_context", task=self._create_unique_text("context")))

    def _send_whisper(self):
        text = self._create_unique_text("whisper")
        self.chat.call_tool("ncp_emit_whisper", target=self._choose_peer(), payload=text)
        self.acknowledged_texts.append(text)

    def _send_ask(self):
        text = self._create_unique_text("ask")
        try:
            result_text = self.chat.call_tool("ncp_ask", to=self._choose_peer(), message=text, wait_seconds=0)
        except Refusal as refusal:
            assert refusal.code == "chat_not_found"
        else:
            self.acknowledged_texts.append(text)
            self._handle_messages(result_text)

    def _read_inbox(self):
        result_text = self.chat.call_tool("ncp_inbox")
        self._handle_messages(result_text)
        return parse_message_ids(result_text)

    def _handle_messages(self, result_text):
        """Record the messages in `result_text`, and reply to the asks among them."""
        self.received_message_ids.update(parse_message_ids(result_text))
        for ask_id in re.findall(r"^wsp id:(\S+) .*t:ask", result_text, re.MULTILINE):
            answer = f"<answer {ask_id}>"
            try:
                self.chat.call_tool("ncp_reply", id=ask_id, message=answer)
            except Refusal as refusal:  # The previous sidecar was killed after it had sent the same answer.
                assert refusal.code == "ask_ended"
            else:
                self.acknowledged_texts.append(answer)

    def _claim_or_release_files(self):
        self.chat.call_tool("ncp_claim", paths=self._rng.sample(FILE_NAMES, 2), release=self._rng.random() < 0.6)

    def _exchange_handoff(self):
        listing = self.chat.call_tool("ncp_handoff")
        if handoff_ids := re.findall(r"^handoff:([a-z]\d{15})", listing, re.MULTILINE):
            self._handle_messages(self.chat.call_tool("ncp_handoff", open=handoff_ids[0]))
        goal = self._create_unique_text("handoff")
        self.chat.call_tool("ncp_handoff", goal=goal)
        self.acknowledged_texts.append(f"goal: {goal}")

    def _edit_file(self):
        self.chat.edit_file(self._rng.choice(FILE_NAMES), self._create_unique_text("edit"))


def try_kill_broker(environment):
    """Kill the broker if one is listening, and return whether one was."""
    connection = transport.open_connection(environment.home, 30)
    if not connection:
        return False
    with contextlib.closing(connection):
        hello = connection.receive_message(30)
        if hello:
            os.kill(hello["params"]["pid"], signal.SIGKILL)
        return bool(hello)


def run_workers_with_kills(environment, workers):
    """Run `workers` concurrently, and alternately kill a sidecar and the broker after random numbers of steps."""
    rng = random.Random(0)
    completed_steps = threading.Semaphore(0)
    stop_event = threading.Event()

    def run_worker(worker):
        while not stop_event.is_set():
            worker.run_random_step()
            completed_steps.release()

    with ThreadPoolExecutor(len(workers)) as pool:
        futures = [pool.submit(run_worker, worker) for worker in workers]
        try:
            for kill_index in range(KILL_COUNT):
                for _ in range(rng.randrange(2 * MEAN_STEPS_PER_KILL)):
                    assert completed_steps.acquire(timeout=60)
                if kill_index % 2:
                    wait_until(lambda: try_kill_broker(environment))
                else:
                    rng.choice(workers).chat.agent.process.kill()
        finally:
            stop_event.set()
        for future in futures:
            future.result()


def list_claimed_paths(environment):
    return [claim["path"] for claim in environment.run_cli_json("claims")["claims"]]


@pytest.mark.timeout(300 + 20 * KILL_COUNT)
def test_acknowledged_writes_are_stored_exactly_once_while_processes_are_killed(environment):
    GitRepository.create_with_files(environment, dict.fromkeys(FILE_NAMES, "x = 1\n"))
    first_note_id = parse_stored_note_id(environment.run_cli_expecting_success("remember", "<the first note>"))
    workers = [Worker(environment, name, first_note_id) for name in WORKER_NAMES]

    run_workers_with_kills(environment, workers)
    while any(worker.poll_inbox() for worker in workers):
        pass

    text_rows = environment.query_rows("SELECT text FROM passages UNION ALL SELECT text FROM messages")
    stored_counts = collections.Counter(text for (text,) in text_rows)
    acknowledged_texts = [text for worker in workers for text in worker.acknowledged_texts]
    assert [text for text in acknowledged_texts if stored_counts[text] != 1] == []
    assert [text for text, count in stored_counts.items() if count > 1 and "<" in text] == []
    whisper_rows = environment.query_rows("SELECT id FROM messages WHERE text LIKE '<whisper%'")
    received_ids = {message_id for worker in workers for message_id in worker.received_message_ids}
    assert {whisper_id for (whisper_id,) in whisper_rows} <= received_ids
    assert environment.query_rows("SELECT * FROM asks WHERE outcome IS NULL") == []
    claimed_paths = list_claimed_paths(environment)
    assert claimed_paths
    assert len(claimed_paths) == len(set(claimed_paths))

    for worker in workers:
        worker.chat.agent.kill()
    wait_until(lambda: not list_claimed_paths(environment))
    assert_store_integrity(environment)
    assert "Traceback" not in environment.home.log_file.read_text()
    broker_count = environment.count_broker_starts()
    print(f"{KILL_COUNT} kills, {broker_count} brokers, {len(acknowledged_texts):,} acknowledged writes")


class ResourceSample(NamedTuple):
    memory_megabytes: float
    descriptor_count: int
    wal_megabytes: float


def sample_resources(environment, broker):
    wal_bytes = environment.home.store_file.with_name("ncp.db-wal").stat().st_size
    return ResourceSample(broker.memory_info().rss / 1e6, broker.num_fds(), wal_bytes / 1e6)


def build_note_text(index):
    return f"Service {index} listens on port {9000 + index}."


def run_iteration(agent, iteration, note_ids):
    """Make `CALLS_PER_ITERATION` tool calls, of which the write is a duplicate of an existing note."""
    agent.call_tool("ncp_write_memory", content=build_note_text(iteration % NOTE_COUNT))
    agent.send_whisper(AGENT_NAMES[(iteration + 1) % len(AGENT_NAMES)], f"Word {iteration}.")
    agent.claim_paths(f"port:{iteration}")
    agent.claim_paths(f"port:{iteration}", release=True)
    agent.get_context(f"which port has service {iteration}")
    for offset in range(5):
        agent.fetch_notes(id=note_ids[(iteration + offset) % NOTE_COUNT])
        agent.read_inbox()
        agent.call_tool("ncp_peers")


@pytest.mark.timeout(300 + CALL_COUNT // 100)
def test_memory_descriptors_and_wal_size_are_bounded(environment):
    """The number of notes is constant, because the broker keeps their vectors in memory by design."""
    environment.write_user_config("[broker]\ndaily_backups = 0")
    agents = environment.start_agents(*AGENT_NAMES)
    broker = environment.get_broker_process()
    note_ids = [agents[0].write_note(build_note_text(index)) for index in range(NOTE_COUNT)]
    iterations_per_sample = CALL_COUNT // CALLS_PER_ITERATION // SAMPLE_COUNT

    def run_iterations(agent, iterations):
        for iteration in iterations:
            run_iteration(agent, iteration, note_ids)

    samples = []
    with ThreadPoolExecutor(len(agents)) as pool:
        for sample_index in range(SAMPLE_COUNT):
            iterations = range(sample_index * iterations_per_sample, (sample_index + 1) * iterations_per_sample)
            iterations_by_agent = [iterations[index :: len(agents)] for index in range(len(agents))]
            list(pool.map(run_iterations, agents, iterations_by_agent))
            samples.append(sample_resources(environment, broker))
            print(f"{iterations.stop * CALLS_PER_ITERATION:,} calls: {samples[-1]}")

    baseline = samples[WARMUP_SAMPLE_COUNT]
    assert samples[-1].memory_megabytes < baseline.memory_megabytes + 20
    assert samples[-1].descriptor_count <= baseline.descriptor_count + 4
    assert max(sample.wal_megabytes for sample in samples) < 20
