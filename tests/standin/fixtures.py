"""Fixtures for every folder of tests that needs a GitHub."""

import pytest

from bot.sandbox import process
from tests.standin import StandIn
from tests.standin.description import description


@pytest.fixture
def github(tmp_path):
    with StandIn(tmp_path / "github", description()) as github:
        yield github
    assert github.violations == [], github.violations


@pytest.fixture
def hosted(github, repo):
    """`repo` on the stand-in."""
    return github.add_repository("acme/mixer", repo.root)


@pytest.fixture(autouse=True)
def normal_priority(monkeypatch):
    """Reviews normally yield the processor. Beside other tests, they would get a tenth of one."""
    monkeypatch.setattr(process, "NICENESS", 0)
