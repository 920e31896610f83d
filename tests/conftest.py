import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Nothing in a test may look beyond loopback. distgraph's launcher adds Ray's own settings.
os.environ.pop("RAY_ADDRESS", None)
os.environ.pop("RAY_API_SERVER_ADDRESS", None)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:8333",
)
os.environ.setdefault("DISTGRAPH_CACHE", str(Path(tempfile.gettempdir(), "distgraph-tests")))
# Small tensors gain nothing from threads, and several processes run at once.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell that runs the tests in the background has them ignore Ctrl-C, which some send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


SLOW_FILES = [
    "test_ray",
    "test_submitted_job",
    "test_large_graphs",
    "test_workers",
    "test_stopping",
]


def pytest_collection_modifyitems(items):
    """Slow files first, so that parallel test processes finish together."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)


@pytest.fixture
def threads():
    """distgraph.set_threads, undone after the test."""
    from distgraph.threads import set_threads, thread_count

    before = thread_count()
    yield set_threads
    set_threads(before)


@pytest.fixture(scope="session")
def program():
    """The path of a program. Without it a test is skipped, except in CI."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find
