import gc
import logging

import pytest

from raild.detect import breakdown

# The engine makes many objects that die young, and with all the tests imported each full collection is slow.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def log_level_is_put_back():
    """A command that is called in the test's own process sets it, which would hide what later tests log."""
    log = logging.getLogger("raild")
    level = log.level
    yield
    log.setLevel(level)


@pytest.fixture(autouse=True)
def detectors_fail_loudly(monkeypatch):
    """The daemon outlives a bug in a detector, which must not hide one from the tests."""

    def again(_id, _name, error):
        raise error

    monkeypatch.setattr(breakdown, "_finding", again)
