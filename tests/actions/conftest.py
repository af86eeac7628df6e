import venv
from pathlib import Path

import pytest

from tests.sandbox.test_environment import wheel


@pytest.fixture
def bare_runner(tmp_path):
    """The variables of a runner whose Python has nothing, and whose index is a folder."""
    (index := tmp_path / "wheels").mkdir()
    wheel(index, "checker")
    wheel(index, "pytest", files={"pytest.pth": str(Path(pytest.__file__).parents[1])})
    venv.create(tmp_path / "bare", symlinks=True)
    return {"VIRTUAL_ENV": str(tmp_path / "bare"), "UV_FIND_LINKS": str(index), "UV_OFFLINE": "1"}
