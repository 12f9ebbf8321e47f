"""Shared by every pytest file under test/, which can also import harness and cases."""

import os

import pytest

pytest.register_assert_rewrite("harness")

MESON_SKIP = 77
SAMPLE_STRIDE = 7


@pytest.fixture
def work(tmp_path):
    from harness import Workspace

    return Workspace(tmp_path)


@pytest.fixture
def guard_pages(monkeypatch):
    import harness

    monkeypatch.setattr(harness, "IRRUN", harness.BUILD / "test/faults/guarded_irrun")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder of the installed programs."""
    from harness import BUILD, call, succeeded

    root = tmp_path_factory.mktemp("installed")
    succeeded(call("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root))
    return next(root.rglob("iropt")).parent


def pytest_collection_modifyitems(items):
    """With IRC_SAMPLE set, a test that is marked `sampled` keeps only the diagonals of its grid of parameters."""

    def is_kept(item):
        is_sampled = item.get_closest_marker("sampled") and hasattr(item, "callspec")
        return not is_sampled or sum(item.callspec.indices.values()) % SAMPLE_STRIDE == 0

    if os.environ.get("IRC_SAMPLE"):
        items[:] = filter(is_kept, items)


def pytest_sessionfinish(session, exitstatus):
    """A file whose tests were all skipped must not show as passed."""
    counts = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == 0 and counts.get("skipped") and not counts.get("passed"):
        session.exitstatus = MESON_SKIP
