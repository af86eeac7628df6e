"""Fixtures for every folder of tests that needs a GitHub."""

import pytest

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
