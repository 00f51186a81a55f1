"""Fixtures for all test tiers. None is autouse, so unit tests start no broker and download no model."""

import contextlib

import pytest
from hypothesis import settings

from ncp_broker.embedding import model_files
from tests.support.environment import IsolatedEnvironment, create_environment, require_dependency

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """Provide the directory of the real embedding model, which is downloaded if the Hugging Face cache lacks it."""
    return model_files.locate_model_directory(tmp_path_factory.mktemp("model") / "path", download=True)


@pytest.fixture(scope="session")
def model_cache_directory(model_directory):
    """Provide the Hugging Face cache that contains `model_directory`."""
    return model_directory.parents[2]


@pytest.fixture
def environment(model_cache_directory):
    """Provide an environment with its own home directory, in which no broker is running yet."""
    with create_environment(model_cache_directory) as environment:
        yield environment


@pytest.fixture(scope="session")
def session_environment(model_cache_directory):
    """Provide the environment that owns the shared broker. Tests use it through `shared_environment`."""
    with create_environment(model_cache_directory) as environment:
        yield environment


@pytest.fixture
def shared_environment(session_environment, model_cache_directory):
    """Provide an environment with its own project, on the broker that is shared between tests."""
    with contextlib.ExitStack() as cleanup:
        yield IsolatedEnvironment(session_environment.root_directory, model_cache_directory, cleanup)


@pytest.fixture(scope="session")
def postgres_server():
    """Provide a temporary PostgreSQL server."""
    from benchmarks import postgres  # Imports psycopg, which is not installed for the portable tests.

    require_dependency(postgres.find_bin_directory(), "PostgreSQL's initdb is not on the PATH.")
    with postgres.start_server() as server:
        yield server


@pytest.fixture
def sync_cluster(postgres_server, model_cache_directory):
    """Provide a sync cluster with its own database and no machines."""
    from tests.support.cluster import SyncCluster

    with contextlib.ExitStack() as cleanup:
        yield SyncCluster(postgres_server, model_cache_directory, cleanup)
