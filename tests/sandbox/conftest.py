import os

import pytest

from bot.sandbox.settings import sandbox_settings
from tests.standin.fixtures import github, normal_priority  # noqa: F401


@pytest.fixture
def settings(tmp_path):
    """Makes the settings of a service whose cache is this test's own."""

    def make(secrets=(), **env):
        given = {"PATH": os.environ["PATH"], "RANKSWEEP_CACHE_DIR": str(tmp_path / "cache"), **env}
        return sandbox_settings(given, secrets)

    return make
