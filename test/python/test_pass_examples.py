"""The examples of passes, with the programs of the build."""

import pytest
from harness import IRC

pytest.register_assert_rewrite("pass_examples")
from pass_examples import *  # noqa: E402, F403


@pytest.fixture
def programs():
    return IRC.parent
