"""Fixtures for in-process tests: a real SQLite store, a clock that the test controls, and chats."""

import contextlib
import itertools

import pytest

from ncp_broker.chats.chat_records import ChatIdentity
from ncp_broker.services import presence
from ncp_broker.services.actor import Actor
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.settings import Settings
from ncp_broker.store import projects
from ncp_broker.store.connection import open_writer
from ncp_broker.store.database import Store
from ncp_broker.worktree.project_discovery import Project
from ncp_sidecar.home_paths import HomePaths


class FakeClock:
    """A wall clock that moves only when the test advances it."""

    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now

    def advance_time(self, *, seconds=0, hours=0):
        self.now += seconds + hours * 3600


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def home(tmp_path):
    home = HomePaths(tmp_path / "home")
    home.store_file.parent.mkdir(parents=True)
    return home


@pytest.fixture
def db(home, clock):
    """Return a writer connection in autocommit mode. Wrap a note write in `db.open_transaction()` to index it."""
    with contextlib.closing(open_writer(home.store_file, clock)) as db:
        db.pragma("synchronous", "off")
        yield db


@pytest.fixture
def store(db, home, clock):
    """Return a `Store` on the same file as `db`, for asynchronous code."""
    with contextlib.closing(Store(home, clock)) as store:
        yield store


@pytest.fixture
def location(db, clock, tmp_path):
    """Return the location of a registered project in an empty directory."""
    directory = tmp_path.resolve() / "project"
    directory.mkdir()
    project_id = projects.register_project(db, str(directory))
    return ProjectLocation(directory.as_uri(), Project(str(directory), directory), project_id, clock=clock)


@pytest.fixture
def create_chat(db, location):
    """Return a function that opens a chat of the named agent."""
    counter = itertools.count()

    def create_chat(agent, *, pipeline="", host=""):
        key = f"{host or 'test'}:{next(counter)}"
        identity = ChatIdentity(key, location.project_id, location.working_directory, agent, pipeline, host)
        return presence.record_heartbeat(db, identity)

    return create_chat


@pytest.fixture
def create_actor(location, create_chat):
    """Return a function that opens a chat and returns its `Actor`. The agent named "user" is the user."""

    def create_actor(agent, *, pipeline="", host="", settings=None, is_trusted=False):
        return Actor(
            chat=create_chat(agent, pipeline=pipeline, host=host),
            location=location,
            pipeline=pipeline,
            settings=settings or Settings(),
            is_user=agent == "user",
            is_trusted=is_trusted or agent == "user",
            signing_name=agent,
        )

    return create_actor
